"""Deciding whether compiled physics may stand in for the user's environment."""

import inspect
from typing import Any

import numpy as np

from spikewright.engine.physics import PHYSICS, Physics
from spikewright.engine.population.closed_loop import transition
from spikewright.model.spaces import Actions
from spikewright.tasks.episodes import PASSIVE, Env, wrappers

_HOME = "gymnasium.envs.classic_control."
# What making or running an environment sets, without changing its task.
_INCIDENTAL = {
    "spec",
    "render_mode",
    "state",
    "steps_beyond_terminated",
    "last_u",
    "_np_random",
    "_np_random_seed",
}
_PROBE_STEPS = 64


def compiled_physics(env: Env) -> Physics | None:
    """The physics of `env`, if it is one of Gymnasium's classic tasks, unmodified."""
    kind = type(env.unwrapped)
    physics = PHYSICS.get(kind.__name__)
    if physics and _is_stock(kind) and _is_untouched(env) and _behaves_alike(env, physics):
        return physics
    return None


def _is_stock(kind: type) -> bool:
    """Whether this is Gymnasium's class, with no method or speed limit replaced."""
    methods = [member for member in vars(kind).values() if callable(member)]
    limits = (getattr(kind, "MAX_VEL_1", 4 * np.pi), getattr(kind, "MAX_VEL_2", 9 * np.pi))
    return (
        kind.__module__.startswith(_HOME)
        and all(
            inspect.isfunction(m) and m.__globals__["__name__"] == kind.__module__ for m in methods
        )
        and limits == (4 * np.pi, 9 * np.pi)  # The probe never gets this fast.
    )


def _is_untouched(env: Env) -> bool:
    for wrapper in wrappers(env):
        replaced = {"step", "reset"} & vars(wrapper).keys()
        spaces = (wrapper.observation_space, wrapper.action_space)
        if type(wrapper) not in PASSIVE or replaced:
            return False
        if spaces != (env.unwrapped.observation_space, env.unwrapped.action_space):
            return False
    given, pristine = vars(env.unwrapped), vars(type(env.unwrapped)())
    return env.render_mode != "human" and all(
        key in given and key in pristine and np.array_equal(given[key], pristine[key])
        for key in (given.keys() | pristine.keys()) - _INCIDENTAL
    )


def _behaves_alike(env: Env, physics: Physics) -> bool:
    """A short trial, which also guards against a Gymnasium release that changes a task."""
    real: Any = env.unwrapped
    actions, rng = Actions.of(env.action_space), np.random.default_rng(0)
    decision = np.zeros(1)
    read = actions.reader(decision)
    states, decisions, outcomes, terminated = [], [], [], True
    for step in range(_PROBE_STEPS):
        if terminated:
            real.reset(seed=step)
            if not np.allclose(
                real.state, np.random.default_rng(step).uniform(physics.low, physics.high)
            ):
                return False
        decision[:] = actions.sample(rng).astype(np.float32)
        states.append(np.array(real.state, float))
        decisions.append(decision[0])
        observation, reward, terminated, _, _ = real.step(read())
        outcomes.append([reward, terminated, *real.state, *observation])
    compiled = transition(physics, np.array(states), np.array(decisions))
    return np.allclose(compiled, outcomes, rtol=1e-6, atol=1e-7)
