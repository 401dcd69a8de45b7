"""Action masks: which choices are legal in one decision."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.parts import Path, follow

Legal = NDArray[np.bool_]
"""[..., choice], with the choices of all discrete entries end to end."""


def read_mask(
    mask: Any, counts: tuple[int, ...], paths: Sequence[Path], batch: int | None
) -> Legal:
    """From flags, tuples or dicts of them, a list of those for each row, or True.

    `paths` lead to the discrete parts of a Dict or a Tuple.
    """
    if not counts:
        raise SpikewrightError("this action has no choices to mask; leave the mask out")
    shape = (batch, sum(counts)) if batch else (sum(counts),)
    if mask is True:
        return np.ones(shape, bool)
    try:
        flags = _joined(mask, paths, bool(batch))
    except (LookupError, TypeError, ValueError):
        flags = np.zeros(0)
    is_numeric = flags.shape == shape and flags.dtype.kind in "biuf"
    if not is_numeric or ((legal := flags.astype(bool)) != flags).any():
        shown = " ".join(repr(mask).split())
        raise SpikewrightError(
            f"a mask needs a 1 for each legal choice and a 0 for each other, in the shape {shape}; "
            f"got {shown:.60}"
        )
    has_choice = np.logical_or.reduceat(legal, [0, *accumulate(counts[:-1])], axis=-1)
    if not has_choice.all():
        *row, entry = np.argwhere(~has_choice)[0]
        where = f" for entry {entry}" * (len(counts) > 1) + (f" in row {row[0]}" if row else "")
        raise SpikewrightError(
            f"the mask leaves no legal action{where}; allow at least one, even where the episode "
            "has ended and the action is ignored"
        )
    return legal


def among_legal(scores: NDArray[Any], legal: Legal | None) -> NDArray[Any]:
    """Scores whose `argmax` is legal, whatever they hold."""
    if legal is None:
        return scores
    return np.where(legal, np.maximum(scores, np.finfo(scores.dtype).min), -np.inf)


def _joined(mask: Any, paths: Sequence[Path], has_rows: bool) -> NDArray[Any]:
    if paths and _has_keys(mask):
        mask = tuple(follow(path, mask) for path in paths)
    if isinstance(mask, tuple) or (isinstance(mask, list) and not has_rows):
        pieces = [_joined(each, (), has_rows) for each in mask if each is not None]
        return np.concatenate(pieces, axis=-1)
    # A vector environment gathers tuples in an array of objects.
    if has_rows and (isinstance(mask, list) or np.asarray(mask).dtype == object):
        return np.array([_joined(row, paths, False) for row in mask])
    return np.atleast_1d(mask)


def _has_keys(mask: Any) -> bool:
    return isinstance(mask, Mapping) or (isinstance(mask, tuple) and any(map(_has_keys, mask)))
