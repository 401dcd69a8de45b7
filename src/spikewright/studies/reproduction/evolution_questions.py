"""Our experiments on the evolution paper's explanations, and on what it leaves open."""

from spikewright.studies.reproduction import verdicts
from spikewright.studies.reproduction.evolution_arms import (
    HELD_OUT,
    NEURONS,
    PROBED,
    RESCALED,
    RESTARTED,
    RUNS,
    TABLES,
    THEIRS,
    variations,
)
from spikewright.studies.reproduction.protocol import Outcome, Section
from spikewright.studies.reproduction.verdicts import Contrast, spread


def sections(outcomes: dict[str, Outcome]) -> list[Section]:
    return [_authors_start(outcomes), _own_scale(outcomes), _open_questions(outcomes)]


def _authors_start(outcomes: dict[str, Outcome]) -> Section:
    rows = [["Cell", "Theirs", "Ours, from rest", "Ours, from 0 mV", "Difference", "Verdict"]]
    for task, coding in RESTARTED:
        usual, changed = (
            outcomes[f"{series}/{task}/{coding}/cuba-lif"]
            for series in ("published", "authors-start")
        )
        scores = changed.values(THEIRS)
        figures = verdicts.published(usual), spread(usual.values(THEIRS)), spread(scores)
        rows.append(
            [f"{task} {coding}", *figures, *verdicts.against_published(usual, scores, RUNS)]
        )
    text = (
        "The authors' LIF starts at 0 mV, so every neuron fires at once. Ours starts at rest. By "
        "the paper's measure, with the published hyperparameters."
    )
    return Section("Does LIF's start explain our lower scores?", text, rows)


def _own_scale(outcomes: dict[str, Outcome]) -> Section:
    contrasts = []
    for task, coding in RESCALED:
        names = (
            f"published/{task}/{coding}/izhikevich",
            f"own-scale/{task}/{coding}/cuba-lif",
            f"published/{task}/{coding}/cuba-lif",
        )
        izhikevich, rescaled, weak = (outcomes[name].values(HELD_OUT) for name in names)
        contrasts += [
            Contrast(f"{task}: LIF is higher at its own scale", "", rescaled, weak),
            Contrast(f"{task}: Izhikevich is still higher", "", izhikevich, rescaled),
        ]
        if task in TABLES:
            control = outcomes[f"own-scale/{task}/{coding}/same-search"].values(HELD_OUT)
            contrasts += [
                Contrast(f"{task}: Izhikevich's search alone lifts LIF", "", control, weak),
                Contrast(f"{task}: its own scale lifts it further", "", rescaled, control),
            ]
    text = (
        "Izhikevich's cell stays as published. On a control task, LIF's input current is set so "
        "that both start to fire, and both reach a rate of 0.2, at the same observation, and its "
        "weights are scaled alike. On a table, whose inputs spike once, weights are scaled by the "
        "least one through which a spike draws another. That also gives LIF Izhikevich's search: "
        "genes from -10 to 10 that move by 5, where the published ones lie from -100 to 100, move "
        "by 10, and start as a species each. So a control has that search with the published first "
        "weights. Scores are held out."
    )
    return Section("Was LIF driven too weakly?", text, verdicts.table(verdicts.judged(contrasts)))


def _open_questions(outcomes: dict[str, Outcome]) -> Section:
    contrasts = []
    for task, coding in PROBED:
        pairs = [
            (name, "cuba-lif" if "cuba" in name else "izhikevich") for name in variations(task)
        ]
        for name, usual in [*pairs, ("ternary", "lif"), ("asymmetric", "lif")]:
            series = "published" if usual in NEURONS else "open"
            changed, before = (
                outcomes[each].values(HELD_OUT)
                for each in (f"open/{task}/{coding}/{name}", f"{series}/{task}/{coding}/{usual}")
            )
            expected = -1 if name == "no-adaptation" else int(name.endswith("doubled"))
            relation = ("does not differ from", "is higher than", "is lower than")[expected]
            claim = f"{task}: {name} {relation} {usual}"
            contrasts.append(
                Contrast(claim, "Suggested" * (expected < 0), changed, before, expected)
            )
    text = (
        "The paper leaves these open. Izhikevich's variants keep its gain and weights, under which "
        "they fire faster. The other neurons are at their own scale. Scores are held out."
    )
    return Section("Open questions", text, verdicts.table(verdicts.judged(contrasts), "Hypothesis"))
