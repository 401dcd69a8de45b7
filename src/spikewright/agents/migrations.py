"""From what earlier releases stored to today's formats."""

from typing import Any

import numpy as np

from spikewright.core.storage import Arrays
from spikewright.model.design import Design
from spikewright.model.layers import as_image, output_shape


def agent(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    return (header, arrays) if "format" in header else _from_format_1(header, dict(arrays))


def _from_format_1(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    described, layers = header["design"], []
    design = Design(**described)
    shape = as_image(design.input_shape)
    for number, layer in enumerate(header["layers"]):
        own = {"kind": layer["kind"], "neuron": layer.get("neuron")}
        if layer["kind"] == "recurrent":  # The design said which neurons were which.
            own = {"kind": "sparse", "neuron": described["neuron"], **design.ports}
        elif own["neuron"]:  # It multiplied its currents by its neuron's unit.
            weights, bias = (f"layers.{number}.{part}" for part in ("weights", "bias"))
            unit = np.float32(design.neuron.units.current)
            arrays[weights], arrays[bias] = arrays[weights] * unit, arrays[bias] * unit
            if layer["kind"] == "convolution":
                own |= {"image": shape, "stride": layer["stride"]}
            shape = output_shape(shape, arrays[weights].shape, layer["stride"])
        layers.append(own)
    if "sharpness" in header:
        calibration = {"calibration": {"inverse_temperature": header["sharpness"]}}
        described = described | {"decoder": described["decoder"] | calibration}
    return header | {"design": described, "layers": layers}, arrays
