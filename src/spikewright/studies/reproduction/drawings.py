"""The papers' figures, from our result files."""

import numpy as np

from spikewright.studies.reports import marks
from spikewright.studies.reports.canvas import COLOURS, Figure, panels, styled
from spikewright.studies.reproduction.protocol import Outcome, Row

_HISTORIES = {
    "return": "Return in training",
    "gradient_norm": "Gradient norm",
    "threshold": "Mean threshold",
    "negative_threshold": "Mean negative threshold (size)",
}


@styled
def boxes(tasks: dict[str, dict[str, Outcome]], measure: str, label: str) -> Figure:
    figure, axes = panels(len(tasks), 1, height=0.8 + 0.22 * max(map(len, tasks.values())))
    theirs = {"color": COLOURS[1], "markersize": 4, "label": "The paper's mean", "zorder": 4}
    for own, (task, outcomes) in zip(axes, tasks.items(), strict=True):
        marks.draw_boxes(own, list(outcomes), [each.values(measure) for each in outcomes.values()])
        for place, outcome in enumerate(outcomes.values()):
            if published := outcome.experiment.published:
                own.plot(published[0], place, "D", **theirs)
        own.set_title(task)
    axes[-1].set_xlabel(label)
    return figure


@styled
def near_best(counts: dict[str, tuple[int, int]]) -> Figure:
    figure, (axes,) = panels(1, height=1 + 0.22 * len(counts))
    near, above = zip(*counts.values(), strict=True)
    series = {"Within 5% of the best": near, "Above the paper's threshold": above}
    marks.draw_counts(axes, list(counts), series)
    axes.set_xlabel("Trials")
    return figure


@styled
def histories(experiments: dict[str, list[Row]]) -> Figure:
    figure, axes = panels(len(_HISTORIES), 2, height=2.3)
    for own, (name, label) in zip(axes, _HISTORIES.items(), strict=True):
        for experiment, runs in experiments.items():
            curves = [np.array([run["steps"], run[name]], float) for run in runs]
            marks.draw_band(own, [each[:, np.isfinite(each[1])] for each in curves], experiment)
        marks.count_along(own, "Steps")
        own.set_ylabel(label)
    return figure


@styled
def inside(layers: list[Row]) -> Figure:
    figure, (*axes, last) = panels(len(layers) + 1, 2, height=2)
    for number, (own, layer) in enumerate(zip(axes, layers, strict=True), 1):
        edges = np.histogram_bin_edges([], len(layer["density"]), layer["range"])
        marks.draw_histogram(own, edges, layer["density"], layer["mean"], layer["deviation"])
        own.set_xlabel(f"Input current of layer {number}")
    signs = "positive", "negative"
    rates = {f"{sign.title()} spikes": [layer[sign] for layer in layers] for sign in signs}
    marks.draw_layer_bars(last, "Rate", rates)
    return figure
