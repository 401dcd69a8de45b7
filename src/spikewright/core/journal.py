"""A checkpoint's append-only part, such as a replay: each entry is written to disk once."""

import math
import re
import zlib
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from spikewright.core import storage

FORMAT_VERSION = 1
_FILE_BYTES = 2**26
_NAME = re.compile(r"\d+-\d+\.safetensors")

Span = tuple[int, int]


class Entries(Protocol):
    """Numbered entries that never change. Those before `first` have been forgotten."""

    @property
    def first(self) -> int: ...

    @property
    def end(self) -> int: ...

    @property
    def entry_bytes(self) -> int: ...

    def read(self, first: int, end: int) -> storage.Arrays: ...

    def write(self, first: int, arrays: storage.Arrays) -> None: ...


def extend(folder: Path, stored: Sequence[Span], entries: Entries) -> tuple[Span, ...]:
    """Write the entries that are new, and return the spans that then hold all of them."""
    folder.mkdir(exist_ok=True)
    spans = [span for span in stored if span[1] > entries.first]
    size = math.ceil(_FILE_BYTES / entries.entry_bytes)
    for first in range(spans[-1][1] if spans else entries.first, entries.end, size):
        spans.append((first, min(first + size, entries.end)))
        packed = {
            name: np.frombuffer(zlib.compress(array.data, level=1), np.uint8)
            for name, array in entries.read(*spans[-1]).items()
        }
        content = storage.pack("journal", FORMAT_VERSION, {"span": spans[-1]}, packed)
        storage.write_atomically(_file(folder, spans[-1]), content)
    return tuple(spans)


def replay(folder: Path, spans: Sequence[Span], entries: Entries) -> None:
    """Put the stored entries back."""
    if any(earlier[1] != later[0] for earlier, later in pairwise(spans)):
        raise ValueError("its journal has a gap")
    for first, end in spans:
        file = _file(folder, (first, end))
        with storage.unpack(file, "journal", FORMAT_VERSION) as (header, packed):
            if (
                header["span"] != [first, end]
                or not 0 < (end - first - 1) * entries.entry_bytes + 1 <= _FILE_BYTES
            ):
                raise ValueError("it holds other entries than its name says")
            arrays = {}
            for name, like in entries.read(0, 0).items():
                shape = (end - first, *like.shape[1:])
                raw = zlib.decompressobj().decompress(
                    packed[name].data, math.prod(shape) * like.itemsize
                )
                arrays[name] = np.frombuffer(raw, like.dtype).reshape(shape)
            entries.write(first, arrays)
    if spans and not 0 <= spans[0][0] <= entries.first:
        raise ValueError("its journal lacks the oldest entries")


def prune(folder: Path, spans: Sequence[Span]) -> None:
    """Delete the files that hold none of these spans."""
    if not folder.is_dir():
        return
    storage.remove_drafts(folder)
    kept = {_file(folder, span) for span in spans}
    for file in folder.iterdir():
        if _NAME.fullmatch(file.name) and file not in kept:
            file.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def _file(folder: Path, span: Span) -> Path:
    return folder / f"{span[0]}-{span[1]}.safetensors"
