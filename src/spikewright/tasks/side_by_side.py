"""Two forms of one agent on the same test episodes or rows, and how often they agree."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds
from spikewright.model.spaces import Actions
from spikewright.tasks.episodes import Env, play_episode
from spikewright.tasks.samples import Samples


class Player(Protocol):
    def reset(self, seed: int) -> None: ...

    def act(self, observation: Any) -> Any: ...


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
    original: Player, other: Player, env: Env, limit: int, count: int
) -> dict[str, Any]:
    gaps, returns = list[float](), []

    def both(observation: Any) -> Any:
        action, own = original.act(observation), other.act(observation)
        gap = action - own if type(action) is int else np.abs(action.astype(float) - own).max()
        gaps.append(abs(gap))
        return action

    def play(act: Any, seed: int) -> tuple[float, int]:
        original.reset(seed)
        other.reset(seed)
        return play_episode(env, act, seed, limit)

    for seed in episode_seeds(0, "test", count).tolist():
        total, length = play(both, seed)
        # Where every action was the same, the other's own episode is this one.
        returns.append([total, play(other.act, seed)[0] if any(gaps[-length:]) else total])
    means, actions = np.mean(returns, axis=0), Actions.of(env.action_space)
    slack = 1e-3 * np.subtract(actions.high, actions.low).max(initial=0)
    return {
        "score": float(means[1]),
        "original_score": float(means[0]),
        "agreement": float(np.mean(np.less_equal(gaps, slack))),
        "episodes": count,
    }
