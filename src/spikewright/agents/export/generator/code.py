"""Where the parts of an agent write their statements, their variables and their tables.

A part is described once. `each` then either repeats its statements with the numbers filled in, or
puts them in a loop with the numbers in a table.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.c_text import Table, names, smallest, width
from spikewright.agents.export.generator.statements import Block

Place = int | str
"""In an array: a number, or an expression in the variables of loops."""


def affine(place: Place, times: int = 1, plus: Place = 0) -> Place:
    if isinstance(place, int):
        return place * times + plus if isinstance(plus, int) else affine(plus, 1, place * times)
    if times != 1:
        place = f"({place}) * {times}" if " " in place else f"{place} * {times}"
    return f"{place} + {plus}".replace("+ -", "- ") if plus else place


class Code:
    def __init__(self, is_unrolled: bool, state_type: str = "") -> None:
        self.is_unrolled = is_unrolled
        self.part = ""
        """Which is being written. Its tables are named after it."""
        self.now: Place = 0
        """The step of the window."""
        self.act = Block()
        self.reset = Block()
        self.functions: dict[str, tuple[str, Block]] = {}
        """The parameters and the body of each that `act` calls."""
        self.tables: dict[str, Table] = {}
        self.fields: list[tuple[int, int, str]] = []
        """Of the state: the bytes of an entry, the entries, and the declaration."""
        self.locals: dict[str, int] = {}
        """The bytes of each variable of `act` that is not in the state."""
        self._state_type = state_type
        self._open = [self.act]
        self._locals = self.reserved()
        self._stems = Counter[str]()
        self._rows: dict[tuple[str, str, int], Table] = {}

    def line(self, text: str) -> None:
        self._open[-1].body.append(text)

    def note(self, text: str) -> None:
        self.line("")
        self.line(f"/* {text} */")

    def constant(self, kind: str, stem: str, text: str) -> str:
        name = self.fresh(stem)
        self.line(f"const {kind} {name} = {text};")
        return name

    def fresh(self, stem: str) -> str:
        self._stems[stem] += 1
        return f"{stem}_{self._stems[stem]}"

    def reserved(self) -> Block:
        """Room for statements that are not known yet."""
        self._open[-1].body.append(block := Block())
        return block

    @contextmanager
    def into(self, block: Block) -> Iterator[None]:
        self._open.append(block)
        yield
        self._open.pop()

    @contextmanager
    def block(self, head: str = "", times: int = 1, tail: str = "") -> Iterator[None]:
        block = Block(head, times, tail)
        self._open[-1].body.append(block)
        with self.into(block):
            yield

    @contextmanager
    def function(self, name: str, *parameters: str) -> Iterator[None]:
        """One that takes the state, and whose loops get the registers to themselves."""
        body = Block()
        with self.into(body):
            yield
        self.functions[name] = ", ".join([f"{self._state_type} *agent", *parameters]), body

    def loop(self, count: int, name: str, first: int = 0) -> Iterator[Place]:
        if count - first == 1:
            yield first
        elif count > first:
            head = f"for (int32_t {name} = {first}; {name} < {count}; {name}++)"
            with self.block(head, count - first):
                yield name

    def each(self, count: int, name: str, first: int = 0) -> Iterator[Place]:
        yield from range(first, count) if self.is_unrolled else self.loop(count, name, first)

    def cases(self, variable: str, values: list[int]) -> Iterator[Place]:
        """Its value, which is one of these. Straight-line code gets a branch for each."""
        if len(values) == 1:
            yield values[0]
        elif not self.is_unrolled:
            yield variable
        else:
            for value in values:
                test = f"{'else ' * (value != values[0])}if ({variable} == {value})"
                with self.block("else" if value == values[-1] else test):
                    yield value

    def variable(
        self, kind: str, name: str, *sizes: int, lasts: bool = False, note: str = ""
    ) -> str:
        """It is in the state if it `lasts` between decisions, or if loops need it in memory."""
        declaration = f"{kind} {name}{''.join(f'[{size}]' for size in sizes)};"
        declaration += f" /* {note}. */" * bool(note)
        if self.is_unrolled and not lasts:
            self._locals.body.append(declaration)
            self.locals[name] = width(kind) * math.prod(sizes)
            return name
        self.fields.append((width(kind), math.prod(sizes), declaration))
        return f"agent->{name}"

    def fill(self, array: str, count: int, text: str = "0") -> None:
        for place in self.each(count, "i"):
            self.line(f"{array}[{place}] = {text};")

    def table(self, name: str, values: NDArray[Any], kind: str | None = None) -> str:
        self.tables[name] = Table(name, {"": (kind or smallest(values), values.ravel())})
        return name

    def entry(self, values: NDArray[Any], place: str, label: str) -> str:
        """Reads values[place]. All that is read at one place lies in one row of a table."""
        key = self.part, place, len(values)
        if key not in self._rows:
            name = self.fresh(f"{self.part}_constants".upper())
            self._rows[key] = self.tables[name] = Table(name, {})
        table = self._rows[key]
        kind = "float" if values.dtype.kind == "f" else smallest(values)
        return f"READ({table.name}[{place}].{table.column(label, kind, values)})"

    def mapped(self, places: NDArray[Any], place: Place, label: str) -> Place:
        """places[place], which needs no table where they follow each other."""
        if isinstance(place, int):
            return int(places[place])
        if (np.diff(places) == 1).all():
            return affine(place, 1, int(places[0]))
        return f"(int32_t){self.entry(places, place, label)}"

    def tidy(self) -> None:
        """Drop what nothing reads."""
        for body in (self.act, *(body for _, body in self.functions.values())):
            body.drop_dead_code()
        used = names(self.act.text())
        self.functions = {name: each for name, each in self.functions.items() if used[name]}
        used.update(names("".join(body.text() for _, body in self.functions.values())))
        self.tables = {name: each for name, each in self.tables.items() if used[name]}
        if not self.fields:
            self.variable("uint8_t", "unused", lasts=True, note="C has no empty structure")
