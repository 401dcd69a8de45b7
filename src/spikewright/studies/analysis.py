"""A study's results as plain data."""

from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from spikewright.studies import statistics
from spikewright.studies.folder import Record, StudyFolder
from spikewright.studies.plan import Cell, Plan

Row = dict[str, Any]

_PAIRED_VALUES = 12  # A setting's other values are tested only against its first.


def summarise(study: StudyFolder) -> Row:
    plan, records = study.plan, study.records
    failed = [
        {"run": r.name, "error": r.result.error} for r in records if r.result.status == "failed"
    ]
    summary: Row = {
        "finished": len(records) - len(failed),
        "failed": len(failed),
        "pending": len(plan.cells) * (plan.seeds + plan.trials) - len(records),
    }
    seeded, tried = by_cell(study, trials=False), by_cell(study, trials=True)
    tuning = [_tuning(study, cell, tried[cell.number]) for cell in plan.cells if plan.trials]
    if not plan.seeds:
        return summary | tuning[0] | {"failures": failed, "study": str(study.path)}
    cells = [_described(cell, seeded[cell.number]) for cell in plan.cells]
    _normalise(plan, cells)
    tests = _tests(plan, cells)
    summary |= {"cells": cells, "tests": tests, "normalised": _mean_percentages(plan, cells)}
    notes = []
    if any(test["verdict"] == "too few seeds" for test in tests):
        needed = statistics.seeds_needed(len(tests))
        notes.append(f"too few seeds to tell: these tests need {needed} or more in each cell")
    if plan.trials and any("balanced_accuracy" in cell for cell in cells):
        notes.append(
            "every seed has the test rows that tuning held out, so no spread covers their choice"
        )
    summary |= {"note": "; ".join(notes)} if notes else {}
    return summary | {"tuning": tuning, "failures": failed, "study": str(study.path)}


def by_cell(study: StudyFolder, trials: bool) -> list[list[Record]]:
    groups: list[list[Record]] = [[] for _ in study.plan.cells]
    for record in study.records:
        if (record.trial is not None) == trials:
            groups[record.cell.number].append(record)
    return groups


def _described(cell: Cell, records: list[Record]) -> Row:
    figures = [record.result.figures for record in records if record.result.status == "finished"]
    scores = [each["score"] for each in figures]
    others = [name for name in (figures[0] if figures else ()) if name != "score"]
    return {
        "cell": cell.label,
        "settings": cell.values,
        "runs": len(scores),
        "failed": len(records) - len(scores),
        **statistics.describe(scores),
        "percent": None,
        **{name: float(np.mean([each[name] for each in figures])) for name in others},
        "scores": scores,
    }


def _tuning(study: StudyFolder, cell: Cell, records: list[Record]) -> Row:
    finished = [record for record in records if record.result.status == "finished"]
    scores, threshold = [r.result.figures["validation"] for r in finished], study.plan.threshold
    row: Row = {"cell": cell.label} if study.plan.seeds else {}
    row |= {
        "trials": len(records),
        "near_best": statistics.near_best(scores),
        "threshold": threshold,
    }
    row["above_threshold"] = None if threshold is None else sum(s > threshold for s in scores)
    if finished:
        best = max(finished, key=lambda record: record.result.standing)
        row |= {
            "best_trial": best.trial,
            "validation": max(scores),
            "score": best.result.figures["score"],
        }
        row |= {"best": best.settings, "experiment": str(study.best_file(cell))}
    return row


def _alike_but_for(key: str, cells: list[Row]) -> list[list[Row]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(value for own, value in cell["settings"].items() if own != key)].append(cell)
    return list(groups.values())


def _normalise(plan: Plan, cells: list[Row]) -> None:
    if plan.reference is None:
        return
    key, value = plan.reference
    for group in _alike_but_for(key, cells):
        (baseline,) = (cell["mean"] for cell in group if cell["settings"][key] == value)
        for cell in group:
            if baseline is not None and cell["mean"] is not None:
                cell["percent"] = statistics.percent_of(cell["mean"], baseline)


def _mean_percentages(plan: Plan, cells: list[Row]) -> dict[str, float | None]:
    """Over the other settings, such as the games in the Q-learning paper's Table 5."""
    if plan.reference is None:
        return {}
    key, shares = plan.reference[0], defaultdict(list)
    for cell in cells:
        shares[f"{key}={cell['settings'][key]}"].append(cell["percent"])
    return {name: None if None in own else float(np.mean(own)) for name, own in shares.items()}


def _tests(plan: Plan, cells: list[Row]) -> list[Row]:
    """Between the cells that differ in one setting. Different tasks are never compared."""
    pairs: list[tuple[Row, Row]] = []
    for key in (key for key in plan.vary if key != "task"):
        for group in _alike_but_for(key, [cell for cell in cells if cell["runs"]]):
            few = len(group) <= _PAIRED_VALUES
            pairs += combinations(group, 2) if few else ((group[0], each) for each in group[1:])
    results = [
        statistics.mann_whitney(first["scores"], second["scores"], len(pairs))
        for first, second in pairs
    ]
    adjusted, tests = statistics.holm([result["p"] for result in results]), []
    for (first, second), result, p in zip(pairs, results, adjusted, strict=True):
        verdict = "no difference shown"
        if not statistics.can_tell(first["runs"], second["runs"], len(pairs)):
            verdict = "too few seeds"
        elif p < statistics.LEVEL:
            verdict = "first is higher" if result["effect"] > 0 else "second is higher"
        tests.append(
            {
                "first": first["cell"],
                "second": second["cell"],
                **result,
                "p_holm": p,
                "verdict": verdict,
            }
        )
    return tests
