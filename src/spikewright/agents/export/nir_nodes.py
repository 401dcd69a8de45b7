"""Our neurons and synapses as NIR nodes, in the convention of whatever is to read them.

An importer that would misread a plain graph must raise instead. NIR has no field for that, so the
graph gets something that changes no spike, and that the importer is known to reject.
"""

from typing import Any, NamedTuple

import numpy as np

from spikewright.core.errors import SpikewrightError, import_extra
from spikewright.model.neurons import LIF, CubaLIF, Neuron

nir: Any = import_extra("nir", "nir")

PLAIN, NORSE, SNNTORCH = "nir", "nir-norse", "nir-snntorch"
_NORSE_STEP, _SNNTORCH_STEP = 1e-3, 1e-4
_REJECTED_LEAK = 2e-8  # snnTorch rejects any over 1e-8. This is lost in a threshold's rounding.
_LOW_THRESHOLD = 2**-6


class Membrane(NamedTuple):
    """v += leak × (gain × current - v), from v = 0."""

    leak: float
    gain: float
    threshold: float
    reset: float

    @classmethod
    def of(cls, neuron: Neuron) -> "Membrane":
        leak, gain, threshold, reset = cls._unscaled(neuron)
        zoom = 1 / threshold if 0 < threshold < _LOW_THRESHOLD else 1
        return cls(leak, gain * zoom, threshold * zoom, reset * zoom)

    @classmethod
    def _unscaled(cls, neuron: Neuron) -> "Membrane":
        if type(neuron) is CubaLIF and neuron.v_start == neuron.v_rest:
            return cls(
                1 / neuron.tau, 1, neuron.threshold - neuron.v_rest, neuron.v_reset - neuron.v_rest
            )
        if type(neuron) is LIF and not neuron.v_start and 0 < neuron.beta < 1:
            # Ours leaks after the threshold, and NIR's before it.
            return cls(
                1 - neuron.beta,
                1 / (1 - neuron.beta),
                neuron.threshold,
                neuron.v_reset / neuron.beta,
            )
        if type(neuron) in (LIF, CubaLIF):
            raise inexpressible("a neuron that starts away from rest, or whose beta is 0 or 1")
        raise inexpressible(f"the neuron {neuron.name!r}")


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
        self.edges.append((self.end, name))
        self.end, self.has_cycle = name, True

    def finish(self, shape: tuple[int, ...]) -> None:
        self.suffix = ""
        self.extend(output=nir.Output(np.array(shape)))
        if self.target == SNNTORCH and self.has_cycle:
            self._number_nodes()
        self._keep_from_norse()

    def neurons(self, neuron: Neuron, shape: tuple[int, ...], with_synapse: bool) -> Any:
        leak, _, threshold, reset = Membrane.of(neuron)
        kept = 1 - neuron.synaptic_decay if with_synapse else 1
        rest, r, w_in = 0.0, 1.0, 1.0
        if self.target == SNNTORCH:
            if reset or threshold <= 0:
                raise self._unreadable("a reset away from rest, or a threshold below it")
            r, w_in, threshold = 1 / leak, 1 / kept, threshold / leak / kept
        elif self.target == NORSE and reset:
            if kept < 1:
                raise self._unreadable("a reset away from rest behind a decaying synapse")
            # Norse always resets to zero, and starts at v_leak.
            rest, threshold, reset = -reset, threshold - reset, 0
        elif reset or self.dt != _SNNTORCH_STEP:
            rest = _REJECTED_LEAK
        # NIR fires above its threshold, and we do at ours.
        below = np.nextafter(np.float32(threshold), np.float32(-np.inf))
        values = {"r": r, "v_leak": rest, "v_threshold": below, "v_reset": reset}
        if kept == 1:
            return nir.LIF(**_each(shape, tau=self.dt / leak, **values))
        taus = {"tau_mem": self.dt / leak, "tau_syn": self.dt / kept}
        return nir.CubaLIF(**_each(shape, w_in=w_in, **taus, **values))

    def synapse(self, name: str, decay: float, size: int) -> None:
        """For where a constant current must go past it, which CubaLIF does not allow."""
        if decay and self.target == PLAIN:
            self.extend(**{name: self._integrator((size,), decay)})
        elif decay:  # Neither library imports LI, but a cycle of weights takes the same steps.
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

    def _integrator(self, shape: tuple[int, ...], decay: float) -> Any:
        return nir.LI(**_each(shape, tau=self.dt / (1 - decay), r=1, v_leak=0))

    def _unreadable(self, what: str) -> SpikewrightError:
        return SpikewrightError(
            f"{self.target} cannot express {what}; export it with --to c or nir"
        )


def inexpressible(what: str) -> SpikewrightError:
    return SpikewrightError(f"NIR cannot express {what}; export it with --to c")


def _each(shape: tuple[int, ...], **values: Any) -> dict[str, Any]:
    return {name: np.full(shape, value, np.float32) for name, value in values.items()}
