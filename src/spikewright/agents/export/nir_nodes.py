"""Our neurons and synapses as NIR nodes, in the convention of whatever is to read them.

An importer that would misread a plain graph must raise instead. NIR has no field for that, so the
graph gets something that changes no spike, and that the importer is known to reject.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from spikewright.core.errors import SpikewrightError, import_extra
from spikewright.model.layers import Layer
from spikewright.model.neurons import LIF, CubaLIF

nir: Any = import_extra("nir", "nir")

PLAIN, NORSE, SNNTORCH = "nir", "nir-norse", "nir-snntorch"
READERS = {
    PLAIN: "any that follows NIR's equations, once it is told the time step",
    NORSE: "only Norse's from_nir, with the time step as its dt",
    SNNTORCH: "only snnTorch's import_from_nir; Norse loads it too, but gives other spikes",
}
_NORSE_STEP, _SNNTORCH_STEP = 1e-3, 1e-4
_REJECTED_LEAK = 2e-8  # snnTorch rejects any over 1e-8. This is lost in a threshold's rounding.
_LOW_THRESHOLD = 2**-6


class Membrane(NamedTuple):
    """v += leak × (gain × current - v), from v = 0. Each is one number, or one for each bias."""

    leak: Any
    gain: Any
    threshold: Any
    reset: Any
    synaptic_decay: Any

    @classmethod
    def of(cls, layer: Layer) -> "Membrane":
        leak, gain, threshold, reset, decay = cls._unscaled(layer)
        zoom = 1 / np.where((threshold > 0) & (threshold < _LOW_THRESHOLD), threshold, 1)
        return cls(leak, gain * zoom, threshold * zoom, reset * zoom, decay)

    @classmethod
    def _unscaled(cls, layer: Layer) -> "Membrane":
        neuron = layer.dynamics.neuron
        if type(neuron) not in (LIF, CubaLIF):
            raise inexpressible(f"the neuron {neuron.name!r}")
        varied = {name: values.astype(float) for name, values in layer.varied.items()}
        own = SimpleNamespace(**neuron.parameters() | varied)
        if own.subtracts:
            raise inexpressible("a reset by subtraction")
        if type(neuron) is CubaLIF and np.all(own.v_start == own.v_rest):
            levels = own.threshold - own.v_rest, own.v_reset - own.v_rest
            return cls(1 / own.tau, 1, *levels, own.synaptic_decay)
        if type(neuron) is LIF and not own.v_start and np.all((own.beta > 0) & (own.beta < 1)):
            # Ours leaks after the threshold, and NIR's before it.
            levels = own.threshold, own.v_reset / own.beta
            return cls(1 - own.beta, 1 / (1 - own.beta), *levels, own.synaptic_decay)
        raise inexpressible("a neuron that starts away from rest, or whose beta is 0 or 1")


class Graph:
    """It grows at its end. The gains are in the weights, since Norse ignores a resistance."""

    def __init__(self, target: str, dt: float | None, shape: tuple[int, ...], spikes: bool) -> None:
        self.target, self.dt = target, dt or (_SNNTORCH_STEP if target == SNNTORCH else _NORSE_STEP)
        if target == SNNTORCH and self.dt != _SNNTORCH_STEP:
            raise SpikewrightError("snnTorch takes every time step for 0.0001; leave it out")
        self.nodes = {"input": nir.Input(np.array(shape))}
        self.edges: list[tuple[str, str]] = []
        self.end, self.suffix, self.carries_spikes, self.has_cycle = "input", "", spikes, False

    def extend(self, **nodes: Any) -> str:
        """The result is the new end's name."""
        for name, node in nodes.items():
            self.nodes[name + self.suffix] = node
            self.edges.append((self.end, name + self.suffix))
            self.end = name + self.suffix
        return self.end

    def loop_to(self, name: str) -> None:
        """Close a cycle, and go on from its start."""
        start = self.nodes[name]
        is_short = isinstance(start, nir.LIF | nir.CubaLIF) and (name, self.end) in self.edges
        if self.target == SNNTORCH and is_short:  # Its importer fails on a cycle of two nodes.
            self.extend(relay=nir.Linear(np.eye(start.v_threshold.size, dtype=np.float32)))
        self.edges.append((self.end, name))
        self.end, self.has_cycle = name, True

    def finish(self, shape: tuple[int, ...]) -> None:
        self.suffix = ""
        self.extend(output=nir.Output(np.array(shape)))
        if self.target == SNNTORCH and self.has_cycle:
            self._number_nodes()
        self._keep_from_norse()

    def neurons(self, layer: Layer, with_synapse: bool) -> Any:
        leak, _, threshold, reset, decay = Membrane.of(layer)
        shape, kept = layer.shape, 1 - decay if with_synapse else 1
        rest, r, w_in, resets, has_synapse = 0.0, 1.0, 1.0, np.any(reset), np.any(kept < 1)
        if self.target == SNNTORCH:
            if layer.varied:
                raise self._unreadable("values that differ between neurons")
            if resets or threshold <= 0:
                raise self._unreadable("a reset away from rest, or a threshold below it")
            r, w_in, threshold = 1 / leak, 1 / kept, threshold / leak / kept
        elif self.target == NORSE and resets:
            if has_synapse:
                raise self._unreadable("a reset away from rest behind a decaying synapse")
            # Norse always resets to zero, and starts at v_leak.
            rest, threshold, reset = -reset, threshold - reset, 0
        elif resets or layer.varied or self.dt != _SNNTORCH_STEP:
            rest = _REJECTED_LEAK
        # NIR fires above its threshold, and we do at ours.
        below = np.nextafter(np.float32(threshold), np.float32(-np.inf))
        values = {"r": r, "v_leak": rest, "v_threshold": below, "v_reset": reset}
        if not has_synapse:
            return nir.LIF(**_each(shape, tau=self.dt / leak, **values))
        taus = {"tau_mem": self.dt / leak, "tau_syn": self.dt / kept}
        return nir.CubaLIF(**_each(shape, w_in=w_in, **taus, **values))

    def integrate(self, name: str, decay: Any, size: int) -> None:
        """A leaky integrator: a readout, or a synapse that a constant current must go past."""
        if np.any(decay) and self.target == PLAIN:
            self.extend(**{name: self._integrator((size,), decay)})
        elif np.any(
            decay
        ):  # Neither library imports LI, but a cycle of weights takes the same steps.
            eye = np.eye(size, dtype=np.float32)
            start = self.extend(**{name: nir.Linear(eye * np.float32(1 - decay))})
            self.extend(**{f"{name}_decay": nir.Linear(eye * np.float32(decay / (1 - decay)))})
            self.loop_to(start)

    def _keep_from_norse(self) -> None:
        """Norse ignores v_reset, and drops one node that it does not know. At two, it raises."""
        shape = tuple(self.nodes["input"].output_type["output"])
        if any(np.any(getattr(node, "v_reset", 0)) for node in self.nodes.values()):
            guards = {f"guard{n}": nir.Scale(np.ones(shape, np.float32)) for n in (1, 2)}
        elif sum(isinstance(node, nir.LI) for node in self.nodes.values()) == 1:
            guards = {"guard": self._integrator(shape, 0)}
        else:
            return
        (_, first), *self.edges = self.edges
        self.end = "input"
        self.edges.append((self.extend(**guards), first))

    def _number_nodes(self) -> None:
        """snnTorch runs a cycle's nodes in the order of their names."""
        names = {name: f"node{n:03}_{name}" for n, name in enumerate(self.nodes)}
        names |= {"input": "input", "output": "output"}
        self.nodes = {names[name]: node for name, node in self.nodes.items()}
        self.edges = [(names[start], names[end]) for start, end in self.edges]

    def _integrator(self, shape: tuple[int, ...], decay: Any) -> Any:
        return nir.LI(**_each(shape, tau=self.dt / (1 - decay), r=1, v_leak=0))

    def _unreadable(self, what: str) -> SpikewrightError:
        return SpikewrightError(
            f"{self.target} cannot express {what}; export it with --to c or nir"
        )


def inexpressible(what: str) -> SpikewrightError:
    return SpikewrightError(f"NIR cannot express {what}; export it with --to c")


def _each(shape: tuple[int, ...], **values: Any) -> dict[str, Any]:
    """A value is one number, or one for each channel."""
    return {k: np.full(shape[::-1], v, np.float32).T.copy() for k, v in values.items()}
