"""Dividing rows among training, validation and the test, with those that belong together in one."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import stream
from spikewright.model.schema import Schema
from spikewright.tasks.samples import starts_of
from spikewright.tasks.tables.categories import Categories
from spikewright.tasks.tables.sheet import Cells, Rows, is_missing

Hashes = NDArray[np.uint64]

_DRAWS, _DRAWN_ROWS = 32, 2_000_000
_LARGEST_SHARE, _GRIDS = 0.2, 8


class Splits(NamedTuple):
    """The numbers of the rows in each."""

    train: Rows
    validation: Rows
    test: Rows

    @classmethod
    def of(
        cls, classes: Rows, test: float, validation: float, seed: int, groups: Rows | None = None
    ) -> Self:
        """Each class is divided in these shares, and keeps at least one row for training.

        Rows with one number in `groups` stay together. Of several draws, the one that comes
        nearest to the shares is then taken.
        """
        shuffled, parts = stream(seed, "split").permutation(len(classes)), []
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        for rows in np.split(by_class, np.cumsum(np.bincount(classes))[:-1]):
            tested = min(max(round(test * len(rows)), test > 0), len(rows) - 1)
            validated = int(validation * (len(rows) - tested))
            parts.append(np.split(rows, [tested, tested + validated])[::-1])
        plain = cls(*(np.sort(np.concatenate(own)) for own in zip(*parts, strict=True)))
        if groups is None or sum(len(np.unique(groups[own])) for own in plain) == groups.max() + 1:
            return plain
        wanted = np.array([list(map(len, own)) for own in parts])

        def distance(places: Rows) -> tuple[int, float]:
            counts = np.bincount(3 * classes + places, minlength=wanted.size).reshape(-1, 3)
            untested = np.count_nonzero((counts[:, 2] == 0) & (wanted[:, 2] > 0))
            return int(untested), float(((counts - wanted) ** 2 / (wanted + 1)).sum())

        draws = range(min(_DRAWS, 1 + _DRAWN_ROWS // len(classes)))
        places = min(
            (_draw(classes, groups, wanted, stream(seed, "group split", n)) for n in draws),
            key=distance,
        )
        return cls(*(np.flatnonzero(places == place) for place in range(3)))


def _draw(classes: Rows, groups: Rows, wanted: Rows, rng: np.random.Generator) -> Rows:
    """Each row's place in `Splits`. `wanted` counts the rows by [class, place]."""
    sizes, totals = np.bincount(groups), wanted.sum(axis=1)
    # A group counts under the class of one of its rows, and rather under a rare one.
    order = np.lexsort((rng.exponential(totals[classes]), groups))
    strata = classes[order[np.cumsum(sizes) - sizes]]
    places = np.zeros(len(sizes), np.intp)
    for stratum in np.unique(strata):
        own = rng.permutation(np.flatnonzero(strata == stratum))
        _, validated, tested = wanted[stratum] / totals[stratum] * sizes[own].sum()
        # One that would fill the test alone comes last, and so goes to training.
        own = own[np.argsort(sizes[own] > max(tested, sizes[own].min()), kind="stable")]
        middles = np.cumsum(sizes[own]) - sizes[own] / 2
        first = max(int((middles < tested).sum()), bool(tested and len(own) > 1))
        end = max(
            int((middles < sizes[own[:first]].sum() + validated).sum()), first + (validated > 0)
        )
        places[own[:first]], places[own[first : min(end, len(own) - 1)]] = 2, 1
    for absent in np.setdiff1d(classes, classes[places[groups] == 0]):
        places[rng.choice(groups[classes == absent])] = 0
    return places[groups]


def together(ties: Sequence[Hashes]) -> Rows | None:
    """A number for each set of rows that any of these hashes join, or None if none repeats.

    A hash of 0 joins nothing. The first of `ties` always holds. A later one is passed over if it
    chains much of the table into one set, as a reading that many machines share would.
    """
    from scipy.sparse import coo_array, csgraph

    rows = np.arange(len(ties[0]) if ties else 0)
    groups = rows
    for hashes in ties:
        _, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
        own = np.unique(groups, return_index=True)[1][groups]
        links = np.tile(rows, 2), np.concatenate([own, np.where(hashes, firsts[codes], rows)])
        graph = coo_array((np.ones(2 * len(rows), bool), links), shape=(len(rows),) * 2)
        joined = csgraph.connected_components(graph, directed=False)[1].astype(np.intp)
        most = max(_LARGEST_SHARE * len(rows), np.bincount(groups).max())
        if groups.max() == len(rows) - 1 or np.bincount(joined).max() <= most:
            groups = joined
    return groups if len(rows) and groups.max() < len(rows) - 1 else None


def repeat_by_chance(columns: Sequence[NDArray[np.float64]]) -> bool:
    """Whether rows repeat because few are possible. New rows will then be these very ones."""
    hashes = row_hashes(columns)
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    if 2 * len(firsts) > len(hashes):
        return False
    levels = [np.unique(np.nan_to_num(values[firsts])) for values in columns]
    are_counted = [not (own % 1).any() and np.ptp(own) < 2 * len(own) for own in levels]
    sizes = [1 if counted else len(own) for own, counted in zip(levels, are_counted, strict=True)]
    is_covered = math.prod(map(_chance, columns)) >= (counts @ counts) / len(hashes) ** 2 / 2
    is_small = len(firsts) <= 20 and math.prod(map(len, levels)) <= 256
    return (is_covered and max(sizes) <= 20) or (is_small and max(sizes) <= 4)


def near_copies(columns: Sequence[NDArray[np.float64]]) -> Iterator[Hashes]:
    """Ties between rows that agree in most columns, more closely than any two would by chance."""
    rows, rng = len(columns[0]), np.random.default_rng(0)
    needed = math.log(100 * rows**2)
    values = [own for own in map(_standardised, columns[:: 1 + len(columns) // 32]) if own.any()]
    step = min(1 / 8, math.exp(-needed / max(1, len(values) - 1)))
    surprise = -np.log([_chance(np.floor(own / step)) for own in values])
    # Rows that share a cell of a random grid over a few columns are compared in all.
    for _ in range(_GRIDS if surprise.sum() > needed else 0):
        order = rng.permutation(len(values))
        chosen = order[: np.searchsorted(np.cumsum(surprise[order]), needed) + 1]
        hashes = row_hashes(np.floor(values[each] / step + rng.random()) for each in chosen)
        _, firsts, codes, counts = np.unique(hashes, True, True, True)
        shared = np.flatnonzero((counts[codes] > 1) & (counts[codes] <= rows / 10))
        agree = [abs(own[shared] - own[firsts[codes[shared]]]) <= step for own in values]
        copies = shared[surprise @ agree >= 0.75 * surprise.sum()]
        if (copies != firsts[codes[copies]]).any():
            yield np.where(np.isin(np.arange(rows), copies), hashes, 0)


def _standardised(values: NDArray[np.float64]) -> NDArray[np.float64]:
    values = np.nan_to_num(values, posinf=0, neginf=0)
    values = values / (np.abs(values).max() or 1)  # Or the squares may overflow.
    return np.asarray((values - values[0]) / (values.std() or 1))


def _chance(values: NDArray[np.float64]) -> float:
    """That two rows have the same."""
    return float(((np.unique(values, return_counts=True)[1] / len(values)) ** 2).sum())


def row_hashes(columns: Iterable[NDArray[np.float64]]) -> Hashes:
    """Agents store these, so they must never change. Only a number's first 11 digits count."""
    hashes = np.ones(1, np.uint64)
    for values in columns:
        bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
        hashes = hashes + ((bits + 2**15) >> 16) + 0x9E3779B97F4A7C15
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            hashes = (hashes ^ (hashes >> shift)) * factor  # SplitMix64
    return hashes


def case_hashes(columns: Iterable[NDArray[np.float64]], lengths: Rows | None) -> Hashes:
    """Each row's own, or that of all the samples of its recording, in their order."""
    if lengths is None:
        return row_hashes(columns)
    starts = starts_of(lengths)
    places = np.arange(lengths.sum(), dtype=float) - np.repeat(starts, lengths)
    return np.repeat(np.add.reduceat(row_hashes(chain([places], columns)), starts), lengths)


def rounded_hashes(features: NDArray[np.float64], schema: Schema, bits: int) -> list[Hashes]:
    """On two grids of 2**bits steps to a column's span. Few digits seldom move a row on both."""
    spans = np.repeat([c.span for c in schema.columns], [c.size for c in schema.columns], axis=0)
    steps = [(high / 2**bits - low / 2**bits) or 2.0**-bits for low, high in spans]
    return [
        row_hashes(
            np.floor(own / step + shift) for own, step in zip(features.T, steps, strict=True)
        )
        + bits
        for shift in (0.318, 0.818)
    ]


def counted_hashes(features: NDArray[np.float64], targets: NDArray[Any]) -> Hashes:
    """Of each labelled row and the number of equal ones above it."""
    hashes = row_hashes(columns := [*features.T, targets.astype(float)])
    order, above = np.argsort(hashes, kind="stable"), np.zeros(len(hashes))
    above[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return row_hashes([*columns, above])


def group_hashes(name: str, cells: Cells) -> Hashes:
    """Of each cell in a column of identifiers, and 0 where it has none."""
    values = Categories(cells, False)
    texts = (f"{name}\0{key.lstrip('0') if key.isdecimal() else key}" for key in values.keys)
    hashes = [int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) for text in texts]
    return np.where(is_missing(cells), 0, np.array(hashes, np.uint64)[values.codes])
