"""From an observation's image to a frame of bytes, and the planes of the features beside it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_text import quantised, single
from spikewright.agents.export.generator.code import Code, Place, affine
from spikewright.engine.preprocessing import areas, mixing_of
from spikewright.model.design import Design
from spikewright.model.pictures import TILE

_SHARE_BITS = 10


class Pixels:
    def __init__(self, interface: Interface, design: Design, code: Code) -> None:
        assert design.picture is not None
        self._io = interface
        self._picture = design.picture
        self._code = code
        self._shape = design.frame_shape
        self._mixing = mixing_of(design.picture, design.frames)
        if interface.is_integer:  # Its bytes already span the image's range.
            self._mixing = self._mixing * (design.picture.peak - design.picture.floor) / 255

    def __iter__(self) -> Iterator[tuple[Place, str]]:
        """Each place in a frame, and the name of its byte."""
        code, (depth, height, width) = self._code, self._shape
        tiles = self._picture.tiles
        for channel in code.loop(depth - len(tiles), "channel"):
            for y in code.loop(height, "y"):
                for x in code.loop(width, "x"):
                    place = affine(affine(channel, height, y), width, x)
                    yield place, code.constant("uint8_t", "byte", self._pixel(channel, y, x))
        if not len(tiles):
            return
        beside = code.variable("uint8_t", "beside", len(self._picture.beside))
        for feature, text in enumerate(self._beside()):
            code.line(f"{beside}[{feature}] = {text};")
        table = code.table("TILES", tiles)
        for plane in code.loop(len(tiles), "plane"):
            for y in code.loop(height, "y"):
                for x in code.loop(width, "x"):
                    shown = f"({plane} * {TILE} + {y} % {TILE}) * {TILE} + {x} % {TILE}"
                    channel = affine(plane, 1, depth - len(tiles))
                    byte = code.constant("uint8_t", "byte", f"{beside}[READ({table}[{shown}])]")
                    yield affine(affine(channel, height, y), width, x), byte

    def _pixel(self, channel: Place, y: Place, x: Place) -> str:
        code, is_integer = self._code, self._io.is_integer
        kind, outputs = "int32_t" if is_integer else "float", len(self._mixing)
        _, height, width, colours = self._picture.layout
        plane = f"{channel} / {outputs} * {height * width * colours}"
        first = affine(plane, 1, self._io.first_pixel)
        code.line(f"const {self._io.kind} *pixels = &observation[{first}];")
        if is_integer and outputs == colours and (height, width) == self._shape[1:]:
            return f"pixels[{affine(affine(y, width, x), colours)} + {channel} % {colours}]"
        rows, row_shares, covered_rows = self._areas("ROW", height, self._shape[1])
        columns, column_shares, covered_columns = self._areas("COLUMN", width, self._shape[2])
        mixing = self._fractions("MIXING", self._mixing)
        code.line(f"{kind} level = {2 ** (2 * _SHARE_BITS - 1) if is_integer else '0.5f'};")
        for colour in code.loop(colours, "colour"):
            share = f"READ({mixing}[{affine(f'{channel} % {outputs}', colours, colour)}])"
            with code.block(f"if ({share} != 0)"):
                code.line(f"{kind} total = 0;")
                for across in code.loop(covered_columns, "across"):
                    column = affine(x, covered_columns, across)
                    code.line(f"{kind} line = 0;")
                    for down in code.loop(covered_rows, "down"):
                        row = affine(y, covered_rows, down)
                        place = (
                            f"(int32_t)READ({rows}[{row}]) * {width} + READ({columns}[{column}])"
                        )
                        pixel = self._level(f"pixels[{affine(place, colours, colour)}]")
                        code.line(f"line += READ({row_shares}[{row}]) * {pixel};")
                    code.line(f"total += READ({column_shares}[{column}]) * line;")
                code.line(
                    f"level += {share} * {f'(total >> {_SHARE_BITS})' if is_integer else 'total'};"
                )
        return f"(uint8_t)clamped(level{f' >> {2 * _SHARE_BITS}' * is_integer}, 0, 255)"

    def _level(self, pixel: str) -> str:
        if self._io.is_integer:
            return f"(int32_t){pixel}"
        floor, peak = self._picture.floor, self._picture.peak
        held = f"clamped({pixel}, {single(floor)}, {single(peak)})"
        return f"({held} - {single(floor)})" if floor else held

    def _areas(self, name: str, source: int, target: int) -> tuple[str, str, int]:
        """Tables of the old rows or columns that each new one covers, and of the share of each."""
        places, shares = areas(source, target)
        table = self._code.table(f"{name}S", places)
        return table, self._fractions(f"{name}_SHARES", shares), places.shape[1]

    def _fractions(self, name: str, values: Any) -> str:
        if self._io.is_integer:
            return self._code.table(name, quantised(values, _SHARE_BITS), "int16_t")
        return self._code.table(name, np.asarray(values), "float")

    def _beside(self) -> Iterator[str]:
        """The byte of each feature."""
        io = self._io
        for feature, (low, high) in enumerate(self._picture.beside):
            entry = io.entry_of[feature]
            reading = f"observation[{entry}]"
            if io.is_category[feature]:
                off, on = (int(np.clip((x - low) / (high - low), 0, 1) * 255 + 0.5) for x in (0, 1))
                category = io.category[feature] - io.starts[entry] * io.is_integer
                yield f"{reading} == {category} ? {on} : {off}"
            elif io.is_integer:
                yield reading
            else:
                level = f"({reading} - {single(low)}) * {single(255 / (high - low))} + 0.5f"
                yield f"(uint8_t)clamped({level}, 0, 255)"
