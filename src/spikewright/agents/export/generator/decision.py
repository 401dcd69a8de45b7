"""Chooses each part's kind and format, and has the parts write one decision between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.generator import dense, encoders, readout, sparse
from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Code
from spikewright.agents.export.generator.decoders import decoder_for
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.neurons import MOST_BITS, signal_of
from spikewright.agents.export.generator.part import Part, Signal
from spikewright.agents.export.generator.step import Step, multiplied
from spikewright.agents.export.generator.trimming import Slots, slots_of, trimmed
from spikewright.agents.export.generator.values import exponent
from spikewright.model.decoders import Greedy
from spikewright.model.design import Design
from spikewright.model.encoders import Bernoulli
from spikewright.model.layers import Convolution, Layer, Readout, Sparse
from spikewright.model.scaling import FEATURE_LIMIT

MOST_UNROLLED = 640
"""The most weights, with a neuron counted as ten, that become straight-line code."""
_MOST_WIDENED = 128


@dataclass(frozen=True)
class Ranges:
    """What the integer C must hold. Past these sizes, values saturate."""

    features: float
    layers: list[float]
    states: list[list[float]]
    """Of each layer's variables, for any that its step multiplies by another."""
    weight_bits: int


def write_decision(agent: Agent, interface: Interface, prefix: str, ranges: Ranges | None) -> Code:
    """In floating point, unless there are `ranges`."""
    design, layers = agent.design, trimmed(agent)
    slots = {n: slots_of(agent, each) for n, each in enumerate(layers) if isinstance(each, Sparse)}
    code = Code(is_unrolled(agent), f"{prefix}_state")
    encoder = _encoder(design, interface, code, ranges)
    parts: list[Part] = [encoder]
    for n, layer in enumerate(layers):
        parts.append(_layer(n, layer, parts[-1], ranges, slots.get(n)))
    parts.append(decoder_for(parts[-1], interface))
    for part, following in pairwise(parts):
        part.following = following
    if isinstance(encoder, encoders.Receptors):
        encoder.currents = parts[1].numbers
    _write(code, design, encoder, parts)
    code.tidy()
    return code


def _write(code: Code, design: Design, encoder: encoders.Encoder, parts: list[Part]) -> None:
    def each(own: list[Part]) -> Iterator[Part]:
        for part in own:
            code.part = part.name
            with code.block():
                code.note(part.title)
                yield part

    explores = isinstance(design.decoder, Greedy) and design.decoder.epsilon > 0
    if explores or isinstance(design.encoder, Bernoulli):
        counter = code.variable("uint32_t", "counter", lasts=True)
        code.line(f"{counter} += 0x9E3779B9u;")
        with code.into(code.reset):
            code.line(f"{counter} = (uint32_t)random_bits(seed) << 8;")
    for part in parts:
        code.part = part.name
        part.begin()
    for _ in each([encoder]):
        if encoder.sent.is_constant:  # So it is weighed once.
            parts[1].open()
        encoder.encode()
        if encoder.sent.is_constant:
            parts[1].close()
    for code.now in code.loop(design.window, "now"):  # noqa: B020
        for part in each(parts[encoder.sent.is_constant : -1]):
            part.following.open()
            part.advance()
            part.following.close()
    for part in each(parts[1:]):
        part.finish()


def is_unrolled(agent: Agent) -> bool:
    """Whether its C is straight-line code, in which a weight of zero costs nothing."""
    design = agent.design
    if design.picture or isinstance(design.encoder, Bernoulli):
        return False
    size = design.inputs
    for layer in trimmed(agent):
        slots = slots_of(agent, layer) if isinstance(layer, Sparse) else None
        neurons = len(slots.neuron_of) if slots else layer.size
        weights = sum(map(np.count_nonzero, layer.all_weights))
        size += 10 * neurons + (len(slots.synapses) if slots else int(weights))
        if neurons > MOST_BITS or isinstance(layer, Convolution):
            return False
    return size <= MOST_UNROLLED


def _format(code: Code, ranges: Ranges | None, reach: float) -> Arithmetic:
    return Fixed.holding(code, reach, ranges.weight_bits > 8) if ranges else Arithmetic(code)


def _encoder(
    design: Design, interface: Interface, code: Code, ranges: Ranges | None
) -> encoders.Encoder:
    reach = 1.0 if design.picture else ranges.features if ranges else FEATURE_LIMIT
    kind = encoders.Receptors if design.has_receptors else encoders.Frames
    encoder = kind(design, interface, _format(code, ranges, reach), reach)
    encoder.title = "The encoder"
    if not design.input_is_spikes:
        encoder.sent = Signal(
            reach=ranges.layers[0] if ranges and design.has_receptors else reach,
            is_graded=True,
            is_signed=True,
            is_constant=True,
            is_complete=not design.has_receptors,
        )
    return encoder


def _layer(n: int, layer: Layer, ahead: Part, ranges: Ranges | None, slots: Slots | None) -> Part:
    code, given = ahead.code, ahead.sent
    reach = ranges.layers[n] if ranges else 1.0
    sent, worst = signal_of(layer, reach), _worst_current(layer, ahead, reach)
    if code.is_unrolled or slots:  # Their sums are in the layer's own format.
        reach = max(reach, worst)
    elif ranges and ranges.weight_bits == 8:  # A few bits spare each neuron a clamp.
        reach = max(reach, min(worst, 8 * reach))
    if ranges and ranges.weight_bits == 8 and layer.neuron and multiplied(layer):
        reach = max(reach, _widest_product(layer, reach, ranges.states[n]) / 2)
    numbers = _format(code, ranges, reach)
    own = f"layer{n + 1}", ahead.design, numbers, given
    part: Part
    if isinstance(layer, Readout):
        part = (readout.Readout if layer.decay is None else readout.LeakyReadout)(*own, layer)
    else:
        caps = _caps(layer, numbers, ranges.states[n] if ranges else [])
        part = (sparse.Sparse if slots else dense.Dense)(*own, layer, sent, caps)
        if slots and isinstance(part, sparse.Sparse):
            part.slots = slots
    sizes_of = (" x ".join(map(str, each)) for each in (layer.input_shape, layer.output_shape))
    part.title = f"Layer {n + 1}, {layer.kind}: from {' to '.join(sizes_of)}."
    if isinstance(numbers, Fixed):
        part.title += f" Its values have {numbers.bits} bits after the point."
    return part


def _caps(layer: Layer, numbers: Arithmetic, sizes: list[float]) -> list[float]:
    """For its variables. One that goes into a product is held close, which leaves it digits."""
    caps, factors = [numbers.cap] * len(layer.dynamics.neuron.rest()), multiplied(layer)
    for n, size in enumerate(sizes):
        if f"state[{n}]" in factors:
            caps[n] = min(2 ** exponent(max(size / numbers.unit, 2)), numbers.cap)
    return caps


def _widest_product(layer: Layer, reach: float, sizes: list[float]) -> float:
    """A format that holds this spares each step its clamps."""
    trial = Fixed.holding(Code(is_unrolled=False), reach, is_precise=False)
    Step(layer, trial, _caps(layer, trial, sizes)).expect(trial.read("current"))
    return min(max(trial.products, default=0), _MOST_WIDENED * reach)


def _worst_current(layer: Layer, ahead: Part, reach: float) -> float:
    """With every input at its largest, and of its weight's sign."""
    own = signal_of(layer, reach).reach
    if isinstance(layer, Sparse):
        arriving = np.bincount(layer.post, np.abs(layer.weights)).max(initial=0) * own
        return 1.1 * float(arriving) * min(1 / (1 - layer.neuron.synaptic_decay), 16)
    rows = np.abs(layer.weights).reshape(len(layer.bias), -1).sum(axis=1, dtype=float)
    currents = rows * ahead.sent.reach + np.abs(layer.bias)
    if layer.recurrent is not None:
        currents += np.abs(layer.recurrent).sum(axis=1) * own
    return float(currents.max()) * (1 if layer.rest else ahead.design.window)
