"""Laying a population out for the kernels, with no more slots than its actions depend on.

Neurons with no path to an output are dropped. And since a feature drives one neuron of its bank
at a time, the bank's idle neurons can share one slot, which borrows the active neuron's weights.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.lanes import rows
from spikewright.engine.network import Population
from spikewright.engine.slots import Neurons, allocate
from spikewright.model.actions import Actions
from spikewright.model.decoders import FirstSpike, Rate
from spikewright.model.design import Design
from spikewright.model.formula import is_binary
from spikewright.model.layers import Sparse

# The columns of `Coding.receptors` and of `Coding.heads`.
FLOOR, CEILING, BASE, SLOPE, DELAY, DELAY_SLOPE = range(6)
CHOICES, START, SPAN, LOW, HIGH = range(5)

_SETTLED = 4096  # A neuron that is silent for this many steps without input is taken to stay so.


class Coding(NamedTuple):
    """The encoder and the decoder, as numbers."""

    window: int
    carry_state: bool
    bank: int
    longest_delay: int
    """Of the encoder's own spikes, or -1 if it gives currents."""
    group: int
    outputs: int
    first_spike: bool
    random_ties: bool
    full_count: float
    """For a number, the lead in spikes that is a share of 1."""
    discrete: int
    """How many of the heads are choices. The numbers follow."""
    receptors: NDArray[np.float32]
    """[input neuron, column]"""
    heads: NDArray[np.float64]
    """[entry of the action, column]"""


class Layout(NamedTuple):
    """Everything a decision reads and writes. Each lane can hold another member."""

    neurons: Neurons
    coding: Coding
    constants: NDArray[np.float32]
    """[network, row of neurons.weights]: weights, biases, then a bank of weights per borrower."""
    scalings: NDArray[np.float64]
    """[network, center and gain of each feature]"""
    slots: NDArray[np.uint32]
    """The slot that stands for each neuron."""
    borrowers: NDArray[np.uint32]
    """[synapse from a shared slot, (its number, the first input neuron of its bank)]"""
    active: NDArray[np.float32]
    """[input neuron, lane]: 1 where the encoder picked it."""
    scaling: NDArray[np.float64]
    """[center and gain of each feature, lane]"""
    ports: NDArray[np.float64]
    """[row, lane]: DECISIONS, DRAW, the observation, 1 for each illegal choice, the action."""
    standings: NDArray[np.float32]
    """[tally and tie-break of each choice, lane]"""
    history: NDArray[np.float32]
    """[step, row of the neurons], of the first lane. It is empty unless that is recorded."""


DECISIONS, DRAW, OBSERVATION = range(3)


def lay_out(population: Population, record: bool = False, packed: bool = True) -> Layout:
    """To `record`, every neuron gets a slot of its own. Binary spikes can be `packed` as bits."""
    design, coding, (layer,) = (
        population.design,
        _coding(population.design),
        population.wiring.layers,
    )
    assert isinstance(layer, Sparse)
    (weights,), (bias,) = population.weights, population.biases
    inputs, bank, count = design.inputs, coding.bank, layer.size
    present = np.flatnonzero(weights.any(axis=0))
    needed = layer.reaching_outputs(present) | record
    synapses = present[needed[layer.post[present]]]
    pre, post = layer.pre[synapses], layer.post[synapses]
    receives = np.zeros(count, bool)
    receives[post] = True
    shares = needed & ~receives & ~bias.any(axis=0) & _idle_inputs_are_silent(design)
    shares[0 if record else inputs :] = False

    # Order: the banks' shared slots, other slots without synapses, the rest, and outputs last.
    number = np.arange(count)
    rank = np.where(shares, number // bank, count * (1 + receives) + number)
    rank[inputs : inputs + coding.outputs] = 3 * count + np.arange(coding.outputs)
    ranks = np.unique(rank[needed])
    size = len(ranks)
    relays = int(np.searchsorted(ranks, count)) * (coding.longest_delay >= 0)
    slot = np.where(needed, np.searchsorted(ranks, rank), size)

    links, link_of = np.unique(slot[post] * size + slot[pre], return_inverse=True)
    borrowed = shares[pre]
    borrowers, first, borrower_of = np.unique(link_of[borrowed], True, True)
    weight_row = link_of.copy()
    weight_row[borrowed] = len(links) + size + borrower_of * bank + pre[borrowed] % bank

    constants = np.zeros((len(population), len(links) + size + len(borrowers) * bank), np.float32)
    constants[:, weight_row] = weights[:, synapses]
    constants[:, len(links) + slot[needed]] = bias[:, needed]
    # In a bank of more than a pair, most neurons are silent on every lane at once.
    is_rare = bank > 2 and len(links) > 2 * size
    senders, receivers = links % size, links // size
    options = relays, is_rare, packed and is_binary(design.neuron)
    neurons = allocate(design.neuron, size, senders, receivers, constants.shape[1], *options)
    return Layout(
        neurons=neurons,
        coding=coding,
        constants=constants,
        scalings=np.stack(population.scaling, axis=-1).reshape(len(population), -1),
        slots=slot.astype(np.uint32),
        borrowers=np.column_stack([borrowers, pre[borrowed][first] // bank * bank]).astype(
            np.uint32
        ),
        active=rows(inputs),
        scaling=rows(2 * design.observations.size, np.float64),
        ports=rows(OBSERVATION + given_size(design) + len(coding.heads), np.float64),
        standings=rows(2 * sum(design.actions.choices)),
        history=np.zeros((design.window * record, len(neurons.rows)), np.float32),
    )


def given_size(design: Design) -> int:
    """What a decision can be given: the features, and then a flag for each illegal choice."""
    return design.observations.size + sum(design.actions.counts)


@lru_cache(maxsize=64)
def _coding(design: Design) -> Coding:
    decoder, features = design.decoder, design.observations.size
    table = design.encoder.receptors(design.neuron, features)
    receptors = np.empty((features, design.encoder.bank, 6), np.float32)
    try:
        receptors[..., FLOOR] = table.floor
        receptors[..., BASE], receptors[..., SLOPE] = table.current, table.slope
        receptors[..., DELAY], receptors[..., DELAY_SLOPE] = table.delay, table.delay_slope
    except ValueError:
        raise SpikewrightError(
            f"the encoder's receptors must broadcast to [feature, bank], {[*receptors.shape[:2]]}"
        ) from None
    receptors[..., CEILING] = np.roll(receptors[..., FLOOR], -1, axis=1)
    receptors[:, -1, CEILING] = np.inf
    if not (receptors[..., FLOOR] <= receptors[..., CEILING]).all():
        raise SpikewrightError("the floors of the encoder's receptors must rise within each bank")
    full_rate = decoder.full_rate if isinstance(decoder, Rate) else 0.0
    return Coding(
        window=design.window,
        carry_state=design.carry_state,
        bank=design.encoder.bank,
        longest_delay=table.longest_delay if table.spike else -1,
        group=design.group,
        outputs=design.outputs,
        first_spike=isinstance(decoder, FirstSpike),
        random_ties=decoder.is_random,
        full_count=full_rate * design.window * design.group,
        discrete=len(design.actions.counts),
        receptors=receptors.reshape(-1, 6),
        heads=_heads(design.actions),
    )


def _heads(actions: Actions) -> NDArray[np.float64]:
    heads, ranges = np.zeros((actions.size, 5)), actions.ranges
    heads[:, CHOICES] = actions.choices
    heads[:, START] = (
        *actions.starts,
        *np.where(np.isinf(ranges.low), ranges.center - 1, ranges.low),
    )
    numbers = heads[len(actions.counts) :]
    numbers[:, SPAN], numbers[:, LOW], numbers[:, HIGH] = 2 * ranges.radius, ranges.low, ranges.high
    return heads


@lru_cache(maxsize=64)
def _idle_inputs_are_silent(design: Design) -> bool:
    # With state carried over, a neuron remembers a current, but not a spike that it only passed on.
    if design.carry_state and _coding(design).longest_delay < 0:
        return False
    steps = _SETTLED if design.carry_state else design.window
    return not design.neuron.count_spikes(np.zeros(1), steps)[0]
