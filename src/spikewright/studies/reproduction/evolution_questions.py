"""Our experiments on the evolution paper's explanations, and on what it leaves open."""

from spikewright.studies.reproduction import evolution_experiments as paper
from spikewright.studies.reproduction import verdicts
from spikewright.studies.reproduction.evolution_experiments import HELD_OUT, THEIRS
from spikewright.studies.reproduction.protocol import Outcome, Section
from spikewright.studies.reproduction.verdicts import Contrast, spread


def sections(outcomes: dict[str, Outcome]) -> list[Section]:
    return [_authors_start(outcomes), _own_scale(outcomes), _open_questions(outcomes)]


def _authors_start(outcomes: dict[str, Outcome]) -> Section:
    rows = [["Condition", "Theirs", "Ours, from rest", "Ours, from 0 mV", "Difference", "Verdict"]]
    for task, coding in paper.RESTARTED:
        usual = outcomes[f"published/{task}/{coding}/cuba-lif"]
        scores = outcomes[f"authors-start/{task}/{coding}/cuba-lif"].values(THEIRS)
        theirs = verdicts.published(usual.experiment.published)
        row = [f"{task} {coding}", theirs, spread(usual.values(THEIRS)), spread(scores)]
        rows.append(row + verdicts.against_published(usual, scores, paper.RUNS))
    text = (
        "The authors' LIF starts at 0 mV, so every neuron fires at once. Ours starts at rest. By "
        "the paper's measure, with the published hyperparameters."
    )
    return Section("Does LIF's start explain our lower scores?", text, rows)


def _own_scale(outcomes: dict[str, Outcome]) -> Section:
    contrasts = []
    for task, coding in paper.RESCALED:
        izhikevich = outcomes[f"published/{task}/{coding}/izhikevich"].values(HELD_OUT)
        rescaled = outcomes[f"own-scale/{task}/{coding}/cuba-lif"].values(HELD_OUT)
        weak = outcomes[f"published/{task}/{coding}/cuba-lif"].values(HELD_OUT)
        contrasts += [
            Contrast(f"{task}: LIF is higher at its own scale", "", rescaled, weak),
            Contrast(f"{task}: Izhikevich is still higher", "", izhikevich, rescaled),
        ]
        if task in paper.TABLES:
            control = outcomes[f"own-scale/{task}/{coding}/same-search"].values(HELD_OUT)
            contrasts += [
                Contrast(f"{task}: Izhikevich's search alone lifts LIF", "", control, weak),
                Contrast(f"{task}: its own scale lifts it further", "", rescaled, control),
            ]
    text = (
        "Izhikevich's runs stay as published. On a control task, LIF's input current is set so "
        "that both start to fire, and both reach a rate of 0.2, at the same observation, and its "
        "weights are scaled alike. On a table, whose inputs spike once, weights are scaled by the "
        "least one through which a spike draws another. That also gives LIF Izhikevich's search: "
        "genes from -10 to 10 that move by 5, where the published ones lie from -100 to 100, move "
        "by 10, and start as a species each. So a control has that search with the published first "
        "weights. Scores are held out."
    )
    return verdicts.section("Was LIF driven too weakly?", text, contrasts)


def _open_questions(outcomes: dict[str, Outcome]) -> Section:
    contrasts = []
    for task, coding in paper.PROBED:
        usuals = {v: "cuba-lif" if "cuba" in v else "izhikevich" for v in paper.variations(task)}
        for name, usual in [*usuals.items(), ("ternary", "lif"), ("asymmetric", "lif")]:
            series = "published" if usual in paper.NEURONS else "open"
            changed = outcomes[f"open/{task}/{coding}/{name}"].values(HELD_OUT)
            before = outcomes[f"{series}/{task}/{coding}/{usual}"].values(HELD_OUT)
            expected = -1 if name == "no-adaptation" else int(name.endswith("doubled"))
            relation = ("does not differ from", "is higher than", "is lower than")[expected]
            claim, theirs = f"{task}: {name} {relation} {usual}", "Suggested" * (expected < 0)
            contrasts.append(Contrast(claim, theirs, changed, before, expected))
    text = (
        "The paper leaves these open. Izhikevich's variants keep its gain and weights, under which "
        "they fire faster. The other neurons are at their own scale. Scores are held out."
    )
    return verdicts.section("Open questions", text, contrasts, of="Hypothesis")
