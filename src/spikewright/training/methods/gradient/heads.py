"""An actor's outputs as a policy: a softmax for each discrete entry, a share for each number."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikewright.model.actions import Actions

_NEVER = -1e9  # Unlike minus infinity, it gives 0 when it is multiplied by a chance of 0.


class Heads:
    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self.entries, self.choices = len(actions.counts), sum(actions.counts)
        self.numbers = len(actions.low)
        counts = np.array(actions.counts, np.int64)[:, None]
        places = np.arange(counts.max(initial=1))
        # [entry, place]. Entries with fewer choices are padded, so that all share one softmax.
        self._outputs = torch.tensor(counts.cumsum(0) - counts + np.minimum(places, counts - 1))
        self._exists = torch.tensor(places < counts)

    def log_chances(self, outputs: Tensor, legal: Tensor | None) -> Tensor:
        """[..., entry, choice]"""
        allowed = self._exists if legal is None else self._exists & legal[..., self._outputs]
        return outputs[..., self._outputs].masked_fill(~allowed, _NEVER).log_softmax(dim=-1)

    def shares(self, outputs: Tensor) -> Tensor:
        return outputs[..., self.choices :] if self.choices else outputs

    def chosen(self, decisions: NDArray[np.float64]) -> Tensor:
        """[..., entry, 1]: what to gather from `log_chances`."""
        places = decisions[..., : self.entries] - self._actions.starts
        return torch.from_numpy(places.astype(np.int64)[..., None])

    def taken(self, decisions: NDArray[np.float64]) -> Tensor:
        """The shares[..., number] of these decisions."""
        return torch.from_numpy(self._actions.to_shares(decisions[..., self.entries :])).float()

    def within_bounds(self, shares: Tensor) -> Tensor:
        low, high = (torch.tensor(each).float() for each in self._actions.share_limits)
        return shares.clamp(low, high)
