"""The evolution paper's claims, beside our results."""

from collections.abc import Container, Iterable
from itertools import combinations, product
from statistics import fmean, median

from spikewright.model.formula import operations
from spikewright.model.neurons import Neuron
from spikewright.studies import statistics
from spikewright.studies.reproduction import drawings, evolution_questions, verdicts
from spikewright.studies.reproduction import evolution_experiments as paper
from spikewright.studies.reproduction.evolution_experiments import CONTROL, NEURONS, TABLES, THEIRS
from spikewright.studies.reproduction.protocol import Finding, Outcome, Protocol, Section
from spikewright.studies.reproduction.verdicts import Contrast, bounded, spread

_SOLVED = -100
_THRESHOLDS = {"cartpole": 450, "acrobot": -105, "mountaincar": -105} | dict.fromkeys(TABLES, 0.95)

Key = tuple[str, str, str]
"""A task, a coding and a neuron."""
Conditions = dict[Key, Outcome]


def _sections(outcomes: dict[str, Outcome]) -> list[Section]:
    keys = [(*each, neuron) for each in paper.CODED_TASKS for neuron in NEURONS]
    tuned, published = (
        {key: outcomes["/".join((series, *key))] for key in keys}
        for series in ("tuned", "published")
    )
    # Tuned by us if it has been, and otherwise with the published hyperparameters.
    conditions = {key: tuned[key] if tuned[key].runs else published[key] for key in keys}
    return [
        _scores(tuned, published),
        _boxes("Control", CONTROL, conditions),
        _boxes("Tables", TABLES, conditions),
        _neurons(conditions),
        _near_best(tuned),
        _discussion(conditions),
        *evolution_questions.sections(outcomes),
    ]


def _scores(tuned: Conditions, published: Conditions) -> Section:
    rows = [
        [
            " ".join(key),
            each.experiment.name.partition("/")[0] * bool(each.runs),
            verdicts.published(each.experiment.published),
            spread(each.values(THEIRS)),
            spread(each.values(paper.HELD_OUT)),
            *verdicts.against_published(each, each.values(THEIRS), paper.RUNS),
        ]
        for key, usual in published.items()
        for each in [own for own in (tuned[key], usual) if own.runs] or [usual]
    ]
    text = (
        "The paper's measure is the best fitness of a run, on the episodes or rows that it trained "
        "on. The verdict is on that. A tuned table has one split for all its seeds. The authors "
        "did not record their gain for Acrobot, so ours is a guess. On MountainCar their gain "
        "gives LIF a current of 30 at most, and it needs 39.5 to fire within a decision. Their "
        "intervals were drawn at random; ours are equally likely under random play."
    )
    header = ["Condition", "Settings", "Theirs", "Ours", "Ours, held out", "Difference", "Verdict"]
    return Section("Scores", text, [header, *rows])


def _boxes(title: str, tasks: Container[str], conditions: Conditions) -> Section:
    panels: dict[str, dict[str, Outcome]] = {}
    for (task, coding, neuron), outcome in conditions.items():
        if task in tasks and outcome.runs:
            panels.setdefault(task, {})[f"{coding}, {neuron}"] = outcome
    return Section(title, "", figure=panels and drawings.boxes(panels, THEIRS, "Best fitness"))


def _neurons(conditions: Conditions) -> Section:
    contrasts = []
    for task, coding in paper.CODED_TASKS:
        first, second = (conditions[task, coding, neuron] for neuron in NEURONS)
        figures = [verdicts.published(each.experiment.published) for each in (first, second)]
        is_tie = (task, coding) == ("acrobot", "small") or figures[0] == figures[1]
        claim = f"{task} {coding}: {'no difference' if is_tie else 'Izhikevich is higher'}"
        samples = first.values(THEIRS), second.values(THEIRS)
        contrasts.append(Contrast(claim, " against ".join(figures), *samples, int(not is_tie)))
    text = "By the paper's measure, and with our tuning where it was run."
    return verdicts.section("Izhikevich against LIF", text, contrasts)


def _near_best(tuned: Conditions) -> Section:
    counts = {}
    for key, outcome in tuned.items():
        if scores := [trial[THEIRS] for trial in outcome.trials if THEIRS in trial]:
            counts[key] = statistics.near_best(scores), sum(s > _THRESHOLDS[key[0]] for s in scores)

    def finding(task: str, claim: str, pairs: Iterable[tuple[Key, Key]]) -> Finding:
        known = [(counts[a][0], counts[b][0]) for a, b in pairs if a in counts and b in counts]
        return verdicts.throughout(f"{task}: {claim}", "Figures only", known)

    findings = []
    for task, most in (("cartpole", "large-multiple"), ("acrobot", "small")):
        others = product(NEURONS, (each for each in paper.CONTROL_CODINGS if each != most))
        pairs = [((task, most, neuron), (task, other, neuron)) for neuron, other in others]
        claim = f"more trials are near the best with {most} than with the other codings"
        findings.append(finding(task, claim, pairs))
    for task in TABLES:
        pairs = [((task, c, "izhikevich"), (task, c, "cuba-lif")) for c in paper.TABLE_CODINGS]
        claim = "more of Izhikevich's trials are near the best, in each coding"
        findings.append(finding(task, claim, pairs))
    text = (
        "Trials within 5% of the best fitness, of 100. A claim holds if every pair of conditions "
        "agrees with it, and does not if none does. The trials share one seed, and so one first "
        "population."
    )
    figure = counts and drawings.near_best({" ".join(key): own for key, own in counts.items()})
    return verdicts.section("Near the best", text, findings, figure)


def _discussion(conditions: Conditions) -> Section:
    scores = {key: own for key, each in conditions.items() if (own := each.values(THEIRS))}
    means = {key: fmean(own) for key, own in scores.items()}

    def scatter(neuron: str) -> list[float]:
        own = scores.get(("acrobot", "small", neuron), [])
        return [abs(each - median(own)) for each in own]

    def gaps(tasks: Container[str]) -> list[float]:
        own = (each for each in paper.CODED_TASKS if each[0] in tasks)
        pairs = ([means.get((*each, neuron)) for neuron in NEURONS] for each in own)
        return [abs(a - b) / max(abs(a), abs(b)) for a, b in pairs if a and b]

    best = ("cartpole", "small", "izhikevich")
    rivals = [key for key in means if key[0] == "cartpole" and key != best]
    rival = scores[max(rivals, key=means.__getitem__)] if rivals else []
    leaders = scores.get(best, []), rival
    scatters, widths = (scatter("cuba-lif"), scatter("izhikevich")), (gaps(CONTROL), gaps(TABLES))
    findings: list[Contrast | Finding] = [
        Contrast("cartpole: small Izhikevich beats the next condition", "Table 2", *leaders),
        Contrast("acrobot small: LIF's runs lie nearer to their median", "Table 5", *scatters, -1),
        Contrast("The neurons' relative gap is wider on control tasks", "Discussion", *widths),
    ]
    for key in [*product(["acrobot"], ["small"], NEURONS), ("mountaincar", "small", "izhikevich")]:
        pairs = [(round(max(scores[key]), 1), _SOLVED)] if key in scores else []
        findings.append(verdicts.throughout(f"{' '.join(key)}: the best run solves it", "", pairs))
    shares = [share for task in (*CONTROL, *TABLES) if (share := _neurons_share(task, means))]
    dear, cheap = (sum(operations(Neuron.resolve(neuron))) for neuron in NEURONS)
    ratio = [dear / cheap]
    findings += [
        bounded("The neuron matters as much as the coding", "Discussion", shares, low=0.5),
        bounded("Izhikevich's step costs 2 to 2.5 times LIF's", "16 against 7", ratio, 2, 2.5),
    ]
    text = (
        "By the paper's measure. The samples of a gap are pairs of conditions. What the neuron "
        "matters is its share of the mean gaps between neurons and between codings, with a sample "
        "for each task."
    )
    return verdicts.section("The paper's other claims", text, findings)


def _neurons_share(task: str, means: dict[Key, float]) -> float | None:
    pairs = list(combinations([key for key in means if key[0] == task], 2))
    by_neuron, by_coding = (
        [abs(means[a] - means[b]) for a, b in pairs if a[same] == b[same]] for same in (1, 2)
    )
    total = by_neuron and by_coding and fmean(by_neuron) + fmean(by_coding)
    return fmean(by_neuron) / total if total else None


PROTOCOL = Protocol("The evolution paper", paper.experiments(), "tuned", _sections)
