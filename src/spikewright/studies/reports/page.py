"""What the report of a run or of a study holds, as one HTML file that needs nothing else."""

import re
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import tomli_w

from spikewright.agents import costs
from spikewright.agents.diagnostics.decisions import busy_decision
from spikewright.agents.evaluation import inspect
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, unknown
from spikewright.studies import tables
from spikewright.studies.folder import STUDY_FILE
from spikewright.studies.reports import (
    canvas,
    layer_figures,
    network_figures,
    study_figures,
    training_figures,
)
from spikewright.studies.reports.canvas import FORMATS, Figure
from spikewright.studies.study import Study
from spikewright.studies.tables import Grid
from spikewright.tasks.paths import without_folders
from spikewright.tasks.source import Factory
from spikewright.training.diagnosis import diagnose
from spikewright.training.run.folder import Run, is_run


class Plate(NamedTuple):
    title: str
    figure: Figure
    caption: str


Part = Plate | Grid | str


def write(
    folder: Any, page: Path, figures: Any, figure_format: str, env: str | Factory | None
) -> list[Path]:
    """The result is the files of the figures."""
    source = storage.user_path(folder)
    if figure_format not in FORMATS:
        raise unknown("figure format", figure_format, FORMATS)
    if is_run(source):
        run = folder if isinstance(folder, Run) else Run(source)
        title, parts = (
            f"{_task(run.experiment.task)}: {run.experiment.neuron.name}",
            list(_of_run(run, env)),
        )
        settings = run.experiment.describe()
    elif (source / STUDY_FILE).exists():
        study = Study(source)
        title, parts, settings = (
            _title(study),
            list(_of_study(study)),
            study.plan.describe(),
        )
    else:
        raise SpikewrightError(f"{folder} holds no run or study; give the folder of one")
    page.parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(
        page, _html(title, parts, tomli_w.dumps(without_folders(settings))).encode()
    )
    files = []
    for plate in (part for part in parts if isinstance(part, Plate) and figures is not None):
        name = re.sub(r"\W+", "-", plate.title.lower())
        files.append(storage.user_path(figures or "") / f"{name}.{figure_format}")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        storage.write_atomically(files[-1], canvas.render(plate.figure, figure_format))
    return files


def _of_run(run: Run, env: str | Factory | None) -> Iterator[Part]:
    progress, metrics = run.progress, run.metrics
    if progress.score is None:
        yield "This run has not finished."
    summary = run.summary() | (inspect(run).summary() if progress.score is not None else {})
    names = [
        "score",
        "balanced_accuracy",
        "logistic_accuracy",
        "champion_score",
        "steps",
        "seconds",
    ]
    shown = {
        "test_score" if n == "score" else n: summary[n] for n in names if summary.get(n) is not None
    }
    rows = [
        [name.replace("_", " ").capitalize(), tables.number(value)] for name, value in shown.items()
    ]
    yield Grid("Results", ["Figure", "Value"], rows)
    if progress.score is not None:
        rows = [[heading, tables.number(summary[name])] for name, heading in costs.SHOWN.items()]
        yield Grid("Size, and the cost of a decision", ["Figure", "Value"], rows)
    if metrics:
        yield _plate(
            "Learning",
            training_figures.learning_curves,
            run,
            "Each candidate for champion is scored on the same validation episodes or rows.",
        )
        if "species" in metrics[-1]:
            yield _plate("Species and size", training_figures.evolution, run)
        if "layers" in metrics[-1]:
            yield _plate("Gradients and thresholds", training_figures.layer_history, run)
    if progress.classification:
        yield _plate("Confusion matrix", network_figures.confusion_matrix, progress.classification)
    if progress.champion_score is None:
        return
    if network_figures.graphs(run.agent):
        yield _plate(
            "Network",
            network_figures.network,
            run,
            "Signals flow to the right, or along an arrow. A line is as strong as its synapse.",
        )
    try:
        yield from _in_play(run, env)
    except SpikewrightError as error:
        yield f"The figures of the agent in play are left out: {without_folders(str(error))}."


def _in_play(run: Run, env: str | Factory | None) -> Iterator[Part]:
    design = run.agent.design
    if not design.neuron.spiking:
        return
    decision = busy_decision(run, env=env)
    yield _plate("Spikes", network_figures.raster, decision)
    yield _plate(
        "Potentials",
        network_figures.potentials,
        decision,
        "The last neurons' state after each step of that decision. Triangles mark their spikes.",
    )
    if len(run.agent.network.layers) > 1:  # These set layers side by side.
        diagnosis = diagnose(run, env=env)
        yield _plate("Currents and potentials", layer_figures.distributions, diagnosis)
        yield _plate("Mean and variance", layer_figures.membrane_moments, diagnosis)
        yield _plate("Layer by layer", layer_figures.layer_measures, diagnosis)


def _of_study(study: Study) -> Iterator[Part]:
    summary = without_folders(study.summary())
    for failure in summary["failures"] if study.plan.from_format_1 else ():
        failure["run"] = re.sub(r"(?<=^runs/)(\d+)[^/]*", r"\1-…", failure["run"])
    yield "Runs: {finished:,} finished, {failed:,} failed, {pending:,} to come.".format(**summary)
    if "note" in summary:
        yield f"{summary['note'].capitalize()}."
    if max(map(len, study_figures.by_task(study).values())) > study_figures.MAX_CELLS:
        yield f"The figures show the first {study_figures.MAX_CELLS} cells of each task."
    if any(cell["runs"] for cell in summary.get("cells", ())):
        yield _plate(
            "Scores",
            study_figures.box_plots,
            study,
            "A dot is a seed. A bracket gives the p of a U test, after Holm's correction.",
        )
        yield _plate(
            "Learning",
            training_figures.learning_curves,
            study,
            "The median over seeds, in a band that holds the middle half of them.",
        )
    if study.plan.trials:
        yield _plate("Trials", study_figures.tuning_history, study)
        yield _plate("Near the best", study_figures.near_best, study)
    yield from tables.grids(summary)


def _plate(title: str, draw: Callable[[Any], Figure], source: Any, caption: str = "") -> Plate:
    return Plate(title, draw(source), caption or draw.__doc__ or "")


def _title(study: Study) -> str:
    plan = study.plan
    what = f"comparing {' and '.join(plan.vary) or 'seeds'}" if plan.seeds else "tuning"
    return what.capitalize() if "task" in plan.vary else f"{_task(plan.base['task'])}: {what}"


def _task(name: str) -> str:
    return Path(name).name if Path(name).is_absolute() else name


def _html(title: str, parts: list[Part], settings: str) -> str:
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")

    def drawing(figure: Figure) -> str:
        content = canvas.render(figure, "svg").decode()
        return re.sub(
            r"<metadata>.*?</metadata>",
            "",
            content[content.index("<svg") :],
            count=1,
            flags=re.DOTALL,
        )

    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(template)
    return str(page.render(title=title, parts=parts, settings=settings, drawing=drawing))
