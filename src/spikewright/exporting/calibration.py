"""What the integer C needs to know of an agent in play, and how well it then plays."""

import copy
from typing import Any, NamedTuple

import numpy as np

from spikewright.agent import Agent
from spikewright.diagnostics import probe
from spikewright.evaluation.activity import observe
from spikewright.exporting.c_host import Compiled
from spikewright.layers import FeedForward
from spikewright.seeds import episode_seeds
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.episodes import play_episode
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task

_DECISIONS_PER_EPISODE, _PROBED_EVERY, _PATCHES = 500, 10, 64
_EPISODES, _IMAGE_EPISODES = 200, 10


class Calibration(NamedTuple):
    observations: list[Any]
    peaks: list[float]
    """For each layer, the largest current or state."""


def calibrate(agent: Agent, task: Task) -> Calibration:
    design, network, rng = agent.design, agent.network, np.random.default_rng(0)
    observations: list[Any] = []
    peaks = np.full(
        len(getattr(network, "layers", [0])), max(map(abs, design.neuron.parameters().values()))
    )

    def note(controller: Any, observation: Any) -> None:
        observations.append(copy.deepcopy(observation))
        if not isinstance(network, FeedForward):
            # The decoder adds up a group's potentials, and its spikes over the window.
            decoded = (
                controller.states()[0] * design.group,
                controller.spikes() * design.group * design.window,
            )
            seen = *controller.currents(), *controller.states(), *decoded
            peaks[0] = max(peaks[0], *(np.abs(each).max() for each in seen))
        elif len(observations) % _PROBED_EVERY == 1:
            signals, (*spiking, readout) = controller.signals(), network.layers
            for number, layer in enumerate(spiking):
                trace = probe.trace(
                    design.neuron,
                    layer,
                    probe.patches(signals[number], layer, _PATCHES, rng),
                    design.window,
                )
                peaks[number] = max(
                    peaks[number], *(np.abs(each).max() for each in [trace.currents, *trace.states])
                )
            values = readout.weights @ signals[-1].sum(axis=0).ravel()
            peaks[-1] = max(
                peaks[-1], np.abs(values).max(), np.abs(readout.bias).max() * design.window
            )

    observe(agent, task, note, limit=_DECISIONS_PER_EPISODE)
    return Calibration(observations, peaks.tolist())


def scores(agent: Agent, compiled: Compiled, task: Task, episodes: int | None) -> dict[str, Any]:
    """Both agents on the same test episodes or rows, and how often they agree on the original's."""
    original, gaps = copy.copy(agent), list[float]()

    def both(observation: Any) -> Any:
        action, own = original.act(observation), compiled.act(observation)
        gap = action - own if type(action) is int else np.abs(action.astype(float) - own).max()
        gaps.append(abs(gap))
        return action

    if isinstance(task, TableTask):
        rows, hits = task.data.splits.test, []
        for row, truth in zip(task.data.features[rows], task.data.classes[rows], strict=True):
            hits.append([both(row) == truth, compiled.raw_action[0] == truth])
        means, played = np.mean(hits, axis=0), {"rows": len(rows)}
    else:
        assert isinstance(task, EnvironmentTask)
        count = episodes or (_IMAGE_EPISODES if task.observations.picture else _EPISODES)

        def play(act: Any, seed: int) -> tuple[float, int]:
            original.reset(seed)
            compiled.reset(seed)
            return play_episode(task.env, act, seed, task.limit)

        returns = []
        for seed in episode_seeds(0, "test", count).tolist():
            total, length = play(both, seed)
            # Where every action was the same, the C's own episode is this one.
            returns.append([total, play(compiled.act, seed)[0] if any(gaps[-length:]) else total])
        means, played = np.mean(returns, axis=0), {"episodes": count}
    slack = 1e-3 * np.subtract(task.actions.high, task.actions.low).max(initial=0)
    return {
        "score": float(means[1]),
        "original_score": float(means[0]),
        "agreement": float(np.mean(np.less_equal(gaps, slack))),
        **played,
    }
