"""A Gymnasium `VectorEnv`, behind one interface for all three of its ways to restart an episode."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.actions import Actions
from spikewright.tasks.masks import KEY, METHOD, legal_or_all

Flags = NDArray[np.bool_]


class Outcome(NamedTuple):
    """Of one step in every lane, which is one environment within the vector."""

    rewards: NDArray[np.float64]
    terminated: Flags
    over: Flags
    acted: Flags
    """False where the step only restarted the lane."""
    finals: dict[int, tuple[Any, Any]]
    """The last observation and mask of each lane that already shows its next episode."""


class Vector:
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.count = env, int(env.num_envs)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        base = env.unwrapped
        self._lanes = base if isinstance(base, SyncVectorEnv | AsyncVectorEnv) else None
        """Unless it is a native one, which holds no environments."""
        self._ask_for_masks = self._mask_method()
        self._restarting = np.zeros(self.count, bool)
        self._rng = np.random.default_rng(0)
        self.observations: Any = None
        """What the lanes show now, as a batch."""
        self.masks: list[Any] = [None] * self.count
        self.infos: dict[str, Any] = {}

    @property
    def time_limit(self) -> int | None:
        if self._all_have("_max_episode_steps") and self._lanes:
            return int(max(self._lanes.get_attr("_max_episode_steps")))
        declared = getattr(self.env.spec, "max_episode_steps", None)
        return getattr(self.env.unwrapped, "max_episode_steps", declared)

    def reset(self, seeds: list[int]) -> None:
        """Restart every lane. A native environment takes only the first seed, for all of them."""
        seed: Any = [*seeds, *seeds[:1] * (self.count - len(seeds))] if self._lanes else seeds[0]
        self.observations, self.infos = self.env.reset(seed=seed)
        if not isinstance(self.infos, dict):
            raise SpikewrightError(
                "a vector environment must give its infos as one dict; leave out DictInfoToList"
            )
        self.masks = self._read_masks(self.infos)
        self._restarting = np.zeros(self.count, bool)
        self._rng = np.random.default_rng(seeds[0])

    def step(self, actions: Any) -> Outcome:
        self.observations, rewards, terminated, truncated, self.infos = self.env.step(actions)
        self.masks = self._read_masks(self.infos)
        acted, finals = ~self._restarting, {}
        over = np.logical_or(terminated, truncated) & acted
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restarting = over.copy()
        elif over.any():
            is_automatic = self._mode is AutoresetMode.SAME_STEP
            finals = self._reported_finals(over) if is_automatic else self._restart(over)
        rewards = np.where(acted, np.asarray(rewards, np.float64), 0.0)
        return Outcome(rewards, np.logical_and(terminated, acted), over, acted, finals)

    def step_some(self, chosen: dict[int, Any]) -> Outcome:
        """With actions for some lanes. The others must step too, and take any that is legal."""
        usual, space = next(iter(chosen.values())), self.env.single_action_space
        actions = [
            chosen[lane] if lane in chosen else usual if mask is None else self._any_legal(mask)
            for lane, mask in enumerate(self.masks)
        ]
        batch: Any = utils.create_empty_array(space, self.count)
        return self.step(utils.concatenate(space, actions, batch))

    def each_observation(self) -> list[Any]:
        return list(utils.iterate(self.env.observation_space, self.observations))

    def _reported_finals(self, over: Flags) -> dict[int, tuple[Any, Any]]:
        observations, masks = self.infos["final_obs"], self._in(self.infos.get("final_info", {}))
        return {lane: (observations[lane], masks[lane]) for lane in np.flatnonzero(over).tolist()}

    def _restart(self, over: Flags) -> dict[int, tuple[Any, Any]]:
        lanes, observations = np.flatnonzero(over).tolist(), self.each_observation()
        finals = {lane: copy.deepcopy((observations[lane], self.masks[lane])) for lane in lanes}
        self.observations, infos = self.env.reset(options={"reset_mask": over.copy()})
        fresh = self._read_masks(infos)
        for lane in lanes:
            self.masks[lane] = fresh[lane]
        return finals

    def _read_masks(self, infos: dict[str, Any]) -> list[Any]:
        if KEY not in infos and self._ask_for_masks:
            return list(self._ask_for_masks())
        return self._in(infos)

    def _in(self, infos: dict[str, Any]) -> list[Any]:
        """Each lane's mask, or None."""
        if KEY not in infos:
            return [None] * self.count
        return [_entry(infos, KEY, lane) for lane in range(self.count)]

    def _mask_method(self) -> Callable[[], Any] | None:
        if (lanes := self._lanes) and self._all_have(METHOD):
            return lambda: lanes.call(METHOD)
        return getattr(self.env, METHOD, None) or getattr(self.env.unwrapped, METHOD, None)

    def _all_have(self, name: str) -> bool:
        """Asking for what is not there would end the processes of an `AsyncVectorEnv`."""
        return self._lanes is not None and all(self._lanes.call("has_wrapper_attr", name))

    def _any_legal(self, mask: Any) -> Any:
        actions = self._actions
        legal = legal_or_all(actions, mask) if actions.counts else None
        return actions.reader(actions.sample(self._rng, legal))()

    @cached_property
    def _actions(self) -> Actions:
        return Actions.of(self.env.single_action_space)


def _entry(infos: dict[str, Any], key: str, lane: int) -> Any:
    """One lane's value. A vector keeps a flag for each under `_key`, and nests what was a dict."""
    values = infos[key]
    if f"_{key}" in infos and not infos[f"_{key}"][lane]:
        return None
    if isinstance(values, dict):
        flags = {f"_{name}" for name in values}
        return {name: _entry(values, name, lane) for name in values if name not in flags}
    return values[lane]


class FirstLane(gymnasium.Env[Any, Any]):
    """The vector as an ordinary environment, for all that looks at one episode at a time."""

    def __init__(self, vector: Vector) -> None:
        self.vector, env = vector, vector.env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.spec, self.metadata, self.render_mode = env.spec, env.metadata, env.render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.vector.reset([int(self.np_random.integers(2**31)) if seed is None else seed])
        return self._shown({})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        outcome = self.vector.step_some({0: action})
        observation, info = self._shown(outcome.finals)
        terminated, over = bool(outcome.terminated[0]), bool(outcome.over[0])
        return observation, float(outcome.rewards[0]), terminated, over and not terminated, info

    def render(self) -> Any:
        pictures = self.vector.env.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.vector.env.close()

    def _shown(self, finals: dict[int, tuple[Any, Any]]) -> tuple[Any, dict[str, Any]]:
        present = self.vector.each_observation()[0], self.vector.masks[0]
        observation, mask = finals.get(0, present)
        return observation, {} if mask is None else {KEY: mask}


def vector_of(env: gymnasium.Env[Any, Any]) -> Vector | None:
    return env.unwrapped.vector if isinstance(env.unwrapped, FirstLane) else None
