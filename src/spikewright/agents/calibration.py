"""Fitting a classifier's probabilities."""

import dataclasses

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.engine import classifying
from spikewright.engine.classifying import Floats
from spikewright.tasks.table import Rows, TableTask

_CALIBRATED_ROWS = 10_000
_BALANCED = 0.9  # The smallest class, as a share of the largest.


def calibrated(agent: Agent, task: TableTask) -> Agent:
    """Fitted to the training rows at the classes' real frequencies, whatever `balance` was."""
    data, rows = task.data, task.sample(_CALIBRATED_ROWS, 0)[0]
    evidence, truth = task.evidence(agent.evolved(), rows)[0], data.classes[rows]
    seen = np.concatenate([data.splits.train, data.splits.validation])
    sizes = np.bincount(data.classes[seen], minlength=len(evidence))
    weights = sizes[truth] / np.bincount(truth)[truth]
    weights /= weights.sum()
    sharpness, _ = classifying.best_sharpness(evidence, truth, weights)
    offsets = None  # So that among balanced classes the likeliest is the one that is chosen.
    if sizes.min() < _BALANCED * sizes.max():
        sharpness, *fitted = _fit(evidence, truth, weights, sharpness).tolist()
        offsets = tuple(fitted)
    return dataclasses.replace(agent, sharpness=sharpness, offsets=offsets)


def _fit(evidence: Floats, truth: Rows, weights: Floats, sharpness: float) -> Floats:
    """The sharpness and then each class's offset, on labels that are softened by one row."""
    from scipy.optimize import minimize

    doubt, classes = 1 / (len(truth) + 2), len(evidence)
    wanted = (1 - doubt) * (np.arange(classes)[:, None] == truth) + doubt / classes

    def loss(point: Floats) -> tuple[float, Floats]:
        logs = classifying.log_probabilities(evidence * point[0] + point[1:, None], 1.0)
        errors = (np.exp(logs) - wanted) * weights
        slopes = np.append((errors * evidence).sum(), errors.sum(axis=1))
        return -float((wanted * logs * weights).sum()), slopes

    start, bounds = np.append(sharpness, np.zeros(classes)), [(1e-4, 16), *[(-50, 50)] * classes]
    return np.asarray(minimize(loss, start, jac=True, bounds=bounds, tol=1e-10).x)
