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
from spikewright.model.examples import Examples
from spikewright.model.layers import Convolution, Dense, Layer, Readout
from spikewright.model.pictures import Frames, Picture
from spikewright.model.scaling import FEATURE_LIMIT, Scaling
from spikewright.model.spaces import Observations, Part
from spikewright.tasks.source import Source

_COUNTING_DECAY = 1 - 2.0**-20  # A sum would overflow in an endless stream.
_LARGE_INPUT = FEATURE_LIMIT / 16
_SCALED_INPUT = 8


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


def with_room(
    design: Design, network: Network, scaling: Scaling, examples: Examples
) -> dict[str, Any]:
    """The fields to replace where inputs, such as a converter's raw counts, could be clipped.

    A power of two moves from the first weights into the scaling, which changes no product.
    """
    if design.picture or not isinstance(design.encoder, Direct):
        return {}
    peaks = np.abs(examples).max(axis=(0, 1)).ravel() * scaling.gain
    if peaks.max() <= _LARGE_INPUT:
        return {}
    first, *others = network.layers
    factors = 2 ** np.ceil(np.log2(np.maximum(peaks / _SCALED_INPUT, 1)))
    if isinstance(first, Convolution):
        factors = factors.max()
    elif not isinstance(first, Dense):
        raise SpikewrightError(
            f"its inputs reach {peaks.max():.3g}, and a {first.kind} layer's are clipped at "
            f"{FEATURE_LIMIT:g}; scale them outside the model"
        )
    first = replace(first, weights=(first.weights * factors).astype(np.float32))
    return {
        "network": Network([first, *others]),
        "scaling": scaling._replace(gain=scaling.gain / factors),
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
