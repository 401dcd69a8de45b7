"""Describing scores over seeds, and testing whether two sets of them differ."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from spikewright.core.errors import import_extra

stats: Any = import_extra("scipy.stats", "study")

LEVEL = 0.05
_RESAMPLES, _RESAMPLED_VALUES, _RESAMPLED_FROM = 2000, 2**20, 5
_COUNTED = 20_000  # The smaller group times both: 100 against 100 take a few tenths of a second.


def describe(scores: Sequence[float]) -> dict[str, float | None]:
    """The intervals are bootstraps at 95%. What too few scores leave open is None."""
    values, several = np.asarray(scores, float), len(scores) > 1
    figures: dict[str, float | None] = {}
    for name, statistic in (("mean", np.mean), ("median", np.median), ("iqm", interquartile_mean)):
        figures[name] = float(statistic(values)) if len(values) else None
        low, high = interval(values, statistic) if several else (None, None)
        figures |= {f"{name}_low": low, f"{name}_high": high}
    return figures | {"deviation": float(values.std(ddof=1)) if several else None}


def interquartile_mean(values: Any, axis: int = -1) -> Any:
    return stats.trim_mean(values, 0.25, axis=axis)


def interval(values: Any, statistic: Any, *others: Any) -> tuple[float, float]:
    """`others` are further samples that the statistic takes.

    Plain percentiles are too narrow for few values, so they are expanded by Student's t.
    """
    size = min(map(len, (values, *others)))
    reach = stats.t.isf(LEVEL / 2, size - 1)
    if size < _RESAMPLED_FROM:  # No resample reaches past the values, as the interval then must.
        samples = [np.asarray(each, float) for each in (values, *others)]
        middle = statistic(*samples, axis=-1)
        half = reach * sum(each.var(ddof=1) / len(each) for each in samples) ** 0.5
        return float(middle - half), float(middle + half)
    reach *= (size / (size - 1)) ** 0.5
    bounds = stats.bootstrap(
        (values, *others),
        statistic,
        n_resamples=_RESAMPLES,
        batch=max(1, _RESAMPLED_VALUES // len(values)),
        vectorized=True,
        confidence_level=1 - 2 * max(stats.norm.sf(reach), 1 / _RESAMPLES),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(bounds.low), float(bounds.high)


def mann_whitney(
    first: Sequence[float], second: Sequence[float], tests: int = 1
) -> dict[str, float]:
    """Two-sided, by permutation, and fine enough for Holm's correction among so many `tests`.

    The effect is Cliff's delta: from -1 to 1, and positive if `first` is higher.
    """
    pairs = len(first) * len(second)
    # Equal means tie, in whatever order their returns were summed.
    ranks = stats.rankdata([float(f"{score:.12g}") for score in (*first, *second)])
    if len(set(ranks)) == 1:
        return {"u": pairs / 2, "p": 1.0, "effect": 0.0}
    groups = ranks[: len(first)], ranks[len(first) :]
    u, size = groups[0].sum() - len(first) * (len(first) + 1) / 2, len(ranks)
    if min(map(len, groups)) * size <= _COUNTED:
        p = _exact_p(min(groups, key=len), ranks)
    elif len(set(ranks)) == size:
        p = stats.mannwhitneyu(first, second).pvalue
    else:
        p = stats.permutation_test(
            groups,
            lambda own, _, axis: own.sum(axis),
            n_resamples=max(9999, 400 * tests),
            batch=max(1, _RESAMPLED_VALUES // size),
            rng=np.random.default_rng(0),
        ).pvalue
    return {"u": float(u), "p": float(p), "effect": float(2 * u / pairs - 1)}


def _exact_p(own: Any, ranks: Any) -> float:
    """What SciPy's permutation method gives on every permutation, by counting and not listing."""
    if own.mean() > ranks.mean():  # The lower tail is then the short one, and keeps its digits.
        own, ranks = len(ranks) + 1 - own, len(ranks) + 1 - ranks
    observed = round(2 * own.sum())
    ways = np.zeros((len(own) + 1, observed + 1))  # To choose so many ranks with twice this sum.
    ways[0, 0] = 1
    for rank in np.rint(2 * ranks[2 * ranks <= observed]).astype(int):
        ways[1:, rank:] += ways[:-1, :-rank]
    shares = ways[-1] / float(math.comb(len(ranks), len(own)))
    return float(min(2 * shares.sum(), 2 * (1 - shares[:-1].sum()), 1))


def holm(p_values: Sequence[float]) -> list[float]:
    order, adjusted = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()  # type: ignore[no-any-return]


def compare_pairs(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> list[dict[str, Any]]:
    """A U test of each pair of samples, with its verdict under Holm's correction among them."""
    tests: list[dict[str, Any]] = [mann_whitney(*pair, len(pairs)) for pair in pairs]
    for (first, second), test, p in zip(pairs, tests, holm([t["p"] for t in tests]), strict=True):
        verdict = "no difference shown"
        if not can_tell(len(first), len(second), len(pairs)):
            verdict = "too few seeds"
        elif p < LEVEL:
            verdict = "first is higher" if test["effect"] > 0 else "second is higher"
        test |= {"p_holm": p, "verdict": verdict}
    return tests


def can_tell(first: int, second: int, tests: int) -> bool:
    """Whether groups of these sizes that do not even overlap would pass, among so many tests."""
    return 2 * tests / math.comb(first + second, first) < LEVEL


def seeds_needed(tests: int) -> int:
    return next(seeds for seeds in count(1) if can_tell(seeds, seeds, tests))


def percent_of(score: float, baseline: float) -> float | None:
    """Their ratio. Below zero too, a higher score is over 100."""
    return 100 * (1 + (score - baseline) / abs(baseline)) if baseline else None


def near_best(scores: Sequence[float]) -> int:
    """How many are no further from the best than 5% of its size."""
    best = max(scores, default=0.0)
    return sum(score >= best - 0.05 * abs(best) for score in scores)
