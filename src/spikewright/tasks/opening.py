"""Opening an environment: once for its task, and again for as long as it lets us."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from spikewright.core.errors import MissingExtraError, SpikewrightError
from spikewright.model.actions import Actions
from spikewright.tasks.episodes import Env, failure, old_api
from spikewright.tasks.masks import mask_reader
from spikewright.tasks.source import Given
from spikewright.tasks.vector import FirstLane, Vector, vector_of

_EXTRAS = {"box2d": "Box2D or pygame", "mujoco": "MuJoCo"}


class Opener:
    """It closes all that it has opened, but never an object that the user gave."""

    def __init__(self, maker: Callable[[], Any]) -> None:
        self.maker, self._opened = maker, ExitStack()
        self.first = make(maker)
        self._is_only = isinstance(maker, Given)
        if not self._is_only:
            self._opened.callback(self.first.close)

    def close(self) -> None:
        self._opened.close()

    def others(self, count: int) -> list[Env]:
        """As many of these as can be open beside the first."""
        envs: list[Env] = []
        while len(envs) < count and (env := self._another(len(envs) + 1)):
            self._opened.callback(env.close)
            envs.append(env)
        return envs

    def allows_others(self) -> bool:
        if env := self._another(1):
            env.close()
        return env is not None

    def _another(self, already_open: int) -> Env | None:
        if self._is_only:
            return None
        try:
            env = make(self.maker)
            if _core(env) is not _core(self.first):
                return env
            cause = "its factory returns the same one every time"
        except SpikewrightError as error:
            cause = f"{type(error.__cause__ or error).__name__}: {error.__cause__ or error}"
        self._is_only = True
        warnings.warn(
            f"using no more than {already_open} of the environment at a time, since another would "
            f"not open ({cause}); for one device, threads=1 and environments=1 try no other",
            stacklevel=1,
        )
        return None


def make(maker: Callable[[], Any]) -> Env:
    """A vector environment comes as its first lane."""
    try:
        env = maker()
        if isinstance(env, VectorEnv):
            return _first_lane(Vector(env))
    except MissingExtraError:
        raise
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        cause = f"a missing package: {error}"
        for extra, packages in _EXTRAS.items():
            if extra in str(error).lower():
                cause = f'{packages}; `pip install ".[{extra}]"` in the Spikewright folder adds it'
        raise SpikewrightError(f"the environment needs {cause}") from error
    except Exception as error:
        cause = str(error).split(" was raised from the environment creator")[0]
        if "Gym is incompatible" in cause:
            raise old_api() from error
        raise SpikewrightError(
            f"cannot make the environment ({type(error).__name__}: {cause}); check its arguments"
        ) from error
    if isinstance(env, gymnasium.Env):
        return env
    if any(kind.__module__ == "gym.core" for kind in type(env).__mro__):
        raise old_api()
    raise SpikewrightError(
        f"the factory must return a gymnasium.Env or a VectorEnv, not {type(env).__name__}"
    )


def actions_of(env: Env) -> Actions:
    """Those of its space, with masks if it gives one as an episode begins."""
    actions = Actions.of(env.action_space)
    try:
        start = env.reset(seed=0)
        is_pair = isinstance(start, tuple | list) and len(start) == 2 and isinstance(start[1], dict)
        mask = mask_reader(env)(start[1]) if is_pair and actions.counts else True
    except SpikewrightError:
        raise
    except Exception as error:
        raise failure(error, 0, 0) from error
    if not is_pair:
        raise old_api()
    if mask is True or mask is None:
        return actions
    actions.legal(mask)  # Refuses one that does not fit.
    return actions.with_masks(True)


def _first_lane(vector: Vector) -> Env:
    lane, limit = FirstLane(vector), vector.time_limit
    return gymnasium.wrappers.TimeLimit(lane, limit) if limit else lane


def _core(env: Env) -> Any:
    vector = vector_of(env)
    return (vector.env if vector else env).unwrapped
