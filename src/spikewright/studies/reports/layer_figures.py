"""The Q-learning paper's diagnostics of an agent."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from spikewright.agents.agent import AgentLike
from spikewright.agents.diagnostics.diagnosis import Diagnosis, LayerDiagnosis
from spikewright.studies.reports.canvas import COLOURS, FAINT, Figure, legend_below, panels, styled
from spikewright.training.diagnosis import diagnose

Source = AgentLike | Diagnosis


@styled
def distributions(source: Source) -> Figure:
    """Each layer's input currents and membrane potentials, against Gaussians."""
    layers = _layers(source)
    figure, axes = panels(2 * len(layers), 2, height=1.9)
    for number, layer in enumerate(layers):
        pairs = {"Input current": layer.currents, "Membrane potential": layer.potentials}
        for own, (name, values) in zip(axes[2 * number :], pairs.items(), strict=False):
            own.stairs(values.density, values.edges, fill=True, color="#A9CCE3", label="Measured")
            places = np.linspace(values.edges[0], values.edges[-1], 200)
            _bell(
                own,
                places,
                [values.mean],
                [values.deviation**2],
                color=COLOURS[-1],
                linestyle="-",
                label="Fitted Gaussian",
            )
            own.set(
                xlabel=name,
                ylabel="Density",
                title=f"Layer {number + 1}: distance from the fit {values.distance:.2f}",
            )
        if layer.predicted_means and layer.predicted_variances:
            moments = layer.predicted_means, layer.predicted_variances
            _bell(
                own,
                places,
                *moments,
                color=COLOURS[1],
                linestyle="--",
                label="Equation 12, over all steps",
            )
    legend_below(figure)
    return figure


@styled
def membrane_moments(source: Source) -> Figure:
    """The potentials' mean and variance in each step, beside Equations 10 and 11."""
    figure, axes = panels(2, height=2.8)
    for number, layer in enumerate(_layers(source)):
        steps, colour = np.arange(1, len(layer.means) + 1), COLOURS[number % len(COLOURS)]
        pairs = (layer.means, layer.predicted_means), (layer.variances, layer.predicted_variances)
        for own, (measured, predicted) in zip(axes, pairs, strict=True):
            own.plot(steps, measured, "-", color=colour, label=f"Layer {number + 1}")
            if predicted:
                own.plot(steps, predicted, "--", color=colour, linewidth=1)
    if predicted:
        axes[-1].plot([], [], "--", color=FAINT, label="Predicted")
    for own, name in zip(axes, ("Mean potential", "Variance of the potential"), strict=True):
        own.set(xlabel="Step", ylabel=name)
        own.xaxis.get_major_locator().set_params(integer=True)
    legend_below(figure, 5)
    return figure


@styled
def layer_measures(source: Source) -> Figure:
    """Rates, entropy, gradient bias, isometry and the excitatory share, layer by layer."""
    layers = _layers(source)
    spiking, (figure, axes) = [layer.spiking for layer in layers], panels(6, height=2.6)
    _bars(
        axes[0],
        "Share of steps",
        {"p⁺": [s.positive for s in spiking], "p⁻": [s.negative for s in spiking]},
    )
    _bars(
        axes[1],
        "Entropy (bits)",
        {
            "Measured": [s.entropy for s in spiking],
            "Binary bound": [s.binary_entropy for s in spiking],
        },
    )
    _bars(
        axes[2],
        "d spike / d potential",
        {
            "Measured": [s.spike_derivative for s in spiking],
            "Surrogate": [s.expected_surrogate for s in spiking],
        },
    )
    for moment, name in enumerate(("Isometry, mean ϕ", "Isometry, variance φ")):
        pairs = {
            "Spiking": [s.isometry[moment] for s in spiking],
            "ReLU": [each.relu_isometry[moment] for each in layers],
        }
        _bars(axes[3 + moment], name, pairs)
    axes[5].boxplot(
        [each.excitatory_shares for each in layers],
        widths=0.5,
        showfliers=False,
        medianprops={"color": COLOURS[0], "linewidth": 2},
    )
    axes[5].set(xlabel="Layer", ylabel="Excitatory share in a field", ylim=(0, 1.05))
    return figure


def _layers(source: Source) -> list[LayerDiagnosis]:
    return (source if isinstance(source, Diagnosis) else diagnose(source)).layers


def _bell(
    axes: Any, places: Any, means: Sequence[float], variances: Sequence[float], **look: Any
) -> None:
    """An equal mixture of Gaussians."""
    if min(variances) > 0:
        curves = [
            NormalDist(mean, variance**0.5) for mean, variance in zip(means, variances, strict=True)
        ]
        axes.plot(places, [np.mean([curve.pdf(x) for curve in curves]) for x in places], **look)


def _bars(axes: Any, name: str, pairs: dict[str, list[float]]) -> None:
    for side, (label, values) in zip((-0.2, 0.2), pairs.items(), strict=True):
        layers = np.arange(1, len(values) + 1)
        axes.bar(layers + side, values, 0.38, label=label)
    axes.set(xlabel="Layer", ylabel=name, xticks=layers)
    axes.legend(
        ncols=2,
        loc="lower center",
        bbox_to_anchor=(0.45, 1),
        columnspacing=0.8,
        handlelength=1,
        handletextpad=0.4,
    )
