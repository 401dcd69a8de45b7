"""Holding results against a paper's figures and claims."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spikewright.studies import statistics
from spikewright.studies.reproduction.protocol import Finding, Outcome, Row, Section, Verdict
from spikewright.studies.tables import number

_CLOSE = 0.05  # Of a published figure's size.

RULES = """Ours is a mean with its 95% interval and its number of samples. Those are \
seeds, unless a table says otherwise.

| A claim of | Holds if | Does not hold if |
| --- | --- | --- |
| A figure | Our interval comes within 5% of their mean, or overlaps their 95% interval | It does \
neither |
| A difference | A Mann-Whitney U test finds it, under Holm's correction within its table | The \
test finds the opposite, or the interval of the difference lies within ±5% |
| No difference | The test finds none, and that interval lies within ±5% | The test finds one |
| A bound | Our interval lies within it | It lies outside |

Anything else is undecided. Five seeds a side show a difference only if they hardly overlap."""


class Contrast(NamedTuple):
    claim: str
    theirs: str
    first: Sequence[float]
    second: Sequence[float]
    expected: int = 1
    """1 if the first should be higher, -1 if lower, and 0 if they should not differ."""


def spread(values: Sequence[float]) -> str:
    if not len(values):
        return ""
    described, size = statistics.describe(values), max(map(abs, values))
    mean, low, high = (number(described[name], size) for name in ("mean", "mean_low", "mean_high"))
    return f"{mean} ({low} to {high}; {len(values)})" if low else f"{mean} (1)"


def published(figures: Sequence[float] | None) -> str:
    return "{:g} ± {:g}".format(*figures) if figures else ""


def against_published(outcome: Outcome, values: Sequence[float], samples: int) -> list[str]:
    """By how much we differ, and the verdict. `samples` are behind the paper's deviation."""
    assert outcome.experiment.published
    if not values:
        return ["", "not run"]
    mean, deviation = outcome.experiment.published
    margin = max(_CLOSE * abs(mean), 1.96 * deviation / math.sqrt(samples))
    low, high = _interval(values)
    verdict = "does not hold" if len(values) > 2 else "undecided"
    difference = f"{round(100 * (np.mean(values) - mean) / abs(mean)):+d}%"
    return [difference, "holds" if low - margin <= mean <= high + margin else verdict]


def section(
    title: str,
    text: str,
    claims: Sequence[Contrast | Finding],
    figure: Any = None,
    of: str = "Claim",
) -> Section:
    return Section(title, text, [[of, "Theirs", "Ours", "Verdict"], *judged(claims)], figure)


def judged(claims: Sequence[Contrast | Finding]) -> list[Finding]:
    """The contrasts among them are tested together."""
    pairs = [(each.first, each.second) for each in claims if isinstance(each, Contrast)]
    tests = iter(statistics.compare_pairs(list(filter(all, pairs))))
    return [_judged(each, tests) if isinstance(each, Contrast) else each for each in claims]


def _judged(contrast: Contrast, tests: Iterator[Row]) -> Finding:
    claim, theirs, first, second, expected = contrast
    if not (first and second):
        return Finding(claim, theirs, "", "not run")
    test = next(tests)
    verdict: Verdict = "undecided"
    if test["verdict"].endswith("higher"):
        verdict = "holds" if np.sign(test["effect"]) == expected else "does not hold"
    elif test["verdict"] == "no difference shown" and _are_level(first, second):
        verdict = "does not hold" if expected else "holds"
    ours = f"{spread(first)} against {spread(second)}, p = {test['p_holm']:.2g}"
    return Finding(claim, theirs, ours, verdict)


def bounded(
    claim: str, theirs: str, values: Sequence[float], low: float = -math.inf, high: float = math.inf
) -> Finding:
    """That the mean lies between two bounds."""
    if not len(values):
        return Finding(claim, theirs, "", "not run")
    least, most = _interval(values)
    verdict: Verdict = "undecided"
    if low <= least and most <= high:
        verdict = "holds"
    elif most < low or high < least:
        verdict = "does not hold"
    return Finding(claim, theirs, spread(values), verdict)


def throughout(claim: str, theirs: str, pairs: Sequence[tuple[float, float]]) -> Finding:
    """That the first of every pair is the higher. It does not hold if none is."""
    higher = sum(first > second for first, second in pairs)
    verdict: Verdict = "undecided" if 0 < higher < len(pairs) else "holds"
    verdict = "not run" if not pairs else verdict if higher else "does not hold"
    return Finding(claim, theirs, ", ".join(f"{a:g} against {b:g}" for a, b in pairs), verdict)


def _interval(values: Sequence[float]) -> tuple[float, float]:
    return statistics.interval(values, np.mean) if len(values) > 1 else (values[0], values[0])


def _are_level(first: Sequence[float], second: Sequence[float]) -> bool:
    def difference(a: Any, b: Any, axis: int) -> Any:
        return a.mean(axis) - b.mean(axis)

    if min(len(first), len(second)) < 2:
        return False
    bounds = statistics.interval(first, difference, second)
    return bool(max(map(abs, bounds)) <= _CLOSE * abs(np.mean(second)))
