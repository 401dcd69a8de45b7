"""A shorter window."""

from dataclasses import replace

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.pruning.cut import Cut
from spikewright.engine.network import Network
from spikewright.model.layers import Readout


class Window(Cut):
    patience = 2

    @property
    def parts(self) -> int:
        return self.agent.design.window - 1 if self.number == 0 else 0

    def without(self, parts: slice) -> list[Agent]:
        """The steps are alike, so only the end of `parts` counts."""
        design, (*layers, last) = self.agent.design, self.agent.network.layers
        window = design.window - parts.stop
        if isinstance(last, Readout) and last.decay is None:  # It sums over fewer steps.
            ratio = np.float32(design.window / window)
            last = replace(last, weights=last.weights * ratio, bias=last.bias * ratio)
        shorter = design.model_copy(update={"window": window})
        return [replace(self.agent, design=shorter, network=Network([*layers, last]))]
