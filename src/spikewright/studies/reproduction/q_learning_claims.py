"""The Q-learning paper's claims, beside our results."""

from itertools import product
from statistics import fmean

from spikewright.studies import statistics
from spikewright.studies.reproduction import drawings, verdicts
from spikewright.studies.reproduction import q_learning_experiments as paper
from spikewright.studies.reproduction.protocol import Finding, Outcome, Protocol, Section
from spikewright.studies.reproduction.q_learning_experiments import GAMES, NEURONS, SMALL_GAMES
from spikewright.studies.reproduction.verdicts import Contrast, bounded, spread

_EPISODES = 10
Outcomes = dict[str, Outcome]
Claim = tuple[str, str, str, str, str, int]
"""Its words, the paper's evidence, the measure, two experiments, and their difference's sign."""

# fmt: off
_SCORES: list[Claim] = [
    ("ternary scores below lif", "50%", "score", "ternary", "lif", -1),
    ("asymmetric scores above lif", "130%", "score", "asymmetric", "lif", 1),
    ("asymmetric scores above ternary", "Table 4", "score", "asymmetric", "ternary", 1),
    ("lif leads it in the first third", "Figure 2", "early_return", "lif", "asymmetric", 1),
    ("relu scores above it", "Not asked", "score", "relu", "asymmetric", 1),
]
_CAUSES: list[Claim] = [
    ("ternary's gradient is more biased than asymmetric's", "Lemma 4.1",
     "gradient_bias", "ternary", "asymmetric", 1),
    ("Its norm is below lif's", "Figure 2", "gradient_norm", "ternary", "lif", -1),
    ("And below asymmetric's", "Figure 2", "gradient_norm", "ternary", "asymmetric", -1),
    ("The printed reset lowers its score", "Not asked", "score", "ternary-printed", "ternary", -1),
    ("With that reset it is below lif", "50%", "score", "ternary-printed", "lif", -1),
]
_ABLATIONS: list[Claim] = [
    ("A learned threshold changes little for lif", "Figure 3", "score", "lif-learned", "lif", 0),
    ("And for ternary", "Figure 3", "score", "ternary-learned", "ternary", 0),
    ("With it, ternary is still below lif", "Figure 3", "score", "ternary-learned", "lif", -1),
    ("Learning both of asymmetric's changes little", "Figure 3",
     "score", "asymmetric-both", "asymmetric", 0),
]
_POISSON: Claim = (
    "Poisson input changes little", "No figures", "score", "asymmetric-poisson", "asymmetric", 0
)
_THEORY: list[tuple[str, str, str, str, dict[str, float]]] = [
    ("ternary's signs are equally likely: 45% to 55% are positive", "Lemma 4.1",
     "ternary", "positive_share", {"low": 0.45, "high": 0.55}),
    ("The derivative of its mean spike then vanishes: under 0.01", "Lemma 4.1",
     "ternary", "spike_derivative", {"high": 0.01}),
    ("It gains a bit for each spike over a binary neuron: 0.95 or more", "Equation 15",
     "ternary", "entropy_gain", {"low": 0.95}),
    ("asymmetric gains too: 0.1 or more", "Theorem 4.3",
     "asymmetric", "entropy_gain", {"low": 0.1}),
    ("Its isometry less relu's is positive, in every layer", "Theorem 4.7",
     "asymmetric", "isometry_lead", {"low": 0}),
    ("Most of its spikes are positive, in every layer", "65% or more",
     "asymmetric", "least_positive_share", {"low": 0.65}),
]
_INSIDE: list[tuple[str, str, str, dict[str, float]]] = [
    ("The first layer's currents are Gaussian", "Figure 1",
     "first_current_distance", {"high": 0.05}),
    ("So are those of the later layers", "Section 4", "current_distance", {"high": 0.05}),
    ("So are the potentials", "Equation 12", "potential_distance", {"high": 0.05}),
    ("Most spikes are positive, in every layer", "65% or more",
     "least_positive_share", {"low": 0.65}),
    ("The gradient norm is stable: no block's is 10 times another's", "Figure 2",
     "gradient_norm_range", {"high": 10}),
]
# fmt: on


def _sections(outcomes: Outcomes) -> list[Section]:
    return [
        _table_4(outcomes),
        _table_5(outcomes),
        _ablations(outcomes, "paper", "Atari", [*_ABLATIONS, _POISSON]),
        _small_scores(outcomes),
        *(section for game in SMALL_GAMES for section in _small_claims(outcomes, game)),
        _ablations(outcomes, "minatar", "MinAtar", _ABLATIONS),
        _theory(outcomes),
        _inside("The paper's agent", outcomes, "paper", "Breakout"),
        *(_inside("Our defaults", outcomes, "defaults", game) for game in paper.OUR_STEPS),
    ]


def _table_4(outcomes: Outcomes) -> Section:
    rows = [["Game", "Theirs", "Ours", "Difference", "Verdict"]]
    for game, neuron in product(GAMES, NEURONS):
        outcome = outcomes[f"paper/{game}/{neuron}"]
        theirs, scores = verdicts.published(outcome.experiment.published), outcome.samples()
        verdict = verdicts.against_published(outcome, scores, _EPISODES)
        rows.append([f"{game} {neuron}", theirs, spread(scores), *verdict])
    text = "One run each. The samples are its 10 test games."
    return Section("Table 4 and Figure 2", text, rows, _curves(outcomes, "paper/Breakout", NEURONS))


def _table_5(outcomes: Outcomes) -> Section:
    def percentages(neuron: str) -> list[float]:
        pairs = [
            [outcomes[f"paper/{game}/{each}"].values("score") for each in (neuron, "lif")]
            for game in GAMES
        ]
        if not all(map(all, pairs)):
            return []
        shares = (statistics.percent_of(fmean(own), fmean(base)) for own, base in pairs)
        return [each for each in shares if each is not None]

    findings = [
        bounded("ternary is below lif", "50%", percentages("ternary"), high=100),
        bounded("asymmetric is above lif", "130%", percentages("asymmetric"), low=100),
    ]
    text = "Percent of the binary neuron's score. Each sample is a game, and all seven are needed."
    return verdicts.section("Table 5", text, findings)


def _ablations(outcomes: Outcomes, series: str, suite: str, claims: list[Claim]) -> Section:
    prefix, both = f"{series}/Breakout", outcomes[f"{series}/Breakout/asymmetric-both"]
    findings: list[Contrast | Finding] = [
        *_contrasts(outcomes, prefix, claims),
        bounded("The positive one falls from 1", "Figure 3", both.values("threshold"), high=1),
        bounded("The negative one grows from 2", "Figure 3", both.values("negative_threshold"), 2),
    ]
    figure = _curves(outcomes, prefix, (*NEURONS, *paper.ABLATIONS))
    return verdicts.section(f"Ablations on {suite} Breakout", "", findings, figure)


def _small_scores(outcomes: Outcomes) -> Section:
    measures = "score", "gradient_bias", "gradient_norm", "positive_share"
    rows = [
        [" ".join(name.split("/")[1:]), *(spread(each.values(own)) for own in measures)]
        for name, each in outcomes.items()
        if name.startswith("minatar/") and each.runs
    ]
    text = (
        "Our defaults for 300,000 steps, but with a quarter of the updates: 8,900 of batch 64. "
        "Unlike the paper's, the window is 8, the input is direct, the reset is detached from the "
        "gradient, and the first weights are calibrated. The gradient's bias is the mean "
        "over layers of \\|expected surrogate / measured derivative - 1\\|."
    )
    header = ["Score", "Gradient bias", "Gradient norm", "Share of positive spikes"]
    return Section("MinAtar", text, rows and [["Game and neuron", *header], *rows])


def _small_claims(outcomes: Outcomes, game: str) -> list[Section]:
    prefix = f"minatar/{game}"
    scores, causes = (_contrasts(outcomes, prefix, own) for own in (_SCORES, _CAUSES))
    figure = _curves(outcomes, prefix, paper.COMPARED)
    return [
        verdicts.section(f"MinAtar {game}: does the symmetric neuron fail?", "", scores),
        verdicts.section(f"MinAtar {game}: bias or reset?", "", causes, figure),
    ]


def _theory(outcomes: Outcomes) -> Section:
    findings = []
    for claim, theirs, neuron, name, bounds in _THEORY:
        both = (outcomes[f"minatar/{game}/{neuron}"].values(name) for game in SMALL_GAMES)
        findings.append(bounded(claim, theirs, [x for own in both for x in own], **bounds))
    text = "In the trained agents of the MinAtar games, as means over their layers."
    return verdicts.section("The theory", text, findings)


def _inside(title: str, outcomes: Outcomes, series: str, game: str) -> Section:
    outcome, (theirs, _) = outcomes[f"{series}/{game}/asymmetric"], GAMES[game][-1]
    scores, chance = outcome.samples(), [x for own in outcome.values("random_returns") for x in own]
    findings: list[Contrast | Finding] = [
        Contrast("It scores above random play", "", scores, chance),
        *[bounded("Clearly so: 15 or more", "", scores, low=15)] * (game == "Breakout"),
        bounded("It reaches the paper's score", f"{theirs:g}", scores, low=theirs),
    ]
    for claim, evidence, name, bounds in _INSIDE:
        findings.append(bounded(claim, evidence, outcome.values(name), **bounds))
    how = "by the paper's recipe"
    if series == "defaults":
        how = f"for {paper.OUR_STEPS[game]:,} steps, with sticky actions and direct input"
    text = (
        f"One `asymmetric` agent, trained {how}. The samples of a score are its test games. "
        "Gaussian means that Kolmogorov's distance from the fitted Gaussian is under 0.05, with a "
        "layer's neurons pooled."
    )
    layers = outcome.values("layers")
    figure = layers and drawings.inside(layers[0])
    return verdicts.section(f"{title} on Atari {game}", text, findings, figure)


def _contrasts(outcomes: Outcomes, prefix: str, claims: list[Claim]) -> list[Contrast]:
    def samples(name: str, measure: str) -> list[float]:
        return outcomes[f"{prefix}/{name}"].samples(measure)

    return [
        Contrast(claim, theirs, samples(first, measure), samples(second, measure), way)
        for claim, theirs, measure, first, second, way in claims
    ]


def _curves(outcomes: Outcomes, prefix: str, names: tuple[str, ...]) -> object:
    shown = {name: own for name in names if (own := outcomes[f"{prefix}/{name}"].values("history"))}
    return shown and drawings.histories(shown)


PROTOCOL = Protocol("The Q-learning paper", paper.experiments(), "paper", _sections)
