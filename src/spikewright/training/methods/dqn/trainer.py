"""One block of steps after another: play, remember, learn."""

import math
import threading
import weakref
from functools import partial
from typing import Any

import numpy as np
import torch

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.core.storage import Arrays, flatten, require_like, unflatten
from spikewright.engine.network import Network
from spikewright.model.architecture import light_layers
from spikewright.model.calibration import Calibration
from spikewright.model.design import Design
from spikewright.model.encoders import Bernoulli, Direct, LayerInput
from spikewright.model.layers import as_image
from spikewright.model.scaling import Scaling, spanning_scaling
from spikewright.nn import SpikingConv2d, SpikingQNetwork, network_of
from spikewright.tasks.task import Task
from spikewright.training.methods.base import Round
from spikewright.training.methods.dqn.actors import Actors
from spikewright.training.methods.dqn.claims import Claim, Use
from spikewright.training.methods.dqn.explorer import Explorer
from spikewright.training.methods.dqn.health import LayerMonitor, require_stable
from spikewright.training.methods.dqn.learner import Learner
from spikewright.training.methods.dqn.memory import reserve
from spikewright.training.methods.dqn.placement import choose_device
from spikewright.training.methods.dqn.replay import Replay
from spikewright.training.methods.dqn.schedule import Schedule
from spikewright.training.methods.dqn.settings import DQNSettings
from spikewright.training.methods.gradient.mode import founding, training_mode
from spikewright.training.methods.gradient.rates import first_rate, hold_rates

_CALIBRATED_IMAGES, _CALIBRATED_VECTORS = 32, 256
_STANDARDISED_VALUES = 2**22
_DEVIATIONS = 5  # Of a standardised feature, across the chances from 0 to 1.
_RATE_STEP = 0.95
_FORMAT = 3
_COPIES = 12  # Of the weights, in networks, kernels, gradients and Adam.

_this_thread = threading.local()


class QLearning:
    def __init__(self, settings: DQNSettings, design: Design, task: Task, seed: int) -> None:
        self.settings, self.design, self.task, self.seed = settings, design, task, seed
        self.schedule, self.updates, self.reward_scale = Schedule(settings), 0, 1.0
        self.mean_advantage = 0.0
        """The strength of advantage learning, averaged as the agent's weights are."""
        # A notebook keeps an interrupted run in its traceback, but a thread trains one at a time.
        for earlier in getattr(_this_thread, "claims", ()):
            earlier.change(Use())
        usual = first_rate(design.neuron)  # This also refuses a step that has no gradient.
        self._first_rate, network = settings.firing_rate or usual, self._network()
        saved = network.export()
        saved.require_design(design)
        device, gpu = choose_device(settings, design)
        self.journal = Replay(
            self._capacity(),
            design.frame_shape,
            design.frame_type,
            design.frames.stack,
            design.actions.joint * design.actions.masked,
        )
        scaling = Scaling(np.zeros(0), np.zeros(0)) if design.picture else self._scaling()
        self._claim = gpu or self._reserve_update(saved)
        _this_thread.claims = weakref.WeakSet([self._claim, self.journal.claim])
        self.learner = Learner(settings, network, self.journal, device)
        self.actors = Actors(settings, design, scaling, task, self.journal, seed)
        self.explorer = Explorer(
            self.schedule, settings.max_hold, design.actions.joint, self.actors.environments.count
        )
        self._monitor = LayerMonitor(settings.calibrate)

    def adopt(self, agent: Agent) -> None:
        trained: Any = network_of(agent)
        codings = [
            each.model_copy(update={"decoder": None}) for each in (agent.design, self.design)
        ]
        layouts = [_layout(each.export()) for each in (trained, self.learner.online)]
        if codings[0] != codings[1] or layouts[0] != layouts[1]:
            raise SpikewrightError(
                "the settings give another network than that of the starting agent; "
                "leave out those of its neuron, encoder, window, frames and layers"
            )
        self.learner.adopt(trained)
        self.actors.scaling = agent.scaling
        self.mean_advantage = trained.advantage_learning
        self.schedule.inherit(trained.advantage_learning)

    def pace(self, share: float) -> None:
        self.schedule.pace(share)

    def advance(self) -> Round:
        settings, schedule = self.settings, self.schedule
        began, updates = schedule.steps, self.updates
        block = began // settings.block
        rng = stream(self.seed, "learning", block)
        end = min((block + 1) * settings.block, settings.steps)
        self.learner.generator.manual_seed(int(rng.integers(2**63)))
        returns: list[float] = []
        if self.updates:
            self._follow_features()
        self.actors.begin_block()
        with training_mode():
            while schedule.steps < end:
                returns += self._play(self.actors.environments.fit(end - schedule.steps), rng)
                while self.updates < schedule.updates:
                    self._update(rng)
            metrics = {"epsilon": self.explorer.epsilon, "updates": self.updates}
            if self.updates > updates:
                metrics |= self._check_health(self.updates - updates, rng)
        self.journal.shrink_claim()
        if self.updates:
            self._claim.change(self._claim.use._replace(memory=0))
        mean = float(np.mean(returns)) if returns else None
        untrained = not (self.updates or schedule.is_inherited)
        return Round(schedule.steps - began, len(returns), mean, metrics, untrained)

    def agent(self) -> Agent:
        with training_mode():
            network = self.learner.average.export(1 / self.reward_scale)
        scaling, source = self.actors.scaling.then(self.learner.scaling), self.task.source
        calibration = Calibration(advantage_learning=self.mean_advantage)
        return Agent(self.design, scaling, network, source).calibrated(calibration)

    def penalty(self, agent: Agent) -> float:
        return 0.0

    def state(self) -> Arrays:
        return flatten(
            {
                "format": _FORMAT,
                "steps": self.schedule.steps,
                "warm_up": self.schedule.warm_up,
                "updates": self.updates,
                "reward_scale": self.reward_scale,
                "advantage": self.mean_advantage,
                "scaling": self.actors.scaling,
                "learner": self.learner.state(),
                "actors": self.actors.state(),
                "explorer": self.explorer.state(),
            }
        )

    def restore(self, state: Arrays) -> None:
        """The run may have had fewer `steps` until now."""
        if "warm_up" not in state:
            state = self._upgraded(state)
        require_like(state, self.state(), resizable=("actors.decisions", "explorer.returns"))
        if not all(np.isfinite(array).all() for array in state.values()):
            raise ValueError("some of its numbers are not finite")
        saved, schedule, replay = unflatten(state), self.schedule, self.journal
        schedule.steps, schedule.warm_up = int(saved["steps"]), int(saved["warm_up"])
        self.updates, self.reward_scale = int(saved["updates"]), float(saved["reward_scale"])
        self.mean_advantage = float(saved["advantage"])
        is_midway = 0 < schedule.steps < self.settings.steps and schedule.warm_up >= 0
        is_sound = self.reward_scale > 0 and 0 <= self.mean_advantage < 1
        if not (is_midway and is_sound and self.updates == schedule.updates):
            raise ValueError("its counts are out of range")
        if replay.end - replay.first < min(replay.end, len(replay.frames), schedule.steps):
            raise ValueError("its journal lacks the oldest entries")
        self.explorer.restore(saved["explorer"])
        self.learner.restore(saved["learner"], in_units=int(saved["format"]) == 1)
        self.actors.scaling = Scaling(**saved["scaling"])
        self.actors.restore(saved["actors"])

    def _upgraded(self, state: Arrays) -> Arrays:
        """From format 1 or 2."""
        saved, schedule = unflatten(state), Schedule(self.settings)
        schedule.steps, updates = int(saved["steps"]), int(saved["updates"])
        if updates != schedule.updates:  # The warm-up followed from a smaller budget.
            schedule.warm_up = schedule.steps - updates * self.settings.update_every
        added = {"format": 1, "advantage": schedule.advantage, "warm_up": schedule.warm_up}
        return flatten(added | saved | {"actors": self.actors.upgraded(saved["actors"])})

    def _play(self, count: int, rng: np.random.Generator) -> list[float]:
        """One step in each of `count` environments."""
        slots, legal = self.actors.states(), self.actors.legal()
        best = partial(self.learner.best_actions, slots, legal)
        choices = self.explorer.choose(best, legal, rng)
        self.schedule.steps += count
        returns = self.actors.step(choices[:count])
        self.explorer.observe(returns)
        return returns

    def _update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        if not self.updates:
            self._prepare(rng)
        if self.updates % math.ceil(settings.target_every / settings.update_every) == 0:
            self.learner.copy_to_target()
        batch = self.journal.sample(
            settings.batch_size, settings.n_step, settings.gamma, self.reward_scale, rng
        )
        strength = self.schedule.advantage
        self.learner.update(batch, self.schedule.learning_rate, strength)
        self.updates += 1
        # Early on, the average spans a tenth of the updates so far.
        share = max(1 / settings.averaging, 10 / (9 + self.updates))
        self.learner.blend(share)
        self.mean_advantage += share * (strength - self.mean_advantage)

    def _prepare(self, rng: np.random.Generator) -> None:
        """Fit the first weights and the unit of reward to what random play has shown."""
        settings, sizes = self.settings, np.abs(self.journal.rewards(), dtype=float)
        if settings.scale_rewards and sizes.any():
            self.reward_scale = 2.0 ** -round(math.log2(sizes[sizes > 0].mean()))
        self._follow_features()
        if self.schedule.is_inherited:
            self.learner.scale_values(self.reward_scale)
        elif settings.calibrate:
            seen = self._seen(
                _CALIBRATED_IMAGES if self.design.picture else _CALIBRATED_VECTORS, rng
            )
            network, generator = self.learner.online, self.learner.generator
            first = network.layers[0]
            if settings.whiten and self.design.neuron.spiking and isinstance(first, SpikingConv2d):
                first.whiten(network.encode(seen, generator))
            network.calibrate(seen, self._first_rate, generator)

    def _follow_features(self) -> None:
        """Standardise anew, since a better policy reaches states that random play never did."""
        if self.schedule.is_inherited:
            return  # Its weights were made for the scaling that it has.
        encoder, seen = self.design.encoder, self.journal.held_frames()
        if seen.ndim == 2 and isinstance(encoder, Direct) and encoder.scaling == "learned":
            self.learner.scaling = spanning_scaling(seen[:: 1 + seen.size // _STANDARDISED_VALUES])

    def _check_health(self, updates: int, rng: np.random.Generator) -> dict[str, Any]:
        """The metrics of a block with so many updates."""
        loss, norm = (total / updates for total in self.learner.take_totals())
        network, settings = self.learner.online, self.settings
        reward = max(1.0, float(np.abs(self.journal.rewards()).max()) * self.reward_scale)
        horizon = min(self.task.limit, 1 / max(1 - settings.gamma, 1e-9))
        require_stable(network, loss, norm, reward * horizon, self.schedule.steps)
        rates = network.signed_rates(self._seen(settings.batch_size, rng), self.learner.generator)
        layers = self._monitor.describe(network, rates, self.schedule.steps)
        if settings.calibrate:
            hold_rates(network.layers, rates, self.settings.firing_band, _RATE_STEP)
        return {"loss": loss, "gradient_norm": norm, "layers": layers}

    def _seen(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        return self.learner.observations(self.journal.sample(count, 1, 1.0, 1.0, rng).slots[0])

    def _capacity(self) -> int:
        settings = self.settings
        least = 4 * settings.environments * (settings.frame_stack + 1)
        if settings.replay < least:
            raise SpikewrightError(
                "a replay must hold a few stacks for each environment; "
                f"set replay to {least} or more"
            )
        # Each step adds an entry, and so does each episode.
        return min(settings.replay, settings.steps + settings.steps // 8 + least)

    def _reserve_update(self, saved: Network) -> Claim:
        neurons = saved.neurons - self.design.inputs
        weights = sum(layer.weights.size for layer in saved.layers)
        needed = 4 * (self.settings.batch_size * self.design.window * neurons + _COPIES * weights)
        return reserve(
            "an update", needed, lambda _: "lower batch_size, window or the layers' sizes"
        )

    def _scaling(self) -> Scaling:
        encoder = self.design.encoder
        center, gain = self.task.scaling(encoder.scaling, self.seed)
        if isinstance(encoder, Bernoulli) and encoder.scaling == "learned":
            numeric = ~self.design.observations.categorical
            center = np.where(numeric, center - _DEVIATIONS / 2 / gain, center)
            gain = np.where(numeric, gain / _DEVIATIONS, gain)
        return Scaling(center, gain)

    def _network(self) -> SpikingQNetwork:
        settings, design = self.settings, self.design
        convolutions, hidden = settings.convolutions, settings.hidden
        if settings.light and convolutions is None:
            convolutions, usual = light_layers(as_image(design.input_shape))
            hidden = usual if hidden is None else hidden
        with founding(self.seed):
            network = SpikingQNetwork(
                design.input_shape,
                design.actions.joint,
                design.neuron,
                design.window,
                LayerInput.resolve(design.encoder),
                convolutions=convolutions,
                hidden=hidden,
                dueling=settings.dueling,
                surrogate=settings.surrogate,
                detach_reset=settings.detach_reset,
            )
        network.threads = self.task.threads
        return network


def _layout(network: Network) -> list[tuple[int, ...]]:
    return [(*each.weights.shape, *each.output_shape) for each in network.layers]
