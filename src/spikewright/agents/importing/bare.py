"""An agent around a bare network, which scales nothing and has no task."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.engine.network import Network
from spikewright.model.actions import MAX_CHOICES, Actions
from spikewright.model.decoders import Greedy, Linear
from spikewright.model.design import MAX_WINDOW, Design
from spikewright.model.encoders import Direct, LayerInput
from spikewright.model.layers import Layer, Readout
from spikewright.model.pictures import Frames, Picture
from spikewright.model.scaling import Scaling
from spikewright.model.spaces import Observations, Part
from spikewright.tasks.source import Source

_COUNTING_DECAY = 1 - 2.0**-20  # A sum would overflow in an endless stream.


class Running(Settings):
    window: int | None = Field(None, ge=1, le=MAX_WINDOW)
    """Steps under one input, from rest. By default each call is one step, and state is carried."""
    output: Literal["values", "class"] = "values"
    """What the network sends, or the place of the greatest. Spikes are counted for that."""


def fields(
    network: Network,
    shape: tuple[int, ...],
    name: str,
    running: Running,
    encoder: LayerInput | None = None,
    takes_bytes: bool = False,
) -> dict[str, Any]:
    """Those of the `Agent`. If it `takes_bytes`, 255 reaches the network as 1."""
    layers = _ending_in_readout(list(network.layers), running)
    frames = Frames(size=min(max(shape), 4096))
    picture = Picture(shape=shape, peak=255) if takes_bytes and len(shape) == 3 else None
    picture = picture if picture and frames.shape(picture) == shape else None
    design = Design(
        observations=Observations(parts=(Part(shape=shape),), picture=picture),
        actions=_actions(layers[-1].size, running),
        neuron=layers[0].neuron,
        encoder=encoder or Direct(),
        decoder=Greedy() if running.output == "class" else Linear(),
        window=running.window or 1,
        carry_state=running.window is None,
        frames=frames,
    )
    features = 0 if picture else math.prod(shape)
    return {
        "design": design,
        "scaling": Scaling(np.zeros(features), np.full(features, 1 / 255 if takes_bytes else 1.0)),
        "network": Network(layers),
        "source": Source.of_import(name),
    }


def _ending_in_readout(layers: list[Layer], running: Running) -> list[Layer]:
    outputs = math.prod(layers[-1].output_shape)
    most = MAX_CHOICES if running.output == "class" else MAX_CHOICES // 2
    if outputs > most:
        raise SpikewrightError(f"it has {outputs:,} outputs, and an agent may have up to {most:,}")
    if layers[-1].neuron:
        layers.append(Readout(np.eye(outputs, dtype=np.float32), np.zeros(outputs, np.float32)))
    if running.window is None and not layers[-1].rest:
        decay = _COUNTING_DECAY if running.output == "class" else 0
        layers[-1] = replace(layers[-1], decay=np.full(outputs, decay, np.float32))  # type: ignore[call-arg]
    return layers


def _actions(outputs: int, running: Running) -> Actions:
    if running.output == "class":
        return Actions(shape=(), dtype="int64", counts=(outputs,), starts=(0,))
    bounds = {"low": (-math.inf,) * outputs, "high": (math.inf,) * outputs}
    return Actions(shape=(outputs,), dtype="float32", **bounds)
