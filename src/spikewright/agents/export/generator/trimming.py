"""Leaves out the neurons that nothing listens to, and those that can never fire."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent
from spikewright.engine.dispatch import fills_lanes
from spikewright.engine.population.layout import lay_out
from spikewright.model.design import Design
from spikewright.model.dynamics import Dynamics
from spikewright.model.layers import Dense, Layer, Readout, Sparse

_SETTLING = 1000  # Steps. A neuron whose state is still moving after these may yet fire.


class Slots(NamedTuple):
    """The simulated neurons of a sparse layer, in the engine's order, so that sums round alike.

    The encoder drives one neuron of a bank at a time, so those that nothing else reaches may share
    a slot.
    """

    of: NDArray[np.int64]
    """Each neuron's or, for one that is left out, their number."""
    neuron_of: NDArray[np.int64]
    """The first in each."""
    synapses: NDArray[np.int64]
    """Those that can carry a spike to a slot, by sender."""
    relays: int
    """So many slots, which come first, only pass on the encoder's spikes."""


def slots_of(agent: Agent, layer: Sparse) -> Slots:
    order, relays = np.arange(layer.size), 0
    if fills_lanes(agent.population):
        layout = lay_out(agent.population)
        order, relays = layout.slots.astype(np.int64), layout.neurons.relays
    neuron = layer.neuron.model_copy(update={"synaptic_decay": 0.0})  # The bias goes past it.
    may_fire = np.arange(layer.size) < layer.inputs
    may_fire |= _fires_unprompted(agent.design, Dynamics(neuron), layer, ~may_fire)
    present = layer.weights != 0
    while not may_fire[reached := layer.post[present & may_fire[layer.pre]]].all():
        may_fire[reached] = True
    present &= may_fire[layer.pre]
    is_needed = layer.reaching_outputs(present)
    kept, firsts = np.unique(order[is_needed], return_index=True)
    by_sender = np.argsort(layer.pre, kind="stable")
    return Slots(
        of=np.where(is_needed, np.searchsorted(kept, order), len(kept)),
        neuron_of=np.flatnonzero(is_needed)[firsts],
        synapses=by_sender[(present & is_needed[layer.post])[by_sender]],
        relays=int(np.sum(kept < relays)),
    )


def trimmed(agent: Agent) -> list[Layer]:
    """Its layers, with the dense ones cut down as far as the layer after each allows."""
    layers = list(agent.network.layers)
    while True:
        sizes = [layer.size for layer in layers]
        for n in range(len(layers) - 1):
            layer, following = layers[n : n + 2]
            if isinstance(layer, Dense) and isinstance(following, Dense | Readout):
                kept = _matter(agent.design, layer, following)
                if not kept.all():
                    layers[n] = layer.with_neurons(kept)
                    layers[n + 1] = following.with_channels(kept)
        if sizes == [layer.size for layer in layers]:
            return layers


def _matter(design: Design, layer: Layer, following: Layer) -> NDArray[np.bool_]:
    is_deaf = np.count_nonzero(np.hstack(layer.all_weights), axis=1) == 0
    may_fire = ~is_deaf | _fires_unprompted(design, layer.dynamics, layer, is_deaf)
    kept = following.weights.any(axis=0) & may_fire
    while layer.recurrent is not None:
        heard = layer.recurrent[kept].any(axis=0) & may_fire
        if kept[heard].all():
            break
        kept |= heard
    kept[0] |= not kept.any()  # A layer cannot be empty.
    return np.asarray(kept)


def _fires_unprompted(
    design: Design, dynamics: Dynamics, layer: Layer, asked: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Which of the neurons `asked` about may fire on their bias alone."""
    fires, bias = np.zeros(layer.size, bool), layer.bias[asked]
    own = {name: values[asked] for name, values in layer.varied.items()}
    params = SimpleNamespace(**dynamics.parameters | own)
    state = before = tuple(np.full_like(bias, value) for value in dynamics.rest)

    def fire(potential: Any, threshold: Any) -> Any:
        return np.asarray(potential >= threshold, np.float32)

    is_moving = np.zeros(len(bias), bool)
    with np.errstate(all="ignore"):
        for _ in range(_SETTLING if design.carry_state else design.window):
            before, (state, spike) = state, dynamics.step(state, bias, params, fire, fire)
            fires[asked] |= spike != 0
            is_moving = np.any(
                np.broadcast_arrays(bias != bias, *map(np.not_equal, before, state)), 0
            )
            if fires[asked][is_moving].all():
                break
    fires[asked] |= is_moving & design.carry_state
    return fires
