"""Looking inside a trained agent: the Q-learning paper's diagnostics, and one decision's spikes."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.activity import observe
from spikewright.agents.agent import Agent
from spikewright.agents.diagnostics import measures, probe
from spikewright.agents.diagnostics.measures import Distribution, Spiking
from spikewright.agents.evaluation import AgentLike, loaded, task_of
from spikewright.core.errors import SpikewrightError, unknown
from spikewright.model.design import Design
from spikewright.model.layers import FeedForward, Layer
from spikewright.model.neurons import Neuron
from spikewright.model.surrogates import SLOPES, Surrogate
from spikewright.tasks.source import Factory
from spikewright.training.run.folder import Run, is_run

_DECISIONS, _NEURON_STEPS = 64, 2**20  # Sampled, of each layer.


class LayerDiagnosis(NamedTuple):
    currents: Distribution
    potentials: Distribution
    means: list[float]
    """Of the potentials in each step, as is the next."""
    variances: list[float]
    predicted_means: list[float] | None
    """Equation 10, for a leaky neuron. The next is Equation 11."""
    predicted_variances: list[float] | None
    spiking: Spiking
    relu_isometry: tuple[float, float]
    """Lemma 4.5, on the same currents."""
    excitatory_shares: list[float]
    """Of the spikes in each sampled receptive field of the next layer that has any."""


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    layers: list[LayerDiagnosis]

    def summary(self) -> dict[str, Any]:
        return {"layers": [_plain(layer) for layer in self.layers]}


class Decision(NamedTuple):
    """Each array is [step, neuron]."""

    groups: dict[str, NDArray[np.float32]]
    """The spikes of the inputs, the hidden and the outputs, or of each layer."""
    states: list[NDArray[np.float32]]
    """Of the last group: the potential, and then any other variables."""
    fired: NDArray[np.float32]
    """The spikes of the neurons in `states`."""
    first_step: int
    """0 where the first row is the state in which the window opens, and otherwise 1."""


def diagnose(
    agent: AgentLike, *, env: str | Factory | None = None, surrogate: Surrogate | None = None
) -> Diagnosis:
    """Measure each layer of a deep agent on a sample of its decisions in validation episodes.

    `surrogate` is by default the run's, and for a bare agent `atan`.
    """
    if surrogate is None and not isinstance(agent, Agent) and is_run(Path(agent)):
        surrogate = getattr(Run(agent).experiment.method, "surrogate", None)
    if surrogate is not None and surrogate not in SLOPES:
        raise unknown("surrogate", surrogate, SLOPES)
    agent = loaded(agent)
    design, network = agent.design, agent.network
    if not isinstance(network, FeedForward) or not design.neuron.spiking:
        raise SpikewrightError("these diagnostics are for a spiking agent from dqn; use inspect")
    fields, layers = _sample_fields(agent, network, env), network.layers[:-1]
    return Diagnosis(
        [
            _diagnose_layer(design.neuron, design.window, surrogate or "atan", *each)
            for each in zip(layers, fields, fields[1:], strict=False)
        ]
    )


def busy_decision(agent: AgentLike, *, env: str | Factory | None = None) -> Decision:
    """Of the first 20 decisions in a validation episode, the one with the most spikes."""
    agent, seen = loaded(agent), list[Decision]()

    def note(controller: Any, _: Any) -> None:
        if len(seen) < 20:
            seen.append(_decision_of(agent, controller))

    with task_of(agent, env, threads=1) as task:
        observe(agent, task, note, episodes=1, limit=20)
    return max(seen, key=lambda each: sum(map(np.count_nonzero, each.groups.values())))


def spike_groups(design: Design, controller: Any) -> dict[str, NDArray[np.float32]]:
    """`Decision.groups`, of a recording controller's last one."""
    if design.is_deep:
        sent = enumerate(controller.signals()[1:], 1)
        return {f"layer {number}": each.reshape(len(each), -1) for number, each in sent}
    ends = [design.inputs, design.inputs + design.outputs]
    inputs, outputs, hidden = np.split(controller.spikes(), ends, axis=1)
    groups = {"inputs": inputs, "hidden": hidden, "outputs": outputs}
    return {name: each for name, each in groups.items() if each.size}


def _decision_of(agent: Agent, controller: Any) -> Decision:
    design, network = agent.design, agent.network
    groups = spike_groups(design, controller)
    if isinstance(network, FeedForward):
        layer, rng = network.layers[-2], np.random.default_rng(0)
        inputs = probe.patches(controller.signals()[-2], layer, 1, rng)
        last = probe.trace(design.neuron, layer, inputs, design.window)
        return Decision(groups, [each[:, 0] for each in last.states], last.spikes[:, 0], 1)
    outputs = slice(design.inputs, design.inputs + design.outputs)
    return Decision(
        groups, [each[:, outputs] for each in controller.states()], groups["outputs"], 0
    )


def _sample_fields(
    agent: Agent, network: FeedForward, env: str | Factory | None
) -> list[probe.Floats]:
    """For each layer, the readout too, what it got: [step, patch, input]."""
    rng, window = np.random.default_rng(0), agent.design.window
    counts = [
        max(
            1,
            _NEURON_STEPS
            // (_DECISIONS * window * max(len(layer.bias), layer.weights[0].size // 8)),
        )
        for layer in network.layers
    ]
    kept: list[list[probe.Floats]] = []
    seen = 0

    def note(controller: Any, _: Any) -> None:
        nonlocal seen
        seen += 1
        place = len(kept) if seen <= _DECISIONS else int(rng.integers(seen))  # A reservoir.
        if place < _DECISIONS:
            each = zip(controller.signals(), network.layers, counts, strict=True)
            kept[place : place + 1] = [[probe.patches(*own, rng) for own in each]]

    with task_of(agent, env, threads=1) as task:
        observe(agent, task, note)
    return [np.concatenate(own, axis=1) for own in zip(*kept, strict=True)]


def _diagnose_layer(
    neuron: Neuron,
    window: int,
    surrogate: Surrogate,
    layer: Layer,
    inputs: probe.Floats,
    outputs: probe.Floats,
) -> LayerDiagnosis:
    trace, values = probe.trace(neuron, layer, inputs, window), neuron.parameters()
    means = variances = None
    if 0 < values.get("beta", 0) < 1 and "v_reset" in values and not neuron.synaptic_decay:
        noise = np.mean(
            layer.weights.reshape(len(layer.bias), -1) ** 2 @ np.mean(inputs**2, axis=(0, 1))
        )
        means, variances = measures.predicted(
            values["beta"], values["v_reset"], float(noise), window
        )
    positive, fired = ((each).sum(axis=(0, 2)) for each in (outputs > 0, outputs != 0))
    return LayerDiagnosis(
        Distribution.of(trace.currents),
        Distribution.of(trace.potentials),
        trace.potentials.mean(axis=(1, 2)).tolist(),
        trace.potentials.var(axis=(1, 2)).tolist(),
        means,
        variances,
        Spiking.of(trace.leads, trace.spikes, surrogate, neuron.units.potential),
        measures.moments(float(np.mean(trace.currents > 0))),
        (positive[fired > 0] / fired[fired > 0]).tolist(),
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(each) for name, each in value._asdict().items()}
    return value
