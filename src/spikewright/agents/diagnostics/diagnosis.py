"""The Q-learning paper's diagnostics, for each layer of an agent."""

import dataclasses
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from spikewright.agents.activity import task_of
from spikewright.agents.agent import Agent
from spikewright.agents.diagnostics import measures
from spikewright.agents.diagnostics.measures import Distribution, Spiking
from spikewright.core.errors import SpikewrightError
from spikewright.engine.dispatch import controller_for
from spikewright.model.dynamics import Surrogate
from spikewright.model.functions import lifted
from spikewright.model.layers import Layer
from spikewright.model.neurons import Adaptive
from spikewright.model.state import Floats, LayerRecord, at_rest
from spikewright.tasks.source import Factory
from spikewright.tasks.task import Watched

_DECISIONS, _NEURON_STEPS = 64, 2**20  # Sampled, of each layer.
_FIELDS = 16  # Sampled in each decision.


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

    @classmethod
    def of(cls, agent: Agent, env: str | Factory | None, surrogate: Surrogate) -> "Diagnosis":
        if not agent.design.neuron.spiking:
            raise SpikewrightError("these diagnostics are for a spiking agent; use inspect")
        with task_of(agent, env) as task:
            samples = _sample(agent, task.watch(agent.population))
        pairs = zip(agent.network.layers, samples, strict=False)
        return cls([_diagnose(layer, own, surrogate) for layer, own in pairs])

    def summary(self) -> dict[str, Any]:
        return {"layers": [_plain(layer) for layer in self.layers]}


class _Sample(NamedTuple):
    """Of one layer in one decision."""

    before: Floats
    """[variable, step, sampled neuron]: the state that each step began with."""
    currents: Floats
    varied: dict[str, Floats]
    """The parameters that those neurons have for themselves."""
    noise: float
    """The mean over its neurons of the sum of w² × rate."""
    shares: list[float]


def _sample(agent: Agent, watched: Watched) -> list[tuple[_Sample, ...]]:
    """For each layer of neurons, from decisions that are drawn at random."""
    rng, layers = np.random.default_rng(0), agent.network.layers
    total, samples = sum(len(observations) for _, observations in watched), []
    is_chosen = iter(rng.permutation(total) < _DECISIONS)
    player, recorder = (controller_for(agent.population, record=each) for each in (False, True))
    squares = [layer.by_sender(layer.weights**2) / layer.size for layer in layers]

    def sample(number: int, start: Floats, records: tuple[LayerRecord, ...]) -> _Sample:
        own, window, size = records[number], agent.design.window, layers[number].size
        chosen = rng.permutation(size)[: 1 + _NEURON_STEPS // (_DECISIONS * window)]
        after = np.reshape(own.states, (-1, window, size))[..., chosen]
        before = np.concatenate([start[0, : len(after), None][..., chosen], after[:, :-1]], axis=1)
        noise = float(np.mean(own.presynaptic**2, axis=(0, 1)).ravel() @ squares[number])
        if (recurrent := layers[number].recurrent) is not None and own.recurrent is not None:
            noise += float(np.mean(own.recurrent**2, axis=(0, 1)) @ np.mean(recurrent**2, axis=0))
        channels = chosen // (size // len(layers[number].bias))
        varied = {name: values[channels] for name, values in layers[number].varied.items()}
        following = min(number + 1, len(layers) - 1)  # The last one's spikes stay within it.
        sent = records[following].presynaptic[0].reshape(-1, len(squares[following]))
        receivers = rng.permutation(layers[following].size)[:_FIELDS]
        fields = (sent[:, layers[following].senders(each)] for each in receivers)
        shares = [float((each > 0).sum() / (each != 0).sum()) for each in fields if each.any()]
        return _Sample(before, own.currents.reshape(window, size)[:, chosen], varied, noise, shares)

    for seed, observations in watched:
        player.reset(seed)
        for observation in observations:
            if next(is_chosen):
                recorder.state.assign(player.state)
                starts = player.state.layers or at_rest(layers, 1)
                records = recorder.record([observation]).layers
                samples.append(
                    [sample(n, starts[n], records) for n, e in enumerate(layers) if e.neuron]
                )
            player.act(observation)
    return list(zip(*samples, strict=True))


def _diagnose(layer: Layer, samples: tuple[_Sample, ...], surrogate: Surrogate) -> LayerDiagnosis:
    """The step is run once more, to see the potentials as they meet each threshold."""
    assert layer.neuron is not None
    neuron, values, asked = layer.neuron, layer.neuron.parameters(), []
    before = np.concatenate([each.before for each in samples], axis=-1)
    currents = np.concatenate([each.currents for each in samples], axis=-1)
    varied = {name: np.concatenate([e.varied[name] for e in samples]) for name in layer.varied}

    def fire(potential: Any, threshold: Any) -> Any:
        asked.append((potential, potential - threshold))
        return (potential >= threshold).astype(np.float32)

    _, spikes = lifted(neuron.step)(
        tuple(before), currents, SimpleNamespace(**values | varied), fire
    )
    potentials, means, variances = asked[0][0], None, None
    is_uniform = not varied and not isinstance(neuron, Adaptive) and not neuron.synaptic_decay
    if 0 < values.get("beta", 0) < 1 and "v_reset" in values and is_uniform:
        noise = float(np.mean([each.noise for each in samples]))
        means, variances = measures.predicted(values["beta"], values["v_reset"], noise, len(spikes))
    return LayerDiagnosis(
        Distribution.of(currents),
        Distribution.of(potentials),
        potentials.mean(axis=1).tolist(),
        potentials.var(axis=1).tolist(),
        means,
        variances,
        Spiking.of([lead for _, lead in asked], spikes, surrogate, neuron.units.potential),
        measures.moments(float(np.mean(currents > 0))),
        [share for each in samples for share in each.shares],
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _plain(each) for name, each in value._asdict().items()}
    return value
