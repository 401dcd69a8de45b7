"""Filling in the C templates for an agent."""

import math
import re
from types import SimpleNamespace
from typing import Any

import jinja2
import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export import arithmetic, c_text
from spikewright.agents.export.arithmetic import Fixed, Floating, bits_for, quantised, step_function
from spikewright.agents.export.c_interface import FEATURE_BITS, Interface
from spikewright.engine.network import Network
from spikewright.engine.population import layout as circuit
from spikewright.engine.population.decision import FEATURE_LIMIT
from spikewright.engine.preprocessing import areas, mixing_of
from spikewright.model.encoders import Bernoulli, Poisson
from spikewright.model.formula import formula
from spikewright.model.layers import FeedForward, kernel_size

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["c_string"] = c_text.string
_TEMPLATES.globals |= {
    **{name: getattr(c_text, name) for name in ("table", "initialised", "smallest", "remark")},
    "quantised": arithmetic.quantised,
    "np": np,
    "limit": FEATURE_LIMIT,
}


class Program:
    def __init__(
        self, agent: Agent, interface: Interface, prefix: str, peaks: list[float] | None = None
    ) -> None:
        """`peaks` are the largest values seen in each layer, which the integer C must hold."""
        design, network, integer = agent.design, agent.network, peaks is not None
        self._names: dict[str, Any] = {
            "agent": agent,
            "design": design,
            "io": interface,
            "p": prefix,
            "P": prefix.upper(),
            "integer": integer,
            "real": "int32_t" if integer else "float",
            "features": Fixed(FEATURE_BITS) if integer else Floating(),
            "task": agent.source.task.replace("\\", "/").rpartition("/")[2],
        }
        if isinstance(network, FeedForward):
            self._names |= _deep(agent, network, interface, peaks)
        else:
            self._names |= _recurrent(agent, network, peaks)

    def header(self) -> str:
        return self.render("agent.h")

    def source(self) -> str:
        body = self.render("deep.c" if self._names["design"].is_deep else "recurrent.c")
        return self.render("agent.c", body=body, uses=lambda name: f"{name}(" in body)

    def render(self, template: str, **names: Any) -> str:
        text = _TEMPLATES.get_template(f"{template}.jinja").render(self._names | names)
        return re.sub(r"\n{3,}", "\n\n", text)


def _recurrent(agent: Agent, network: Network, peaks: list[float] | None) -> dict[str, Any]:
    """The cells and their order are the engine's, so that every sum rounds as it does there."""
    design = agent.design
    wired, step = circuit.wire(agent.evolved()), formula(design.neuron)
    cells, cell_of = wired.tissue.size, wired.neuron_cells.astype(int)
    kept = np.flatnonzero((network.weights != 0) & (cell_of[network.post] < cells))
    kept = kept[np.argsort(network.pre[kept], kind="stable")]
    neuron_of = np.zeros(cells + 1, int)
    neuron_of[cell_of] = np.arange(network.neurons)
    weights: Any = network.weights[kept]
    bias = network.bias[neuron_of[:cells]]
    numbers = (
        Floating() if peaks is None else Fixed.holding(max(*peaks, np.abs(weights).max(initial=0)))
    )
    if isinstance(numbers, Fixed):
        bits = min(numbers.bits, bits_for(float(np.abs(weights).max(initial=1e-9)), 16))
        weights, unit = quantised(weights, bits), 1 << (numbers.bits - bits)
    return _receptors(wired.coding, numbers) | {
        "numbers": numbers,
        "step": step_function("step", step, numbers),
        "graded": step.is_graded,
        "coding": wired.coding,
        "cells": cells,
        "sources": min(wired.tissue.sources, cells - 1),
        "cell_of": cell_of[: design.inputs],
        "neuron_of": neuron_of[:cells],
        "first": np.searchsorted(network.pre[kept], np.arange(network.neurons + 1)),
        "targets": cell_of[network.post[kept]],
        "weights": weights,
        "weight_unit": unit if isinstance(numbers, Fixed) else 1,
        "bias": bias,
        "is_random": wired.coding.random_ties,
    }


def _receptors(coding: circuit.Coding, numbers: Floating) -> dict[str, Any]:
    """The active input neuron's `response` to x, a current or a delay, and the tables it reads."""
    integer, tables = isinstance(numbers, Fixed), []
    columns = coding.receptors.T.astype(float).reshape(6, -1, coding.bank)
    if coding.longest_delay < 0:
        x, (bases, slopes) = "magnitude(x)", columns[[circuit.BASE, circuit.SLOPE]]
        slopes = slopes * 2.0 ** (getattr(numbers, "bits", FEATURE_BITS) - FEATURE_BITS)
    else:
        x, (bases, slopes) = "x", columns[[circuit.DELAY, circuit.DELAY_SLOPE]]
        numbers = Fixed(FEATURE_BITS) if integer else numbers

    def entry(name: str, values: Any, kind: Floating) -> str:
        if (values == values[0, 0]).all():
            return kind.number(values[0, 0])
        is_shared = (values == values[0]).all()
        tables.append(kind.table(name, values[0] if is_shared else values))
        return f"{name}[{'member' if is_shared else 'feature * BANK + member'}]"

    if integer:
        shift = arithmetic.mantissa(np.abs(slopes).max())[1]
        rise = f"times({x}, {entry('SLOPE', slopes, Fixed(shift))}, {shift})"
    else:
        rise = f"{x} * {entry('SLOPE', slopes, numbers)}"
    return {
        "response": numbers.add(entry("BASE", bases, numbers), rise),
        "response_tables": tables if coding.longest_delay else [],
        "floors": columns[circuit.FLOOR],
        "may_idle": (columns[circuit.FLOOR][:, 0] > -FEATURE_LIMIT).any(),
    }


def _deep(
    agent: Agent, network: FeedForward, interface: Interface, peaks: list[float] | None
) -> dict[str, Any]:
    design, drawn = agent.design, isinstance(agent.design.encoder, Bernoulli)
    layers, graded, given_bits = [], not drawn, 0 if drawn else FEATURE_BITS
    for number, (layer, shape, sent) in enumerate(
        zip(network.layers, network.shapes, network.shapes[1:], strict=False), 1
    ):
        size = kernel_size(shape, layer.weights.shape)
        # [row, column, channel, neuron], so that the weights of one spike lie together.
        weights = layer.weights.reshape(sent[0], shape[0], *size).transpose(2, 3, 1, 0)
        own = SimpleNamespace(
            number=number,
            shape=shape,
            sent=sent,
            size=size,
            stride=layer.stride,
            neurons=math.prod(sent),
            weights=weights,
            bias=layer.bias,
            takes_numbers=graded,
            numbers=Floating(),
            sum_kind="float",
        )
        if peaks is not None:
            bits = min(bits_for(float(np.abs(weights).max(initial=1e-9)), 16), 30)
            own.numbers, own.weights = Fixed.holding(peaks[number - 1]), quantised(weights, bits)
            own.unit = 2.0 ** (own.numbers.bits - bits - given_bits)
            spikes = weights[..., 0].size * (1 if layer.neuron else design.window)
            own.sum_kind = "int64_t" if graded or spikes >= 2**16 else "int32_t"
            own.cut = max(0, 1 - math.frexp(own.unit)[1])  # So that a wide sum fits in 32 bits.
        if layer.neuron:
            step = formula(layer.neuron)
            own.step = step_function(f"step{number}", step, own.numbers)
            graded = own.graded = step.is_graded
            given_bits = getattr(own.numbers, "bits", 0) * graded
        layers.append(own)
    epsilon = getattr(design.decoder, "epsilon", 0.0)
    names = {"layers": layers, "drawn": drawn, "poisson": isinstance(design.encoder, Poisson)}
    if picture := interface.picture:
        sides = map(areas, picture.layout[1:3], design.frame_shape[1:])
        names |= {"areas": list(sides), "mixing": mixing_of(picture, design.frames)}
    return names | {"epsilon": epsilon, "is_random": drawn or epsilon > 0}
