"""One test episode of an agent, as a series for each entry of its observations and actions."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.activity import environment_of
from spikewright.agents.agent import AgentLike, loaded
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import episode_seeds
from spikewright.engine.dispatch import controller_for
from spikewright.model.actions import ActionPart, Actions
from spikewright.model.parts import follow, spelt
from spikewright.model.pictures import Picture
from spikewright.model.spaces import Observations, Part
from spikewright.tasks.episodes import play_episode
from spikewright.tasks.source import Factory

MAX_DECISIONS = 1000
_IMAGES = 6  # Up to twice as many are kept, evenly spaced.


class Series(NamedTuple):
    name: str
    """How Python would reach it, such as `['arm'][0]`."""
    values: NDArray[np.float64]
    is_choice: bool
    limits: tuple[float, float] = (-math.inf, math.inf)
    """Of an action."""


class Episode(NamedTuple):
    observations: list[Series]
    """Without any image."""
    images: dict[int, NDArray[np.float64]]
    """As `image_of` gives them, by the number of their decision."""
    actions: list[Series]
    rewards: NDArray[np.float64]

    @classmethod
    def of(cls, agent: AgentLike, *, env: str | Factory | None = None) -> Self:
        """The first test episode of seed 0, for up to `MAX_DECISIONS`."""
        agent = loaded(agent)
        layout, actions = agent.design.observations, agent.design.actions
        if layout.table:
            raise SpikewrightError("an agent for a table plays no episodes")
        parts = [part for part in layout.parts if part is not layout.picture_part]
        seen: list[list[NDArray[np.float64]]] = [[] for _ in parts]
        controller, album = controller_for(agent.population), _Album(layout)
        decisions, rewards = list[NDArray[np.float64]](), list[float]()

        def act(observation: Any, mask: Any = None) -> Any:
            action = controller.act(observation, mask)
            for part, own in zip(parts, seen, strict=True):
                own.append(np.array(follow(part.path, observation), float).ravel())
            album.offer(len(decisions), observation)
            decisions.append(actions.decision_of(action))
            return action

        (seed,) = episode_seeds(0, "test", 1).tolist()
        controller.reset(seed)
        with environment_of(agent, env, threads=1) as task:
            limit = min(task.limit, MAX_DECISIONS)
            play_episode(task.env, act, seed, limit, actions.masked, rewards)
        observed = [
            Series(name, values, bool(part.counts))
            for part, own in zip(parts, seen, strict=True)
            for name, values in zip(_entry_names(part), np.transpose(own), strict=True)
        ]
        return cls(observed, album.images, _taken(actions, np.array(decisions)), np.array(rewards))


class _Album:
    """A few evenly spaced images of an episode whose length is not known in advance."""

    def __init__(self, layout: Observations) -> None:
        self._picture, self._gap = layout.picture, 1
        self.images: dict[int, NDArray[np.float64]] = {}

    def offer(self, decision: int, observation: Any) -> None:
        if self._picture is None or decision % self._gap:
            return
        self.images[decision] = image_of(self._picture, observation)
        if len(self.images) > 2 * _IMAGES:
            self._gap *= 2
            self.images = dict(list(self.images.items())[::2])


def image_of(picture: Picture, observation: Any) -> NDArray[np.float64]:
    """[row, column] or [row, column, colour], from 0 to 1. Of a stack, it is the latest."""
    planes = picture.levels(picture.arrange(picture.within(observation))[-1])
    return np.array(planes if planes.shape[-1] == 3 else planes.max(axis=-1), float)


def _taken(actions: Actions, decisions: NDArray[np.float64]) -> list[Series]:
    choices = [
        (start, start + n - 1) for start, n in zip(actions.starts, actions.counts, strict=True)
    ]
    limits = [*choices, *zip(actions.low, actions.high, strict=True)]
    return [
        Series(name, decisions[:, entry], part.discrete, limits[entry])
        for part, own in actions.places
        for entry, name in enumerate(_entry_names(part), own.start)
    ]


def _entry_names(part: Part | ActionPart) -> list[str]:
    """A lone entry needs no index."""
    if math.prod(part.shape) == 1:
        return [spelt(part.path)]
    return [spelt(part.path) + str(list(index)) for index in np.ndindex(part.shape)]
