"""Pieces of C source. Whatever a user wrote passes through `string` or `remark`."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

INT_MAX = 2**31 - 1

_COMMENT = r"/\*(?:(?!\*/).)*\*/"
_FUNCTION = r"\((?P<parameters>[^()]*)\)\n\{(?P<body>.*?)\n\}"
_STATIC = rf"^(?:{_COMMENT}\n)?static [\w ]+ (?P<name>\w+)(?:\[[^;]*;|{_FUNCTION})\n"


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
    body = "".join(f"    {line.rstrip()}\n" for line in lines)
    return f"{declaration} = {{\n{body}}};"


def cleared(array: str, length: int) -> str:
    return f"    for (int32_t i = 0; i < {length}; i++)\n        {array}[i] = 0;"


def tidied(source: str) -> str:
    """Without unused functions, tables or parameters, so that no part need ask what others use."""
    uses = _names(source)
    needed = re.sub(_STATIC, lambda m: m[0] * (uses[m["name"]] > 1), source, flags=re.M | re.S)
    if needed != source:
        return tidied(needed)
    return re.sub(r"\n{3,}", "\n\n", re.sub(_FUNCTION, _voided, source, flags=re.S))


def _voided(function: re.Match[str]) -> str:
    names, uses = re.findall(r"(\w+)(?:,|$)", function["parameters"]), _names(function["body"])
    idle = "".join(f"\n    (void){name};" for name in names if not uses[name])
    return function[0].replace("{", "{" + idle, 1)


def _names(code: str) -> Counter[str]:
    return Counter(
        re.findall(r"\b[A-Za-z_]\w*", re.sub(f'{_COMMENT}|"[^"]*"', "", code, flags=re.S))
    )
