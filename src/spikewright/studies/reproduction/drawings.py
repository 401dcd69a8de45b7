"""The papers' figures, from our result files."""

from statistics import NormalDist
from typing import Any

import numpy as np

from spikewright.studies.reports.canvas import COLOURS, Figure, legend_below, panels, styled
from spikewright.studies.reports.study_figures import draw_box
from spikewright.studies.reports.training_figures import draw_band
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
    for own, (task, cells) in zip(axes, tasks.items(), strict=True):
        for place, outcome in enumerate(cells.values()):
            draw_box(own, place, outcome.values(measure))
            if outcome.arm.published:
                own.plot(
                    outcome.arm.published[0],
                    place,
                    "D",
                    color=COLOURS[1],
                    markersize=4,
                    label="The paper's mean",
                    zorder=4,
                )
        own.set_yticks(range(len(cells)), cells)
        own.set(title=task, ylim=(len(cells) - 0.5, -0.5))
    axes[-1].set_xlabel(label)
    legend_below(figure)
    return figure


@styled
def near_best(counts: dict[str, tuple[int, int]]) -> Figure:
    figure, (axes,) = panels(1, height=1 + 0.22 * len(counts))
    for number, label in enumerate(("Within 5% of the best", "Above the paper's threshold")):
        axes.barh(
            np.arange(len(counts)) + 0.4 * number - 0.2,
            [each[number] for each in counts.values()],
            0.38,
            label=label,
        )
    axes.set_yticks(range(len(counts)), counts)
    axes.set(xlabel="Trials", ylim=(len(counts) - 0.4, -0.6))
    legend_below(figure)
    return figure


@styled
def histories(arms: dict[str, list[dict[str, Any]]]) -> Figure:
    """The median over seeds, in the middle half of them."""
    figure, axes = panels(len(_HISTORIES), 2, height=2.3)
    for own, (name, label) in zip(axes, _HISTORIES.items(), strict=True):
        for arm, runs in arms.items():
            curves = [np.array([run["steps"], run[name]], float) for run in runs]
            draw_band(own, [each[:, np.isfinite(each[1])] for each in curves], arm)
        own.set(xlabel="Steps", ylabel=label)
        own.xaxis.get_major_locator().set_params(nbins=4)
        own.xaxis.set_major_formatter("{x:,.0f}")
    legend_below(figure, 5)
    return figure


@styled
def inside(layers: list[Row]) -> Figure:
    figure, (*axes, last) = panels(len(layers) + 1, 2, height=2)
    numbers = np.arange(1, len(layers) + 1)
    for sign, shift, colour in (("positive", -0.2, COLOURS[0]), ("negative", 0.2, COLOURS[1])):
        rates = [layer[sign] for layer in layers]
        last.bar(numbers + shift, rates, 0.38, color=colour, label=f"{sign.title()} spikes")
    last.set(xticks=numbers, xlabel="Layer", ylabel="Rate")
    for number, own, layer in zip(numbers, axes, layers, strict=True):
        (low, high), bell = layer["range"], NormalDist(layer["mean"], layer["deviation"])
        edges = np.linspace(low, high, len(layer["density"]) + 1)
        own.stairs(layer["density"], edges, fill=True, color="#A9CCE3", label="Measured")
        own.plot(edges, list(map(bell.pdf, edges)), color=COLOURS[-1], label="Fitted Gaussian")
        own.set(xlabel=f"Input current of layer {number}", ylabel="Density")
    legend_below(figure)
    return figure
