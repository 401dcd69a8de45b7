"""Where an environment says which actions are legal."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.actions import Actions
from spikewright.model.masks import Legal

KEY, METHOD = "action_mask", "action_masks"


def mask_reader(env: gymnasium.Env[Any, Any]) -> Callable[[dict[str, Any]], Any]:
    """A function from the latest `info` to the mask as it is given, or else True."""
    method = env.get_wrapper_attr(METHOD) if env.has_wrapper_attr(METHOD) else None
    if callable(method):
        return lambda info: info[KEY] if KEY in info else method()
    return lambda info: info.get(KEY, True)


def legal_or_all(actions: Actions, mask: Any) -> Legal:
    """For an episode that has ended, where many environments allow nothing."""
    with suppress(SpikewrightError):
        return actions.legal(mask)
    return actions.legal(True)


def is_legal(actions: Actions, decisions: NDArray[np.float64], legal: Legal) -> bool:
    """Whether all of decisions[..., entry] are."""
    firsts = np.cumsum(actions.counts) - actions.counts
    choices = decisions[..., : len(firsts)].astype(np.intp) - actions.starts + firsts
    return bool(np.take_along_axis(legal, choices, axis=-1).all())
