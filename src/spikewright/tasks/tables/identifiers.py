"""Columns that say which row it is. A network would learn them by heart."""

import re
import shlex

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError

FEW = 20  # Up to this many distinct values, chance can make a column look like anything.
IDENTIFYING = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _].*|key|index|idx|row|unnamed: \d+|no\.?|nr\.?|#)"
    r"|.*[a-z](ID|Id)"
)
_NUMBERING = re.compile(r"(.*[ _.-])?(no|nr|num|number|#)\.?", re.IGNORECASE)


def numbers_the_rows(name: str, values: NDArray[np.float64]) -> bool:
    """In a table sorted by class, such a column would give the answer away."""
    known = values[np.isfinite(values)]
    if len(known) <= FEW / 2 or (known != np.rint(known)).any():
        return False
    distinct = np.unique(known)
    share, gaps = len(distinct) / len(known), np.diff(distinct)
    if IDENTIFYING.fullmatch(name):
        return share > 0.5
    if len(distinct) <= FEW:
        return False
    if share > 0.95 and gaps.mean() < 1.1:
        return True
    is_ordered = share > 0.25 and is_in_order(known)
    if is_ordered or (share > 0.95 and (gaps.min() == gaps.max() or _NUMBERING.fullmatch(name))):
        quoted = shlex.quote(name)
        raise SpikewrightError(
            f"the column {name!r} looks as if it numbers the rows; leave it out with --ignore "
            f"{quoted} or --group {quoted}, or keep it with --set table.numeric={quoted}"
        )
    return False


def is_in_order(values: NDArray[np.float64]) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
