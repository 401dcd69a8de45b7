"""NIR's neurons as ours, by the conventions of whatever wrote the file.

NIR gives equations in continuous time, and no time step. The two exporters fill its fields thus:

    snnTorch  tau = dt / (1 - beta) and r = tau / dt, for dt = 0.0001. Its reset is left out.
    Norse     tau = dt × its own tau, for dt = 0.001. Its synapse adds the input whole.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from spikewright.agents.importing.bare import Running
from spikewright.agents.importing.nir_file import Graph, Node
from spikewright.core.errors import SpikewrightError
from spikewright.model.neurons import LIF, DelayedLIF, Neuron

Writer = Literal["nir", "snntorch", "norse"]

SPIKING, LEAKY = ("LIF", "CubaLIF"), ("LI",)
NORSE_STEP, SNNTORCH_STEP = 1e-3, 1e-4


class GraphOptions(Running):
    """What a NIR file does not say."""

    written_by: Writer | None = None
    """By default, its numbers tell. "nir" takes NIR's equations as they stand."""
    time_step: float | None = Field(None, ge=1e-9, le=1e3)
    """In seconds."""
    reset: Literal["zero", "subtract", "nir"] | None = None
    """What the model did after a spike, in its library's way, or else what the file says."""
    last_fires: bool = True
    """If not, the last neurons never reset, and their potentials are the output."""


class Membrane(NamedTuple):
    """v = beta·v + i, and i = synaptic_decay·i + gain·x, with v measured from rest."""

    beta: Any
    synaptic_decay: Any
    gain: Any


@dataclass(frozen=True)
class Dialect:
    writer: Writer
    step: float
    reset: str

    @classmethod
    def of(cls, graph: Graph, options: GraphOptions) -> Self:
        nodes = [node for node in graph.nodes.values() if node.kind in SPIKING + LEAKY]
        if not any(node.kind in SPIKING for node in nodes):
            raise SpikewrightError("it has no LIF or CubaLIF node, and so no spikes")
        stated = float(graph.metadata["dt"]) if "dt" in graph.metadata else None
        writer = options.written_by or _writer_of(nodes, options.time_step or stated, bool(stated))
        usual = {"nir": stated, "snntorch": SNNTORCH_STEP, "norse": NORSE_STEP}[writer]
        if (step := options.time_step or usual) is None or not step > 0:
            raise SpikewrightError(
                "it does not say how long a step is; give time_step= in seconds, "
                "or --graph time_step=0.001"
            )
        if writer == "snntorch" and options.reset is None:
            warnings.warn(
                "snnTorch writes a reset to zero whatever the model did, and its default is to "
                'subtract; give the model\'s reset_mechanism as reset="subtract" or reset="zero" '
                "(--graph reset=...)",
                stacklevel=1,
            )
        if writer == "norse" and options.written_by is None:
            warnings.warn(
                f"its time constants are below a step of {step:g} s, so it was read as Norse's "
                'to_nir writes them; give written_by="norse" to confirm that, or "nir" if not',
                stacklevel=1,
            )
        is_doubtful = not (stated or options.written_by) and all(map(_suits_snntorch, nodes))
        if writer != "snntorch" and is_doubtful:
            warnings.warn(
                f"snnTorch seems to have written it, and steps of {step:g} s give other spikes "
                "than there; leave out time_step=",
                stacklevel=1,
            )
        return cls(writer, step, options.reset or "nir")

    def membrane(self, node: Node) -> Membrane:
        leak = self._leak(_tau(node))
        synaptic_leak = self._leak(_numbers(node, "tau_syn")) if node.kind == "CubaLIF" else 1.0
        if self.writer == "snntorch":  # Exactly, and even where beta is 1 and r infinite.
            gain = 1.0
        elif self.writer == "norse":
            gain = leak
        else:
            gain = leak * _numbers(node, "r") * synaptic_leak * _numbers(node, "w_in", 1.0)
        return Membrane(1 - leak, 1 - synaptic_leak, gain)

    def neurons(self, node: Node, is_recurrent: bool) -> tuple[Neuron, dict[str, Any]]:
        """A neuron, and the values in which its copies differ."""
        beta, synaptic_decay, _ = self.membrane(node)
        rest = _numbers(node, "v_leak")
        threshold = np.float32(_numbers(node, "v_threshold") - rest)
        if not (threshold > 0).all():
            raise SpikewrightError("its threshold must lie above its v_leak")
        subtracts = self.reset == "subtract"
        if subtracts and np.abs(rest).max() > 1e-6 * threshold.min():
            raise SpikewrightError("a reset by subtraction needs a v_leak of 0")
        # Of snnTorch's resets, only that of a plain Leaky to zero comes at once in effect.
        is_plain = node.kind == "LIF" and not is_recurrent
        is_late = subtracts or (self.reset == "zero" and not is_plain)
        values = {
            "beta": beta,
            "synaptic_decay": synaptic_decay,
            # NIR fires above its threshold, and we do at ours.
            "threshold": np.nextafter(threshold, np.float32(np.inf)),
            # Ours leaks after the reset, and NIR's before the next threshold.
            "v_reset": (_numbers(node, "v_reset", 0.0) - rest) * beta,
        }
        values = {name: np.float32(each) for name, each in values.items()}
        shared: Any = {name: float(each.max()) for name, each in values.items()}
        kind = DelayedLIF if self.writer == "snntorch" and is_late else LIF
        neuron = kind(**shared, reset="subtract" if subtracts else "value")
        return neuron, {name: each for name, each in values.items() if np.ptp(each)}

    def _leak(self, tau: Any) -> Any:
        """The share that is lost in a step."""
        span = {"nir": self.step, "norse": self.step**2, "snntorch": SNNTORCH_STEP}[self.writer]
        # Rounded as tau was, so that a beta of one half comes back as just that.
        leak = (float(np.float32(span)) if (np.float32(tau) == tau).all() else span) / tau
        if self.writer == "snntorch":  # It clamps a learned beta as it runs.
            return np.clip(leak, 0, 1)
        if not ((leak > 0) & (leak < 1 + 1e-6)).all():
            raise SpikewrightError(
                f"its time constants must be at least the step of {self.step:g} s; "
                "check time_step= and written_by="
            )
        return np.minimum(leak, 1)


def _writer_of(nodes: list[Node], step: float | None, is_stated: bool) -> Writer:
    if not is_stated and step in (None, SNNTORCH_STEP) and all(map(_suits_snntorch, nodes)):
        return "snntorch"
    if not is_stated and all(_suits_norse(node, step or NORSE_STEP) for node in nodes):
        return "norse"
    return "nir"


def _suits_snntorch(node: Node) -> bool:
    ratios = [(_numbers(node, "r"), _tau(node))]
    if node.kind == "CubaLIF":
        ratios.append((_numbers(node, "w_in", 1.0), _numbers(node, "tau_syn")))
    is_scaled = all(np.allclose(gain, tau / SNNTORCH_STEP, 1e-5, 0) for gain, tau in ratios)
    return is_scaled and not _numbers(node, "v_leak").any()


def _suits_norse(node: Node, step: float) -> bool:
    """No Euler step could be as long as these time constants."""
    return bool((_numbers(node, "r") == 1).all() and (_tau(node) < step * 0.999).all())


def _tau(node: Node) -> Any:
    return _numbers(node, "tau_mem" if node.kind == "CubaLIF" else "tau")


def _numbers(node: Node, field: str, default: float | None = None) -> Any:
    if default is None and field not in node.fields:
        raise SpikewrightError(f"{node} has no {field}")
    return np.asarray(node.get(field, default), float)
