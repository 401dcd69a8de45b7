"""Keeping a deep network where it can learn: how much it fires, and whether it has run away."""

import math
import warnings

from spikewright.core.errors import SpikewrightError
from spikewright.model.neurons import MAX_MAGNITUDE
from spikewright.nn import SpikingQNetwork

_SILENT, _SATURATED = 0.001, 0.95
_THRESHOLDS = ("threshold", "negative_threshold")
_DIVERGED = 1000  # A mean error of this many times the largest possible return is divergence.


def require_stable(
    network: SpikingQNetwork, loss: float, norm: float, largest_return: float, steps: int
) -> None:
    # Spikes are bounded, so weights and thresholds can run away while the loss does not.
    gains = [abs(each.item()) for layer in network.layers for each in layer.log_gains()]
    if not (loss < _DIVERGED * largest_return and math.isfinite(norm)):
        cause = f"the loss diverged to {loss:.3g}"
    elif not all(gain < math.log(_DIVERGED**2) for gain in gains):
        cause = "a threshold diverged"
    elif not all(each.abs().max() < MAX_MAGNITUDE / _DIVERGED for each in network.parameters()):
        cause = "the weights diverged"
    else:
        return
    raise SpikewrightError(
        f"{cause} by step {steps:,}; train again with a lower learning_rate. "
        "The run folder keeps its last good checkpoint"
    )


class LayerMonitor:
    """Warns once of each layer that is silent or saturated."""

    def __init__(self, calibrated: bool) -> None:
        self._advice = "lower learning_rate" if calibrated else "set calibrate=true"
        self._reported: set[str] = set()

    def describe(
        self, network: SpikingQNetwork, rates: list[tuple[float, float]], steps: int
    ) -> list[dict[str, float]]:
        """Each layer's metrics, given its rates of positive and of negative spikes."""
        layers = []
        for layer, (positive, negative) in zip(network.layers, rates, strict=True):
            values = layer.trained_neuron().parameters()
            thresholds = {name: values[name] for name in _THRESHOLDS if name in values}
            layers.append({"positive_rate": positive, "negative_rate": negative, **thresholds})
            self._report(len(layers), positive + negative, steps)
        return layers

    def _report(self, layer: int, rate: float, steps: int) -> None:
        fault = "fallen silent" if rate < _SILENT else "saturated" if rate > _SATURATED else None
        if fault and (message := f"layer {layer} has {fault}") not in self._reported:
            self._reported.add(message)
            warnings.warn(
                f"{message}: it fires at a rate of {rate:.2g} at step {steps:,}; {self._advice}",
                stacklevel=1,
            )
