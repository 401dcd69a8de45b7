"""What each layer's weights act on in play, so that they can be fitted again by least squares."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from spikewright.agents.activity import records
from spikewright.agents.agent import Agent
from spikewright.model.design import Design
from spikewright.model.layers import Convolution, Layer, Readout, Sparse
from spikewright.model.state import LayerRecord
from spikewright.tasks.task import Watched

Matrix = NDArray[np.float64]

_SAMPLES = 4000  # About the most that a layer keeps.
_USUAL_MEMORY = 0.5  # Of a neuron that carries its state, from one decision to the next.
_RIDGE = 0.01  # As a share of an input's mean variance.


def layer_inputs(agent: Agent, watched: Watched) -> list[Matrix]:
    """For each layer [sample, column of its `matrix_of`], as its neurons feel it over a decision.

    A convolution's samples are patches. A sparse layer has a column for each neuron, and its bias.
    """
    design, layers = agent.design, agent.network.layers
    decisions = sum(len(observations) for _, observations in watched)
    rng = np.random.default_rng(0)
    found: list[list[Matrix]] = [[] for _ in layers]
    for episode in watched:
        parts: list[list[Matrix]] = [[] for _ in layers]
        for record in records(agent, [episode]):
            for layer, own, part in zip(layers, record.layers, parts, strict=True):
                part.append(_felt(design, layer, own, math.ceil(_SAMPLES / decisions), rng))
        for layer, part, samples in zip(layers, parts, found, strict=True):
            samples.append(_smoothed(np.concatenate(part), _memory(design, layer)))
    joined = map(np.concatenate, found)
    return [each[:: max(len(each) // _SAMPLES, 1)] for each in joined]


def matrix_of(layer: Layer) -> Matrix:
    """For each neuron or filter: its weights, any recurrent ones, and its bias."""
    rows = len(layer.bias)
    return np.hstack([e.reshape(rows, -1) for e in (*layer.all_weights, layer.bias)], dtype=float)


def with_matrix(layer: Layer, matrix: Matrix) -> Layer:
    numbers, inputs = matrix.astype(np.float32), layer.weights[0].size
    return replace(
        layer,
        weights=numbers[:, :inputs].reshape(layer.weights.shape).copy(),
        recurrent=None if layer.recurrent is None else numbers[:, inputs:-1].copy(),
        bias=numbers[:, -1].copy(),
    )


def refitted(inputs: Matrix, matrix: Matrix, currents: Matrix) -> Matrix:
    """`matrix`, moved so that it gives about these currents[sample, row]. Its zeros stay."""
    errors, matrix = currents - inputs @ matrix.T, matrix.copy()
    alike: dict[bytes, list[int]] = {}
    for row, weights in enumerate(matrix):
        alike.setdefault((weights[:-1] != 0).tobytes(), []).append(row)
    for rows in alike.values():
        columns = np.append(np.flatnonzero(matrix[rows[0], :-1]), -1)
        matrix[np.ix_(np.array(rows), columns)] += _regression(
            inputs[:, columns], errors[:, rows]
        ).T
    return matrix


def centred(inputs: Matrix) -> Matrix:
    """Without the bias's column, and without what a bias can stand in for."""
    return np.asarray(inputs[:, :-1] - inputs[:, -1:] * per_bias(inputs, inputs[:, :-1]))


def per_bias(inputs: Matrix, currents: Matrix) -> Matrix:
    """[1, column]: the bias that comes nearest to each column of `currents`."""
    constant = inputs[:, -1:]
    return np.asarray(constant.T @ currents / max(float(np.square(constant).sum()), 1e-30))


def damped_products(values: Matrix, inputs: int | None = None) -> Matrix:
    """The products of its columns, with a ridge that makes them safe to invert."""
    products = values.T @ values
    ridge = _RIDGE * np.trace(products) / max(inputs or len(products), 1)
    return np.asarray(products + (ridge + 1e-9) * np.eye(len(products)))


def _regression(inputs: Matrix, targets: Matrix) -> Matrix:
    """[column, target], by ridge regression that leaves the bias free."""
    varying = centred(inputs)
    samples, columns = varying.shape
    if columns <= samples:
        weights = np.linalg.solve(damped_products(varying), varying.T @ targets)
    else:  # The same, from the smaller system.
        weights = varying.T @ np.linalg.solve(damped_products(varying.T, columns), targets)
    return np.vstack([weights, per_bias(inputs, targets - inputs[:, :-1] @ weights)])


def _felt(
    design: Design, layer: Layer, record: LayerRecord, patches: int, rng: np.random.Generator
) -> Matrix:
    of_spike, of_bias = _responses(design, layer)

    def over_window(sent: NDArray[Any]) -> NDArray[Any]:
        steps = of_spike if sent.shape[1] > 1 else of_spike.sum(keepdims=True)
        return np.asarray(np.einsum("ds...,s->d...", sent, steps.astype(np.float32)))

    felt = [over_window(e) for e in (record.presynaptic, record.recurrent) if e is not None]
    if isinstance(layer, Convolution):
        felt = [_patches(layer, felt[0], patches, rng)]
    columns = [each.reshape(len(each), -1) for each in felt]
    return np.hstack([*columns, np.full((len(felt[0]), 1), of_bias)], dtype=float)


def _responses(design: Design, layer: Layer) -> tuple[Matrix, float]:
    """What an input in each step, and the bias, add to a readout or to a neuron's mean current."""
    steps = design.window
    left = np.arange(steps)[::-1]
    if isinstance(layer, Sparse):
        decay = layer.neuron.synaptic_decay
        lasting = np.ones(steps) if design.carry_state else 1 - decay ** (left + 1.0)
        return lasting / (1 - decay) / steps, 1.0
    if not isinstance(layer, Readout):
        return np.full(steps, 1 / steps), 1.0
    if layer.decay is None:
        return np.ones(steps), steps
    decay = float(layer.decay.mean(dtype=float))
    response = (1 - decay) * decay**left
    return response, float(response.sum())


def _memory(design: Design, layer: Layer) -> float:
    """The share of one decision's input that is still felt in the next."""
    if not design.carry_state or isinstance(layer, Sparse | Convolution):
        return 0.0
    if isinstance(layer, Readout):
        return 0.0 if layer.decay is None else float(layer.decay.mean(dtype=float)) ** design.window
    return _USUAL_MEMORY**design.window


def _smoothed(samples: Matrix, memory: float) -> Matrix:
    for sample in range(1, len(samples) if memory else 0):
        samples[sample] += memory * samples[sample - 1]
    return samples


def _patches(
    layer: Convolution, images: NDArray[Any], count: int, rng: np.random.Generator
) -> NDArray[Any]:
    """So many of each image, from random places."""
    padded = np.zeros((len(images), *layer.padded_shape), np.float32)
    padded[layer.inside] = images.reshape(-1, *layer.input_shape)
    seen = sliding_window_view(padded, layer.weights.shape[2:], axis=(2, 3))
    image = np.repeat(np.arange(len(images)), count)
    row, column = (layer.stride * rng.integers(size, size=len(image)) for size in layer.shape[1:])
    return np.asarray(seen[image, :, row, column])
