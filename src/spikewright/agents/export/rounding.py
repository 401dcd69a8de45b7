"""Tuning an agent for 8-bit weights: each rounding error is made up for by the weights to come.

It is the error feedback of GPTQ, with the bias taking what is left on average.
"""

from dataclasses import replace

import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export.generator.trimming import trimmed
from spikewright.agents.export.generator.values import exponent
from spikewright.agents.export.generator.weight_tables import LARGEST_BYTE, row_scales
from spikewright.agents.layer_inputs import (
    Matrix,
    centred,
    damped_products,
    layer_inputs,
    matrix_of,
    per_bias,
    with_matrix,
)
from spikewright.engine.network import Network
from spikewright.model.layers import Layer, Sparse
from spikewright.tasks.task import Watched

_BLOCK = 512  # Weights that make up for each other. The work grows with its square.


def tuned_for_bytes(agent: Agent, watched: Watched) -> Agent:
    """With weights that the C's tables hold as they are, and about the same currents as before."""
    agent = replace(agent, network=Network(trimmed(agent)))
    layers = [
        _sparse(layer, inputs) if isinstance(layer, Sparse) else _dense(layer, inputs)
        for layer, inputs in zip(agent.network.layers, layer_inputs(agent, watched), strict=True)
    ]
    return replace(agent, network=Network(layers))


def _dense(layer: Layer, inputs: Matrix) -> Layer:
    matrix, first = matrix_of(layer), 0
    for table in layer.all_weights:  # Recurrent weights have scales of their own.
        columns = first + np.arange(table[0].size)
        first += len(columns)
        weights = matrix[:, columns]
        scales = row_scales(np.abs(weights), LARGEST_BYTE)
        largest = np.abs(weights).max(axis=1)
        for block in np.split(columns, range(_BLOCK, len(columns), _BLOCK)):
            own = np.append(block, -1)
            matrix[:, own] = _rounded(inputs[:, own], matrix[:, own], scales, largest)
    return with_matrix(layer, matrix)


def _sparse(layer: Sparse, inputs: Matrix) -> Layer:
    weights, bias = layer.weights.copy(), layer.bias.copy()
    largest = np.abs(weights).max(initial=0)
    scale = 2.0 ** exponent(float(largest) / LARGEST_BYTE)
    for neuron in np.unique(layer.post):
        own = np.flatnonzero(layer.post == neuron)
        row = np.append(weights[own], bias[neuron]).astype(float)
        heard = inputs[:, np.append(layer.pre[own], -1)]
        (row,) = _rounded(heard, row[None], np.array([scale]), np.array([largest]))
        weights[own] = row[:-1]
        if neuron >= layer.inputs:
            bias[neuron] = row[-1]
    return replace(layer, weights=weights, bias=bias)


def _rounded(inputs: Matrix, matrix: Matrix, scales: Matrix, largest: Matrix) -> Matrix:
    """Rows of weights and a bias. Zeros stay, and so do the `largest`, which set the `scales`."""
    original = matrix[:, :-1]
    stays = (original == 0) | (np.abs(original) == largest[:, None])
    most = np.floor(largest / scales)
    feedback = np.linalg.cholesky(np.linalg.inv(damped_products(centred(inputs)))).T
    weights = original.copy()
    for column in range(weights.shape[1]):
        nearest = np.rint(weights[:, column] / scales).clip(-most, most)
        as_it_was = np.rint(original[:, column] / scales)
        rounded = scales * np.where(stays[:, column], as_it_was, nearest)
        error = (weights[:, column] - rounded) / feedback[column, column]
        weights[:, column + 1 :] -= np.outer(error, feedback[column, column + 1 :])
        weights[:, column] = rounded
    bias = matrix[:, -1:] + per_bias(inputs, inputs[:, :-1] @ (original - weights).T).T
    return np.hstack([np.where(stays, original, weights), bias])
