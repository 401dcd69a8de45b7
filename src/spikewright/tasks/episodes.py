"""Playing episodes in a real Gymnasium environment."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import MissingExtraError, SpikewrightError
from spikewright.engine.dispatch import controller_for
from spikewright.engine.network import Population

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


class Episodes(NamedTuple):
    """Each is [member, episode]."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]


def make(maker: Callable[[], Env]) -> Env:
    try:
        env = maker()
    except MissingExtraError:
        raise
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        hint = '; `pip install ".[box2d]"` in the Spikewright folder adds it'
        is_box2d = "box2d" in str(error).lower()
        cause = f"Box2D or pygame{hint}" if is_box2d else f"a missing package: {error}"
        raise SpikewrightError(f"the environment needs {cause}") from error
    except Exception as error:
        cause = str(error).split(" was raised from the environment creator")[0]
        raise SpikewrightError(
            f"cannot make the environment ({type(error).__name__}: {cause}); check its arguments"
        ) from error
    if not isinstance(env, gymnasium.Env):
        raise SpikewrightError(f"the factory must return a gymnasium.Env, not {type(env).__name__}")
    return env


def wrappers(env: Env) -> list[Env]:
    return [env, *wrappers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def time_limit(env: Env) -> int | None:
    limits = (
        w._max_episode_steps for w in wrappers(env) if isinstance(w, gymnasium.wrappers.TimeLimit)
    )
    return min((min(limit, _ENDLESS) for limit in limits), default=None)


def play_episode(
    env: Env, act: Callable[[Any], Any], seed: int, limit: int, rewards: list[float] | None = None
) -> tuple[float, int]:
    """The return and the length of one episode of at most `limit` steps. It fills `rewards`."""
    total, length, terminated, truncated = 0.0, 0, False, False
    try:
        observation, _ = env.reset(seed=seed)
        while not (terminated or truncated) and length < limit:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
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
    return SpikewrightError(
        f"the environment failed after {length} steps from seed {seed} "
        f"({type(error).__name__}: {error}); mend it and try again"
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
    for index, seed in np.ndenumerate(seeds):
        controller.reset(int(seed), member=index[0])
        returns[index], lengths[index] = play_episode(env, controller.act, int(seed), limit)
    return Episodes(returns, lengths)


def warn_if_cut(env: Env, episodes: Episodes) -> None:
    if time_limit(env) is None and episodes.lengths.max() >= UNLIMITED_EPISODE:
        warnings.warn(
            f"the environment has no time limit, so training and endless tests are cut at "
            f"{UNLIMITED_EPISODE:,} steps; set env.max_episode_steps, or wrap it in a TimeLimit",
            stacklevel=1,
        )
