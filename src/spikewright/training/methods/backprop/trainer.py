"""One epoch after another: a batch forwards, its loss backwards, a step of Adam."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spikewright.agents.activity import with_activity
from spikewright.agents.agent import Agent
from spikewright.core.seeds import stream
from spikewright.core.storage import Arrays, require_like
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.task import Task
from spikewright.training.methods.backprop.batches import Batches, Stretch
from spikewright.training.methods.backprop.settings import BackpropSettings
from spikewright.training.methods.base import Round
from spikewright.training.methods.gradient.learner import Learner, cosine_schedule
from spikewright.training.methods.gradient.mode import founding, training_mode
from spikewright.training.methods.gradient.networks import DenseNetwork, Memory, Pass, signed_rates
from spikewright.training.methods.gradient.rates import hold_rates, rate_metrics

_RATE_EVERY, _RATE_STEP = 8, 0.97  # Updates between looks at the rates, and the factor of a step.


class Supervised:
    journal = None

    def __init__(self, settings: BackpropSettings, design: Design, task: Task, seed: int) -> None:
        self.settings, self.design, self.task, self.seed = settings, design, task, seed
        self.scaling = task.scaling(design.encoder.scaling, seed)
        self._batches = self._batches_under(self.scaling)
        self._classifies = design.actions.kind == "discrete"
        self._memory = self._readout_memory()
        self.epoch, self._time_used, self._generator = 0, 0.0, torch.Generator()
        with founding(seed):
            self._seat(DenseNetwork.founded(settings, design, self._memory))

    def adopt(self, agent: Agent) -> None:
        learns_decay = bool(self._memory and self._memory.is_learned)
        if self._memory and not learns_decay:  # Its own decay says how its sum becomes a mean.
            decay = agent.network.layers[-1].varied_fields["decay"]
            self._memory = Memory(float(decay[0]), is_learned=False)
        with founding(self.seed):
            network = DenseNetwork.adopted(
                self.settings, self.design, agent.network, self._output_scale, learns_decay
            )
        self.scaling = agent.scaling
        self._batches = self._batches_under(agent.scaling)
        self._seat(network)

    def pace(self, share: float) -> None:
        self._time_used = share

    def advance(self) -> Round:
        settings, rng = self.settings, stream(self.seed, "learning", self.epoch)
        self._generator.manual_seed(int(rng.integers(2**63)))
        batches, updates, rates = self._batches.epoch(rng), [], []
        with training_mode():
            for number, cases in enumerate(batches):
                used = (self.epoch + (number + 0.5) / len(batches)) / settings.epochs
                rate = settings.learning_rate * cosine_schedule(max(used, self._time_used))
                states: list[Tensor | None] = []
                for stretch in self._batches.stretches(cases):
                    starts = [e if e is None else e[: stretch.inputs.shape[1]] for e in states]
                    inputs = self._noisy(stretch.inputs)
                    done = self.network(inputs, starts, settings.dropout, self._generator)
                    updates.append(self._update(done, stretch, rate))
                    states = done.states
                if number % _RATE_EVERY == 0:
                    rates.append(signed_rates(done, stretch.present))
                    hold_rates(self.network.layers, rates[-1], settings.firing_band, _RATE_STEP)
        self.epoch += 1
        losses, scores, weights, norms = np.transpose(updates)
        self._learner.require_stable(norms, f"in epoch {self.epoch:,}")
        metrics = {
            "loss": float(losses.sum() / weights.sum()),
            "gradient_norm": float(norms.mean()),
            "layers": rate_metrics(np.mean(rates, 0).tolist()),
        }
        lengths = self._batches.lengths
        return Round(int(lengths.sum()), len(lengths), float(scores.sum() / weights.sum()), metrics)

    def agent(self) -> Agent:
        network = self.network.export(self._output_scale)
        return Agent(self.design, self.scaling, network, self.task.source)

    def penalty(self, agent: Agent) -> float:
        activity = self.settings.operation_cost and with_activity(agent, self.task).activity
        return self.settings.operation_cost * activity.synaptic_operations if activity else 0.0

    def state(self) -> Arrays:
        return self._learner.state() | {"epoch": np.array(self.epoch)}

    def restore(self, state: Arrays) -> None:
        require_like(state, self.state())
        if not 0 < state["epoch"] < self.settings.epochs or state["updates"] < 1:
            raise ValueError("its counts are out of range")
        self.epoch = int(state["epoch"])
        self._learner.restore({name: state[name] for name in state if name != "epoch"})

    def _seat(self, network: DenseNetwork) -> None:
        network.export().require_design(self.design)
        self.network, settings = network, self.settings
        self._learner = Learner(
            network, settings.max_gradient_norm, network.scales(), settings.weight_decay
        )

    def _batches_under(self, scaling: Scaling) -> Batches:
        sizes = self.settings.batch_size, self.settings.truncation
        return Batches(self.task.cases(), self.design, scaling, *sizes)

    @property
    def _output_scale(self) -> float:
        if self._memory and not self._memory.is_learned:
            return float(self._batches.target_scale / (1 - self._memory.decay))  # So that it sums.
        return self._batches.target_scale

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
        norm = self._learner.descend(objective, rate)
        return [loss.item(), float(scores @ weights), float(weights.sum()), norm]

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
