"""What changed over training."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.studies.reports.canvas import COLOURS, INK, Figure, heading, panels, styled
from spikewright.studies.reports.marks import count_along, draw_band
from spikewright.studies.reports.study_figures import Folder, by_task
from spikewright.studies.study import Study
from spikewright.training.methods import Method
from spikewright.training.run.folder import Run, is_run

Metrics = list[dict[str, Any]]

_SEEDS = 100  # More would change no band.
_OF_THE_LOOP = "steps", "episodes", "seconds", "validation", "champion_score"
_OF_LAYERS = {
    "positive_rate": "Rate of positive spikes",
    "negative_rate": "Rate of negative spikes",
    "threshold": "Threshold",
    "negative_threshold": "Negative threshold (size)",
}


class _History(NamedTuple):
    method: Method
    metrics: Metrics

    def plot(self, axes: Any, name: str, **look: Any) -> None:
        across = _budget_unit(self.method)
        if (series := _series(self.metrics, across, name)).size:
            axes.plot(*series, **{"marker": "o" if series.size == 2 else ""} | look)
        count_along(axes, heading(across))


def _history(folder: Folder, needed: str = "steps") -> _History:
    run = Run(folder)
    if metrics := [record for record in run.metrics if needed in record]:
        return _History(run.experiment.method, metrics)
    raise SpikewrightError(f"{run.path} has no record of {needed} for this figure")


@styled
def learning_curves(folder: Folder) -> Figure:
    """Of a run; or for each condition of a study, the median of its seeds and their middle half."""
    if not is_run(Path(folder)):
        return _curves_of_study(Study(folder))
    history = _history(folder)
    figure, (training, validation) = panels(2, height=3, sharex=True)
    measure = history.method.measure
    for name in (measure, f"mean_{measure}"):
        history.plot(training, name, label=heading(name))
    dots = {"marker": "o", "markersize": 3, "linestyle": "", "color": COLOURS[2]}
    history.plot(validation, "validation", label="Validation", **dots)
    stairs = {"drawstyle": "steps-post", "linewidth": 1, "color": INK}
    history.plot(validation, "champion_score", label="Champion", **stairs)
    training.set_ylabel(f"{heading(measure)} in training")
    validation.set_ylabel("Score")
    return figure


@styled
def metrics(folder: Folder, names: Sequence[str] | None = None) -> Figure:
    """A panel for each of these metrics: by default, every number that the method reports."""
    history = _history(folder, *(names or ())[:1])
    if not (names := names or own_metrics(*history)):
        raise SpikewrightError(f"the method of {folder} reports no metrics of its own")
    figure, axes = panels(len(names), height=2.2)
    for own, name in zip(axes, names, strict=True):
        is_count = all(type(each.get(name)) is int for each in history.metrics)
        history.plot(own, name, drawstyle="steps-post" if is_count else "default")
        own.set_ylabel(heading(name))
        if is_count:
            own.update_datalim([(0, 0), (0, 1)], updatex=False)
            own.locator_params("y", integer=True)
    return figure


def own_metrics(method: Method, records: Metrics) -> list[str]:
    """The numbers that the learning curves do not show."""
    shown = *_OF_THE_LOOP, method.unit, method.measure, f"mean_{method.measure}"
    numbers = (name for each in records for name, x in each.items() if isinstance(x, int | float))
    return [name for name in dict.fromkeys(numbers) if name not in shown]


def evolution(folder: Folder) -> Figure:
    """The species of a population, and the size of its best network."""
    return metrics(folder, ("species", "neurons", "synapses"))


@styled
def layer_history(folder: Folder) -> Figure:
    """The method's metrics, such as its loss, and each layer's rates and learned thresholds."""
    history = _history(folder, "layers")
    layers = [layer for each in history.metrics for layer in each["layers"]]
    varying = {name for name in _OF_LAYERS if len({each.get(name) for each in layers}) > 1}
    shown = [name for name in _OF_LAYERS if name in varying or name == "positive_rate"]
    overall = own_metrics(*history)
    figure, axes = panels(len(overall) + len(shown), 2, height=2.1)
    for own, name in zip(axes, overall, strict=False):
        history.plot(own, name, color=INK)
        own.set_ylabel(heading(name))
    for layer in range(len(history.metrics[0]["layers"])):
        metrics = [each | each["layers"][layer] for each in history.metrics]
        for own, name in zip(axes[len(overall) :], shown, strict=True):
            history._replace(metrics=metrics).plot(own, name, label=f"Layer {layer + 1}")
            own.set_ylabel(_OF_LAYERS[name])
    return figure


def _curves_of_study(study: Study) -> Figure:
    tasks, records = by_task(study), study.by_condition("seed")
    figure, axes = panels(len(tasks), 2, height=3.2)
    for own, (task, conditions) in zip(axes, tasks.items(), strict=True):
        runs = {
            label: [Run(study.path / r.name) for r in records[each.number] if r.result.finished]
            for each, label in conditions
        }
        methods = [each[0].experiment.method for each in runs.values() if each]
        across = _common(map(_budget_unit, methods)) or "steps"
        # Where the conditions train by different measures, only their champions' share an axis.
        measure, _ = _common(map(_measure, methods)) or (None, None)
        for label, each in runs.items():
            name = measure or "champion_score"
            draw_band(own, [_series(run.metrics, across, name) for run in each[:_SEEDS]], label)
        count_along(own, heading(across))
        own.set_ylabel(f"{heading(measure)} in training" if measure else "Champion's score")
        own.set_title(task)
    return figure


def _budget_unit(method: Method) -> str:
    """Its rounds, if a setting such as `generations` or `epochs` counts them; otherwise steps."""
    return method.unit if f"{method.unit}s" in type(method).model_fields else "steps"


def _measure(method: Method) -> tuple[str, Any]:
    """Its name, and the setting of that name, by which a method may offer several."""
    return method.measure, dict(method).get(method.measure)


def _common(values: Iterable[Any]) -> Any:
    return distinct.pop() if len(distinct := set(values)) == 1 else None


def _series(records: Metrics, across: str, name: str) -> NDArray[np.float64]:
    pairs = [(each[across], each[name]) for each in records if each.get(name) is not None]
    return np.array(pairs, float).reshape(-1, 2).T
