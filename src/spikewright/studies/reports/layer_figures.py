"""The Q-learning paper's diagnostics of an agent."""

import numpy as np

from spikewright.agents.agent import AgentLike
from spikewright.agents.diagnostics.diagnosis import Diagnosis, LayerDiagnosis
from spikewright.studies.reports import marks
from spikewright.studies.reports.canvas import COLOURS, FAINT, Figure, panels, styled
from spikewright.training.diagnosis import diagnose

Source = AgentLike | Diagnosis

_BARS = {
    "Share of steps": {"p⁺": "positive", "p⁻": "negative"},
    "Entropy (bits)": {"Measured": "entropy", "Binary bound": "binary_entropy"},
    "d spike / d potential": {"Measured": "spike_derivative", "Surrogate": "expected_surrogate"},
}


@styled
def distributions(source: Source) -> Figure:
    """Each layer's input currents and membrane potentials, against Gaussians."""
    layers = _layers(source)
    figure, axes = panels(2 * len(layers), 2, height=1.9)
    for number, layer in enumerate(layers):
        pair = {"Input current": layer.currents, "Membrane potential": layer.potentials}
        for own, (name, fit) in zip(axes[2 * number :], pair.items(), strict=False):
            marks.draw_histogram(own, fit.edges, fit.density, fit.mean, fit.deviation)
            title = f"Layer {number + 1}: distance from the fit {fit.distance:.2f}"
            own.set(xlabel=name, title=title)
        if layer.predicted_means and layer.predicted_variances:
            moments = layer.predicted_means, layer.predicted_variances
            label = "Equation 12, over all steps"
            marks.draw_gaussians(own, fit.edges, *moments, "--", color=COLOURS[1], label=label)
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
        marks.count_along(own, "Step")
        own.set_ylabel(name)
    return figure


@styled
def layer_measures(source: Source) -> Figure:
    """Rates, entropy, gradient bias, isometry and the excitatory share, layer by layer."""
    layers, (figure, axes) = _layers(source), panels(6, height=2.6)
    for own, (name, fields) in zip(axes, _BARS.items(), strict=False):
        pair = {label: [getattr(each.spiking, x) for each in layers] for label, x in fields.items()}
        marks.draw_layer_bars(own, name, pair)
    for moment, name in enumerate(("Isometry, mean ϕ", "Isometry, variance φ")):
        spiking = [each.spiking.isometry[moment] for each in layers]
        relu = [each.relu_isometry[moment] for each in layers]
        marks.draw_layer_bars(axes[3 + moment], name, {"Spiking": spiking, "ReLU": relu})
    shares = [each.excitatory_shares for each in layers]
    median = {"color": COLOURS[0], "linewidth": 2}
    axes[5].boxplot(shares, widths=0.5, showfliers=False, medianprops=median)
    axes[5].set(xlabel="Layer", ylabel="Excitatory share in a field", ylim=(0, 1.05))
    return figure


def _layers(source: Source) -> list[LayerDiagnosis]:
    return (source if isinstance(source, Diagnosis) else diagnose(source)).layers
