"""One decision on every lane: encode the observation, run the window, decode the action."""

from typing import Any

from spikewright.engine.compiler import hold, inline
from spikewright.engine.lanes import double, floor, load, single, store, where
from spikewright.engine.population.layout import (
    BASE,
    CEILING,
    CHOICES,
    DECISIONS,
    DELAY,
    DELAY_SLOPE,
    DRAW,
    FLOOR,
    HIGH,
    LOW,
    OBSERVATION,
    SLOPE,
    SPAN,
    START,
    Coding,
    Layout,
)
from spikewright.engine.slots import (
    CURRENT,
    ONSET,
    PRESYNAPTIC,
    SPIKE,
    STATE,
    TALLY,
    Neurons,
    advance,
    first_row,
    force_spikes,
    sent,
    settle,
)
from spikewright.model.scaling import FEATURE_LIMIT

DRAW_MODULUS, _DRAW_MULTIPLIER = 2**31 - 1, 48271  # Park and Miller's generator, exact in float64.
_ILLEGAL = -1e30  # Below any tally.


@inline
def enter_episode(layout: Layout, lane: int, seed: int, decisions: int) -> None:
    """Put a lane at this decision of an episode. Each decision draws once for each choice."""
    draw = 1 + (seed * 2654435761 + 1013904223) % (DRAW_MODULUS - 1)
    skipped = decisions * (len(layout.standings) // 2) if layout.coding.random_ties else 0
    power = _DRAW_MULTIPLIER
    while skipped > 0:
        draw = draw * (power if skipped & 1 else 1) % DRAW_MODULUS
        power, skipped = power * power % DRAW_MODULUS, skipped >> 1
    layout.ports[DECISIONS, lane], layout.ports[DRAW, lane] = decisions, draw


@inline
def seat(layout: Layout, lane: int, network: int) -> None:
    """Give a lane one of the population's networks."""
    for row in range(layout.constants.shape[1]):
        layout.neurons.weights[row, lane] = layout.constants[network, row]
    for row in range(layout.scalings.shape[1]):
        layout.scaling[row, lane] = layout.scalings[network, row]


@inline
def action_row(layout: Layout) -> int:
    return len(layout.ports) - len(layout.coding.heads)


@inline
def decide(layout: Layout, step: Any) -> None:
    """Read the observation from the ports and leave the action there."""
    open_window(layout)
    run_window(layout, step)
    decode(layout)


@inline
def open_window(layout: Layout) -> None:
    decisions = load(layout.ports, DECISIONS)
    settle(layout.neurons, decisions * (1 if layout.coding.carry_state else 0) == 0)
    store(layout.ports, DECISIONS, decisions + 1)
    _encode(layout)


@inline
def run_window(layout: Layout, step: Any) -> None:
    neurons, coding = layout.neurons, layout.coding
    params = hold(neurons.params)
    for now in range(coding.window):
        send_pulses(neurons, coding, now)
        for slot in range(neurons.size if len(layout.history) else 0):
            row = first_row(neurons, slot)
            layout.history[now, row + PRESYNAPTIC] = neurons.rows[row + SPIKE, 0]
        advance(neurons, params, step)
        count_spikes(neurons, neurons.size - coding.outputs, coding, coding.window - now)
        for slot in range(neurons.size if len(layout.history) else 0):
            for row in range(first_row(neurons, slot), first_row(neurons, slot + 1)):
                if row != first_row(neurons, slot) + PRESYNAPTIC:
                    layout.history[now, row] = neurons.rows[row, 0]


@inline
def send_pulses(neurons: Neurons, coding: Coding, now: int) -> None:
    if 0 <= coding.longest_delay >= now - 1:  # One step past the last, to end those of the relays.
        force_spikes(neurons, now)


@inline
def count_spikes(neurons: Neurons, first_slot: int, coding: Coding, remaining: int) -> None:
    for slot in range(first_slot, neurons.size):
        row = first_row(neurons, slot)
        tally, spike = load(neurons.rows, row + TALLY), sent(neurons, row + SPIKE)
        tally = max(tally, spike * remaining) if coding.first_spike else tally + spike
        store(neurons.rows, row + TALLY, tally)


@inline
def _encode(layout: Layout) -> None:
    neurons, receptors, bank = layout.neurons, layout.coding.receptors, layout.coding.bank
    rows, weights, biases = neurons.rows, neurons.weights, len(neurons.origins)
    for slot in range(neurons.size):
        store(rows, first_row(neurons, slot) + CURRENT, load(weights, biases + slot))
        store(rows, first_row(neurons, slot) + TALLY, 0.0)
        store(rows, first_row(neurons, slot) + ONSET, -1.0)

    for feature in range(len(layout.scaling) // 2):
        center, gain = load(layout.scaling, 2 * feature), load(layout.scaling, 2 * feature + 1)
        scaled = (load(layout.ports, OBSERVATION + feature) - center) * gain
        value = single(min(max(scaled, -FEATURE_LIMIT), FEATURE_LIMIT))
        for neuron in range(feature * bank, (feature + 1) * bank):
            inside = (value >= receptors[neuron, FLOOR]) & (value < receptors[neuron, CEILING])
            row = first_row(neurons, layout.slots[neuron])
            store(layout.active, neuron, single(inside))
            if layout.coding.longest_delay < 0:
                drive = receptors[neuron, BASE] + receptors[neuron, SLOPE] * abs(value)
                store(rows, row + CURRENT, load(rows, row + CURRENT) + where(inside, drive, 0.0))
            else:
                delay = floor(receptors[neuron, DELAY] + receptors[neuron, DELAY_SLOPE] * value)
                delay = min(max(delay, 0.0), layout.coding.longest_delay)
                store(rows, row + ONSET, where(inside, delay, load(rows, row + ONSET)))

    for borrower in range(len(layout.borrowers)):
        first_input = layout.borrowers[borrower, 1]
        first_weight = biases + neurons.size + borrower * bank
        weight = single(0.0)
        for member in range(bank):
            weight += load(layout.active, first_input + member) * load(
                weights, first_weight + member
            )
        store(weights, layout.borrowers[borrower, 0], weight)


@inline
def decode(layout: Layout) -> None:
    coding, heads = layout.coding, layout.coding.heads
    first = 0
    for head in range(len(heads)):
        choices = int(heads[head, CHOICES])
        if head < coding.discrete:
            action = heads[head, START] + _winner(layout, first, choices)
        else:
            down, up = _standing(layout, first)[0], _standing(layout, first + 1)[0]
            share = double(up - down) / coding.full_count
            action = heads[head, START] + (share + 1) / 2 * heads[head, SPAN]
            action = min(max(action, heads[head, LOW]), heads[head, HIGH])
        store(layout.ports, action_row(layout) + head, action)
        first += choices


@inline
def _winner(layout: Layout, first: int, choices: int) -> Any:
    """The best of the legal choices from `first` on, counted from there."""
    flags = OBSERVATION + len(layout.scaling) // 2 + first
    best, best_tiebreak, winner = single(_ILLEGAL), single(0.0), double(0.0)
    for choice in range(choices):
        tally, tiebreak = _standing(layout, first + choice)
        tally = where(load(layout.ports, flags + choice) > 0, single(_ILLEGAL), tally)
        leads = (tally > best) | ((tally == best) & (tiebreak > best_tiebreak))
        best, best_tiebreak = max(tally, best), where(leads, tiebreak, best_tiebreak)
        winner = where(leads, choice, winner)
    return winner


@inline
def _standing(layout: Layout, choice: int) -> tuple[Any, Any]:
    """The tally of one choice's group of outputs, and what breaks a tie."""
    neurons, coding = layout.neurons, layout.coding
    first_slot = neurons.size - coding.outputs + choice * coding.group
    tally, tiebreak = single(0.0), single(0.0)
    for slot in range(first_slot, first_slot + coding.group):
        own = load(neurons.rows, first_row(neurons, slot) + TALLY)
        tally = max(tally, own) if coding.first_spike else tally + own
        tiebreak += load(neurons.rows, first_row(neurons, slot) + STATE)
    if coding.random_ties:
        product = load(layout.ports, DRAW) * _DRAW_MULTIPLIER
        draw = product - floor(product / DRAW_MODULUS) * DRAW_MODULUS
        store(layout.ports, DRAW, draw)
        tiebreak = single(draw)
    store(layout.standings, 2 * choice, (tally, tiebreak))
    return tally, tiebreak
