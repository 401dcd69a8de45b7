"""Fitting a classifier's probabilities."""

import dataclasses

from spikewright import classifying
from spikewright.agent import Agent
from spikewright.tasks.table import TableTask

_CALIBRATED_ROWS = 10_000


def calibrated(agent: Agent, task: TableTask) -> Agent:
    """With the sharpness that fits the training rows."""
    rows, weights = task.sample(_CALIBRATED_ROWS, 0)
    evidence = task.evidence(agent.evolved(), rows)[0]
    sharpness, _ = classifying.best_sharpness(evidence, task.data.classes[rows], weights)
    return dataclasses.replace(agent, sharpness=sharpness)
