"""Small tables of recordings, and agents with known weights for them."""

from pathlib import Path

import numpy as np
import pandas as pd

import spikewright as sw
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.source import Source
from spikewright.tasks.table import TableTask


def takes(people=10, each=6):
    """Slow or quick waves of 12 to 40 samples. Each person's takes are numbered from 1."""
    rng, parts = np.random.default_rng(0), []
    for number in range(people * each):
        step, quick = np.arange(rng.integers(12, 41)), number % 2
        wave = np.sin(step * (0.3 + quick) + rng.uniform(0, 6))
        own = {
            "who": "abcdefghijklmnopqrst"[number // each],
            "clip": number,
            "nth": number % each + 1,
        }
        x, y = (wave.round(3), rng.normal(quick, 1, len(step)).round(3))
        parts.append(
            pd.DataFrame(
                {**own, "time": step / 50, "x": x, "y": y, "kind": ["slow", "quick"][quick]}
            )
        )
    return pd.concat(parts, ignore_index=True)


def clips(**more):
    return takes().drop(columns=["who", "nth"]).assign(**more)


def task_for(table, target="kind", **options):
    table.to_csv("t.csv", index=False)
    options = sw.Table(edition=2, **options)
    return TableTask.read(
        Source(task=str(Path("t.csv").absolute()), target=target, table=options), 0, 1
    )


def agent_with(task, layers, scaling=None):
    design = Design(
        observations=task.observations,
        actions=task.actions,
        neuron=layers[0].neuron,
        encoder="direct",
        decoder="linear" if task.observations.table.is_numeric else "greedy",
        window=1,
        carry_state=task.observations.table.has_recordings,
    )
    scaling = scaling or task.scaling("learned", 0)
    return sw.Agent(design, scaling, sw.Network(layers), task.source, seen_rows=task.seen_rows)


def remembering(task):
    """Random weights, on neurons whose state matters."""
    rng, outputs = np.random.default_rng(1), len(task.observations.table.labels) or 1
    first, second = (
        rng.normal(0, 0.4, shape).astype(np.float32)
        for shape in ((24, task.observations.size), (outputs, 24))
    )
    second -= second.mean(axis=1, keepdims=True)
    hidden = sw.Dense(first, np.full(24, 0.3, np.float32), sw.LIF())
    return agent_with(task, [hidden, sw.Readout(second / 8, np.zeros(outputs, np.float32))])


def linear(task, weights, offset):
    """It answers features @ weights + offset, as the difference of two rectifiers."""
    (low,), (high,) = task.actions.low, task.actions.high
    middle, half, size = (low + high) / 2, (high - low) / 2, len(weights)
    hidden = sw.Dense(
        np.float32([weights, np.negative(weights)]), np.zeros(2, np.float32), sw.ReLU()
    )
    readout = sw.Readout(
        np.float32([[1 / half, -1 / half]]), np.float32([(offset - middle) / half])
    )
    return agent_with(task, [hidden, readout], Scaling(np.zeros(size), np.ones(size)))


def streamed(agent, samples):
    """Its action at each, through the public interface."""
    agent.reset(0)
    return [agent.act(each) for each in samples]
