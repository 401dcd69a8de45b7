"""What the C needs of a chip, counted from its statements with no compiler."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from spikewright.agents.export.c_text import names, padded
from spikewright.agents.export.generator.code import Code
from spikewright.agents.export.generator.statements import operations

# Fitted to what gcc 12 makes of the benchmarks' agents at -Os, for a Cortex-M3 or M4F.
_BYTES_PER_OPERATION = {"int32_t": 4.5, "float": 5.7}
_OTHER_CODE, _FRAMES = 100, 64


@dataclass(frozen=True)
class Footprint:
    constant_bytes: int
    state_bytes: int
    flash_bytes: int
    """An estimate, with the code."""
    ram_bytes: int
    """An estimate, with the stack."""
    operations: int
    """Arithmetic and comparisons in one decision, at most."""

    @classmethod
    def of(cls, code: Code, helpers: Mapping[str, str], is_integer: bool) -> Self:
        calls: dict[str, int] = {}
        for name, text in helpers.items():
            calls[name] = operations(text.partition("#else")[0], calls)
        bodies = [body for _, body in code.functions.values()]
        text = "\n".join(each.text() for each in (*bodies, code.act, code.reset))
        written = operations(text, calls) + text.count(" = ")
        for name, body in zip(code.functions, bodies, strict=True):
            calls[name] = body.worst_case(calls)
        constants = sum(each.size for each in code.tables.values())
        state = padded([(width, count) for width, count, _ in code.fields])
        instructions = written * _BYTES_PER_OPERATION["int32_t" if is_integer else "float"]
        used = names(text)
        stack = _FRAMES + sum(size for name, size in code.locals.items() if used[name])
        flash = constants + int(round(instructions + _OTHER_CODE, -1))
        return cls(constants, state, flash, state + stack, code.act.worst_case(calls))

    def summary(self) -> dict[str, int]:
        return {
            "flash_estimate_bytes": self.flash_bytes,
            "ram_estimate_bytes": self.ram_bytes,
            "worst_case_operations": self.operations,
        }
