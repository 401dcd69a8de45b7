"""An agent's C, put together from parts: its encoder, each of its layers, and its decoder.

A kind of layer is the one file `templates/layers/KIND.jinja`. It sees `layer`, its number `n`, its
format `numbers`, and the signals `given` and `sent`. It asks for memory with `field`, hands on each
output that is not zero by calling `send`, and defines those of these functions that it needs:

    receive_layerN  takes an input that is not zero
    rest_layerN     starts an episode, or each decision unless state is carried
    flush_layerN    starts a decision in floating point if state is carried
    begin_layerN    starts every decision
    advance_layerN  takes one step
    finish_layerN   ends a decision
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export import c_text
from spikewright.agents.export.arithmetic import Fixed, Floating, bits_for, mantissa
from spikewright.agents.export.c_interface import FEATURE_BITS, Interface
from spikewright.agents.export.c_step import formula_of, step_function
from spikewright.engine.dispatch import fills_lanes
from spikewright.engine.population.layout import lay_out
from spikewright.engine.preprocessing import areas, mixing_of
from spikewright.model.decoders import FirstSpike
from spikewright.model.encoders import Poisson
from spikewright.model.formula import is_binary
from spikewright.model.scaling import FEATURE_LIMIT

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["c_string"] = c_text.string
_TEMPLATES.globals |= {
    **{f.__name__: f for f in (c_text.table, c_text.initialised, c_text.smallest, c_text.cleared)},
    **{f.__name__: f for f in (c_text.remark, mantissa, step_function, is_binary)},
    **{f.__name__: f for f in (fills_lanes, lay_out, areas, mixing_of)},
    "weight_bits": lambda weights: bits_for(float(np.abs(weights).max(initial=1e-9)), 16),
    "np": np,
    "limit": FEATURE_LIMIT,
}


class Signal(NamedTuple):
    """What one part sends the next. By default, spikes of -1, 0 or 1."""

    kind: str = "int"
    bits: int = 0
    is_constant: bool = False
    """Whether it is sent only once, for the whole window."""
    has_banks: bool = False
    """Whether a layer may instead read it from the encoder's banks of receptors."""

    @property
    def is_graded(self) -> bool:
        return self.kind != "int"


class Part(NamedTuple):
    name: str
    title: str
    given: Signal
    text: str

    def defines(self, stage: str) -> bool:
        return f"void {stage}_{self.name}(" in self.text


class Program:
    def __init__(
        self, agent: Agent, interface: Interface, prefix: str, peaks: list[float] | None = None
    ) -> None:
        """`peaks` are the largest values seen in each layer, which the integer C must hold."""
        design, layers = agent.design, agent.network.layers
        formats = [
            Fixed.holding(peaks[n], bool(layer.neuron)) if peaks else Floating()
            for n, layer in enumerate(layers)
        ]
        features = Fixed(FEATURE_BITS) if peaks else Floating()
        act = f"{prefix}_act({prefix}_state *agent, const {interface.kind} *observation"
        action = f"{interface.action_kind} *action"
        self._fields: list[tuple[int, str]] = []
        self._names: dict[str, Any] = {
            "agent": agent,
            "design": design,
            "io": interface,
            "schema": design.observations.table,
            "p": prefix,
            "P": prefix.upper(),
            "integer": bool(peaks),
            "real": features.kind,
            "features": features,
            "format": Fixed if peaks else lambda *_: Floating(),
            "field": self._field,
            "act": f"int {act})" if interface.returns_action else f"void {act}, {action})",
            "task": agent.source.task.replace("\\", "/").rpartition("/")[2],
            "is_poisson": isinstance(design.encoder, Poisson),
            "is_first_spike": isinstance(design.decoder, FirstSpike),
        }
        parts = self._parts(agent, features, formats)
        self.source = c_text.tidied(self.render("agent.c", parts=parts))
        # The widest come first, which leaves no padding between them.
        fields = [text for _, text in sorted(self._fields, key=lambda each: -each[0])]
        self.header = self.render("agent.h", fields=fields)

    def render(self, template: str, **names: Any) -> str:
        return _TEMPLATES.get_template(f"{template}.jinja").render(self._names | names)

    def _parts(self, agent: Agent, features: Floating, formats: Sequence[Floating]) -> list[Part]:
        design, layers, parts = agent.design, agent.network.layers, list[Part]()
        names = ["encoder", *(f"layer{n + 1}" for n in range(len(layers))), "decoder"]
        signals = [Signal()]

        def add(template: str, title: str, numbers: Floating, sent: Signal, **own: Any) -> None:
            n, given = len(parts), signals[-1]
            own |= {"n": n, "numbers": numbers, "given": given, "sent": sent}
            send = "".join(f"receive_{name}" for name in names[n + 1 : n + 2])
            parts.append(Part(names[n], title, given, self.render(template, send=send, **own)))
            signals.append(sent)

        banks = design.has_receptors
        levels = formats[0] if banks else features
        sent = Signal() if design.input_is_spikes else Signal(levels.kind, levels.bits, True)
        encoder = "encoders/receptors" if banks else "encoders/frames"
        add(encoder, "The encoder", levels, sent._replace(has_banks=banks))
        for n, (layer, numbers) in enumerate(zip(layers, formats, strict=True), 1):
            is_graded = not layer.neuron or formula_of(layer).is_graded
            sizes = (" x ".join(map(str, each)) for each in (layer.input_shape, layer.output_shape))
            title = f"Layer {n}, {layer.kind}: from {' to '.join(sizes)}."
            title += f" Its values have {numbers.bits} bits after the point." * bool(features.bits)
            sent = Signal(numbers.kind, numbers.bits) if is_graded else Signal()
            add(f"layers/{layer.kind}", title, numbers, sent, layer=layer)
        of_readout = "greedy" if design.actions.counts else "linear"
        decoder = "spikes" if design.decoder.reads_spikes else of_readout
        add(f"decoders/{decoder}", "The decoder", formats[-1], Signal())
        return parts

    def _field(self, kind: str, name: str, *sizes: int, note: str = "") -> str:
        """Add to the state, and give the way to it."""
        declaration = f"{kind} {name}{''.join(f'[{size}]' for size in sizes)};"
        width = int(re.sub(r"\D", "", kind) or 32)
        self._fields.append((width, declaration + f" /* {note}. */" * bool(note)))
        return f"agent->{name}"
