"""One epoch after another: a batch forwards, its loss backwards, a step of Adam."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.agents.activity import with_activity
from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.core.storage import Arrays, require_like
from spikewright.model.design import Design
from spikewright.model.neurons import MAX_MAGNITUDE
from spikewright.tasks.task import Task
from spikewright.training.methods.backprop.batches import Batches, Stretch
from spikewright.training.methods.backprop.network import Memory, Pass, SupervisedNetwork
from spikewright.training.methods.backprop.settings import BackpropSettings
from spikewright.training.methods.base import Round
from spikewright.training.methods.gradient import optimiser
from spikewright.training.methods.gradient.mode import training_mode
from spikewright.training.methods.gradient.rates import hold_rates

_EXPLODED = 1e4  # A usual norm is about 1. Clipping keeps only the direction of the worst path.
_WARM_UP = 0.05  # Of the epochs.
_RECURRENT_SCALE = 1 / 8  # A loop amplifies every change to its weights, so they move slowly.
_RATE_EVERY, _RATE_STEP = 8, 0.97  # Updates between looks at the rates, and the factor of a step.


class Supervised:
    journal = None

    def __init__(self, settings: BackpropSettings, design: Design, task: Task, seed: int) -> None:
        self.settings, self.design, self.task, self.seed = settings, design, task, seed
        self.scaling = task.scaling(design.encoder.scaling, seed)
        sizes = settings.batch_size, settings.truncation
        self._batches = Batches(task.cases(), design, self.scaling, *sizes)
        self._classifies = design.actions.kind == "discrete"
        self._memory = self._readout_memory()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(stream(seed, "founding").integers(2**63)))
            self.network = SupervisedNetwork(settings, design, self._memory)
        self.network.export(1.0).require_design(design)
        self._parameters, weights = optimiser.in_order(self.network), optimiser.gather(self.network)
        self._decayed = torch.cat(
            [torch.full((e.numel(),), float(e.ndim > 1)) for e in self._parameters]
        )
        loops = (each.recurrent for each in self.network.layers if each.recurrent is not None)
        self._scales = optimiser.scales_of(self.network, dict.fromkeys(loops, _RECURRENT_SCALE))
        self._state = {"weights": weights, "epoch": torch.zeros((), dtype=torch.int64)}
        self._state |= optimiser.first_moments(weights)
        self._generator = torch.Generator()

    def advance(self) -> Round:
        epoch = int(self._state["epoch"])
        rng = stream(self.seed, "learning", epoch)
        self._generator.manual_seed(int(rng.integers(2**63)))
        batches, updates, rates = self._batches.epoch(rng), [], []
        with training_mode():
            for number, cases in enumerate(batches):
                rate = self._learning_rate(
                    (epoch + (number + 0.5) / len(batches)) / self.settings.epochs
                )
                states = None
                for stretch in self._batches.stretches(cases):
                    states = states and [each[: stretch.inputs.shape[1]] for each in states]
                    done = self.network(self._noisy(stretch.inputs), states, self._generator)
                    updates.append(self._update(done, stretch, rate))
                    states = done.states
                if number % _RATE_EVERY == 0:
                    rates.append(_signed_rates(done, stretch))
                    hold_rates(
                        self.network.layers, rates[-1], self.settings.firing_band, _RATE_STEP
                    )
        self._state["epoch"] += 1
        losses, scores, weights, norms = np.transpose(updates)
        loss, score, norm = losses.sum() / weights.sum(), scores.sum() / weights.sum(), norms.mean()
        is_bounded = self._state["weights"].abs().max() < MAX_MAGNITUDE**0.5
        if not (is_bounded and math.isfinite(loss + norm) and np.median(norms) < _EXPLODED):
            raise SpikewrightError(
                f"the gradient exploded in epoch {epoch + 1:,}; lower window, truncation or "
                "learning_rate, or take a neuron of the LIF family, such as adaptive"
            )
        layers = [
            {"positive_rate": up, "negative_rate": down} for up, down in np.mean(rates, 0).tolist()
        ]
        metrics = {"loss": float(loss), "gradient_norm": float(norm), "layers": layers}
        lengths = self._batches.lengths
        return Round(int(lengths.sum()), len(lengths), float(score), metrics)

    def agent(self) -> Agent:
        scale = self._batches.target_scale
        if self._memory and not self._memory.is_learned:
            scale /= 1 - self._memory.decay  # So that it sums.
        return Agent(self.design, self.scaling, self.network.export(scale), self.task.source)

    def penalty(self, agent: Agent) -> float:
        activity = self.settings.operation_cost and with_activity(agent, self.task).activity
        return self.settings.operation_cost * activity.synaptic_operations if activity else 0.0

    def state(self) -> Arrays:
        return {name: tensor.numpy() for name, tensor in self._state.items()}

    def restore(self, state: Arrays) -> None:
        require_like(state, self.state())
        if not all(np.isfinite(each).all() for each in state.values()) or state["square"].min() < 0:
            raise ValueError("some of its numbers are out of range")
        if not 0 < state["epoch"] < self.settings.epochs or state["updates"] < 1:
            raise ValueError("its counts are out of range")
        for name, tensor in self._state.items():
            tensor.copy_(torch.tensor(state[name]))

    def _update(self, done: Pass, stretch: Stretch, rate: float) -> list[float]:
        """It gives weighted sums of the loss and the score, their weight, and the norm."""
        settings, judged = self.settings, stretch.weights.nonzero(as_tuple=True)
        outputs, targets, weights = (
            e[judged] for e in (done.outputs, stretch.targets, stretch.weights)
        )
        if self._memory and not self._memory.is_learned:  # From its sum to its mean.
            outputs = outputs / (
                (1 - self._memory.decay) * (stretch.first + 1 + judged[0][:, None])
            )
        if self._classifies:
            losses = functional.cross_entropy(
                outputs, targets, reduction="none", label_smoothing=settings.label_smoothing
            )
            scores = (outputs.argmax(dim=1) == targets).float()
        else:
            losses = (outputs[:, 0] - targets) ** 2
            scores = 1 - losses.detach()
        loss = losses @ weights
        objective = loss / len(weights)
        if settings.operation_cost:
            objective = objective + settings.operation_cost * self._operations(done, stretch)
        gradient = optimiser.flat_gradient(objective, self._parameters)
        self._state["weights"].mul_(1 - min(rate * settings.weight_decay, 1) * self._decayed)
        norm = optimiser.adam_step(
            self._state["weights"],
            gradient,
            self._state,
            rate,
            settings.max_gradient_norm,
            self._scales,
        )
        return [loss.item(), float(scores @ weights), float(weights.sum()), float(norm)]

    def _operations(self, done: Pass, stretch: Stretch) -> Tensor:
        """For one decision, without the first layer's input, which training cannot spare."""
        fired = torch.stack(
            [(each.abs().sum(dim=2) * stretch.present).sum() for each in done.spikes]
        )
        return fired @ torch.tensor(self.network.fan_outs()).float() / stretch.present.sum()

    def _noisy(self, inputs: Tensor) -> Tensor:
        if not self.settings.noise:
            return inputs
        return inputs.add(
            torch.randn(inputs.shape, generator=self._generator), alpha=self.settings.noise
        )

    def _learning_rate(self, done: float) -> float:
        return self.settings.learning_rate * min(
            done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2
        )

    def _readout_memory(self) -> Memory | None:
        table, lengths = self.design.observations.table, self._batches.lengths
        if table is None or not table.has_recordings:
            return None
        if table.per_sample:
            return Memory(0.7, is_learned=True)
        if self._classifies:  # All of a recording counts about alike.
            return Memory(
                1 - 2.0 ** -min(math.ceil(math.log2(8 * lengths.max())), 22), is_learned=False
            )
        return Memory(math.exp(-4 / max(lengths.mean(), 4)), is_learned=True)


@torch.no_grad()
def _signed_rates(done: Pass, stretch: Stretch) -> list[tuple[float, float]]:
    def rate(fired: Tensor) -> float:
        shares = fired.float().mean(dim=2) * stretch.present
        return float(shares.mean() / stretch.present.mean())

    return [(rate(each > 0), rate(each < 0)) for each in done.spikes]
