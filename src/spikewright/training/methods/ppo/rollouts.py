"""Playing many environments at once with the actor, as the engine will run it, plus noise."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.core.storage import Arrays
from spikewright.engine.layers.pipeline import Plan
from spikewright.engine.layers.stack import Stack
from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.encoders import Direct
from spikewright.model.layers import as_image
from spikewright.model.scaling import Scaling
from spikewright.model.state import at_rest
from spikewright.tasks.stepping import Environments

Flags = NDArray[np.bool_]
Floats = NDArray[Any]


class Rollout(NamedTuple):
    """Each array is [step, environment, ...]."""

    seen: Floats
    """The latest frames, unscaled and the oldest first."""
    followed: Floats
    """The same after the action, before any restart."""
    states: list[Floats]
    """Of each layer before the decision, if they are carried."""
    legal: Flags | None
    outputs: Floats
    decisions: Floats
    rewards: Floats
    terminated: Flags
    over: Flags
    acted: Flags
    returns: list[float]
    """Of the episodes that ended."""


class Players:
    def __init__(self, design: Design, environments: Environments, network: Network) -> None:
        self._design, self._environments, self.count = design, environments, environments.count
        # A critic tells from two frames what a streaming actor has to remember.
        frames = max(design.frames.stack, 1 + design.carry_state)
        kind = np.uint8 if design.picture else np.float64
        self._seen = np.zeros((self.count, frames, *design.frame_shape), kind)
        self._rest = at_rest(network.layers, self.count) if design.carry_state else ()
        self._states = [each.copy() for each in self._rest]

    def play(self, network: Network, scaling: Scaling, noise: Floats, threads: int) -> Rollout:
        """One decision for each step of noise[step, environment, output]."""
        design, environments = self._design, self._environments
        shape = as_image(design.input_shape)
        plan = Plan(self.count, shape, (), design.window, Direct(), states=int(design.carry_state))
        stack = Stack(network.layers, plan._replace(threads=threads))
        states = [np.empty((len(noise), *each.shape), np.float32) for each in self._states]
        masks, decided, steps = [], [], []
        self._restart(environments.ages == 0)
        for number, own_noise in enumerate(noise):
            for kept, state in zip(states, self._states, strict=True):
                kept[number] = state
            seen, legal = self._seen, environments.masks
            inputs = inputs_of(design, scaling, seen).reshape(self.count, 1, shape[0], -1)
            outputs = stack.forward(inputs, None, self._states)[:, 0, :, 0].copy()
            decisions = design.actions.from_outputs(outputs + own_noise, legal)
            step = environments.step(decisions)
            self._seen = np.concatenate([seen[:, 1:], step.frames[:, None]], axis=1)
            masks.append(legal)
            decided.append((seen, self._seen, outputs, decisions))
            steps.append(step)
            self._restart(step.over)

        def stacked(name: str) -> Any:
            return np.array([getattr(step, name) for step in steps])

        seen, followed, outputs, decisions = map(np.array, zip(*decided, strict=True))
        return Rollout(
            seen,
            followed,
            states,
            np.array(masks) if design.actions.masked else None,
            outputs,
            decisions,
            **{name: stacked(name) for name in ("rewards", "terminated", "over", "acted")},
            returns=[total for step in steps for total in step.returns],
        )

    def state(self) -> dict[str, Any]:
        layers = {str(number): state for number, state in enumerate(self._states)}
        return {"seen": self._seen, "layers": layers, "environments": self._environments.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self._seen = state["seen"].copy()
        layers: Arrays = state.get("layers", {})
        for number, own in enumerate(self._states):
            own[:] = layers[str(number)]
        self._environments.restore(state["environments"])

    def _restart(self, places: Flags) -> None:
        """An episode's first frame stands in for earlier ones, and its neurons are at rest."""
        if places.any():
            self._seen = self._seen.copy()
            self._seen[places] = self._environments.frames[places, None]
            for state, rest in zip(self._states, self._rest, strict=True):
                state[places] = rest[places]


def inputs_of(design: Design, scaling: Scaling, seen: Floats) -> Floats:
    """[case, ...]: what the actor gets of frames[case, frame, ...]."""
    stack = seen[:, -design.frames.stack :]
    return (stack if design.picture else scaling.scaled(stack)).reshape(-1, *design.input_shape)
