"""What changed over training."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.studies.analysis import by_cell
from spikewright.studies.reports.canvas import COLOURS, Figure, legend_below, panels, styled
from spikewright.studies.reports.study_figures import MAX_CELLS, by_task
from spikewright.studies.study import Study
from spikewright.training.run.folder import Run, is_run

Folder = str | os.PathLike[str]
Metrics = list[dict[str, Any]]

_SEEDS = 100  # More would change no band.


@styled
def learning_curves(folder: Folder) -> Figure:
    """Of a run; or for each cell of a study, the median over its seeds, with the middle half."""
    if not is_run(Path(folder)):
        return _curves_of_study(Study(folder))
    run = Run(folder)
    metrics, measure = _metrics(run), _measure(run)
    is_table = run.experiment.is_table
    figure, axes = panels(1 + is_table, height=3)
    names = {
        "fitness": "Best in training",
        "mean_fitness": "Mean in training",
        "return": "Training episodes",
    }
    for name, label in names.items():
        _plot(axes[0], metrics, name, label=label)
    _plot(axes[-1], metrics, "validation", "o", color=COLOURS[2], markersize=3, label="Validation")
    _plot(
        axes[-1],
        metrics,
        "champion_score",
        color=COLOURS[-1],
        drawstyle="steps-post",
        linewidth=1,
        label="Champion",
    )
    axes[-1].set_ylabel("Weighted accuracy")
    axes[0].set_ylabel(measure)
    legend_below(figure)
    return figure


@styled
def evolution(folder: Folder) -> Figure:
    """A NEAT run's species, and the size of its best network."""
    metrics, (figure, axes) = _metrics(Run(folder), "species"), panels(3, height=2.2)
    for own, name in zip(axes, ("species", "neurons", "synapses"), strict=True):
        _plot(own, metrics, name, drawstyle="steps-post")
        own.set(ylabel=name.capitalize(), ylim=(0, 1.1 * max(each[name] for each in metrics) + 0.5))
        own.yaxis.get_major_locator().set_params(integer=True)
    return figure


@styled
def layer_history(folder: Folder) -> Figure:
    """A DQN run's gradient norm and loss, and each layer's rates and learned thresholds."""
    metrics = _metrics(Run(folder), "layers")
    names = {
        "positive_rate": "Rate of positive spikes",
        "negative_rate": "Rate of negative spikes",
        "threshold": "Threshold",
        "negative_threshold": "Negative threshold (size)",
    }
    seen = {name: {own.get(name) for each in metrics for own in each["layers"]} for name in names}
    shown = [name for name in names if len(seen[name]) > 1 or name == "positive_rate"]
    figure, axes = panels(2 + len(shown), 2, height=2.1)
    for own, name in zip(axes, ("gradient_norm", "loss"), strict=False):
        _plot(own, metrics, name, color=COLOURS[-1])
        own.set(ylabel=name.replace("_", " ").capitalize(), ylim=(0, None))
    for own, name in zip(axes[2:], shown, strict=True):
        for layer in range(len(metrics[0]["layers"])):
            records = [each | each["layers"][layer] for each in metrics]
            _plot(own, records, name, label=f"Layer {layer + 1}")
        own.set_ylabel(names[name])
    legend_below(figure)
    return figure


def _curves_of_study(study: Study) -> Figure:
    tasks, records = by_task(study), by_cell(study, trials=False)
    figure, axes = panels(len(tasks), 2, height=3.2)
    for own, (task, cells) in zip(axes, tasks.items(), strict=True):
        runs = {
            label: [Run(study.path / r.name) for r in records[cell.number] if r.result.figures][
                :_SEEDS
            ]
            for cell, label in cells[:MAX_CELLS]
        }
        kinds = {
            (each[0].experiment.method.measure, _measure(each[0])) for each in runs.values() if each
        }
        units = {each[0].experiment.method.unit for each in runs.values() if each}
        across = "generation" if units == {"generation"} else "steps"
        # Where the cells train by different measures, only their champions' can share an axis.
        name, measure = kinds.pop() if len(kinds) == 1 else ("champion_score", "")
        for label, each in runs.items():
            draw_band(own, [_series(run.metrics, across, name) for run in each], label)
        _label_rounds(own, across)
        own.set(title=task, ylabel=f"{measure} in training" if measure else "Champion's score")
    legend_below(figure)
    return figure


def draw_band(axes: Any, curves: list[NDArray[np.float64]], label: str) -> None:
    """A run that stopped early keeps its last score."""
    curves = [each for each in curves if each.size]
    places = max((x for x, _ in curves), key=lambda x: x[-1], default=np.zeros(0))
    scores = [np.interp(places, *each) for each in curves] or [places]
    low, middle, high = np.quantile(scores, [0.25, 0.5, 0.75], axis=0)
    (line,) = axes.plot(places, middle, label=label)
    axes.fill_between(places, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def _measure(run: Run) -> str:
    if not run.experiment.is_table:
        return "Return"
    return (
        "Accuracy"
        if getattr(run.experiment.method, "fitness", "") == "accuracy"
        else "Log-likelihood"
    )


def _metrics(run: Run, needed: str = "steps") -> Metrics:
    if metrics := [record for record in run.metrics if needed in record]:
        return metrics
    raise SpikewrightError(f"{run.path} has no record of {needed} for this figure")


def _series(metrics: Metrics, across: str, name: str) -> NDArray[np.float64]:
    pairs = [(each[across], each[name]) for each in metrics if each.get(name) is not None]
    return np.array(pairs, float).reshape(-1, 2).T


def _plot(axes: Any, metrics: Metrics, name: str, *form: str, **options: Any) -> None:
    across = "generation" if "generation" in metrics[0] else "steps"
    if (series := _series(metrics, across, name)).size:
        axes.plot(
            *series, *form, **{"marker": "o"} if series.size == 2 and not form else {}, **options
        )
    _label_rounds(axes, across)


def _label_rounds(axes: Any, across: str) -> None:
    axes.set_xlabel(across.capitalize())
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
