"""From what earlier releases stored to today's formats."""

from typing import Any

import numpy as np

from spikewright.core.storage import Arrays
from spikewright.model.neurons import Neuron


def agent(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if "format" not in header:
        header = header | {"format": 2, "advantage_learning": 0.0}
        arrays = arrays | _scaled_layers(header, arrays)
    return header, arrays


def _scaled_layers(header: dict[str, Any], arrays: Arrays) -> Arrays:
    """In format 1, a deep layer multiplied its currents by its neuron's unit."""
    spiking = [number for number, layer in enumerate(header["layers"]) if "neuron" in layer]
    if not spiking:
        return {}
    unit = np.float32(Neuron.resolve(header["design"]["neuron"]).units.current)
    keys = (f"layers.{number}.{part}" for number in spiking for part in ("weights", "bias"))
    return {key: arrays[key] * unit for key in keys}
