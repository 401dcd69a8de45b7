"""Two forms of one agent on the same test episodes or rows, and how often they agree."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from spikewright.core.seeds import episode_seeds
from spikewright.model.spaces import Actions
from spikewright.tasks.episodes import Env, play_episode

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset


class Player(Protocol):
    def reset(self, seed: int) -> None: ...

    def act(self, observation: Any) -> Any: ...


def on_rows(
    original: Player, other: Player, data: "Dataset", rows: NDArray[np.intp]
) -> dict[str, Any]:
    """Classes are judged on these rows too, since a rare one has hardly any test rows."""
    rows = np.union1d(data.splits.test, rows)
    original.reset(0)
    ours, theirs = np.array(
        [(original.act(each), other.act(each)) for each in data.features[rows]]
    ).T
    truth, is_test = data.classes[rows], np.isin(rows, data.splits.test)
    classes = {}
    for place, label in enumerate(data.schema.labels):
        own = classes[label] = {"rows": int(np.sum(truth == place))}
        for whose, given in (("", theirs), ("original_", ours)):
            own[f"{whose}found"] = int(np.sum(truth[given == place] == place))
            own[f"{whose}false_alarms"] = int(np.sum(truth[given == place] != place))
    return {
        "score": float(np.mean((theirs == truth)[is_test])),
        "original_score": float(np.mean((ours == truth)[is_test])),
        "agreement": float(np.mean((ours == theirs)[is_test])),
        "rows": int(is_test.sum()),
        "classes": classes,
    }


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
