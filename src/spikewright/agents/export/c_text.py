"""Pieces of C source. Whatever a user wrote passes through `string` or `remark`."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    if low >= 0 and high < 2**16:  # A wider unsigned one would make what it meets unsigned.
        return f"{np.min_scalar_type(high).name}_t"
    return f"{np.min_scalar_type(min(low, -high - 1)).name}_t"


def width(kind: str) -> int:
    """In bytes."""
    return int(re.sub(r"\D", "", kind) or 32) // 8


def bits_for(peak: float) -> int:
    """The most bits after the point that leave room for `peak` in an int32_t."""
    return 31 - math.frexp(peak * (1 + 2**-14))[1]


def quantised(values: Any, bits: Any) -> NDArray[np.int64]:
    whole = np.rint(np.ldexp(np.asarray(values, float), bits))
    return np.asarray(np.fmin(np.fmax(whole, -INT_MAX), INT_MAX), np.int64)


def table(name: str, values: Any, kind: str | None = None, is_public: bool = False) -> str:
    """A constant array. One of the file's own stays in flash, and is for `READ`."""
    flat = np.ravel(values)
    kind = kind or smallest(flat)
    declaration = f"const {kind} {name}[{len(flat)}]"
    return initialised(
        declaration if is_public else f"static {declaration} IN_FLASH", _spelt(kind, flat)
    )


@dataclass
class Table:
    """An array of numbers or, if its columns have names, of structures."""

    name: str
    columns: dict[str, tuple[str, NDArray[Any]]]
    """The type and the values of each."""

    def column(self, label: str, kind: str, values: NDArray[Any]) -> str:
        """The name of one with these values, which is added if need be."""
        for name, (own, others) in self.columns.items():
            if own == kind and np.array_equal(values, others):
                return name
        # The number also keeps a user's word from being one of C's.
        name = f"{label}{len(self.columns)}"
        self.columns[name] = kind, values
        return name

    @property
    def size(self) -> int:
        """In bytes."""
        rows = len(next(iter(self.columns.values()))[1])
        return rows * padded([(width(kind), 1) for kind, _ in self.columns.values()])

    def text(self) -> str:
        if "" in self.columns:
            kind, values = self.columns[""]
            return table(self.name, values, kind)
        columns = sorted(self.columns.items(), key=lambda each: -width(each[1][0]))
        fields = "".join(f"    {kind} {name};\n" for name, (kind, _) in columns)
        rows = [
            f"{{{', '.join(row)}}}" for row in zip(*(_spelt(*e) for _, e in columns), strict=True)
        ]
        return initialised(
            f"static const struct {{\n{fields}}} {self.name}[{len(rows)}] IN_FLASH", rows
        )


def padded(fields: list[tuple[int, int]]) -> int:
    """The bytes of a structure, from each field's width and count. The widest come first."""
    widest = max(each for each, _ in fields)
    return widest * math.ceil(sum(each * count for each, count in fields) / widest)


def _spelt(kind: str, values: NDArray[Any]) -> Iterable[str]:
    spellings: dict[str, Any] = {
        "float": single,
        "double": float.__repr__,
        "uint32_t": "0x{:08X}".format,
    }
    return map(spellings.get(kind, str), values.tolist())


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


def tidied(source: str) -> str:
    """Without unused functions, tables or parameters, so that no part need ask what others use."""
    uses = names(source)
    needed = re.sub(_STATIC, lambda m: m[0] * (uses[m["name"]] > 1), source, flags=re.M | re.S)
    if needed != source:
        return tidied(needed)
    return re.sub(r"\n{3,}", "\n\n", re.sub(_FUNCTION, _voided, source, flags=re.S))


def _voided(function: re.Match[str]) -> str:
    given, uses = re.findall(r"(\w+)(?:,|$)", function["parameters"]), names(function["body"])
    idle = "".join(f"\n    (void){name};" for name in given if not uses[name])
    return function[0].replace("{", "{" + idle, 1)


def names(code: str) -> Counter[str]:
    return Counter(re.findall(r"\b[A-Za-z_]\w*", without_comments(code)))


def without_comments(code: str) -> str:
    """Or strings."""
    return re.sub(f'{_COMMENT}|"[^"]*"', "", code, flags=re.S).strip()


def bodies(source: str) -> dict[str, str]:
    """Of its static functions, by name."""
    found = re.finditer(_STATIC, source, flags=re.M | re.S)
    return {each["name"]: each["body"] for each in found if each["body"]}
