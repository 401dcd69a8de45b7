"""Playing episodes in a real Gymnasium environment."""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.dispatch import controller_for
from spikewright.engine.network import Population
from spikewright.tasks.masks import mask_reader

Env = gymnasium.Env[Any, Any]

PASSIVE = (
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
    gymnasium.wrappers.TimeLimit,
)
"""Wrappers that change no step."""

UNLIMITED_EPISODE = 10_000
"""Where training cuts an episode when the environment has no `TimeLimit`."""
LONGEST_EPISODE = 200_000
"""How far a test follows such an episode, before it counts as endless."""
_ENDLESS = 2**62  # Kernels count in 64 bits.
_OLD_API = re.compile(
    r"reset\(\) got an unexpected keyword argument '(seed|options)'|\(expected 5, got 4\)"
)


class Episodes(NamedTuple):
    """Each is [member, episode]."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]


def wrappers(env: Env) -> list[Env]:
    return [env, *wrappers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def time_limit(env: Env) -> int | None:
    limits = (
        w._max_episode_steps for w in wrappers(env) if isinstance(w, gymnasium.wrappers.TimeLimit)
    )
    return min((min(limit, _ENDLESS) for limit in limits), default=None)


def play_episode(
    env: Env,
    act: Callable[..., Any],
    seed: int,
    limit: int,
    masked: bool = False,
    rewards: list[float] | None = None,
) -> tuple[float, int]:
    """The return and the length of one episode of at most `limit` steps. It fills `rewards`.

    `act` takes the observation and, if `masked`, the mask.
    """
    total, length, terminated, truncated = 0.0, 0, False, False
    try:
        mask_in = mask_reader(env) if masked else None
        observation, info = env.reset(seed=seed)
        while not (terminated or truncated) and length < limit:
            action = act(observation, mask_in(info)) if mask_in else act(observation)
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            length += 1
            if rewards is not None:
                rewards.append(float(reward))
    except SpikewrightError:
        raise
    except Exception as error:
        raise failure(error, length, seed) from error
    if not math.isfinite(total):
        raise unfit_reward(seed)
    return total, length


def failure(error: Exception, length: int, seed: int) -> SpikewrightError:
    if isinstance(error, TypeError | ValueError) and _OLD_API.search(str(error)):
        return old_api()
    return SpikewrightError(
        f"the environment failed after {length} steps from seed {seed} "
        f"({type(error).__name__}: {error}); mend it and try again"
    )


def old_api() -> SpikewrightError:
    return SpikewrightError(
        "the environment has the old Gym API; make it a gymnasium.Env whose "
        "reset(self, *, seed=None, options=None) returns (observation, info), and whose step "
        "returns (observation, reward, terminated, truncated, info)"
    )


def unfit_reward(seed: int) -> SpikewrightError:
    return SpikewrightError(
        f"the environment gave a reward that is NaN or infinite, from seed {seed}; "
        "make it return finite numbers"
    )


def play_population(
    env: Env, population: Population, seeds: NDArray[np.int64], cut: int = UNLIMITED_EPISODE
) -> Episodes:
    """Play each member on its row of `seeds`."""
    controller, limit = controller_for(population), time_limit(env) or cut
    returns, lengths = np.zeros(seeds.shape), np.zeros(seeds.shape, np.int64)
    masked = population.design.actions.masked
    for index, seed in np.ndenumerate(seeds):
        controller.reset(int(seed), member=index[0])
        returns[index], lengths[index] = play_episode(env, controller.act, int(seed), limit, masked)
    return Episodes(returns, lengths)


def warn_if_cut(env: Env, episodes: Episodes) -> None:
    if time_limit(env) is None and episodes.lengths.max() >= UNLIMITED_EPISODE:
        warnings.warn(
            f"the environment has no time limit, so training and endless tests are cut at "
            f"{UNLIMITED_EPISODE:,} steps; set env.max_episode_steps, or wrap it in a TimeLimit",
            stacklevel=1,
        )
