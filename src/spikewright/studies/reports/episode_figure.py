"""What an agent saw and did over one episode."""

from typing import Any

import numpy as np

from spikewright.agents.agent import AgentLike
from spikewright.agents.episode import Episode, Series
from spikewright.studies.reports.canvas import COLOURS, FAINT, INK, WIDTH, Figure, short, styled
from spikewright.studies.reports.marks import count_along

_PANELS = 8  # More entries than this share one panel, as its rows.
_ROWS, _NAMED_ROWS = 256, 6
_IMAGES = 6
_LINE_HEIGHT, _MAP_HEIGHT, _IMAGE_HEIGHT = 0.7, 2.0, 1.5  # Inches.
_LABEL = {"rotation": 0, "ha": "right", "va": "center"}


@styled
def episode(source: AgentLike | Episode) -> Figure:
    """The observations, the actions and the return so far, in the first test episode."""
    played = source if isinstance(source, Episode) else Episode.of(source)
    kinds = ("observation", played.observations, COLOURS[0]), ("action", played.actions, COLOURS[1])
    rows = [(name, each, colour) for name, series, colour in kinds for each in _by_panel(series)]
    heights = [_LINE_HEIGHT if len(series) == 1 else _MAP_HEIGHT for _, series, _ in rows]
    heights.append(_LINE_HEIGHT)
    above, below = _IMAGE_HEIGHT * bool(played.images), sum(heights) + 0.5
    figure = Figure((WIDTH, above + below), layout="constrained")
    curves: Any = figure
    if played.images:
        images, curves = curves.subfigures(2, height_ratios=[above, below])
        _draw_images(images, played)
    *axes, last = curves.subplots(len(heights), sharex=True, height_ratios=heights)
    for own, (name, series, colour) in zip(axes, rows, strict=True):
        if len(series) == 1:
            _draw_series(own, name, series[0], colour)
        else:
            _draw_map(own, name, series)
    last.plot(np.cumsum([0, *played.rewards]), color=INK)
    last.set_ylabel("return", **_LABEL)
    last.set_xlim(0, len(played.rewards))
    count_along(last, "Decision")
    curves.align_ylabels()
    return figure


def _by_panel(series: list[Series]) -> list[list[Series]]:
    return [series] if len(series) > _PANELS else [[each] for each in series]


def _draw_series(axes: Any, kind: str, series: Series, colour: str) -> None:
    """An action holds until the next decision, and so does a category."""
    look = {"color": colour, "linewidth": 1}
    if series.is_choice or kind == "action":
        axes.stairs(series.values, baseline=None, **look)
    else:
        axes.plot(series.values, marker="." if len(series.values) <= 50 else "", **look)
    if series.is_choice:
        axes.locator_params("y", integer=True, nbins=3, min_n_ticks=1)
    for limit in filter(np.isfinite, series.limits):
        # A distant bound would flatten a controller's small corrections.
        gap, spread = np.abs(series.values - limit).min(), np.ptp(series.values)
        if series.is_choice or not 0 < spread < gap:
            axes.axhline(limit, color=FAINT, linewidth=0.6, linestyle=":", zorder=0)
    axes.margins(y=0.12)
    axes.set_ylabel(short(kind + series.name), **_LABEL)


def _draw_map(axes: Any, kind: str, series: list[Series]) -> None:
    """Each row runs between an action's bounds, or else from its least value to its greatest."""
    shown = series[:: -(-len(series) // _ROWS)]
    extent = 0, len(shown[0].values), len(shown) - 0.5, -0.5
    look = {"aspect": "auto", "interpolation": "nearest", "vmin": 0, "vmax": 1, "extent": extent}
    image = axes.imshow(list(map(_shares, shown)), "viridis", **look)
    named = np.unique(np.linspace(0, len(shown) - 1, _NAMED_ROWS).round().astype(int))
    axes.set_yticks(named, [shown[row].name[:24] for row in named])
    axes.set_ylabel(kind, **_LABEL)
    scale = axes.figure.colorbar(image, cax=axes.inset_axes((1.01, 0, 0.015, 1)))
    scale.set_ticks([0, 1], labels=["low", "high"])


def _shares(series: Series) -> Any:
    values = np.ma.masked_invalid(series.values)
    low, high = series.limits if np.isfinite(series.limits).all() else (values.min(), values.max())
    return ((values - low) / (high - low)).filled(0.5)


def _draw_images(figure: Any, played: Episode) -> None:
    decisions = list(played.images)
    chosen = np.unique(np.linspace(0, len(decisions) - 1, _IMAGES).round().astype(int))
    for axes, place in zip(figure.subplots(1, len(chosen), squeeze=False)[0], chosen, strict=True):
        axes.imshow(played.images[decisions[place]], "gray", vmin=0, vmax=1, interpolation="none")
        axes.set_title(f"Decision {decisions[place]:,}")
        axes.set_axis_off()
