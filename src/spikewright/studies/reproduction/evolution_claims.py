"""The evolution paper's claims, beside our results."""

from collections.abc import Container, Iterable
from functools import partial
from itertools import combinations, product
from statistics import fmean, median

from spikewright.model.formula import operations
from spikewright.model.neurons import Neuron
from spikewright.studies import statistics
from spikewright.studies.reproduction import drawings, evolution_questions, verdicts
from spikewright.studies.reproduction.evolution_arms import (
    CELLS,
    CONTROL,
    CONTROL_CODINGS,
    HELD_OUT,
    NEURONS,
    RUNS,
    TABLE_CODINGS,
    TABLES,
    THEIRS,
    arms,
)
from spikewright.studies.reproduction.protocol import Finding, Outcome, Protocol, Section
from spikewright.studies.reproduction.verdicts import Contrast, bounded, spread

_SOLVED = -100
_THRESHOLDS = {"cartpole": 450, "acrobot": -105, "mountaincar": -105} | dict.fromkeys(TABLES, 0.95)


def _sections(outcomes: dict[str, Outcome]) -> list[Section]:
    def cell(task: str, coding: str, neuron: str) -> Outcome:
        """Tuned by us if it has been, and otherwise with the published hyperparameters."""
        tuned = outcomes[f"tuned/{task}/{coding}/{neuron}"]
        return tuned if tuned.runs else outcomes[f"published/{task}/{coding}/{neuron}"]

    cells = {(*each, neuron): cell(*each, neuron) for each, neuron in product(CELLS, NEURONS)}
    tuned = {key: outcomes["tuned/" + "/".join(key)] for key in cells}
    return [
        _scores(cells, outcomes),
        *(
            _boxes(title, tasks, cells)
            for title, tasks in (("Control", CONTROL), ("Tables", TABLES))
        ),
        _neurons(cells),
        _near_best(tuned),
        _discussion(cells),
        *evolution_questions.sections(outcomes),
    ]


Key = tuple[str, str, str]
"""A task, a coding and a neuron."""
Cells = dict[Key, Outcome]


def _scores(cells: Cells, outcomes: dict[str, Outcome]) -> Section:
    def both(key: Key) -> list[Outcome]:
        series = (outcomes["/".join((name, *key))] for name in ("tuned", "published"))
        return [each for each in series if each.runs] or [cells[key]]

    rows = [
        [
            " ".join(key),
            each.arm.name.partition("/")[0] * bool(each.runs),
            verdicts.published(each),
            spread(each.values(THEIRS)),
            spread(each.values(HELD_OUT)),
            *verdicts.against_published(each, each.values(THEIRS), RUNS),
        ]
        for key in cells
        for each in both(key)
    ]
    text = (
        "The paper's measure is the best fitness of a run, on the episodes or rows that it trained "
        "on. The verdict is on that. A tuned table has one split for all its seeds. The authors "
        "did not record their gain for Acrobot, so ours is a guess. On MountainCar their gain "
        "gives LIF a current of 30 at most, and it needs 39.5 to fire within a decision. Their "
        "intervals were drawn at random; ours are equally likely under random play."
    )
    header = ["Cell", "Settings", "Theirs", "Ours", "Ours, held out", "Difference", "Verdict"]
    return Section("Scores", text, [header, *rows])


def _boxes(title: str, tasks: Container[str], cells: Cells) -> Section:
    panels: dict[str, dict[str, Outcome]] = {}
    for (task, coding, neuron), outcome in cells.items():
        if task in tasks and outcome.runs:
            panels.setdefault(task, {})[f"{coding}, {neuron}"] = outcome
    draw = partial(drawings.boxes, panels, THEIRS, "Best fitness") if panels else None
    return Section(title, "", draw=draw)


def _neurons(cells: Cells) -> Section:
    contrasts = []
    for task, coding in CELLS:
        first, second = (cells[task, coding, neuron] for neuron in NEURONS)
        is_tie = (task, coding) == (
            "acrobot",
            "small",
        ) or first.arm.published == second.arm.published
        claim = f"{task} {coding}: {'no difference' if is_tie else 'Izhikevich is higher'}"
        theirs = f"{verdicts.published(first)} against {verdicts.published(second)}"
        contrasts.append(
            Contrast(claim, theirs, first.values(THEIRS), second.values(THEIRS), int(not is_tie))
        )
    return Section(
        "Izhikevich against LIF",
        "By the paper's measure, and with our tuning where it was run.",
        verdicts.table(verdicts.judged(contrasts)),
    )


def _near_best(tuned: Cells) -> Section:
    counts = {}
    for key, outcome in tuned.items():
        if scores := [trial[THEIRS] for trial in outcome.trials if THEIRS in trial]:
            counts[key] = statistics.near_best(scores), sum(s > _THRESHOLDS[key[0]] for s in scores)

    def finding(task: str, claim: str, pairs: Iterable[tuple[Key, Key]]) -> Finding:
        known = [(counts[a][0], counts[b][0]) for a, b in pairs if a in counts and b in counts]
        return verdicts.throughout(f"{task}: {claim}", "Figures only", known)

    findings = [
        finding(
            task,
            f"more trials are near the best with {most} than with the other codings",
            [
                ((task, most, neuron), (task, other, neuron))
                for neuron, other in product(NEURONS, CONTROL_CODINGS)
                if other != most
            ],
        )
        for task, most in (("cartpole", "large-multiple"), ("acrobot", "small"))
    ]
    findings += [
        finding(
            task,
            "more of Izhikevich's trials are near the best, in each coding",
            [((task, each, "izhikevich"), (task, each, "cuba-lif")) for each in TABLE_CODINGS],
        )
        for task in TABLES
    ]
    text = (
        "Trials within 5% of the best fitness, of 100. A claim holds if every pair of cells agrees "
        "with it, and does not if none does. The trials share one seed, and so one first "
        "population."
    )
    draw = (
        partial(drawings.near_best, {" ".join(key): own for key, own in counts.items()})
        if counts
        else None
    )
    return Section("Near the best", text, verdicts.table(findings), draw)


def _discussion(cells: Cells) -> Section:
    scores = {key: own for key, each in cells.items() if (own := each.values(THEIRS))}
    means = {key: fmean(own) for key, own in scores.items()}

    def scatter(neuron: str) -> list[float]:
        own = scores.get(("acrobot", "small", neuron), [])
        return [abs(each - median(own)) for each in own]

    def gaps(tasks: Container[str]) -> list[float]:
        pairs = ([means.get((*c, neuron)) for neuron in NEURONS] for c in CELLS if c[0] in tasks)
        return [abs(a - b) / max(abs(a), abs(b)) for a, b in pairs if a and b]

    best = ("cartpole", "small", "izhikevich")
    rivals = [key for key in means if key[0] == "cartpole" and key != best]
    rival = scores[max(rivals, key=means.__getitem__)] if rivals else []
    contrasts = [
        Contrast(
            "cartpole: small Izhikevich beats the next cell", "Table 2", scores.get(best, []), rival
        ),
        Contrast(
            "acrobot small: LIF's runs lie nearer to their median",
            "Table 5",
            scatter("cuba-lif"),
            scatter("izhikevich"),
            -1,
        ),
        Contrast(
            "The neurons' relative gap is wider in control cells",
            "Discussion",
            gaps(CONTROL),
            gaps(TABLES),
        ),
    ]
    findings = verdicts.judged(contrasts)
    for key in [*product(["acrobot"], ["small"], NEURONS), ("mountaincar", "small", "izhikevich")]:
        pairs = [(round(max(scores[key]), 1), _SOLVED)] if key in scores else []
        findings.append(verdicts.throughout(f"{' '.join(key)}: the best run solves it", "", pairs))
    shares = [share for task in (*CONTROL, *TABLES) if (share := _neurons_share(task, means))]
    costs = [sum(operations(Neuron.resolve(neuron))) for neuron in NEURONS]
    findings += [
        bounded("The neuron matters as much as the coding", "Discussion", shares, low=0.5),
        bounded(
            "Izhikevich's step costs 2 to 2.5 times LIF's",
            "16 against 7",
            [costs[0] / costs[1]],
            2,
            2.5,
        ),
    ]
    text = (
        "By the paper's measure. The samples of a gap are cells. What the neuron matters is its "
        "share of the mean gaps between neurons and between codings, with a sample for each task."
    )
    return Section("The paper's other claims", text, verdicts.table(findings))


def _neurons_share(task: str, means: dict[Key, float]) -> float | None:
    pairs = list(combinations([key for key in means if key[0] == task], 2))
    by_neuron, by_coding = (
        [abs(means[a] - means[b]) for a, b in pairs if a[same] == b[same]] for same in (1, 2)
    )
    total = by_neuron and by_coding and fmean(by_neuron) + fmean(by_coding)
    return fmean(by_neuron) / total if total else None


PROTOCOL = Protocol("The evolution paper", arms(), "tuned", _sections)
