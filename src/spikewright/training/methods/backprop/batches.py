"""Training cases as padded batches, cut into stretches of time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.task import Cases

_SORTED_TOGETHER = 8  # Batches. Cases of like length then share one, and little of it is padding.


class Stretch(NamedTuple):
    """Each is [sample, case, ...], of the cases that last this long, which come first."""

    first: int
    """The number of its first sample."""
    inputs: Tensor
    targets: Tensor
    present: Tensor
    """1 for a sample, and 0 for padding."""
    weights: Tensor
    """0 where the output is not judged."""


class Batches:
    def __init__(
        self, cases: Cases, design: Design, scaling: Scaling, size: int, truncation: int
    ) -> None:
        self._size, self._truncation = size, truncation
        self._starts, self.lengths = cases.starts, cases.lengths
        self._per_sample = bool(design.observations.table and design.observations.table.per_sample)
        self._inputs = torch.tensor(scaling.scaled(cases.features))
        self._weights, self._targets = cases.weights.astype(np.float32), torch.tensor(cases.targets)
        self.target_scale = 1.0
        """What a numeric target was divided by, beyond the decoder's own scaling."""
        if design.actions.kind == "continuous":
            (low,), (high,) = design.actions.low, design.actions.high
            shares = (self._targets - (low + high) / 2) / ((high - low) / 2)
            self.target_scale = float(shares.std(correction=0)) or 1.0
            self._targets = (shares / self.target_scale).float()

    def epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        """The cases of each batch, longest first."""
        order, batches = rng.permutation(len(self.lengths)), []
        for first in range(0, len(order), self._size * _SORTED_TOGETHER):
            own = order[first : first + self._size * _SORTED_TOGETHER]
            own = own[np.argsort(-self.lengths[own], kind="stable")]
            batches += np.array_split(own, -(-len(own) // self._size))
        return [batches[place] for place in rng.permutation(len(batches))]

    def stretches(self, cases: np.ndarray) -> Iterator[Stretch]:
        longest = int(self.lengths[cases[0]])
        span = -(-longest // -(-longest // self._truncation))
        for first in range(0, longest, span):
            cases = cases[self.lengths[cases] > first]
            lengths = self.lengths[cases]
            samples = np.arange(first, min(first + span, longest))[:, None]
            rows = self._starts[cases] + np.minimum(samples, lengths - 1)
            present = samples < lengths
            # A recording's one target is held against the end of each of its stretches.
            judged = (
                present if self._per_sample else samples == np.minimum(samples[-1], lengths - 1)
            )
            places = torch.from_numpy(rows)
            yield Stretch(
                first,
                self._inputs[places],
                self._targets[places],
                torch.from_numpy(present.astype(np.float32)),
                torch.from_numpy(self._weights[rows] * judged),
            )
