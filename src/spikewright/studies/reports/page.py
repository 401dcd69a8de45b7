"""What the report of a run or of a study holds, as one HTML file that needs nothing else."""

import re
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from spikewright.agents import costs
from spikewright.agents.diagnostics.decisions import busy_decision
from spikewright.agents.episode import MAX_DECISIONS, Episode
from spikewright.agents.evaluation import inspect
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, unknown
from spikewright.studies.folder import STUDY_FILE
from spikewright.studies.jobs import RUN_FIGURES
from spikewright.studies.reports import canvas, layer_figures, network_figures, study_figures
from spikewright.studies.reports import training_figures as training
from spikewright.studies.reports.canvas import FORMATS, Figure
from spikewright.studies.reports.episode_figure import episode
from spikewright.studies.study import Study
from spikewright.studies.tables import TextTable, text_tables
from spikewright.tasks.paths import without_folders
from spikewright.tasks.source import Factory
from spikewright.training.diagnosis import diagnose
from spikewright.training.run.folder import Run, is_run

_FIGURES_OF_METRICS: dict[str, tuple[str, Callable[[Any], Figure]]] = {
    "species": ("Species and size", training.evolution),
    "layers": ("Gradients and thresholds", training.layer_history),
}


class TitledFigure:
    """By default, its caption is the docstring of the function that draws it."""

    def __init__(
        self, title: str, draw: Callable[[Any], Figure], source: Any, caption: str = ""
    ) -> None:
        self.title, self.figure, self.caption = title, draw(source), caption or draw.__doc__

    def svg(self) -> str:
        content = canvas.render(self.figure, "svg").decode()
        return re.sub(r"(?s)^.*?(<svg.*?)<metadata>.*?</metadata>", r"\1", content)


Part = TitledFigure | TextTable | str


def write(
    folder: Any, page: Path, figures: Any, figure_format: str, env: str | Factory | None
) -> list[Path]:
    """The result is the files of the figures."""
    source = storage.user_path(folder)
    if figure_format not in FORMATS:
        raise unknown("figure format", figure_format, FORMATS)
    if is_run(source):
        run = folder if isinstance(folder, Run) else Run(source)
        title = f"{_task(run.experiment.task)}: {run.experiment.neuron.name}"
        parts, settings = list(_of_run(run, env)), run.experiment.describe()
    elif (source / STUDY_FILE).exists():
        study = Study(source)
        title, parts, settings = _title(study), list(_of_study(study)), study.plan.describe()
    else:
        raise SpikewrightError(f"{folder} holds no run or study; give the folder of one")
    text = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(text)
    toml = tomli_w.dumps(without_folders(settings))
    page.parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(page, template.render(title=title, parts=parts, toml=toml).encode())
    if figures is None:
        return []
    drawn, where = [p for p in parts if isinstance(p, TitledFigure)], storage.user_path(figures)
    return [canvas.save_as(each.figure, where, each.title, figure_format) for each in drawn]


def _of_run(run: Run, env: str | Factory | None) -> Iterator[Part]:
    progress, summary = run.progress, run.summary()
    if progress.score is None:
        yield "This run has not finished."
    headings = {name: canvas.heading(name) for name in RUN_FIGURES} | {"score": "Test score"}
    headings["linear_r2"] = "Linear R²"
    results = {text: summary[n] for n, text in headings.items() if summary.get(n) is not None}
    yield TextTable.of_values("Results", "Figure", results)
    if progress.score is not None:
        measured = inspect(run).summary()
        shown = {heading: measured[name] for name, heading in costs.SHOWN.items()}
        yield TextTable.of_values("Size, and the cost of a decision", "Figure", shown)
    yield from _in_training(run)
    if scores := progress.classification:
        yield TitledFigure("Confusion matrix", network_figures.confusion_matrix, scores)
    if errors := progress.regression:
        caption = "Test rows. On the line, a prediction is exact."
        yield TitledFigure("Predicted against true", network_figures.predictions, errors, caption)
    if progress.champion_score is None:
        return
    if network_figures.graphs(run.agent):
        caption = "Signals flow to the right, or along an arrow. Bolder lines are stronger."
        yield TitledFigure("Network", network_figures.network, run, caption)
    try:
        yield from _in_play(run, env)
    except SpikewrightError as error:
        yield f"The figures of the agent in play are left out: {without_folders(str(error))}."


def _in_training(run: Run) -> Iterator[Part]:
    """Metrics that have a figure made for them get that one. Failing any, each gets a panel."""
    if not (metrics := run.metrics):
        return
    caption = "Each candidate for champion is scored on the same validation episodes or rows."
    yield TitledFigure("Learning", training.learning_curves, run, caption)
    fitting = [each for name, each in _FIGURES_OF_METRICS.items() if name in metrics[-1]]
    yield from (TitledFigure(title, draw, run) for title, draw in fitting)
    if not fitting and training.own_metrics(run.experiment.method, metrics):
        yield TitledFigure("Metrics", training.metrics, run, "What the method reports each round.")


def _in_play(run: Run, env: str | Factory | None) -> Iterator[Part]:
    if not run.agent.design.observations.table:
        caption = (
            f"The first test episode, for up to {MAX_DECISIONS:,} decisions. "
            "A dotted line is an action's bound."
        )
        yield TitledFigure("An episode", episode, Episode.of(run, env=env), caption)
    if not run.agent.design.neuron.spiking:
        return
    decision = busy_decision(run, env=env)
    yield TitledFigure("Spikes", network_figures.raster, decision)
    caption = "The last neurons' state after each step of that decision. Triangles mark spikes."
    yield TitledFigure("Potentials", network_figures.potentials, decision, caption)
    if len(run.agent.network.layers) > 1:  # These set layers side by side.
        diagnosis = diagnose(run, env=env)
        yield TitledFigure("Currents and potentials", layer_figures.distributions, diagnosis)
        yield TitledFigure("Mean and variance", layer_figures.membrane_moments, diagnosis)
        yield TitledFigure("Layer by layer", layer_figures.layer_measures, diagnosis)


def _of_study(study: Study) -> Iterator[Part]:
    summary = without_folders(study.summary())
    for failure in summary["failures"] if study.plan.from_format_1 else ():
        failure["run"] = re.sub(r"(?<=^runs/)(\d+)[^/]*", r"\1-…", failure["run"])
    yield "Runs: {finished:,} finished, {failed:,} failed, {pending:,} to come.".format(**summary)
    if "note" in summary:
        yield f"{summary['note'].capitalize()}."
    if sum(map(len, study_figures.by_task(study).values())) < len(study.plan.conditions):
        yield f"The figures show the first {study_figures.MAX_CONDITIONS} conditions of each task."
    if any(each["runs"] for each in summary.get("cells", ())):
        caption = "A dot is a seed. A bracket gives the p of a U test, after Holm's correction."
        yield TitledFigure("Scores", study_figures.box_plots, study, caption)
        caption = "The median over seeds, in a band that holds the middle half of them."
        yield TitledFigure("Learning", training.learning_curves, study, caption)
    if study.plan.trials:
        yield TitledFigure("Trials", study_figures.tuning_history, study)
        yield TitledFigure("Near the best", study_figures.near_best, study)
    yield from text_tables(summary)


def _title(study: Study) -> str:
    plan = study.plan
    what = f"comparing {' and '.join(plan.vary) or 'seeds'}" if plan.seeds else "tuning"
    return what.capitalize() if "task" in plan.vary else f"{_task(plan.base['task'])}: {what}"


def _task(name: str) -> str:
    return Path(name).name if Path(name).is_absolute() else name
