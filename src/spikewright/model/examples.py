"""Example inputs, in the shapes that other libraries give them."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.model.design import Design

Examples = NDArray[np.float32]
"""[episode, decision, ...]"""

MAX_VALUES = 2**28


def read_examples(given: Any, design: Design) -> Examples:
    """From an array, a tensor or a .npy file of [step, batch, ...] or [step, ...].

    Where state is not carried, each step is a sample of its own.
    """
    part, *others = design.observations.parts
    if others or part.path or part.counts:
        raise SpikewrightError("examples are for an agent that takes one array; use its task")
    array, size = _array(given), math.prod(part.shape)
    ranks = [rank for rank in range(3) if math.prod(array.shape[rank:]) == size]
    if not ranks or not 0 < array.size <= MAX_VALUES:
        wanted = ", ".join(map(str, part.shape))
        raise SpikewrightError(
            f"the examples must be [step, batch, {wanted}] or [step, {wanted}], with up to "
            f"{MAX_VALUES:,} values, not {list(array.shape)}"
        )
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise SpikewrightError("the examples must be finite numbers")
    batch = array.shape[1] if ranks[0] == 2 and design.carry_state else 1
    return np.array(array.reshape(-1, batch, *part.shape).swapaxes(0, 1), np.float32)


def _array(given: Any) -> NDArray[Any]:
    is_file = isinstance(given, str | os.PathLike)
    try:
        if is_file:
            return np.asarray(np.lib.format.open_memmap(storage.user_path(given), "r"))
        return np.asarray(given.detach().cpu().float() if hasattr(given, "detach") else given)
    except (OSError, ValueError, TypeError, SyntaxError, OverflowError) as error:
        cure = "write them with numpy.save" if is_file else "give one array or tensor"
        raise SpikewrightError(f"cannot read the examples ({error!s:.200}); {cure}") from None
