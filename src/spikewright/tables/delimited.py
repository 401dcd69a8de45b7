"""A table in a text file: its encoding, its separator and its rows."""

import csv
import io
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from spikewright.errors import SpikewrightError
from spikewright.tables.layout import (
    FOOTER_ROWS,
    GLIMPSED_ROWS,
    header_place,
    usual_width,
)
from spikewright.tables.sheet import Sheet, is_empty

# Among several code pages, the few letters of a table of numbers mislead the detector.
_UNICODE, _CODE_PAGE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"), "cp1252"
_SEPARATORS = {"\t": None, ";": ",", "|": None, ",": "."}  # And the decimal mark of each.
_GLIMPSED_CHARACTERS = 2**22


def read_text(path: Path, encoding: str, given: str | None, wanted: Sequence[str]) -> Sheet:
    try:
        with path.open(encoding=encoding, newline="") as file:
            glimpse = file.read(_GLIMPSED_CHARACTERS).removeprefix("\ufeff")
    except LookupError:
        raise SpikewrightError(f"unknown encoding {encoding!r}; try utf-8 or cp1252") from None
    if "\0" in glimpse:
        raise SpikewrightError(f"{path} is not text; save it as CSV, or give its --encoding")
    separator = given or max(_SEPARATORS, key=lambda each: _evenness(glimpse, each))
    first_rows = _glimpse_rows(glimpse, separator)
    header, width = header_place(first_rows, wanted, path), usual_width(first_rows)
    names = first_rows[header]
    width = max(width if len(first_rows) > header + 2 else 0, len(_without_padding(names)))
    columns, rows = _parse(path, encoding, separator, header, width)
    if not all(is_empty(pc.utf8_trim_whitespace(cells)).all() for cells in columns[len(names) :]):
        raise SpikewrightError(
            f"the header of {path} has {len(names)} cells and its rows have {width}; name every "
            "column, one of row names too, or give --set table.separator"
        )
    names = [*names, *[""] * width][:width]
    return Sheet.of(str(path), names, columns, rows, _SEPARATORS.get(separator))


def _parse(
    path: Path, encoding: str, separator: str, header: int, width: int
) -> tuple[list[Any], NDArray[np.int64]]:
    """The columns below the row at the place `header`, and the numbers of their rows."""
    skipped: list[int] = []
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        skipped.append(row.number)
        if row.number > header + 1 and row.text.strip(f' "\t{separator}'):
            uneven.append(row)
        return "skip" if len(uneven) <= FOOTER_ROWS else "error"

    places = [str(place) for place in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**22, column_names=places, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid:
        if not uneven:
            raise
        raise _uneven(path, uneven[0], separator) from None
    rows = np.setdiff1d(np.arange(1, 1 + len(table) + len(skipped)), skipped)
    for row in uneven:
        below = table.slice(np.searchsorted(rows, row.number)).columns
        if row.actual_columns > 1 or not all(is_empty(cells).all() for cells in below):
            raise _uneven(path, row, separator)
        warnings.warn(f"took row {row.number} of {path} for a note: {row.text!r:.60}", stacklevel=1)
    above = int((rows <= header + 1).sum())
    columns, rows = table.slice(above).columns, rows[above:]
    swallowed = rf"[\r\n]([^\r\n]*\x{ord(separator):02x}){{{min(width - 1, 9)}}}"
    for cells in columns:
        if (place := pc.index(pc.match_substring_regex(cells, swallowed), True).as_py()) >= 0:
            raise SpikewrightError(
                f'in {path}, a " in row {rows[place]} makes one cell of the rows after it; '
                "close or remove it"
            )
    return columns, rows


def _uneven(path: Path, row: Any, separator: str) -> SpikewrightError:
    return SpikewrightError(
        f"in {path}, row {row.number} has {row.actual_columns} cells, not {row.expected_columns}; "
        f"mend it, and quote any cell that holds a {separator!r}"
    )


def encoding_of(path: Path, usual: str | None) -> str:
    content, candidates = path.read_bytes(), [*_UNICODE, usual or _CODE_PAGE]
    found = chardet.detect(
        content,
        max_bytes=len(content) or 1,
        include_encodings=candidates,
        no_match_encoding=candidates[-1],
    )
    encoding = found["encoding"] or "utf-8"
    if encoding.lower() not in _UNICODE and not usual and not content.isascii():
        warnings.warn(f"{path} is read as {encoding}; --encoding sets another", stacklevel=1)
    return encoding


def _glimpse_rows(text: str, separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    return list(islice(rows, GLIMPSED_ROWS))


def _evenness(text: str, separator: str) -> int:
    """How many rows this separator cuts into one number of cells."""
    try:
        rows = _glimpse_rows(text, separator)
    except csv.Error:  # It leaves a whole wide row in one cell.
        return 0
    width = usual_width(rows)
    return sum(len(row) == width > 1 for row in rows)


def _without_padding(row: Sequence[str]) -> Sequence[str]:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell.strip()), default=0)]
