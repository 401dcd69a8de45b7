"""What the Q-learning paper's claims need of one run."""

import dataclasses
from typing import Any

import numpy as np

from spikewright.agents.diagnostics.diagnosis import LayerDiagnosis
from spikewright.agents.evaluation import evaluate
from spikewright.model.decoders import Greedy
from spikewright.studies.reproduction.protocol import Row
from spikewright.tasks.scores import Evaluation
from spikewright.training.diagnosis import diagnose
from spikewright.training.run.folder import Run

_POINTS = 25
_THRESHOLDS = ("threshold", "negative_threshold")


def measure(run: Run) -> Row:
    """Nothing, for a run whose metrics follow no layers."""
    if not (blocks := [each for each in run.metrics if "layers" in each]):
        return {}
    row, design = _of_training(blocks), run.agent.design
    layers = diagnose(run).layers if design.neuron.spiking else []
    row |= _of_spikes(layers) if layers else {}
    if design.observations.kind == "screen":
        row["returns"], row["random_returns"] = (_test_games(run, each) for each in (False, True))
        row["layers"] = list(map(_for_figures, layers))
    return {name: value for name, value in row.items() if value is not None}


def _test_games(run: Run, at_random: bool) -> list[float]:
    agent, experiment = run.agent, run.experiment
    if at_random:
        design = agent.design.model_copy(update={"decoder": Greedy(epsilon=1.0)})
        agent = dataclasses.replace(agent, design=design)
    test = evaluate(agent, experiment.method.test_episodes, experiment.seed)
    assert isinstance(test, Evaluation)
    return list(map(float, test.returns))


def _of_training(blocks: list[Row]) -> Row:
    series = {
        name: [each[name] for each in blocks] for name in ("steps", "return", "gradient_norm")
    }
    for name in _THRESHOLDS:
        series[name] = [_mean([layer.get(name) for layer in each["layers"]]) for each in blocks]
    norms = series["gradient_norm"]
    spans = np.array_split(np.arange(len(blocks)), min(_POINTS, len(blocks)))
    return {
        "early_return": _mean(series["return"][: 1 + len(blocks) // 3]),
        "gradient_norm": _mean(norms),
        "gradient_norm_range": max(norms) / max(min(norms), 1e-12),
        **{name: series[name][-1] for name in _THRESHOLDS},
        "history": {
            name: [_mean([own[n] for n in span]) for span in spans] for name, own in series.items()
        },
    }


def _of_spikes(layers: list[LayerDiagnosis]) -> Row:
    spiking = [layer.spiking for layer in layers]
    firing = [(each, rate) for each in spiking if (rate := each.positive + each.negative)]
    shares = [each.positive / rate for each, rate in firing]
    biases = [
        abs(s.expected_surrogate / s.spike_derivative - 1) for s in spiking if s.spike_derivative
    ]
    return {
        "gradient_bias": _mean(biases),
        "spike_derivative": _mean([each.spike_derivative for each in spiking]),
        "positive_share": _mean(shares),
        "least_positive_share": min(shares, default=None),
        "entropy_gain": _mean([(s.entropy - s.binary_entropy) / rate for s, rate in firing]),
        "isometry_lead": min(each.spiking.isometry[0] - each.relu_isometry[0] for each in layers),
        "first_current_distance": layers[0].currents.distance,
        "current_distance": _mean([layer.currents.distance for layer in layers[1:]]),
        "potential_distance": _mean([layer.potentials.distance for layer in layers]),
    }


def _for_figures(layer: LayerDiagnosis) -> Row:
    currents = layer.currents
    return {
        "mean": currents.mean,
        "deviation": currents.deviation,
        "range": [currents.edges[0], currents.edges[-1]],
        "density": currents.density,
        "positive": layer.spiking.positive,
        "negative": layer.spiking.negative,
    }


def _mean(values: list[Any]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
