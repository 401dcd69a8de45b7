"""How hard to drive a neuron, so that a layer's first weights make it fire but not always."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from spikewright.core.errors import SpikewrightError
from spikewright.model.dynamics import Dynamics
from spikewright.model.neurons import Neuron

FIRST_RATE = 0.1
_STEPS, _NEURONS = 40, 48


@lru_cache(maxsize=64)
def first_deviation(neuron: Neuron) -> float:
    """That of random currents, half steady and half noise, which fire it at `FIRST_RATE`."""
    if not neuron.spiking:
        return 1.0
    dynamics, rng = Dynamics(neuron), np.random.default_rng(0)
    deviations = neuron.units.current * 2.0 ** (np.arange(-40, 41) / 4)
    noise = (rng.normal(size=_NEURONS) + rng.normal(size=(_STEPS, _NEURONS))) * 0.5**0.5
    params, spikes = SimpleNamespace(**dynamics.parameters), np.zeros((len(deviations), _NEURONS))
    state = tuple(spikes + value for value in dynamics.rest)

    def fire(potential: Any, threshold: Any) -> Any:
        return (potential >= threshold) * 1.0

    with np.errstate(all="ignore"):
        for own in noise:
            state, spike = dynamics.step(state, np.outer(deviations, own), params, fire, fire)
            spikes += spike != 0
    rates = spikes.mean(axis=1) / _STEPS
    if not rates.any():
        raise SpikewrightError("the neuron hardly fires at any current; check its threshold")
    return float(deviations[np.argmax(rates >= min(FIRST_RATE, rates.max() / 2))])
