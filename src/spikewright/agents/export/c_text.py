"""Pieces of C source. Whatever a user wrote passes through `string` or `remark`."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

INT_MAX = 2**31 - 1


def string(text: str) -> str:
    """In UTF-8. Octal escapes have a fixed length, and leave no trigraph."""
    plain = re.compile(r"[\w .,:=()+-]", re.ASCII)
    return (
        '"'
        + "".join(
            chr(b) if plain.match(chr(b)) else f"\\{b:03o}"
            for b in text.encode(errors="replace")[:1000]
        )
        + '"'
    )


def remark(text: str) -> str:
    """For inside a comment."""
    return re.sub(r"[^\w .,:=()+-]", "_", text, flags=re.ASCII)[:200]


def single(value: Any) -> str:
    number = np.float32(value)
    return f"{number!s}f" if np.isfinite(number) else "-FLT_MAX" if number < 0 else "FLT_MAX"


def smallest(values: Any) -> str:
    """The narrowest integer type that holds them."""
    low, high = (int(np.min(values, initial=0)), int(np.max(values, initial=0)))
    if low >= 0:
        return f"{np.min_scalar_type(high).name}_t"
    return f"{np.min_scalar_type(min(low, -high - 1)).name}_t"


def table(name: str, values: Any, kind: str | None = None, linkage: str = "static ") -> str:
    """A constant array. C has no empty one, so that gets a zero."""
    flat = np.ravel(values) if len(values) else np.zeros(1, int)
    kind = kind or smallest(flat)
    spell = {"float": single, "double": lambda value: repr(float(value))}.get(kind, str)
    return initialised(f"{linkage}const {kind} {name}[{len(flat)}]", map(spell, flat.tolist()))


def initialised(declaration: str, entries: Iterable[str]) -> str:
    lines = [""]
    for entry in entries:
        if len(lines[-1]) + len(entry) > 92:
            lines.append("")
        lines[-1] += f"{entry}, "
    if len(lines) == 1 and len(declaration) + len(lines[0]) < 94:
        return f"{declaration} = {{{lines[0].removesuffix(', ')}}};"
    return (
        f"{declaration} = {{\n{textwrap.indent(chr(10).join(map(str.rstrip, lines)), '    ')}\n}};"
    )
