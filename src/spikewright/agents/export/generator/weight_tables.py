"""Synapses in loops, whose weights lie in a table."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spikewright.agents.export.c_text import smallest
from spikewright.agents.export.generator.arithmetic import Arithmetic
from spikewright.agents.export.generator.code import Place, affine
from spikewright.agents.export.generator.fixed_point import Fixed
from spikewright.agents.export.generator.part import Signal
from spikewright.agents.export.generator.synapses import INPUT_BITS, Added, Multiplied, Synapses
from spikewright.agents.export.generator.values import Value, constant, exponent
from spikewright.model.layers import Convolution

LARGEST_BYTE = 127
_SCALE_DIGITS = 5
_REGISTERS = {"float": 16, "int32_t": 3}  # For sums, on the smallest core that suits each.
_WEIGHTS_PER_ROUND = 32  # Of a loop. A Cortex-M0 reaches so many bytes from one pointer.
_PACKED_BLOCK, _PACKED_SENDERS = 8, 256


def row_scales(sizes: NDArray[np.float64], top: int) -> NDArray[np.float64]:
    """What 1 stands for in each row of a table whose entries go up to `top`."""
    # A scale of a few digits costs one short product, and rounds nothing.
    scales = sizes.max(axis=1) / top
    grain = 2.0 ** (exponent(scales.max() or 1) - _SCALE_DIGITS)
    scales = np.maximum(np.ceil(scales / grain), 1) * grain
    powers = 2 ** np.ceil(np.log2(scales))  # Which keep such weights as 1 exact.
    return np.asarray(np.where((sizes % powers[:, None]).any(axis=1), scales, powers))


class Tabled(Synapses):
    """Weights in a table, which in integers has a scale for each row."""

    def _prepare(self) -> None:
        numbers = self.numbers
        self.inputs = numbers
        """The format of a graded signal."""
        self.stored = self.weights
        self.weight_kind = "float"
        self._scales = np.ones(len(self.weights))
        self._sum = Value("")
        if isinstance(numbers, Fixed):
            self._quantise(numbers)

    def _quantise(self, numbers: Fixed) -> None:
        rows = np.abs(self.weights.reshape(len(self.weights), -1))
        terms = rows.shape[1] * self.steps
        top = max(min(2**15 - 1 if numbers.is_precise else LARGEST_BYTE, 2**30 // terms), 1)
        self.weight_kind = "int16_t" if numbers.is_precise else "int8_t"
        self._scales = row_scales(rows, top)
        self.stored = np.rint(self.weights.T / self._scales).T.astype(np.int64)
        mass = max(int(np.abs(self.stored).reshape(rows.shape).sum(axis=1).max()), 1) * self.steps
        self._sum = Value("", -mass, mass)
        if self.given.is_graded:
            dropped = 16 * numbers.is_precise
            bits = min(29 if dropped else INPUT_BITS, 30 + dropped - exponent(mass))
            self.inputs = Fixed(self.code, bits - exponent(self.given.reach), True)
            self.inputs.cap = 2**bits
            size = (mass * 2**bits >> dropped) + terms
            self._sum = Value("", -size, size, self.inputs.unit * 2**dropped)

    def term(self, level: str, weight: str) -> str:
        is_precise = isinstance(self.numbers, Fixed) and self.numbers.is_precise
        return f"upper16({level}, {weight})" if is_precise else f"{level} * {weight}"

    def declare_sums(self, count: int) -> None:
        self.count = count
        self.sums = self.code.variable(self.numbers.kind, f"{self.name}_sums", count)

    def current(self, neuron: Place, row: Place) -> Value:
        total = replace(self._sum, text=f"{self.sums}[{neuron}]")
        weighed = self.numbers.times(total, constant(self._scales, row, "scale"))
        return self.numbers.add(weighed, constant(self.bias, row, "bias"))


class Blocks(Tabled):
    """A block of neurons keeps its sums in registers while it goes through the signal."""

    def _prepare(self) -> None:
        super()._prepare()
        code, (neurons, senders) = self.code, self.weights.shape
        self._is_packed = (
            self.weight_kind == "int8_t"
            and not self.given.is_graded
            and senders <= _PACKED_SENDERS
            and neurons > _REGISTERS["int32_t"]
        )
        blocks = math.ceil(neurons / _REGISTERS[self.numbers.kind])
        self._width = _PACKED_BLOCK if self._is_packed else math.ceil(neurons / blocks)
        self._blocks = math.ceil(neurons / self._width)
        self.declare_sums(self._blocks * self._width)
        self._sender_kind = smallest([senders - 1])
        self._lists: dict[str, tuple[str, str]] = {}
        """For each sign, the senders of such spikes and how many there are."""
        self._total = ""
        """Of a graded signal, if weights are stored plus 128, which an M0 reads sooner."""
        if self.given.is_graded:
            self._levels = code.variable(self.numbers.kind, f"{self.name}_inputs", senders)
            if self.weight_kind == "int8_t" and senders <= _PACKED_SENDERS:
                self._total = code.variable("int32_t", f"{self.name}_total")
            return
        for sign, word in [("+", "fired"), ("-", "fired_down")][: 1 + self.given.is_signed]:
            count = code.variable("int32_t", f"{self.name}_{word}_count")
            self._lists[sign] = (
                code.variable(self._sender_kind, f"{self.name}_{word}", senders),
                count,
            )

    def clear(self) -> None:
        if self.steps > 1:
            self.code.fill(self.sums, self.count)

    def open(self) -> None:
        if self.given.is_graded and not self.given.is_complete:
            self.code.fill(self._levels, self.weights.shape[1])
        for count in [self._total] if self._total else [e for _, e in self._lists.values()]:
            self.code.line(f"{count} = 0;")

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        if self.given.is_graded:
            self.code.line(f"{self._levels}[{sender}] = {self.inputs.capped(value).text};")
            if self._total:
                self.code.line(f"{self._total} += {self._levels}[{sender}];")
            return
        senders, count = self._lists["+" if value.equals(1) else "-"]
        self.code.line(f"{senders}[{count}++] = ({self._sender_kind})({sender});")

    def close(self) -> None:
        code, width, senders = self.code, self._width, self.weights.shape[1]
        padded = np.pad(self.stored, [(0, self.count - len(self.stored)), (0, 0)])
        laid = padded.reshape(self._blocks, width, senders).transpose(0, 2, 1)
        kind = self.weight_kind
        if self._is_packed:
            kind, width = "uint32_t", width // 4
            laid = np.ascontiguousarray(laid + 128, np.uint8).view("<u4")
        elif self._total:
            kind, laid = "uint8_t", laid + 128
        table = code.table(f"{self.name}_weights".upper(), laid, kind)
        function, number = f"weigh_{self.name}", self.numbers.kind
        with code.function(function, f"const {kind} *weights", f"{number} *sums"):
            code.line(
                f"/* For one block of {self._width} neurons, whose weights are [sender][neuron]. */"
            )
            for n, result in enumerate(self._packed() if self._is_packed else self._plain()):
                code.line(f"sums[{n}] {'+=' if self.steps > 1 else '='} {result};")
        for block in code.loop(self._blocks, "block"):
            weights = f"&{table}[{affine(block, senders * width)}]"
            code.line(f"{function}(agent, {weights}, &{self.sums}[{affine(block, self._width)}]);")

    def _plain(self) -> list[str]:
        code, kind = self.code, self.numbers.kind
        sums = [f"sum{n}" for n in range(self._width)]
        for each in sums:
            code.line(f"{kind} {each} = 0;")
        if self.given.is_graded:
            senders = self.weights.shape[1]
            most = _WEIGHTS_PER_ROUND // self._width
            count = max(n for n in range(1, most + 1) if senders % n == 0)
            code.line(f"const {kind} *inputs = {self._levels}, *end = inputs + {senders};")
            with code.block("do", senders // count, "while (inputs != end);"):
                for place in range(count):
                    level = code.constant(kind, "level", f"inputs[{place}]")
                    for n, each in enumerate(sums, place * self._width):
                        code.line(f"{each} += {self.term(level, f'READ(weights[{n}])')};")
                code.line(f"inputs += {count};")
                code.line(f"weights += {count * self._width};")
        for sign in self._each_spike(self.weight_kind, self._width):
            for n, each in enumerate(sums):
                code.line(f"{each} {sign}= READ(own[{n}]);")
        if not self._total:
            return sums
        excess = code.constant(kind, "excess", f"128 * {self._total}")
        return [f"{each} - {excess}" for each in sums]

    def _packed(self) -> list[str]:
        code, words = self.code, range(self._width // 4)
        code.line("/* A word holds four weights, each plus 128, and two additions sum them all. */")
        for n in words:
            code.line(f"uint32_t all{n} = 0, odd{n} = 0;")
        for sign in self._each_spike("uint32_t", len(words)):
            for n in words:
                word = code.constant("uint32_t", "word", f"READ(own[{n}])")
                code.line(f"all{n} {sign}= {word};")
                code.line(f"odd{n} {sign}= {word} >> 8 & 0x00FF00FF;")
        net = " - ".join(count for _, count in self._lists.values())
        code.line(f"const uint32_t middle = (uint32_t)(32768 - 128 * ({net})) * 0x00010001;")
        results = []
        for n in words:
            even = code.constant("uint32_t", "even", f"all{n} - (odd{n} << 8) + middle")
            odd = code.constant("uint32_t", "odd", f"odd{n} + middle")
            halves = f"{even} & 0xFFFF", f"{odd} & 0xFFFF", f"{even} >> 16", f"{odd} >> 16"
            results += [f"(int32_t)({half}) - 32768" for half in halves]
        return results

    def _each_spike(self, kind: str, width: int) -> Iterator[str]:
        """Yields its sign, with its weights in `own`."""
        code = self.code
        for sign, (senders, count) in self._lists.items():
            # No sender is in both lists, so the first alone stands for the worst case.
            times = self.weights.shape[1] * (sign == "+")
            with code.block(f"if ({count} != 0)"):
                code.line(
                    f"const {self._sender_kind} *sender = {senders}, *end = sender + {count};"
                )
                with code.block("do", times, "while (++sender != end);"):
                    code.line(f"const {kind} *own = weights + (int32_t)*sender * {width};")
                    yield sign


class Filters(Tabled):
    """An input adds its weights to the neurons of a convolution that see it."""

    def __init__(self, name: str, numbers: Arithmetic, given: Signal, layer: Convolution) -> None:
        self._layer = layer
        super().__init__(name, numbers, given, layer.weights, layer.bias)

    def _prepare(self) -> None:
        super()._prepare()
        self.declare_sums(self._layer.size)
        code, layer, kind = self.code, self._layer, self.numbers.kind
        (_, height, width), (filters, rows, columns) = layer.input_shape, layer.shape
        (tall, wide), stride = layer.weights.shape[2:], layer.stride
        above, beside = layer.padding
        name = f"{self.name}_weights".upper()
        table = code.table(name, np.moveaxis(self.stored, 0, -1), self.weight_kind)
        with code.function(f"spread_{self.name}", "int32_t input", f"{kind} level"):
            code.line(f"/* {table} is [channel][row][column][filter]. */")
            code.line(f"const int32_t channel = input / {height * width};")
            code.line(f"const int32_t row = {affine(f'input / {width} % {height}', 1, above)};")
            code.line(f"const int32_t column = {affine(f'input % {width}', 1, beside)};")
            with (
                code.block(*_offsets("down", "row", tall, stride)),
                code.block(*_offsets("across", "column", wide, stride)),
            ):
                code.line(f"const int32_t y = (row - down) / {stride};")
                code.line(f"const int32_t x = (column - across) / {stride};")
                with code.block(f"if (y < {rows} && x < {columns})"):
                    first = f"((channel * {tall} + down) * {wide} + across) * {filters}"
                    code.line(f"const {self.weight_kind} *weights = &{table}[{first}];")
                    code.line(f"{kind} *sums = &{self.sums}[y * {columns} + x];")
                    for own in code.loop(filters, "filter"):
                        weight = f"READ(weights[{own}])"
                        is_graded = self.given.is_graded
                        term = self.term("level", weight) if is_graded else f"level * {weight}"
                        is_plain = not is_graded and not self.given.is_signed
                        target = f"sums[{affine(own, rows * columns)}]"
                        code.line(f"{target} += {weight if is_plain else term};")

    def clear(self) -> None:
        self.code.fill(self.sums, self.count)

    def receive(self, sender: Place, value: Value, zero: float = 0.0) -> None:
        call = f"spread_{self.name}(agent, {sender}, {{}});"
        if not self.given.is_graded:
            self.code.line(call.format(1 if value.equals(1) else -1))
            return
        level = self.inputs.named(self.inputs.capped(value), "level")
        with self.code.block(f"if ({level.text} != 0)"):
            self.code.line(call.format(level.text))


def _offsets(name: str, place: str, size: int, stride: int) -> tuple[str, int]:
    """A loop over the places in a filter that can lie on this row or column."""
    test = f"{name} < {size} && {name} <= {place}"
    head = f"for (int32_t {name} = {place} % {stride}; {test}; {name} += {stride})"
    return head, math.ceil(size / stride)


def for_dense(numbers: Arithmetic, given: Signal) -> type[Synapses]:
    """The kind that suits a dense layer or a readout."""
    if not numbers.code.is_unrolled:
        return Blocks
    return Multiplied if given.is_complete else Added
