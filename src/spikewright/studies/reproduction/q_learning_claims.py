"""The Q-learning paper's claims, beside our results."""

from collections.abc import Callable
from functools import partial
from statistics import fmean

from spikewright.studies import statistics
from spikewright.studies.reproduction import drawings, verdicts
from spikewright.studies.reproduction.protocol import Finding, Outcome, Protocol, Section
from spikewright.studies.reproduction.q_learning_arms import (
    ABLATIONS,
    COMPARED,
    GAMES,
    NEURONS,
    OUR_STEPS,
    SMALL_GAMES,
    arms,
)
from spikewright.studies.reproduction.verdicts import Contrast, bounded, spread

_EPISODES = 10
Outcomes = dict[str, Outcome]
Claim = tuple[str, str, str, str, str, int]
"""Its words, the paper's evidence, the measure, two arms, and the sign of their difference."""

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
    sections = [
        _table_4(outcomes),
        _table_5(outcomes),
        _ablations(outcomes, "paper", "Ablations on Atari Breakout"),
    ]
    sections.append(_small_scores(outcomes))
    for game in SMALL_GAMES:
        sections += _small_claims(outcomes, game)
    sections += [
        _ablations(outcomes, "minatar", "Ablations on MinAtar Breakout"),
        _theory(outcomes),
    ]
    sections.append(_inside("The paper's agent", outcomes, "paper", "Breakout"))
    sections += [_inside("Our defaults", outcomes, "defaults", game) for game in OUR_STEPS]
    return sections


def _table_4(outcomes: Outcomes) -> Section:
    rows = [
        [
            f"{game} {neuron}",
            verdicts.published(each),
            spread(each.samples()),
            *verdicts.against_published(each, each.samples(), _EPISODES),
        ]
        for game in GAMES
        for neuron in NEURONS
        for each in [outcomes[f"paper/{game}/{neuron}"]]
    ]
    draw = _curves(outcomes, "paper/Breakout", NEURONS)
    return Section(
        "Table 4 and Figure 2",
        "One run each. The samples are its 10 test games.",
        [["Game", "Theirs", "Ours", "Difference", "Verdict"], *rows],
        draw,
    )


def _table_5(outcomes: Outcomes) -> Section:
    findings = []
    for neuron, theirs, bound in (
        ("ternary", "50%", {"high": 100}),
        ("asymmetric", "130%", {"low": 100}),
    ):
        pairs = [
            [outcomes[f"paper/{game}/{each}"].values("score") for each in (neuron, "lif")]
            for game in GAMES
        ]
        shares = [
            statistics.percent_of(fmean(own), fmean(base)) for own, base in pairs if own and base
        ]
        claim = f"{neuron} is {'above' if 'low' in bound else 'below'} lif"
        known = [each for each in shares if each is not None] * (len(shares) == len(GAMES))
        findings.append(bounded(claim, theirs, known, **bound))
    return Section(
        "Table 5",
        "Percent of the binary neuron's score. Each sample is a game, and all seven are needed.",
        verdicts.table(findings),
    )


def _ablations(outcomes: Outcomes, series: str, title: str) -> Section:
    prefix, both = f"{series}/Breakout", outcomes[f"{series}/Breakout/asymmetric-both"]
    claims = _ABLATIONS + (series == "paper") * [
        (
            "Poisson input changes little",
            "No figures",
            "score",
            "asymmetric-poisson",
            "asymmetric",
            0,
        )
    ]
    findings = [
        *_judged(outcomes, prefix, claims),
        bounded("The positive one falls from 1", "Figure 3", both.values("threshold"), high=1),
        bounded("The negative one grows from 2", "Figure 3", both.values("negative_threshold"), 2),
    ]
    draw = _curves(outcomes, prefix, (*NEURONS, *ABLATIONS))
    return Section(title, "", verdicts.table(findings), draw)


def _small_scores(outcomes: Outcomes) -> Section:
    rows = [
        [
            name.removeprefix("minatar/").replace("/", " "),
            *(
                spread(each.values(measure))
                for measure in ("score", "gradient_bias", "gradient_norm", "positive_share")
            ),
        ]
        for name, each in outcomes.items()
        if name.startswith("minatar/") and each.runs
    ]
    text = (
        "Our defaults for 300,000 steps, but with a quarter of the updates: 8,900 of batch 64. "
        "Unlike the paper's, the window is 8, the input is direct, the reset is detached from the "
        "gradient, and the first weights are calibrated. The gradient's bias is the mean "
        "over layers of "
        "\\|expected surrogate / measured derivative - 1\\|."
    )
    header = [
        "Game and neuron",
        "Score",
        "Gradient bias",
        "Gradient norm",
        "Share of positive spikes",
    ]
    return Section("MinAtar", text, [header, *rows] if rows else None)


def _small_claims(outcomes: Outcomes, game: str) -> list[Section]:
    prefix = f"minatar/{game}"
    scores, causes = (verdicts.table(_judged(outcomes, prefix, own)) for own in (_SCORES, _CAUSES))
    return [
        Section(f"MinAtar {game}: does the symmetric neuron fail?", "", scores),
        Section(f"MinAtar {game}: bias or reset?", "", causes, _curves(outcomes, prefix, COMPARED)),
    ]


def _theory(outcomes: Outcomes) -> Section:
    findings = [
        bounded(
            claim,
            theirs,
            [v for game in SMALL_GAMES for v in outcomes[f"minatar/{game}/{neuron}"].values(name)],
            **bounds,
        )
        for claim, theirs, neuron, name, bounds in _THEORY
    ]
    text = "In the trained agents of the MinAtar games, as means over their layers."
    return Section("The theory", text, verdicts.table(findings))


def _inside(title: str, outcomes: Outcomes, series: str, game: str) -> Section:
    outcome, (theirs, _) = outcomes[f"{series}/{game}/asymmetric"], GAMES[game][-1]
    scores, chance = outcome.samples(), [x for own in outcome.values("random_returns") for x in own]
    findings = [
        *verdicts.judged([Contrast("It scores above random play", "", scores, chance)]),
        *[bounded("Clearly so: 15 or more", "", scores, low=15)] * (game == "Breakout"),
        bounded("It reaches the paper's score", f"{theirs:g}", scores, low=theirs),
        *(
            bounded(claim, evidence, outcome.values(name), **bounds)
            for claim, evidence, name, bounds in _INSIDE
        ),
    ]
    how = "by the paper's recipe"
    if series == "defaults":
        how = f"for {OUR_STEPS[game]:,} steps, with sticky actions and direct input"
    text = (
        f"One `asymmetric` agent, trained {how}. The samples of a score are its test games. "
        "Gaussian means that Kolmogorov's distance from the fitted Gaussian is under 0.05, with a "
        "layer's neurons pooled."
    )
    layers = outcome.values("layers")
    draw = partial(drawings.inside, layers[0]) if layers else None
    return Section(f"{title} on Atari {game}", text, verdicts.table(findings), draw)


def _judged(outcomes: Outcomes, prefix: str, claims: list[Claim]) -> list[Finding]:
    def samples(arm: str, measure: str) -> list[float]:
        return outcomes[f"{prefix}/{arm}"].samples(measure)

    return verdicts.judged(
        [
            Contrast(claim, theirs, samples(first, measure), samples(second, measure), way)
            for claim, theirs, measure, first, second, way in claims
        ]
    )


def _curves(outcomes: Outcomes, prefix: str, names: tuple[str, ...]) -> Callable[[], object] | None:
    shown = {name: own for name in names if (own := outcomes[f"{prefix}/{name}"].values("history"))}
    return partial(drawings.histories, shown) if shown else None


PROTOCOL = Protocol("The Q-learning paper", arms(), "paper", _sections)
