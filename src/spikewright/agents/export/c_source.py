"""An agent's C: the generator's statements, within the templates' headers and helpers."""

from functools import cached_property
from typing import Any

import jinja2
import numpy as np

from spikewright.agents.agent import Agent
from spikewright.agents.export import c_text
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.generator.decision import Ranges, write_decision
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.footprint import Footprint

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["c_string"] = c_text.string
_TEMPLATES.globals |= {
    **{f.__name__: f for f in (c_text.table, c_text.initialised, c_text.remark, c_text.single)},
    "np": np,
}
_TABLES = "TABLES_GO_HERE;"


class Program:
    def __init__(
        self, agent: Agent, interface: Interface, prefix: str, ranges: Ranges | None = None
    ) -> None:
        """It is in floating point, unless there are `ranges` for integers to hold."""
        act = f"{prefix}_act({prefix}_state *agent, const {interface.kind} *observation"
        action = f"{interface.action_kind} *action"
        self._names: dict[str, Any] = {
            "agent": agent,
            "design": agent.design,
            "io": interface,
            "schema": agent.design.observations.table,
            "p": prefix,
            "P": prefix.upper(),
            "integer": bool(ranges),
            "spans": interface.spans(ranges.features) if ranges else [],
            "real": "int32_t" if ranges else "float",
            "act": f"int {act})" if interface.returns_action else f"void {act}, {action})",
            "task": agent.source.task.replace("\\", "/").rpartition("/")[2],
        }
        self._code = write_decision(agent, interface, prefix, ranges)
        self._helpers = self.render("functions", cap=Fixed.cap)
        self.footprint = Footprint.of(self._code, c_text.bodies(self._helpers), bool(ranges))

    @cached_property
    def header(self) -> str:
        # The widest come first, which leaves no padding between them.
        fields = [text for _, _, text in sorted(self._code.fields, key=lambda each: -each[0])]
        return self.render("agent.h", fields=fields, footprint=self.footprint)

    @cached_property
    def source(self) -> str:
        """The tables, which may be millions of numbers, go in after the tidying."""
        own = {"code": self._code, "helpers": self._helpers, "tables": _TABLES}
        ahead, _, behind = c_text.tidied(self.render("agent.c", **own)).rpartition(f"{_TABLES}\n\n")
        return ahead + "".join(f"{each.text()}\n\n" for each in self._code.tables.values()) + behind

    def render(self, template: str, **names: Any) -> str:
        return _TEMPLATES.get_template(f"{template}.jinja").render(self._names | names)


def footprint_of(agent: Agent) -> Footprint:
    """That of its C in floating point, which needs no task to write."""
    return Program(agent, Interface(agent), "agent").footprint
