"""A table in a text file: its encoding, its separator and its rows."""

import csv
import io
import re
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

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Format
from spikewright.tasks.tables.layout import (
    FOOTER_ROWS,
    PREVIEW_ROWS,
    count_matches,
    locate,
    usual_width,
    warn_of_note,
)
from spikewright.tasks.tables.sheet import Sheet, first_match, is_empty, positions

# Among several code pages, the few letters of a table of numbers mislead the detector.
_UNICODE, _CODE_PAGE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"), "cp1252"
_CODE_PAGES = [*(f"cp{n}" for n in range(1250, 1258)), "cp932", "cp949", "gb18030", "cp850"]
_DOUBT = 1.5
_SEPARATORS = {"\t": None, ";": ",", "|": None, ",": "."}  # And the decimal mark of each.
_PREVIEW_CHARACTERS = 2**22


def read_text(path: Path, encoding: str, form: Format, wanted: Sequence[str]) -> Sheet:
    try:
        with path.open(encoding=encoding, newline="") as file:
            preview = file.read(_PREVIEW_CHARACTERS).removeprefix("\ufeff")
    except LookupError:
        raise SpikewrightError(f"unknown encoding {encoding!r}; try utf-8 or cp1252") from None
    if "\0" in preview:
        raise SpikewrightError(f"{path} is not text; save it as CSV, or give its --encoding")
    separator = form.separator or max(_SEPARATORS, key=lambda each: _evenness(preview, each))
    top, _, rest = preview.lstrip().partition("\n")
    is_alone = len(wanted) == 1 and count_matches([top], wanted) and not form.is_first_edition
    if is_alone and not form.separator and not re.search(r",(?!\d)|[;|\t]", rest):
        separator = "\t"  # The commas of a lone column are those of its numbers.
    source: Any = path
    is_aligned = path.suffix.lower() in (".data", ".dat") and not _evenness(preview, separator)
    if is_aligned and form.separator in (None, " "):  # Any run of blanks parts two cells.
        text = "\n".join("\t".join(row.split()) for row in path.read_text(encoding).splitlines())
        source, encoding, separator = pa.BufferReader(text.encode()), "utf-8", "\t"
        preview = text[:_PREVIEW_CHARACTERS].removeprefix("\ufeff")
    first_rows = _preview_rows(preview, separator)
    (first, header), width = locate(first_rows, wanted, path, form), usual_width(first_rows)
    names = header or positions(width)
    width = max(width if len(first_rows) > first + 1 else 0, len(_without_padding(names)))
    columns, rows = _parse(path, source, encoding, separator, first, width, form)
    if not all(is_empty(pc.utf8_trim_whitespace(cells)).all() for cells in columns[len(names) :]):
        raise SpikewrightError(
            f"the header of {path} has {len(names)} cells and its rows have {width}; name every "
            "column, one of row names too, or give --set table.separator"
        )
    names = [*names, *[""] * width][:width]
    sheet = Sheet.of(str(path), names, columns, rows, _SEPARATORS.get(separator))
    sheet.has_header = bool(header)
    return sheet


def _parse(
    path: Path, source: Any, encoding: str, separator: str, first: int, width: int, form: Format
) -> tuple[list[Any], NDArray[np.int64]]:
    """The columns from the row at the place `first` on, and the numbers of their rows."""
    skipped: list[int] = []
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        skipped.append(row.number)
        if row.number > first and row.text.strip(f' "\t{separator}'):
            uneven.append(row)
        return "skip" if len(uneven) <= FOOTER_ROWS else "error"

    places = [str(place) for place in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            source,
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
        is_cut_short = not form.is_first_edition and re.fullmatch(r"[-+.\d]+", row.text.strip())
        is_last = all(is_empty(cells).all() for cells in below)
        if is_cut_short or row.actual_columns > 1 or not is_last:
            raise _uneven(path, row, separator)
        warn_of_note(path, row.number, row.text)
    above = int((rows <= first).sum())
    columns, rows = table.slice(above).columns, rows[above:]
    swallowed = rf"[\r\n]([^\r\n]*\x{ord(separator):02x}){{{min(width - 1, 9)}}}"
    for cells in columns:
        if (place := first_match(cells, swallowed)) >= 0:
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


def encoding_of(path: Path, usual: str | None, is_first_edition: bool) -> str:
    content, candidates = path.read_bytes(), [*_UNICODE, usual or _CODE_PAGE]
    found = chardet.detect(
        content,
        max_bytes=len(content) or 1,
        include_encodings=candidates,
        no_match_encoding=candidates[-1],
    )
    encoding = found["encoding"] or "utf-8"
    if encoding.lower() not in _UNICODE and not usual and not content.isascii():
        if not is_first_edition:
            _require_western(path, content)
        warnings.warn(f"{path} is read as {encoding}; --encoding sets another", stacklevel=1)
    return encoding


def _require_western(path: Path, content: bytes) -> None:
    """Given only the cells that are in doubt, the detector can tell when they are not."""
    cells = dict.fromkeys(re.split(rb'[\r\n\t,;"]', content[:_PREVIEW_CHARACTERS]))
    doubtful = [cell for cell in cells if not cell.isascii()]
    sample = b" ".join(doubtful)
    guesses = chardet.detect_all(sample, True, include_encodings=_CODE_PAGES)
    western = sample.decode(_CODE_PAGE, "replace")
    same = (g for g in guesses if sample.decode(g["encoding"] or "ascii", "replace") == western)
    if guesses[0]["confidence"] > _DOUBT * next(same, {"confidence": 0})["confidence"]:
        other = guesses[0]["encoding"] or _CODE_PAGE
        raise SpikewrightError(
            f"{path} does not say its encoding, and {doubtful[0].decode(other, 'replace')!r:.40} "
            f"may be {doubtful[0].decode(_CODE_PAGE, 'replace')!r:.40}; give --encoding {other} "
            f"for the first or --encoding {_CODE_PAGE} for the second, or save it as UTF-8"
        )


def _preview_rows(text: str, separator: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    return list(islice(rows, PREVIEW_ROWS))


def _evenness(text: str, separator: str) -> int:
    """How many rows this separator cuts into one number of cells."""
    try:
        rows = _preview_rows(text, separator)
    except csv.Error:  # It leaves a whole wide row in one cell.
        return 0
    width = usual_width(rows)
    return sum(len(row) == width > 1 for row in rows)


def _without_padding(row: Sequence[str]) -> Sequence[str]:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell.strip()), default=0)]
