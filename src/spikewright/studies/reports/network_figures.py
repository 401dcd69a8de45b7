"""An agent: its wiring, one of its decisions, and its mistakes on a table."""

from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from numpy.typing import NDArray

from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.agents.diagnostics.decisions import Decision, busy_decision
from spikewright.agents.evaluation import evaluate
from spikewright.core.errors import SpikewrightError
from spikewright.model.layers import Sparse
from spikewright.studies.reports import canvas
from spikewright.studies.reports.canvas import NEGATIVE, POSITIVE, Figure, panels, styled
from spikewright.studies.reports.marks import count_along
from spikewright.tasks.scores import Classification, Regression

_SYNAPSES, _NAMED, _RASTER_ROWS, _TRACES = 400, 40, 64, 6
_ARROW = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.3", "shrinkB": 4}
_MARK = np.array([(-0.2, -0.4), (0.2, -0.4), (0.2, 0.4), (-0.2, 0.4)])


def graphs(agent: Agent) -> list[Sparse]:
    """The layers whose wiring is worth a drawing."""
    return [layer for layer in agent.network.layers if isinstance(layer, Sparse)]


@styled
def network(agent: AgentLike) -> Figure:
    """Each sparse layer, such as an evolved network. Only the strongest synapses are drawn."""
    design, layers = (agent := loaded(agent)).design, graphs(agent)
    if not layers:
        raise SpikewrightError("only a sparse (evolved) layer is drawn as a graph; use inspect")
    table, features = design.observations.table, design.observations.size
    height = float(np.clip(1.6 + 0.2 * max(features, design.outputs), 3.4, 9))
    figure, axes = panels(len(layers), 1, height=height)
    for own, layer in zip(axes, layers, strict=True):
        places = _draw_graph(own, layer)
        if layer is agent.network.layers[0] and layer.inputs % features == 0:
            names = table.features if table else [f"feature {n}" for n in range(features)]
            _name(own, places[layer.groups["inputs"]], names, -1)
        if layer is agent.network.layers[-1]:
            _name(own, places[layer.groups["outputs"]], _output_names(agent), 1)
    return figure


def _draw_graph(axes: Any, net: Sparse) -> NDArray[np.float64]:
    places, synapses = _layout(net), len(net.weights)
    strongest = np.argsort(np.abs(net.weights))[-_SYNAPSES:]
    usual = np.quantile(np.abs(net.weights), 0.95) if synapses else 1
    sizes = np.minimum(np.abs(net.weights) / usual, 1).tolist()
    for synapse in strongest:
        start, end, size = places[net.pre[synapse]], places[net.post[synapse]], sizes[synapse]
        colour = POSITIVE if net.weights[synapse] > 0 else NEGATIVE
        look = {"color": colour, "linewidth": 0.3 + 1.3 * size, "alpha": 0.12 + 0.7 * size}
        if end[0] > start[0]:
            axes.plot(*zip(start, end, strict=True), linestyle="-", **look)
        elif (start == end).all():
            axes.scatter(start[0], start[1] - 0.02, 200, facecolors="none", edgecolors=colour)
        else:
            axes.annotate("", end, start, arrowprops=_ARROW | look)
    dots = np.full(net.size, 45.0)
    dots[: net.inputs] = min(45, 40_000 / net.inputs**2)
    axes.scatter(*places.T, dots, "white", edgecolors=canvas.INK, linewidths=0.8, zorder=3)
    for label, colour in (("Excitatory", POSITIVE), ("Inhibitory", NEGATIVE)):
        axes.plot([], [], "-", color=colour, label=label)
    shown = f"the {_SYNAPSES} strongest of " * (synapses > _SYNAPSES)
    axes.set_title(f"{net.size} neurons, and {shown}{synapses} synapses")
    axes.set(xlim=(-0.03, 1.03), ylim=(1, 0))
    axes.axis("off")
    return places


@styled
def raster(source: AgentLike | Decision) -> Figure:
    """The spikes of one decision. Of a large layer, evenly spaced neurons are shown."""
    groups = _decision(source).groups
    heights = [min(each.shape[1], 24) + 3 for each in groups.values()]
    height = (0.7 + 0.055 * sum(heights)) / len(groups) + 0.1
    figure, axes = panels(len(groups), 1, height, sharex=True, height_ratios=heights)
    is_signed = any((each < 0).any() for each in groups.values())
    for own, (name, spikes) in zip(axes, groups.items(), strict=True):
        shown = spikes[:, :: -(-spikes.shape[1] // _RASTER_ROWS)]
        for sign, colour, text in ((1, POSITIVE, "+1"), (-1, NEGATIVE, "\u22121")):
            steps, neurons = np.nonzero(shown * sign > 0)
            corners = np.column_stack([steps + 1, neurons])[:, None] + _MARK
            label = f"Spike of {text}" if is_signed else None
            own.add_collection(PolyCollection(corners, color=colour, linewidth=0, label=label))
        count = f"{shown.shape[1]}" + f" of {spikes.shape[1]:,}" * (shown.shape != spikes.shape)
        own.set(ylim=(shown.shape[1] - 0.3, -0.7), xlim=(0.5, len(spikes) + 0.5), yticks=[])
        own.set_ylabel(f"{name.capitalize()}\n({count})", rotation=0, ha="right", va="center")
    count_along(axes[-1], "Step")
    return figure


@styled
def potentials(source: AgentLike | Decision) -> Figure:
    """The state of the last neurons after each step of one decision, such as v and u."""
    decision = _decision(source)
    last, spikes = list(decision.groups.items())[-1]
    group = last.removesuffix("s").capitalize()
    count = len(decision.states)
    figure, axes = panels(count, 1, height=2.5 if count == 1 else 1.9, sharex=True)
    steps = 1 + np.arange(len(spikes))
    names = ["Potential", "Adaptation", *(f"State {n + 1}" for n in range(2, count))]
    for own, states, name in zip(axes, decision.states, names, strict=False):
        for neuron, values in enumerate(states.T[:_TRACES]):
            own.plot(steps, values, label=f"{group}, neuron {neuron}")
        own.set_ylabel(name)
    # The reset hides a spike in the potential, so each is marked above.
    above = axes[0].get_xaxis_transform()
    for neuron, (line, fired) in enumerate(zip(list(axes[0].lines), spikes.T, strict=False)):
        look = {"markersize": 3.5, "color": line.get_color(), "transform": above}
        for marker, chosen in (("^", fired > 0), ("v", fired < 0)):
            if chosen.any():  # Unclipped, an empty line would crush the layout.
                heights = np.full(chosen.sum(), 1.04 + 0.055 * neuron)
                axes[0].plot(steps[chosen], heights, marker, clip_on=False, **look)
    count_along(axes[-1], "Step")
    return figure


@styled
def confusion_matrix(source: AgentLike | Classification) -> Figure:
    """On the test rows. A cell's shade is its share of the true class."""
    result = source if isinstance(source, Classification) else evaluate(source)
    if not isinstance(result, Classification):
        raise SpikewrightError("only a classifier has a confusion matrix")
    counts = np.array(result.confusion.counts)
    labels = [canvas.short(each, 16) for each in result.labels]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    figure, (axes,) = panels(1, height=min(canvas.WIDTH, 2.4 + 0.28 * len(labels)))
    figure.set_layout_engine("compressed")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, ax=axes, label="Share of the true class", shrink=0.8)
    if len(labels) <= _NAMED:
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(labels)), labels)
        look = {"ha": "center", "va": "center", "fontsize": min(9, 160 / len(labels))}
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], color=colour, **look)
    axes.set(xlabel="Predicted", ylabel="True")
    axes.spines[:].set(visible=True, color=canvas.FAINT)
    return figure


@styled
def predictions(source: AgentLike | Regression) -> Figure:
    """A numeric target on the test rows, or on a thousand of them: predicted against true."""
    result = source if isinstance(source, Regression) else evaluate(source)
    if not isinstance(result, Regression):
        raise SpikewrightError("only an agent that predicts a number has this figure")
    pairs, name = np.array(result.pairs), canvas.short(result.target, 40)
    figure, (axes,) = panels(1, height=4.2)
    ends = [pairs.min(), pairs.max()]
    axes.plot(ends, ends, color=canvas.FAINT, linestyle="-", zorder=0)
    axes.scatter(*pairs.T, 12, POSITIVE, alpha=0.6, linewidths=0)
    errors = f"R² {result.score:.3f}, mean error {result.errors.mean_absolute_error:.3g}"
    axes.set(xlabel=f"True {name}", ylabel=f"Predicted {name}", title=errors, aspect="equal")
    return figure


def _decision(source: AgentLike | Decision) -> Decision:
    return source if isinstance(source, Decision) else busy_decision(source)


def _layout(net: Sparse) -> NDArray[np.float64]:
    """[neuron, x or y]. A hidden neuron stands as far right as its shortest way from the inputs."""
    inputs, first_hidden = net.inputs, net.ports
    depth = np.where(np.arange(net.size) < inputs, 0, -1)
    while (new := net.post[(depth[net.pre] == depth.max()) & (depth[net.post] < 0)]).size:
        depth[new] = depth.max() + 1
    depth[first_hidden:] = depth[first_hidden:].clip(min=1)
    depth[inputs:first_hidden] = depth[first_hidden:].max(initial=0) + 1
    places = np.column_stack([depth / max(depth.max(), 1), np.zeros(net.size)])
    for column in np.unique(depth):
        own = depth == column
        places[own, 1] = (np.arange(own.sum()) + 0.5) / own.sum()
    return places


def _output_names(agent: Agent) -> list[str]:
    actions, table = agent.design.actions, agent.design.observations.table
    if table:
        return list(table.labels or [table.target])
    numbers = range(len(actions.counts), actions.size)
    heads = enumerate(zip(actions.starts, actions.counts, strict=True))
    return [
        f"action {f'{head}: ' * (actions.size > 1)}{start + n}"
        for head, (start, count) in heads
        for n in range(count)
    ] + [f"action {entry} {way}" for entry in numbers for way in ("down", "up")]


def _name(axes: Any, places: NDArray[np.float64], names: list[str], side: int) -> None:
    """Each name stands beside its equal share of the neurons."""
    look = {"ha": "right" if side < 0 else "left", "va": "center", "fontsize": 8}
    if len(names) <= _NAMED:
        for name, place in zip(names, places.reshape(len(names), -1, 2).mean(axis=1), strict=True):
            axes.annotate(name[:32], place, (8 * side, 0), textcoords="offset points", **look)
