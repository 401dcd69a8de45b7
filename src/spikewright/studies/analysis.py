"""A study's results as plain data."""

from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from spikewright.studies import statistics
from spikewright.studies.folder import Record, StudyFolder
from spikewright.studies.plan import Condition, Plan

Row = dict[str, Any]

_PAIRED_VALUES = 12  # A setting's other values are tested only against its first.


def summarise(study: StudyFolder) -> Row:
    plan, records = study.plan, study.records
    failed = [{"run": r.name, "error": r.result.error} for r in records if not r.result.finished]
    summary: Row = {
        "finished": len(records) - len(failed),
        "failed": len(failed),
        "pending": plan.runs - len(records),
    }
    ending = {"failures": failed, "study": str(study.path)}
    seeded, tried = study.by_condition("seed"), study.by_condition("trial")
    tuning = [_tuning(study, each, tried[each.number]) for each in plan.conditions if plan.trials]
    if not plan.seeds:
        return summary | tuning[0] | ending
    conditions = list(map(_described, plan.conditions, seeded))
    tests = _tests(plan, conditions)
    summary |= {"cells": conditions, "tests": tests, "normalised": _normalise(plan, conditions)}
    notes = []
    if any(test["verdict"] == "too few seeds" for test in tests):
        needed = statistics.seeds_needed(len(tests))
        notes.append(f"too few seeds to tell: these tests need {needed} or more per condition")
    if plan.trials and any({"balanced_accuracy", "linear_r2"} & set(each) for each in conditions):
        notes.append(
            "every seed has the test rows that tuning held out, so no spread covers their choice"
        )
    summary |= {"note": "; ".join(notes)} if notes else {}
    return summary | {"tuning": tuning} | ending


def _described(condition: Condition, records: list[Record]) -> Row:
    figures = [record.result.figures for record in records if record.result.finished]
    scores = [each["score"] for each in figures]
    others = [name for name in (figures[0] if figures else ()) if name != "score"]
    return {
        "cell": condition.label,
        "settings": condition.values,
        "runs": len(scores),
        "failed": len(records) - len(scores),
        **statistics.describe(scores),
        "percent": None,
        **{name: float(np.mean([each[name] for each in figures])) for name in others},
        "scores": scores,
    }


def _tuning(study: StudyFolder, condition: Condition, records: list[Record]) -> Row:
    finished = [record for record in records if record.result.finished]
    scores, threshold = [r.result.figures["validation"] for r in finished], study.plan.threshold
    row: Row = {"cell": condition.label} if study.plan.seeds else {}
    row |= {"trials": len(records), "near_best": statistics.near_best(scores)}
    above = None if threshold is None else sum(score > threshold for score in scores)
    row |= {"threshold": threshold, "above_threshold": above}
    if finished:
        best = max(finished, key=lambda record: record.result.rank)
        row |= {"best_trial": best.number, "validation": max(scores)}
        row |= {"score": best.result.figures["score"], "best": best.settings}
        row["experiment"] = str(study.best_file(condition))
    return row


def _alike_but_for(key: str, conditions: list[Row]) -> list[list[Row]]:
    groups = defaultdict(list)
    for each in conditions:
        groups[tuple(value for own, value in each["settings"].items() if own != key)].append(each)
    return list(groups.values())


def _normalise(plan: Plan, conditions: list[Row]) -> dict[str, float | None]:
    """Give each condition its percentage of the baseline.

    The result is their mean over the other settings, such as the Q-learning paper's games.
    """
    if plan.reference is None:
        return {}
    (key, value), shares = plan.reference, defaultdict(list)
    for group in _alike_but_for(key, conditions):
        (baseline,) = (each["mean"] for each in group if each["settings"][key] == value)
        for each in group:
            if baseline is not None and each["mean"] is not None:
                each["percent"] = statistics.percent_of(each["mean"], baseline)
            shares[f"{key}={each['settings'][key]}"].append(each["percent"])
    return {name: None if None in own else float(np.mean(own)) for name, own in shares.items()}


def _tests(plan: Plan, conditions: list[Row]) -> list[Row]:
    """Between the conditions that differ in one setting. Different tasks are never compared."""
    pairs: list[tuple[Row, Row]] = []
    for key in (key for key in plan.vary if key != "task"):
        for group in _alike_but_for(key, [each for each in conditions if each["runs"]]):
            few = len(group) <= _PAIRED_VALUES
            pairs += combinations(group, 2) if few else ((group[0], each) for each in group[1:])
    samples = [(first["scores"], second["scores"]) for first, second in pairs]
    return [
        {"first": first["cell"], "second": second["cell"], **test}
        for (first, second), test in zip(pairs, statistics.compare_pairs(samples), strict=True)
    ]
