"""One decision on every lane: encode the observation, run the window, decode the action."""

from typing import Any

from spikewright.engine.compiler import hold, inline
from spikewright.engine.lanes import double, floor, load, single, store, where
from spikewright.engine.population.dynamics import (
    CURRENT,
    ONSET,
    SPIKE,
    STATE,
    TALLY,
    Tissue,
    advance,
    first_row,
    send,
    sent,
    settle,
)
from spikewright.engine.population.layout import (
    BASE,
    CEILING,
    CHOICES,
    DECISIONS,
    DELAY,
    DELAY_SLOPE,
    FLOOR,
    HIGH,
    LOTS,
    LOW,
    OBSERVATION,
    SLOPE,
    Circuit,
    Coding,
)

FEATURE_LIMIT = 1e4  # On scaled features: past any real signal, and far short of an overflow.
LOT_MODULUS, _LOT_MULTIPLIER = 2**31 - 1, 48271  # Park and Miller's generator, exact in float64.


@inline
def begin_episode(circuit: Circuit, lane: int, seed: int) -> None:
    circuit.ports[DECISIONS, lane] = 0
    circuit.ports[LOTS, lane] = 1 + (seed * 2654435761 + 1013904223) % (LOT_MODULUS - 1)


@inline
def seat(circuit: Circuit, lane: int, network: int) -> None:
    """Give a lane one of the cohort's networks."""
    for row in range(circuit.constants.shape[1]):
        circuit.tissue.weights[row, lane] = circuit.constants[network, row]
    for row in range(circuit.scalings.shape[1]):
        circuit.scaling[row, lane] = circuit.scalings[network, row]


@inline
def action_row(circuit: Circuit) -> int:
    return len(circuit.ports) - len(circuit.coding.heads)


@inline
def decide(circuit: Circuit, step: Any) -> None:
    """Read the observation from the ports and leave the action there."""
    open_window(circuit)
    run_window(circuit, step)
    decode(circuit)


@inline
def open_window(circuit: Circuit) -> None:
    decisions = load(circuit.ports, DECISIONS)
    settle(circuit.tissue, decisions * (1 if circuit.coding.carry_state else 0) == 0)
    store(circuit.ports, DECISIONS, decisions + 1)
    _encode(circuit)


@inline
def run_window(circuit: Circuit, step: Any) -> None:
    tissue, coding = circuit.tissue, circuit.coding
    params = hold(tissue.params)
    for remaining in range(coding.window, 0, -1):
        send_pulses(tissue, coding, coding.window - remaining)
        _record(circuit, coding.window - remaining)
        advance(tissue, params, step)
        count_spikes(tissue, tissue.size - coding.outputs, coding, remaining)
    _record(circuit, coding.window)


@inline
def send_pulses(tissue: Tissue, coding: Coding, now: int) -> None:
    # One step past the last spike, to end those of the relays.
    for cell in range(tissue.size if 0 <= coding.longest_delay >= now - 1 else 0):
        row = first_row(tissue, cell)
        own = sent(tissue, row + SPIKE) if cell >= tissue.relays else single(0.0)
        send(tissue, row + SPIKE, where(load(tissue.cells, row + ONSET) == now, 1.0, own))


@inline
def count_spikes(tissue: Tissue, first_cell: int, coding: Coding, remaining: int) -> None:
    for cell in range(first_cell, tissue.size):
        row = first_row(tissue, cell)
        tally, spike = load(tissue.cells, row + TALLY), sent(tissue, row + SPIKE)
        tally = max(tally, spike * remaining) if coding.first_spike else tally + spike
        store(tissue.cells, row + TALLY, tally)


@inline
def _record(circuit: Circuit, row: int) -> None:
    if len(circuit.raster):
        for own in range(circuit.raster.shape[1]):
            circuit.raster[row, own] = circuit.tissue.cells[own, 0]


@inline
def _encode(circuit: Circuit) -> None:
    tissue, receptors, bank = circuit.tissue, circuit.coding.receptors, circuit.coding.bank
    cells, weights, biases = tissue.cells, tissue.weights, len(tissue.origins)
    for cell in range(tissue.size):
        store(cells, first_row(tissue, cell) + CURRENT, load(weights, biases + cell))
        store(cells, first_row(tissue, cell) + TALLY, 0.0)
        store(cells, first_row(tissue, cell) + ONSET, -1.0)

    for feature in range(len(circuit.scaling) // 2):
        center, gain = load(circuit.scaling, 2 * feature), load(circuit.scaling, 2 * feature + 1)
        scaled = (load(circuit.ports, OBSERVATION + feature) - center) * gain
        value = single(min(max(scaled, -FEATURE_LIMIT), FEATURE_LIMIT))
        for neuron in range(feature * bank, (feature + 1) * bank):
            inside = (value >= receptors[neuron, FLOOR]) & (value < receptors[neuron, CEILING])
            row = first_row(tissue, circuit.neuron_cells[neuron])
            store(circuit.active, neuron, single(inside))
            if circuit.coding.longest_delay < 0:
                drive = receptors[neuron, BASE] + receptors[neuron, SLOPE] * abs(value)
                store(cells, row + CURRENT, load(cells, row + CURRENT) + where(inside, drive, 0.0))
            else:
                delay = floor(receptors[neuron, DELAY] + receptors[neuron, DELAY_SLOPE] * value)
                delay = min(max(delay, 0.0), circuit.coding.longest_delay)
                store(cells, row + ONSET, where(inside, delay, load(cells, row + ONSET)))

    for borrower in range(len(circuit.borrowers)):
        first_input = circuit.borrowers[borrower, 1]
        first_weight = biases + tissue.size + borrower * bank
        weight = single(0.0)
        for member in range(bank):
            weight += load(circuit.active, first_input + member) * load(
                weights, first_weight + member
            )
        store(weights, circuit.borrowers[borrower, 0], weight)


@inline
def decode(circuit: Circuit) -> None:
    coding = circuit.coding
    cell = circuit.tissue.size - coding.outputs
    for head in range(len(coding.heads)):
        low, high = coding.heads[head, LOW], coding.heads[head, HIGH]
        choices = int(coding.heads[head, CHOICES])
        best, best_tiebreak = _standing(circuit, cell)
        winner = double(0.0)
        for choice in range(1, choices):
            tally, tiebreak = _standing(circuit, cell + choice * coding.group)
            if coding.full_count:
                lead = double(tally - best) / coding.full_count
                winner = min(max((lead + 1) / 2 * (high - low), 0.0), high - low)
            else:
                leads = (tally > best) | ((tally == best) & (tiebreak > best_tiebreak))
                best, best_tiebreak = max(tally, best), where(leads, tiebreak, best_tiebreak)
                winner = where(leads, choice, winner)
        action = min(low + winner, high) if coding.full_count else low + winner
        store(circuit.ports, action_row(circuit) + head, action)
        cell += choices * coding.group


@inline
def _standing(circuit: Circuit, first_cell: int) -> tuple[Any, Any]:
    """The tally of one choice's group of outputs, and what breaks a tie."""
    tissue, coding = circuit.tissue, circuit.coding
    tally, tiebreak = single(0.0), single(0.0)
    for cell in range(first_cell, first_cell + coding.group):
        own = load(tissue.cells, first_row(tissue, cell) + TALLY)
        tally = max(tally, own) if coding.first_spike else tally + own
        tiebreak += load(tissue.cells, first_row(tissue, cell) + STATE)
    if coding.random_ties:
        product = load(circuit.ports, LOTS) * _LOT_MULTIPLIER
        lot = product - floor(product / LOT_MODULUS) * LOT_MODULUS
        store(circuit.ports, LOTS, lot)
        tiebreak = single(lot)
    choice = (first_cell - tissue.size + coding.outputs) // coding.group
    store(circuit.standings, 2 * choice, (tally, tiebreak))
    return tally, tiebreak
