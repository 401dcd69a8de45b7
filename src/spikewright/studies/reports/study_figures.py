"""A study's scores and its tuning."""

import os
from collections import defaultdict
from typing import Any

import numpy as np

from spikewright.core.errors import SpikewrightError
from spikewright.studies.analysis import by_cell
from spikewright.studies.plan import Cell
from spikewright.studies.reports.canvas import (
    COLOURS,
    FAINT,
    Figure,
    legend_below,
    panels,
    short,
    styled,
)
from spikewright.studies.study import Study

Folder = str | os.PathLike[str]

MAX_CELLS = 28
"""Of one task in one figure. The tables have them all."""
_BRACKETS = 12


def by_task(study: Study) -> dict[str, list[tuple[Cell, str]]]:
    """The cells, each with a label that leaves out the task."""
    tasks = defaultdict(list)
    for cell in study.plan.cells:
        others = {key: value for key, value in cell.values.items() if key != "task"}
        tasks[cell.values.get("task", "")].append((cell, _label(others)))
    return dict(tasks)


@styled
def box_plots(folder: Folder) -> Figure:
    """Each cell's test scores. A bracket gives the corrected p of a test."""
    study = Study(folder)
    if not study.plan.seeds:
        raise SpikewrightError(f"{folder} holds tuning alone; box plots are for a comparison")
    summary, tasks = study.summary(), by_task(study)
    rows = min(MAX_CELLS, max(map(len, tasks.values())))
    figure, axes = panels(len(tasks), 1, height=1.1 + 0.42 * rows)
    for own, (task, cells) in zip(axes, tasks.items(), strict=True):
        cells, labels = cells[:MAX_CELLS], []
        for place, (cell, label) in enumerate(cells):
            described = summary["cells"][cell.number]
            draw_box(own, place, described["scores"])
            failed = f", {described['failed']} failed" * bool(described["failed"])
            labels.append(f"{short(label, 36)}\n(n = {described['runs']}{failed})")
        own.set_yticks(range(len(cells)), labels)
        own.set(ylim=(len(cells) - 0.5, -0.5), xlabel="Test score", title=task)
        own.grid(axis="x", alpha=0.25)
        places = {cell.label: place for place, (cell, _) in enumerate(cells)}
        _brackets(
            own, places, [t for t in summary["tests"] if {t["first"], t["second"]} <= places.keys()]
        )
    return figure


@styled
def near_best(folder: Folder) -> Figure:
    """How many trials came within 5% of the best, and how many passed the threshold."""
    study = _tuned(folder)
    summary = study.summary()
    rows = summary.get("tuning", [summary])[:MAX_CELLS]
    figure, (axes,) = panels(1, height=1.1 + 0.45 * len(rows))
    bars = {"near_best": "Within 5% of the best"}
    if study.plan.threshold is not None:
        bars["above_threshold"] = f"Above {study.plan.threshold:g}"
    for number, (name, label) in enumerate(bars.items()):
        places = np.arange(len(rows)) + 0.38 * (number - (len(bars) - 1) / 2)
        axes.bar_label(axes.barh(places, [row[name] for row in rows], 0.36, label=label), padding=3)
    axes.set_yticks(
        range(len(rows)),
        [short(_label(cell.values), 36) * (len(rows) > 1) for cell in study.plan.cells[:MAX_CELLS]],
    )
    axes.set(xlabel=f"Trials, of {study.plan.trials}", xlim=(0, 1.06 * study.plan.trials))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.invert_yaxis()
    legend_below(figure)
    return figure


@styled
def tuning_history(folder: Folder) -> Figure:
    """Each trial's validation score, and the best so far."""
    study = _tuned(folder)
    tasks, records = by_task(study), by_cell(study, trials=True)
    figure, axes = panels(len(tasks), 2, height=3)
    for own, (task, cells) in zip(axes, tasks.items(), strict=True):
        for cell, label in cells[:MAX_CELLS]:
            finished = [record for record in records[cell.number] if record.result.figures]
            trials, scores = (
                [r.trial for r in finished],
                [r.result.figures["validation"] for r in finished],
            )
            named = label if len(cells) > 1 else "Best so far"
            (line,) = own.plot(
                trials, np.maximum.accumulate(scores), drawstyle="steps-post", label=named
            )
            own.plot(trials, scores, "o", color=line.get_color(), markersize=3, alpha=0.5)
        own.set(xlabel="Trial", ylabel="Validation score", title=task)
        own.xaxis.get_major_locator().set_params(integer=True)
    legend_below(figure)
    return figure


def _label(values: dict[str, str]) -> str:
    """A name speaks for itself, and a number needs its setting."""
    words = (
        value if value[:1].isalpha() and value not in ("true", "false") else f"{key}={value}"
        for key, value in values.items()
    )
    return ", ".join(words) or "all runs"


def _tuned(folder: Folder) -> Study:
    if (study := Study(folder)).plan.trials:
        return study
    raise SpikewrightError(f"{folder} has no trials; this figure is for tuning")


def draw_box(axes: Any, place: int, scores: list[float]) -> None:
    if scores:
        lines = {"color": COLOURS[-1], "linewidth": 1}
        axes.boxplot(
            scores,
            positions=[place],
            widths=0.55,
            orientation="horizontal",
            showfliers=False,
            patch_artist=True,
            boxprops={"facecolor": "#DCEAF4"},
            medianprops=lines | {"linewidth": 2},
        )
        jitter = np.random.default_rng(place).uniform(-0.15, 0.15, len(scores))
        axes.plot(scores, place + jitter, "o", color=COLOURS[0], markersize=3, alpha=0.6)


def _brackets(axes: Any, places: dict[str, int], tests: list[dict[str, Any]]) -> None:
    """Beside the plot, the shortest nearest. Of many, only those with the lowest p are drawn."""
    spans = [
        (places[t["first"]], places[t["second"]], t)
        for t in sorted(tests, key=lambda t: t["p_holm"])[:_BRACKETS]
    ]
    lanes: list[list[tuple[int, int]]] = []
    for low, high, test in sorted(spans, key=lambda each: each[1] - each[0]):
        free = (n for n, lane in enumerate(lanes) if all(high <= a or b <= low for a, b in lane))
        if (lane := next(free, len(lanes))) == len(lanes):
            lanes.append([])
        lanes[lane].append((low, high))
        colour = COLOURS[-1] if test["verdict"].endswith("higher") else FAINT
        where: Any = {"xycoords": ("axes fraction", "data"), "annotation_clip": False}
        line = {"arrowstyle": "|-|,widthA=0.2,widthB=0.2", "color": colour, "linewidth": 0.8}
        x = 1.03 + 0.06 * lane
        axes.annotate("", (x, low), (x, high), arrowprops=line, **where)
        text = "too few" if test["verdict"] == "too few seeds" else f"p = {test['p_holm']:.2g}"
        axes.annotate(
            text,
            (x + 0.012, (low + high) / 2),
            rotation=-90,
            va="center",
            fontsize=7,
            color=colour,
            **where,
        )
