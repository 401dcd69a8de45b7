"""One time step of a recurrent spiking network, on every lane."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import inline
from spikewright.engine.lanes import load, load_like, rows, single, store, where
from spikewright.engine.primitives import from_bits, to_bits
from spikewright.model.neurons import Neuron

# A cell is one simulated neuron. These are its rows; its state variables follow from STATE on.
# ONSET is the step in which the encoder makes it fire, or -1.
CURRENT, SYNAPTIC, SPIKE, TALLY, ONSET, STATE = range(6)

_NEGLIGIBLE = 1e-20


class Tissue(NamedTuple):
    """Cells and the synapses between them. Cells that no synapse reaches come first."""

    params: NDArray[np.void]
    rest: tuple[np.float32, ...]
    size: int
    sources: int
    """How many cells no synapse reaches."""
    relays: int
    """How many of those only pass the encoder's spike on, and need no step."""
    cells: NDArray[np.float32]
    """[size + 1, rows of a cell, lane]. The last cell takes input that leads nowhere."""
    packed: tuple[int, ...]
    """It has an entry if spikes are in `fired` and not in `cells`. Its length is compiled in."""
    fired: NDArray[np.uint32]
    """For each row of `cells`, a bit for each lane. A synapse is then one masked addition."""
    fan_in: NDArray[np.uint32]
    """The synapses into cell i are fan_in[i] up to fan_in[i + 1]."""
    origins: NDArray[np.uint32]
    """For each synapse, the row that holds its incoming spike."""
    weights: NDArray[np.float32]
    """[synapse, lane], and then any rows that the caller asked for."""
    fan_out: NDArray[np.uint32]
    """The outlets of cell i are fan_out[i] up to fan_out[i + 1]."""
    outlets: NDArray[np.uint32]
    """[outlet, (its synapse, the row that it adds to)]. There are none unless spikes are rare."""


def grow(
    neuron: Neuron,
    size: int,
    pre: NDArray[Any],
    post: NDArray[Any],
    weight_rows: int,
    relays: int = 0,
    rare_spikes: bool = False,
    packed: bool = False,
) -> Tissue:
    """A tissue with zero weights, for synapses that are sorted by `post`."""
    values = neuron.parameters()
    params = np.array([tuple(values.values())], [(name, np.float32) for name in values])
    rest = tuple(np.float32(value) for value in neuron.rest())
    stride, by_pre = STATE + len(rest), np.argsort(pre[: len(pre) * rare_spikes], kind="stable")
    return Tissue(
        params=params,
        rest=rest,
        size=size,
        sources=int(post[0]) if len(post) else size,
        relays=relays,
        cells=rows((size + 1) * stride),
        packed=(0,) * packed,
        fired=np.zeros(size * stride * packed, np.uint32),
        fan_in=np.searchsorted(post, np.arange(size + 1)).astype(np.uint32),
        origins=(pre * stride + SPIKE).astype(np.uint32),
        weights=rows(weight_rows),
        fan_out=np.searchsorted(pre[by_pre], np.arange(size + 1)).astype(np.uint32),
        outlets=np.column_stack([by_pre, post[by_pre] * stride + SYNAPTIC]).astype(np.uint32),
    )


@inline
def first_row(tissue: Tissue, cell: Any) -> Any:
    return cell * (STATE + len(tissue.rest))


@inline
def fire(potential: Any, threshold: Any) -> Any:
    return single(potential >= threshold)


@inline
def sent(tissue: Tissue, row: Any) -> Any:
    """The spikes of the cell whose SPIKE row this is."""
    if len(tissue.packed):
        return single(from_bits(tissue.fired[np.uintp(row)]))
    return load(tissue.cells, row)


@inline
def send(tissue: Tissue, row: Any, spike: Any) -> None:
    if len(tissue.packed):
        tissue.fired[np.uintp(row)] = to_bits(spike > 0)
    else:
        store(tissue.cells, row, spike)


@inline
def advance(tissue: Tissue, params: Any, step: Any) -> None:
    """Deliver the last step's spikes, then step every cell. Either way sums in the same order."""
    if len(tissue.outlets):
        _scatter(tissue, params)
    else:
        _gather(tissue, params)
    step_cells(tissue, params, step)


@inline
def _gather(tissue: Tissue, params: Any) -> None:
    cells = tissue.cells
    synapse = np.uint32(0)
    for cell in range(tissue.sources, tissue.size):
        row = first_row(tissue, cell) + SYNAPTIC
        synaptic = load(cells, row) * params.synaptic_decay
        end = tissue.fan_in[np.uintp(cell + 1)]
        while synapse < end:
            synaptic += load(tissue.weights, synapse) * sent(tissue, tissue.origins[synapse])
            synapse = np.uint32(synapse + 1)
        store(cells, row, synaptic)


@inline
def _scatter(tissue: Tissue, params: Any) -> None:
    cells = tissue.cells
    for cell in range(tissue.sources, tissue.size):
        row = first_row(tissue, cell) + SYNAPTIC
        store(cells, row, load(cells, row) * params.synaptic_decay)
    for cell in range(np.uint32(tissue.size)):
        spike = sent(tissue, first_row(tissue, cell) + SPIKE)
        if to_bits(abs(spike) > 0):
            for outlet in range(tissue.fan_out[cell], tissue.fan_out[np.uintp(cell + 1)]):
                synapse, row = tissue.outlets[outlet, 0], tissue.outlets[outlet, 1]
                store(cells, row, load(cells, row) + load(tissue.weights, synapse) * spike)


@inline
def step_cells(tissue: Tissue, params: Any, step: Any) -> None:
    cells = tissue.cells
    for cell in range(tissue.relays, tissue.size):
        row = first_row(tissue, cell)
        current = load(cells, row + CURRENT) + load(cells, row + SYNAPTIC)
        state, spike = step(load_like(cells, row + STATE, tissue.rest), current, params, fire)
        store(cells, row + STATE, state)
        send(tissue, row + SPIKE, spike)


@inline
def settle(tissue: Tissue, restart: Any) -> None:
    """Put the lanes in the mask `restart` at rest, and keep the others clear of denormals."""
    cells = tissue.cells
    for cell in range(tissue.size):
        row = first_row(tissue, cell)
        store(cells, row + SYNAPTIC, _settled(load(cells, row + SYNAPTIC), restart, 0.0))
        send(tissue, row + SPIKE, _settled(sent(tissue, row + SPIKE), restart, 0.0))
        for variable, rest in enumerate(tissue.rest):
            own = row + STATE + variable
            store(cells, own, _settled(load(cells, own), restart, rest))


@inline
def _settled(value: Any, restart: Any, rest: Any) -> Any:
    return where(restart, rest, where(abs(value) < _NEGLIGIBLE, 0.0, value))
