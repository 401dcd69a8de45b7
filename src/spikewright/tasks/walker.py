"""BipedalWalker, whose episodes depend on those before them unless each has a new world."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from spikewright.tasks.episodes import Env

ENTRY_POINT = "gymnasium.envs.box2d.bipedal_walker:BipedalWalker"


def make(spec: EnvSpec, **arguments: Any) -> Env:
    return NewWorld(gymnasium.make(spec, **arguments))


class NewWorld(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Box2D keeps the last time step and the order of its bodies. LunarLander does this itself."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        walker: Any = self.unwrapped
        walker._destroy()
        walker.world = type(walker.world)()
        return self.env.reset(seed=seed, options=options)
