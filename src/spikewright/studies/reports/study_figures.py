"""A study's scores and its tuning."""

import os
from collections import defaultdict
from typing import Any

import numpy as np

from spikewright.core.errors import SpikewrightError
from spikewright.studies.plan import Condition
from spikewright.studies.reports import marks
from spikewright.studies.reports.canvas import FAINT, INK, Figure, panels, short, styled
from spikewright.studies.study import Study

Folder = str | os.PathLike[str]

MAX_CONDITIONS = 28
"""Of one task in one figure. The tables have them all."""
_BRACKETS = 12


def by_task(study: Study) -> dict[str, list[tuple[Condition, str]]]:
    """The conditions that are drawn, each with a label that leaves out the task."""
    tasks = defaultdict(list)
    for condition in study.plan.conditions:
        others = {key: value for key, value in condition.values.items() if key != "task"}
        tasks[condition.values.get("task", "")].append((condition, _label(others)))
    return {task: own[:MAX_CONDITIONS] for task, own in tasks.items()}


@styled
def box_plots(folder: Folder) -> Figure:
    """Each condition's test scores. A bracket gives the corrected p of a test."""
    study = Study(folder)
    if not study.plan.seeds:
        raise SpikewrightError(f"{folder} holds tuning alone; box plots are for a comparison")
    summary, tasks = study.summary(), by_task(study)
    figure, axes = panels(len(tasks), 1, height=1.1 + 0.42 * max(map(len, tasks.values())))
    for own, (task, conditions) in zip(axes, tasks.items(), strict=True):
        rows, labels = [summary["cells"][each.number] for each, _ in conditions], []
        for row, (_, label) in zip(rows, conditions, strict=True):
            failed = f", {row['failed']} failed" * bool(row["failed"])
            labels.append(f"{short(label, 36)}\n(n = {row['runs']}{failed})")
        marks.draw_boxes(own, labels, [row["scores"] for row in rows])
        own.set(xlabel="Test score", title=task)
        own.grid(axis="x", alpha=0.25)
        _brackets(own, {row["cell"]: place for place, row in enumerate(rows)}, summary["tests"])
    return figure


@styled
def near_best(folder: Folder) -> Figure:
    """How many trials came within 5% of the best, and how many passed the threshold."""
    study = _tuned(folder)
    plan, summary = study.plan, study.summary()
    rows = summary.get("tuning", [summary])[:MAX_CONDITIONS]
    counts = {"Within 5% of the best": [row["near_best"] for row in rows]}
    if plan.threshold is not None:
        counts[f"Above {plan.threshold:g}"] = [row["above_threshold"] for row in rows]
    labels = [short(_label(each.values), 36) for each in plan.conditions[:MAX_CONDITIONS]]
    figure, (axes,) = panels(1, height=1.1 + 0.45 * len(rows))
    marks.draw_counts(axes, labels if len(labels) > 1 else [""], counts)
    marks.count_along(axes, f"Trials, of {plan.trials}")
    axes.set_xlim(0, 1.06 * plan.trials)
    return figure


@styled
def tuning_history(folder: Folder) -> Figure:
    """Each trial's validation score, and the best so far."""
    study = _tuned(folder)
    tasks, records = by_task(study), study.by_condition("trial")
    figure, axes = panels(len(tasks), 2, height=3)
    for own, (task, conditions) in zip(axes, tasks.items(), strict=True):
        for condition, label in conditions:
            finished = [each for each in records[condition.number] if each.result.finished]
            trials = [each.number for each in finished]
            scores = [each.result.figures["validation"] for each in finished]
            named = label if len(conditions) > 1 else "Best so far"
            (line,) = own.step(trials, np.maximum.accumulate(scores), where="post", label=named)
            own.plot(trials, scores, "o", color=line.get_color(), markersize=3, alpha=0.5)
        marks.count_along(own, "Trial")
        own.set(ylabel="Validation score", title=task)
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


def _brackets(axes: Any, places: dict[str, int], tests: list[dict[str, Any]]) -> None:
    """Beside the plot, the shortest nearest. Of many, only those with the lowest p are drawn."""
    tests = [test for test in tests if test["first"] in places and test["second"] in places]
    lowest = sorted(tests, key=lambda test: test["p_holm"])[:_BRACKETS]
    spans = [(places[test["first"]], places[test["second"]], test) for test in lowest]
    lanes: list[list[tuple[int, int]]] = []
    for low, high, test in sorted(spans, key=lambda each: each[1] - each[0]):
        free = (n for n, lane in enumerate(lanes) if all(high <= a or b <= low for a, b in lane))
        if (lane := next(free, len(lanes))) == len(lanes):
            lanes.append([])
        lanes[lane].append((low, high))
        colour = INK if test["verdict"].endswith("higher") else FAINT
        where: Any = {"xycoords": ("axes fraction", "data"), "annotation_clip": False}
        line = {"arrowstyle": "|-|,widthA=0.2,widthB=0.2", "color": colour, "linewidth": 0.8}
        x = 1.03 + 0.06 * lane
        axes.annotate("", (x, low), (x, high), arrowprops=line, **where)
        text = "too few" if test["verdict"] == "too few seeds" else f"p = {test['p_holm']:.2g}"
        look = {"rotation": -90, "va": "center", "fontsize": 7, "color": colour}
        axes.annotate(text, (x + 0.012, (low + high) / 2), **look, **where)
