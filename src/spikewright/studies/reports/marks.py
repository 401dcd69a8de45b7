"""What several figures draw into a panel."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.studies.reports.canvas import COLOURS, INK

Values = Sequence[float]


def count_along(axes: Any, label: str) -> None:
    """The x axis counts something, such as steps."""
    axes.set_xlabel(label)
    axes.locator_params("x", integer=True, nbins=5)
    axes.xaxis.set_major_formatter("{x:,.0f}")


def draw_band(axes: Any, curves: list[NDArray[np.float64]], label: str) -> None:
    """The median, in the middle half. A run that stopped early keeps its last score."""
    curves = [each for each in curves if each.size]
    places = max((x for x, _ in curves), key=lambda x: x[-1], default=np.zeros(0))
    scores = [np.interp(places, *each) for each in curves] or [places]
    low, middle, high = np.quantile(scores, [0.25, 0.5, 0.75], axis=0)
    (line,) = axes.plot(places, middle, label=label)
    axes.fill_between(places, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def draw_boxes(axes: Any, labels: Sequence[str], samples: Sequence[Values]) -> None:
    """From the top down, with a dot for each score."""
    look = {"orientation": "horizontal", "widths": 0.55, "showfliers": False, "patch_artist": True}
    parts = {"boxprops": {"facecolor": "#DCEAF4"}, "medianprops": {"color": INK, "linewidth": 2}}
    for place, scores in enumerate(samples):
        if scores:
            axes.boxplot(scores, positions=[place], **look, **parts)
            jitter = np.random.default_rng(place).uniform(-0.15, 0.15, len(scores))
            axes.plot(scores, place + jitter, "o", color=COLOURS[0], markersize=3, alpha=0.6)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def draw_counts(axes: Any, labels: Sequence[str], counts: Mapping[str, Values]) -> None:
    """From the top down, a bar of each series for each label."""
    for number, (name, own) in enumerate(counts.items()):
        places = np.arange(len(labels)) + 0.4 * (number - (len(counts) - 1) / 2)
        axes.bar_label(axes.barh(places, own, 0.38, label=name), padding=3, fontsize=7)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)


def draw_layer_bars(axes: Any, name: str, pair: Mapping[str, Values]) -> None:
    """Two bars for each layer, under a legend of their own."""
    for side, (label, values) in zip((-0.2, 0.2), pair.items(), strict=True):
        layers = np.arange(1, len(values) + 1)
        axes.bar(layers + side, values, 0.38, label=label)
    axes.set(xlabel="Layer", ylabel=name, xticks=layers)
    tight = {"columnspacing": 0.8, "handlelength": 1, "handletextpad": 0.4}
    axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.45, 1), **tight)


def draw_histogram(axes: Any, edges: Any, density: Values, mean: float, deviation: float) -> None:
    axes.stairs(density, edges, fill=True, color="#A9CCE3", label="Measured")
    draw_gaussians(axes, edges, [mean], [deviation**2], "-", color=INK, label="Fitted Gaussian")
    axes.set_ylabel("Density")


def draw_gaussians(
    axes: Any, edges: Any, means: Values, variances: Values, form: str, **look: Any
) -> None:
    """An equal mixture of them."""
    if min(variances) > 0:
        places = np.linspace(edges[0], edges[-1], 200)
        bells = list(map(NormalDist, means, np.sqrt(variances)))
        axes.plot(places, [np.mean([bell.pdf(x) for bell in bells]) for x in places], form, **look)
