"""Atari and MinAtar: registering their games, and playing them as the literature does."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from spikewright.core.errors import SpikewrightError, import_extra
from spikewright.tasks import walker
from spikewright.tasks.episodes import PASSIVE, Env, wrappers

_FRAME_SKIP, _MAX_NOOPS = 4, 30
_MAX_FRAMES = 108_000  # Half an hour of play.


def register_games(name: str) -> None:
    """Import the package that an unregistered id points to, if it points to one."""
    if name.lower().startswith("minatar/"):
        if "MinAtar/Breakout-v1" not in gymnasium.registry:
            import_extra("minatar.gym", "minatar").register_envs()
    elif name.lower().startswith("ale/") or "noframeskip" in name.lower():
        import_extra("ale_py", "atari")
    elif name.endswith(("-v0", "-v4")) and find_spec("ale_py"):
        import_extra("ale_py", "atari")  # Older ids, such as Breakout-v4, have no mark.


def recorded_arguments(spec: EnvSpec) -> dict[str, Any]:
    """What an id implies and a reader of the results must know."""
    if spec.entry_point != "ale_py.env:AtariEnv":
        return {}
    return {"repeat_action_probability": spec.kwargs.get("repeat_action_probability", 0.25)}


def _shows_every_frame(env: Env) -> bool:
    """Our Atari steps are four frames. A bare game of one looks the same, and plays otherwise."""
    is_bare = all(type(each) in PASSIVE for each in wrappers(env))
    return is_bare and getattr(getattr(env, "unwrapped", None), "_frameskip", None) == 1


def with_frame_skip(factory: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """The factory's environment. A bare game skips frames as an id with these arguments does."""
    if not _shows_every_frame(env := factory()):
        return env
    skip = arguments.get("frameskip", _FRAME_SKIP)
    steps = arguments.get("max_episode_steps", _MAX_FRAMES // skip)
    return gymnasium.wrappers.TimeLimit(Atari(env, skip), steps)


def warn_if_every_frame(env: Env) -> None:
    if _shows_every_frame(env):
        warnings.warn(
            "this Atari environment shows every frame, while an id's is held for four; "
            "give the id, or use agent.make_env",
            stacklevel=1,
        )


def maker_for(spec: EnvSpec) -> Callable[..., Env]:
    """What stands in for `gymnasium.make`."""
    makers = {
        "ale_py.env:AtariEnv": _make_atari,
        "minatar.gym:BaseEnv": _make_minatar,
        walker.ENTRY_POINT: walker.make,
    }
    return makers.get(str(spec.entry_point), gymnasium.make)


def _make_atari(spec: EnvSpec, frameskip: Any = _FRAME_SKIP, **arguments: Any) -> Env:
    if type(frameskip) is not int or frameskip < 1:
        raise SpikewrightError("frameskip must be a whole number from 1")
    ale = import_extra("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or it prints a banner.
    steps = arguments.pop("max_episode_steps", _MAX_FRAMES // frameskip)
    game = Atari(gymnasium.make(spec, frameskip=1, **arguments), frameskip)
    return gymnasium.wrappers.TimeLimit(game, steps)


def _make_minatar(spec: EnvSpec, **arguments: Any) -> Env:
    return MinAtar(gymnasium.make(spec, **arguments))


class Atari(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Starts after a random wait, holds each action, and merges the last two screens.

    Observations are still whole screens, and rewards and games are neither clipped nor cut.
    """

    def __init__(self, env: Env, skip: int) -> None:
        super().__init__(env)
        self._skip = skip

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed, options=options)
        if isinstance(self.action_space, gymnasium.spaces.Discrete):
            for _ in range(self.np_random.integers(1, _MAX_NOOPS + 1)):
                screen, _, terminated, truncated, info = self.env.step(0)
                if terminated or truncated:
                    return self.env.reset(options=options)
        return screen, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        total, screens = 0.0, []
        for _ in range(self._skip):
            screen, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            screens.append(screen)
            if terminated or truncated:
                break
        # Games draw some sprites on every other frame.
        if len(screens) > 1 and np.ndim(screen) > 1:
            screen = np.maximum(screens[-2], screen)
        return screen, total, terminated, truncated, info


class MinAtar(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Forgets the sticky action on reset, so that an episode depends on its seed alone."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)
