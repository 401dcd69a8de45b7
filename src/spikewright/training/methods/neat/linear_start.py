"""A first network for a table: a linear read-out of the input neurons' spikes.

Evolution would need thousands of generations to find what one regression finds. It is left to
suit those weights to the output neurons' dynamics, and to add what is not linear.
"""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.dispatch import decide_rows
from spikewright.engine.network import Population
from spikewright.engine.population.coding import Encoding
from spikewright.model.calibration import best_temperature
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.task import Task

_FITTED_VALUES, _LEAST_ROWS, _TRIED_ROWS = 2**22, 2000, 512
_FARTHEST, _LEVELS = 8.0, 128  # Scaled values are rounded to so many levels in a unit.
# What is tried, in the neuron's own scale: the spread of the outputs' currents, and their mean.
_SPREADS, _MEANS = 2.0 ** np.arange(-2, 4), np.array([0.0, 0.5, 1.0, 2.0])


class Start(NamedTuple):
    weights: NDArray[np.float64]
    """[input neuron, output neuron]"""
    bias: NDArray[np.float64]
    inverse_temperature: float
    loss: float


def linear_start(design: Design, scaling: Scaling, task: Task, has_bias: bool, seed: int) -> Start:
    count = max(_LEAST_ROWS, _FITTED_VALUES // design.inputs)
    features, rows, truth, weights = task.sample(count, seed)
    currents = _delivered(design, (features[rows] - scaling.center) * scaling.gain)
    slopes, offsets = _regression(currents, truth, weights, design)
    currents = currents.reshape(len(rows), -1)
    slopes, offsets = _levelled(currents, slopes, offsets)
    logits = currents @ slopes + offsets
    unit = design.neuron.scale.current / (logits.std() or 1.0)
    slopes, offsets = (np.repeat(each * unit, design.group, axis=-1) for each in (slopes, offsets))

    spreads, means = (each.reshape(-1, 1) for each in np.meshgrid(_SPREADS, _MEANS))
    biases = (spreads * offsets + means * design.neuron.scale.current) * has_bias
    pre, post = np.indices(slopes.shape).reshape(2, -1)
    trials = Population.sparse(
        design,
        pre,
        post + design.inputs,
        (spreads * slopes.ravel()).astype(np.float32),
        np.pad(biases, ((0, 0), (design.inputs, 0))).astype(np.float32),
        Scaling(*(np.tile(each, (len(spreads), 1)) for each in scaling)),
    )
    _, rows, truth, weights = task.sample(_TRIED_ROWS, seed)
    evidence = decide_rows(trials, features, rows, graded=True, share=task.share_out)
    fits = [best_temperature(own, truth, weights) for own in evidence]
    best = int(np.argmax([fit for _, fit in fits]))
    return Start(spreads[best] * slopes, biases[best], fits[best][0], -fits[best][1])


def _levelled(
    currents: NDArray[np.float32], slopes: NDArray[np.float64], offsets: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Neurons have a narrow range, so take from all classes alike what makes the leaders' vary."""
    from sklearn.linear_model import Ridge

    logits = currents @ slopes + offsets
    contested = np.sort(logits, axis=1)[:, -2:].mean(axis=1)
    common = Ridge(float(currents.var(axis=0).sum()) or 1.0).fit(currents, contested)
    return slopes - common.coef_[:, None], offsets - common.intercept_


def _delivered(design: Design, scaled: NDArray[np.float64]) -> NDArray[np.float32]:
    """[row, feature, neuron of its bank]: the mean current that it gives through a weight of 1."""
    neuron, window = design.neuron, design.window
    values, decay = np.nan_to_num(scaled).clip(-_FARTHEST, _FARTHEST), neuron.synaptic_decay
    encode = Encoding(design, Scaling(np.zeros(values.shape[1]), np.ones(values.shape[1])))
    active, _, onsets = encode(values).reshape(3, *values.shape, -1)
    if design.input_is_spikes:
        steps_left = np.maximum(window - onsets.max(axis=-1).astype(float), 0)
        sent = (1 - decay**steps_left) / (1 - decay)
    else:
        currents = encode(np.rint(values * _LEVELS) / _LEVELS)[1].reshape(active.shape)
        levels, level_of = np.unique(currents.sum(axis=-1), return_inverse=True)
        sent = neuron.count_spikes(levels.astype(float), window)[level_of] / (1 - decay)
    return np.asarray(active * (sent[..., None] / window), np.float32)


def _regression(
    currents: NDArray[np.float32],
    truth: NDArray[np.intp],
    weights: NDArray[np.float64],
    design: Design,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Logistic slopes[input neuron, class] and offsets. A ramp across a bank is penalised least,
    and the more so the fewer rows there are for each feature.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    bank, classes = design.encoder.bank, design.actions.joint
    bent = float(np.clip(0.05 * (len(currents) / currents.shape[1]) ** 0.5, 0.15, 2))
    basis = np.column_stack([np.linspace(-1, 1, bank) if bank > 1 else [1], bent * np.eye(bank)])
    terms = currents @ basis.astype(np.float32)
    center = terms.mean(axis=0)
    terms -= center
    spreads = terms[..., 0].std(axis=0)
    unit = float(np.median(spreads[spreads > 0])) if spreads.any() else 1.0
    terms /= unit
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Evolution goes on from there.
        model = LogisticRegression(max_iter=200).fit(
            terms.reshape(len(terms), -1), truth, sample_weight=weights * len(weights)
        )
    slopes, offsets = np.zeros((center.size, classes)), np.zeros(classes)
    # With two classes there is one column, for the second.
    seen = model.classes_[-len(model.coef_) :]
    slopes[:, seen], offsets[seen] = model.coef_.T / unit, model.intercept_
    offsets -= center.ravel() @ slopes
    slopes = (basis @ slopes.reshape(*center.shape, classes)).reshape(-1, classes)
    return slopes - slopes.mean(axis=1, keepdims=True), offsets - offsets.mean()
