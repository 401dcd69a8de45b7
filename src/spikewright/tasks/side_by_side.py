"""Two forms of one agent on the same test episodes or rows, and how often they agree."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds
from spikewright.model.actions import Actions
from spikewright.tasks.episodes import Env, play_episode
from spikewright.tasks.samples import Samples

_SLACK = 1e-3  # Of a number's range, within which two actions agree.


class Player(Protocol):
    def reset(self, seed: int) -> None: ...

    def act(self, observation: Any, mask: Any = None) -> Any:
        """It is given a mask only in a task that has them."""


def on_rows(player: Player, samples: Samples, rows: NDArray[np.intp]) -> NDArray[Any]:
    """Its answers at these rows, which are in order, when it takes one sample at a time."""
    answers: list[Any] = []
    player.reset(0)
    for start, length in zip(*samples.spans(rows), strict=True):
        if samples.lengths is not None:
            player.reset(0)
        answers += map(player.act, samples.features[start : start + length])
    return np.array(answers)[np.searchsorted(samples.whole(rows), rows)]


def in_episodes(
    original: Player, other: Player, env: Env, actions: Actions, limit: int, count: int
) -> dict[str, Any]:
    gaps, returns = list[NDArray[np.float64]](), []

    def both(*shown: Any) -> Any:
        action, own = original.act(*shown), other.act(*shown)
        if type(action) is int:
            gaps.append(np.array([abs(action - own)]))
        else:
            gaps.append(np.abs(actions.decision_of(action) - actions.decision_of(own)))
        return action

    def play(act: Any, seed: int) -> tuple[float, int]:
        original.reset(seed)
        other.reset(seed)
        return play_episode(env, act, seed, limit, actions.masked)

    for seed in episode_seeds(0, "test", count).tolist():
        total, length = play(both, seed)
        # Where every action was the same, the other's own episode is this one.
        returns.append([total, play(other.act, seed)[0] if np.any(gaps[-length:]) else total])
    means, slack = np.mean(returns, axis=0), np.zeros(actions.size)
    slack[len(actions.counts) :] = _SLACK * 2 * actions.ranges.radius
    return {
        "score": float(means[1]),
        "original_score": float(means[0]),
        "agreement": float(np.less_equal(gaps, slack).all(axis=1).mean()),
        "episodes": count,
    }
