"""How well the integer C plays beside the original, and whether that is well enough."""

import copy
from typing import Any

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export.c_host import Compiled
from spikewright.agents.pruning import rows_of_each_class
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import episode_seeds
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.episodes import play_episode
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task

_EPISODES, _IMAGE_EPISODES, _JUDGED_ROWS = 200, 10, 20_000
_FEW = 10  # In a class with fewer rows found, even one counts.


def scores(agent: Agent, compiled: Compiled, task: Task, episodes: int | None) -> dict[str, Any]:
    """Both agents on the same test episodes or rows, and how often they agree on the original's."""
    if isinstance(task, TableTask):
        return _on_rows(copy.copy(agent), compiled, task)
    assert isinstance(task, EnvironmentTask)
    count = episodes or (_IMAGE_EPISODES if task.observations.picture else _EPISODES)
    return _in_episodes(copy.copy(agent), compiled, task, count)


def require_small_loss(figures: dict[str, Any], max_loss: float) -> None:
    for label, own in figures.get("classes", {}).items():
        found = own["original_found"]
        # One row on a boundary can fall either way, which says nothing of the arithmetic.
        slack = float(max_loss > 0 and found >= _FEW)
        alarms = own["false_alarms"] - own["original_false_alarms"]
        if found - own["found"] > max(max_loss * found, slack):
            loss = f"finds {own['found']} of the {own['rows']} rows of {label!r:.40}"
            raise _refusal(f"{loss} and the original {found}", max_loss)
        if alarms > max(max_loss * own["rows"], slack):
            loss = f"takes {own['false_alarms']} other rows for {label!r:.40}"
            raise _refusal(f"{loss} and the original {own['original_false_alarms']}", max_loss)
    score, original = figures["score"], figures["original_score"]
    if original - score > max_loss * abs(original):
        cure = "check with more --episodes" if "episodes" in figures else "leave out --integer"
        raise _refusal(f"scores {score:.4g} and the original {original:.4g}", max_loss, cure)


def _refusal(loss: str, max_loss: float, cure: str = "leave out --integer") -> SpikewrightError:
    return SpikewrightError(
        f"the integer agent {loss}, a loss of over {max_loss:.1%}; {cure}, or add --accept-loss"
    )


def _on_rows(original: Agent, compiled: Compiled, task: TableTask) -> dict[str, Any]:
    """Classes are judged on rows of every split, since a rare one has hardly any test rows."""
    data = task.data
    others = rows_of_each_class(task, np.arange(len(data.classes)), _JUDGED_ROWS)
    rows = np.union1d(data.splits.test, others)
    original.reset(0)
    ours, theirs = np.array(
        [(original.act(each), compiled.act(each)) for each in data.features[rows]]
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


def _in_episodes(
    original: Agent, compiled: Compiled, task: EnvironmentTask, count: int
) -> dict[str, Any]:
    gaps, returns = list[float](), []

    def both(observation: Any) -> Any:
        action, own = original.act(observation), compiled.act(observation)
        gap = action - own if type(action) is int else np.abs(action.astype(float) - own).max()
        gaps.append(abs(gap))
        return action

    def play(act: Any, seed: int) -> tuple[float, int]:
        original.reset(seed)
        compiled.reset(seed)
        return play_episode(task.env, act, seed, task.limit)

    for seed in episode_seeds(0, "test", count).tolist():
        total, length = play(both, seed)
        # Where every action was the same, the C's own episode is this one.
        returns.append([total, play(compiled.act, seed)[0] if any(gaps[-length:]) else total])
    means = np.mean(returns, axis=0)
    slack = 1e-3 * np.subtract(task.actions.high, task.actions.low).max(initial=0)
    return {
        "score": float(means[1]),
        "original_score": float(means[0]),
        "agreement": float(np.mean(np.less_equal(gaps, slack))),
        "episodes": count,
    }
