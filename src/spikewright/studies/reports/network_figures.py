"""An agent: its wiring, one of its decisions, and a classifier's mistakes."""

from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from numpy.typing import NDArray

from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.agents.diagnostics.decisions import Decision, busy_decision
from spikewright.agents.evaluation import evaluate
from spikewright.core.errors import SpikewrightError
from spikewright.model.layers import Sparse
from spikewright.studies.reports.canvas import (
    FAINT,
    NEGATIVE,
    POSITIVE,
    WIDTH,
    Figure,
    legend_below,
    panels,
    short,
    styled,
)
from spikewright.tasks.scores import Classification

_SYNAPSES, _NAMED, _RASTER_ROWS, _TRACES = 400, 40, 64, 6
_MARK = np.array([(-0.2, -0.4), (0.2, -0.4), (0.2, 0.4), (-0.2, 0.4)])


def graphs(agent: Agent) -> list[Sparse]:
    """The layers whose wiring is worth a drawing."""
    return [layer for layer in agent.network.layers if isinstance(layer, Sparse)]


@styled
def network(agent: AgentLike) -> Figure:
    """Each sparse layer, such as an evolved network. Only the strongest synapses are drawn."""
    design, layers = (agent := loaded(agent)).design, graphs(agent)
    if not layers:
        raise SpikewrightError("only an evolved network is drawn as a graph; use inspect")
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
    legend_below(figure)
    return figure


def _draw_graph(axes: Any, net: Sparse) -> NDArray[np.float64]:
    places, synapses = _layout(net), len(net.weights)
    strongest = np.argsort(np.abs(net.weights))[-_SYNAPSES:]
    usual = np.quantile(np.abs(net.weights), 0.95) if synapses else 1
    sizes = np.minimum(np.abs(net.weights) / usual, 1)
    for synapse in strongest:
        start, end, size = (
            places[net.pre[synapse]],
            places[net.post[synapse]],
            float(sizes[synapse]),
        )
        look = {
            "color": POSITIVE if net.weights[synapse] > 0 else NEGATIVE,
            "linewidth": 0.3 + 1.3 * size,
            "alpha": 0.12 + 0.7 * size,
        }
        if end[0] > start[0]:
            axes.plot(*zip(start, end, strict=True), linestyle="-", **look)
        elif (start == end).all():
            axes.scatter(
                start[0], start[1] - 0.02, 200, facecolors="none", edgecolors=look["color"]
            )
        else:
            axes.annotate(
                "",
                end,
                start,
                arrowprops={
                    "arrowstyle": "-|>",
                    "connectionstyle": "arc3,rad=0.3",
                    "shrinkB": 4,
                    **look,
                },
            )
    dots = np.full(net.size, 45.0)
    dots[: net.inputs] = min(45, 40_000 / net.inputs**2)
    axes.scatter(*places.T, dots, "white", edgecolors="#333333", linewidths=0.8, zorder=3)
    for label, colour in (("Excitatory", POSITIVE), ("Inhibitory", NEGATIVE)):
        axes.plot([], [], "-", color=colour, label=label)
    shown = f"the {_SYNAPSES} strongest of " * (synapses > _SYNAPSES)
    axes.set(
        title=f"{net.size} neurons, and {shown}{synapses} synapses",
        xlim=(-0.03, 1.03),
        ylim=(1, 0),
    )
    axes.axis("off")
    return places


@styled
def raster(source: AgentLike | Decision) -> Figure:
    """The spikes of one decision. Of a large layer, evenly spaced neurons are shown."""
    groups = _decision(source).groups
    heights = [min(each.shape[1], 24) + 3 for each in groups.values()]
    figure, axes = panels(
        len(groups),
        1,
        height=(0.7 + 0.055 * sum(heights)) / len(groups) + 0.1,
        sharex=True,
        height_ratios=heights,
    )
    for own, (name, spikes) in zip(axes, groups.items(), strict=True):
        shown = spikes[:, :: -(-spikes.shape[1] // _RASTER_ROWS)]
        for sign, colour, label in ((1, POSITIVE, "+1"), (-1, NEGATIVE, "\u22121")):
            steps, neurons = np.nonzero(shown * sign > 0)
            corners = np.column_stack([steps + 1, neurons])[:, None] + _MARK
            own.add_collection(
                PolyCollection(corners, color=colour, linewidth=0, label=f"Spike of {label}")
            )
        count = (
            f"{shown.shape[1]} of {spikes.shape[1]:,}"
            if shown.shape != spikes.shape
            else shown.shape[1]
        )
        own.set(
            ylim=(shown.shape[1] - 0.3, -0.7),
            xlim=(0.5, len(spikes) + 0.5),
            yticks=[],
        )
        own.set_ylabel(f"{name.capitalize()}\n({count})", rotation=0, ha="right", va="center")
    axes[-1].set_xlabel("Step")
    axes[-1].xaxis.get_major_locator().set_params(integer=True)
    if any((each < 0).any() for each in groups.values()):
        legend_below(figure)
    return figure


@styled
def potentials(source: AgentLike | Decision) -> Figure:
    """The state of the last neurons after each step of one decision, such as v and u."""
    decision = _decision(source)
    last, spikes = list(decision.groups.items())[-1]
    group = last.removesuffix("s").capitalize()
    figure, axes = panels(
        len(decision.states), 1, height=1.9 + 0.6 * (len(decision.states) == 1), sharex=True
    )
    steps = 1 + np.arange(len(spikes))
    names = ["Potential", "Adaptation", *(f"State {n + 1}" for n in range(2, len(axes)))]
    for own, states, name in zip(axes, decision.states, names, strict=False):
        for neuron, values in enumerate(states.T[:_TRACES]):
            own.plot(steps, values, label=f"{group}, neuron {neuron}")
        own.set_ylabel(name)
    # The reset hides a spike in the potential, so each is marked above.
    for neuron, (line, fired) in enumerate(zip(list(axes[0].lines), spikes.T, strict=False)):
        for marker, chosen in (("^", fired > 0), ("v", fired < 0)):
            axes[0].plot(
                steps[chosen],
                np.full(chosen.sum(), 1.04 + 0.055 * neuron),
                marker,
                markersize=3.5,
                color=line.get_color(),
                transform=axes[0].get_xaxis_transform(),
                clip_on=not chosen.any(),  # Unclipped, an empty line would crush the layout.
            )
    axes[-1].set_xlabel("Step")
    axes[-1].xaxis.get_major_locator().set_params(integer=True)
    legend_below(figure, 3)
    return figure


@styled
def confusion_matrix(source: AgentLike | Classification) -> Figure:
    """On the test rows. A cell's shade is its share of the true class."""
    result = source if isinstance(source, Classification) else evaluate(source)
    if not isinstance(result, Classification):
        raise SpikewrightError("only a classifier has a confusion matrix")
    counts, labels = np.array(result.confusion.counts), [short(each, 16) for each in result.labels]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    figure, (axes,) = panels(1, height=min(WIDTH, 2.4 + 0.28 * len(labels)))
    figure.set_layout_engine("compressed")
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, ax=axes, label="Share of the true class", shrink=0.8)
    if len(labels) <= _NAMED:
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(labels)), labels)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(
                column,
                row,
                counts[row, column],
                ha="center",
                va="center",
                color=colour,
                fontsize=min(9, 160 / len(labels)),
            )
    axes.set(xlabel="Predicted", ylabel="True")
    axes.spines[:].set(visible=True, color=FAINT)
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
        return list(table.labels)
    if actions.kind == "continuous":
        return [f"action {n} {way}" for n in range(actions.size) for way in ("down", "up")]
    heads = enumerate(zip(actions.starts, actions.counts, strict=True))
    return [
        f"action {f'{head}: ' * (actions.size > 1)}{start + n}"
        for head, (start, count) in heads
        for n in range(count)
    ]


def _name(axes: Any, places: NDArray[np.float64], names: list[str], side: int) -> None:
    """Each name stands beside its equal share of the neurons."""
    if len(names) <= _NAMED:
        for name, place in zip(names, places.reshape(len(names), -1, 2).mean(axis=1), strict=True):
            align = "right" if side < 0 else "left"
            axes.annotate(
                name[:32],
                place,
                (8 * side, 0),
                textcoords="offset points",
                ha=align,
                va="center",
                fontsize=8,
            )
