"""One time step of a sparse layer, for both families of kernels.

A slot holds one neuron of as many episodes as there are lanes or, `in_blocks`, as many neurons of
one episode. Every way of delivering spikes sums them in the same order.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.engine import functions  # noqa: F401  (A step may call them.)
from spikewright.engine.compiler import inline
from spikewright.engine.lanes import WIDTH, load, load_like, single, store, where, zeros
from spikewright.engine.primitives import from_bits, lowest_bit, to_bits
from spikewright.model.neurons import Neuron
from spikewright.model.state import LayerRecord

# The rows of a slot. Its state variables follow from STATE on.
# ONSET is the step in which the encoder makes it fire, or -1.
CURRENT, SYNAPTIC, SPIKE, TALLY, ONSET, STATE = range(6)

PRESYNAPTIC = TALLY  # In a history, this row holds the spike that the step began by delivering.
NEGLIGIBLE = 1e-20
_FULL_ENOUGH = 2  # Synapses from one neuron into one block, from which a vector addition pays.


class Neurons(NamedTuple):
    """Slots and the synapses between them. Slots that no synapse reaches come first."""

    params: NDArray[np.void]
    rest: tuple[np.float32, ...]
    size: int
    sources: int
    """How many slots no synapse reaches."""
    relays: int
    """How many of those only pass the encoder's spike on, and need no step."""
    rows: NDArray[np.float32]
    """[size + 1, rows of a slot, lane]. The last slot takes input that leads nowhere."""
    packed: tuple[int, ...]
    """It has an entry if spikes are in `fired` and not in `rows`. Its length is compiled in."""
    fired: NDArray[np.uint32]
    """For each row of `rows`, a bit for each lane. A synapse is then one masked addition."""
    fan_in: NDArray[np.uint32]
    """The synapses into slot i are fan_in[i] up to fan_in[i + 1]."""
    origins: NDArray[np.uint32]
    """For each synapse, the row that holds its incoming spike."""
    weights: NDArray[np.float32]
    """[synapse, lane], and then any rows that the caller asked for."""
    fan_out: NDArray[np.uint32]
    """The outlets of slot i are fan_out[i] up to fan_out[i + 1]."""
    outlets: NDArray[np.uint32]
    """[outlet, (its synapse, the row that it adds to)]. There are none unless spikes are rare."""


def allocate(
    neuron: Neuron,
    size: int,
    pre: NDArray[Any],
    post: NDArray[Any],
    weight_rows: int,
    relays: int = 0,
    rare_spikes: bool = False,
    packed: bool = False,
) -> Neurons:
    """With zero weights, for synapses that are sorted by `post`."""
    values = neuron.parameters()
    params = np.array([tuple(values.values())], [(name, np.float32) for name in values])
    rest = tuple(np.float32(value) for value in neuron.rest())
    stride, by_pre = STATE + len(rest), np.argsort(pre[: len(pre) * rare_spikes], kind="stable")
    return Neurons(
        params=params,
        rest=rest,
        size=size,
        sources=int(post[0]) if len(post) else size,
        relays=relays,
        rows=zeros(((size + 1) * stride, WIDTH)),
        packed=(0,) * packed,
        fired=np.zeros(size * stride * packed, np.uint32),
        fan_in=np.searchsorted(post, np.arange(size + 1)).astype(np.uint32),
        origins=(pre * stride + SPIKE).astype(np.uint32),
        weights=zeros((weight_rows, WIDTH)),
        fan_out=np.searchsorted(pre[by_pre], np.arange(size + 1)).astype(np.uint32),
        outlets=np.column_stack([by_pre, post[by_pre] * stride + SYNAPTIC]).astype(np.uint32),
    )


def in_blocks(neuron: Neuron, size: int, pre: NDArray[Any], post: NDArray[Any]) -> Neurons:
    """An outlet is one neuron's synapses into one block or, if those are few, a single synapse.

    `origins` says where in the flat `weights` each synapse belongs. There is no `fan_in`.
    """
    blocks = allocate(neuron, -(-size // WIDTH), pre[:0], post[:0], 0)
    places = pre.astype(np.int64) * (blocks.size * WIDTH) + post
    width = WIDTH
    outlets, outlet_of = _distinct(places // WIDTH)
    if size > WIDTH and len(places) < _FULL_ENOUGH * len(outlets):
        width, (outlets, outlet_of) = 1, _distinct(places)
    sender, target = np.divmod(outlets * width, blocks.size * WIDTH)
    targets = [target % WIDTH, first_row(blocks, target // WIDTH) + SYNAPTIC]
    return blocks._replace(
        origins=(outlet_of * width + places % width).astype(np.uint32),
        fan_in=(),  # type: ignore[arg-type]
        weights=zeros((len(outlets), width)),
        fan_out=np.searchsorted(sender, np.arange(blocks.size * WIDTH + 1)).astype(np.uint32),
        outlets=np.column_stack(targets).astype(np.uint32),
    )


def _distinct(numbers: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """As `np.unique` with its inverse, but quick for numbers that are mostly in order."""
    order, places = np.argsort(numbers, kind="stable"), np.empty(len(numbers), np.intp)
    is_new = np.diff(numbers[order], prepend=-1) > 0
    places[order] = np.cumsum(is_new) - 1
    return numbers[order[is_new]], places


def layer_record(history: NDArray[np.float32]) -> LayerRecord:
    """From [decision, step, row, neuron]."""
    current, synaptic, spikes, presynaptic, onset, *states = np.moveaxis(history, 2, 0)
    forced = onset == np.arange(history.shape[1])[:, None]
    return LayerRecord(np.where(forced, 1, spikes), tuple(states), current + synaptic, presynaptic)


@inline
def carried_row(neurons: Neurons, variable: int) -> int:
    """Of a slot, for each entry of `Sparse.rest`."""
    own = len(neurons.rest)
    return STATE + variable if variable < own else SYNAPTIC + variable - own


@inline
def first_row(neurons: Neurons, slot: Any) -> Any:
    return slot * (STATE + len(neurons.rest))


@inline
def fire(potential: Any, threshold: Any) -> Any:
    return single(potential >= threshold)


@inline
def sent(neurons: Neurons, row: Any) -> Any:
    """The spikes of the slot whose SPIKE row this is."""
    if len(neurons.packed):
        return single(from_bits(neurons.fired[np.uintp(row)]))
    return load(neurons.rows, row)


@inline
def send(neurons: Neurons, row: Any, spike: Any) -> None:
    if len(neurons.packed):
        neurons.fired[np.uintp(row)] = to_bits(spike > 0)
    else:
        store(neurons.rows, row, spike)


@inline
def force_spikes(neurons: Neurons, now: int) -> None:
    """Those whose ONSET this is fire at once."""
    for slot in range(neurons.size):
        row = first_row(neurons, slot)
        own = sent(neurons, row + SPIKE) if slot >= neurons.relays else single(0.0)
        send(neurons, row + SPIKE, where(load(neurons.rows, row + ONSET) == now, 1.0, own))


@inline
def advance(neurons: Neurons, params: Any, step: Any) -> None:
    """Deliver the last step's spikes, and then step every neuron."""
    if len(neurons.outlets):
        _decay(neurons, params, neurons.sources)
        _scatter(neurons)
    else:
        _gather(neurons, params)
    _step(neurons, params, step)


@inline
def advance_blocks(blocks: Neurons, params: Any, step: Any) -> None:
    """The same `in_blocks`, where only the neurons that fired cost anything."""
    rows, weights = blocks.rows, blocks.weights
    _decay(blocks, params, 0)
    held = np.uint32(SYNAPTIC)  # The row that was last added to stays in registers.
    sums = load(rows, held)
    for block in range(blocks.size):
        spikes = first_row(blocks, block) + SPIKE
        fired = np.int64(to_bits(abs(load(rows, spikes)) > 0))
        while fired:
            lane, fired = np.uintp(lowest_bit(fired)), fired & fired - 1
            sender, spike = np.uintp(block * WIDTH + np.intp(lane)), rows[np.uintp(spikes), lane]
            for outlet in range(blocks.fan_out[sender], blocks.fan_out[sender + np.uintp(1)]):
                row = blocks.outlets[outlet, 1]
                if weights.shape[1] < WIDTH:
                    rows[row, blocks.outlets[outlet, 0]] += weights[outlet, 0] * spike
                    continue
                if row != held:
                    store(rows, held, sums)
                    held, sums = row, load(rows, row)
                sums += load(weights, outlet) * spike
    if weights.shape[1] == WIDTH:
        store(rows, held, sums)
    _step(blocks, params, step)


@inline
def _decay(neurons: Neurons, params: Any, first: int) -> None:
    for slot in range(first, neurons.size):
        row = first_row(neurons, slot) + SYNAPTIC
        store(neurons.rows, row, load(neurons.rows, row) * params.synaptic_decay)


@inline
def _gather(neurons: Neurons, params: Any) -> None:
    rows = neurons.rows
    synapse = np.uint32(0)
    for slot in range(neurons.sources, neurons.size):
        row = first_row(neurons, slot) + SYNAPTIC
        synaptic = load(rows, row) * params.synaptic_decay
        end = neurons.fan_in[np.uintp(slot + 1)]
        while synapse < end:
            synaptic += load(neurons.weights, synapse) * sent(neurons, neurons.origins[synapse])
            synapse = np.uint32(synapse + 1)
        store(rows, row, synaptic)


@inline
def _scatter(neurons: Neurons) -> None:
    rows = neurons.rows
    for slot in range(np.uint32(neurons.size)):
        spike = sent(neurons, first_row(neurons, slot) + SPIKE)
        if to_bits(abs(spike) > 0):
            for outlet in range(neurons.fan_out[slot], neurons.fan_out[np.uintp(slot + 1)]):
                synapse, row = neurons.outlets[outlet, 0], neurons.outlets[outlet, 1]
                store(rows, row, load(rows, row) + load(neurons.weights, synapse) * spike)


@inline
def _step(neurons: Neurons, params: Any, step: Any) -> None:
    rows = neurons.rows
    for slot in range(neurons.relays, neurons.size):
        row = first_row(neurons, slot)
        current = load(rows, row + CURRENT) + load(rows, row + SYNAPTIC)
        state, spike = step(load_like(rows, row + STATE, neurons.rest), current, params, fire)
        store(rows, row + STATE, state)
        send(neurons, row + SPIKE, spike)


@inline
def settle(neurons: Neurons, restart: Any) -> None:
    """Put the lanes in the mask `restart` at rest, and keep the others clear of denormals."""
    rows = neurons.rows
    for slot in range(neurons.size):
        row = first_row(neurons, slot)
        store(rows, row + SYNAPTIC, _settled(load(rows, row + SYNAPTIC), restart, 0.0))
        send(neurons, row + SPIKE, _settled(sent(neurons, row + SPIKE), restart, 0.0))
        for variable, rest in enumerate(neurons.rest):
            own = row + STATE + variable
            store(rows, own, _settled(load(rows, own), restart, rest))


@inline
def _settled(value: Any, restart: Any, rest: Any) -> Any:
    return where(restart, rest, where(abs(value) < NEGLIGIBLE, 0.0, value))
