"""A table in a workbook."""

import datetime
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from spikewright.core.errors import SpikewrightError, import_extra, unknown
from spikewright.model.schema import Format
from spikewright.tasks.tables.formulas import uncalculated
from spikewright.tasks.tables.layout import (
    MAX_BYTES,
    PREVIEW_ROWS,
    Lines,
    count_matches,
    locate,
    require_size,
)
from spikewright.tasks.tables.sheet import UNCALCULATED, Sheet, as_text, key, positions, tidy

_CELLS_AT_ONCE = 2**18


def read_workbook(path: Path, form: Format, usual: str | None, wanted: Sequence[str]) -> Sheet:
    calamine = import_extra("python_calamine", "tables")
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
            require_size(path, size, MAX_BYTES, "bytes once unpacked")
        with calamine.CalamineWorkbook.from_path(path) as book:
            page = _choose_page(book, form, usual, wanted, path.suffix.lower() != ".ods")
        is_asked = zipfile.is_zipfile(path) and not form.is_first_edition
        formulas = list(uncalculated(path, page.name)) if is_asked else []
    except (calamine.CalamineError, zipfile.BadZipFile, ParseError, KeyError) as error:
        raise SpikewrightError(f"cannot read {path} as a workbook: {error}") from None
    first, header = locate(_first_rows(page), wanted, path, form)
    names = header or positions(page.width)
    if form.is_first_edition:
        rows: Iterator[list[Any]] = islice(page.iter_rows(), first, None)
    else:
        merges = page.merged_cell_ranges if path.suffix.lower() != ".ods" else []
        rows = _rows(page, first, formulas, merges)
    chunks: list[list[Any]] = [[] for _ in names]
    typed = set()
    while block := list(islice(rows, 1 + _CELLS_AT_ONCE // len(names))):
        for name, own, cells in zip(names, chunks, zip(*block, strict=True), strict=True):
            own.append(_workbook_cells(cells))
            typed |= {tidy(name)} if float in map(type, cells) else set()
    columns = [_joined(own) for own in chunks]
    sheet = Sheet.of(str(path), names, columns, first + 1 + np.arange(len(columns[0])), None)
    sheet.has_header, sheet.typed = bool(header), typed
    sheet.letters = {tidy(name): _letters(n) for n, name in enumerate(names, page.start[1] + 1)}
    return sheet


def _rows(
    page: Any, first: int, formulas: list[tuple[int, int]], merges: list[Any]
) -> Iterator[list[Any]]:
    """From the place `first` on, with errors as text and merged cells in each of their rows."""
    left, lost, merged = page.start[1], defaultdict[int, list[int]](list), defaultdict(list)
    for row, column in formulas:
        lost[row] += [column - left] * (0 <= column - left < page.width)
    for (top, column), (bottom, _) in merges:
        if top >= first and 0 <= column - left < page.width:
            for row in range(top + 1, min(bottom, page.end[0]) + 1):
                merged[row].append(column - left)
    beyond = repeat([""] * page.width, max(lost, default=0) - page.end[0])
    above: list[Any] = []
    for row, cells in enumerate(chain(page.iter_rows(preserve_errors=True), map(list, beyond))):
        for place in lost.get(row, ()):
            cells[place] = UNCALCULATED
        for place in merged.get(row, ()):
            cells[place] = above[place]
        if row >= first:
            yield (above := cells)


def _letters(number: int) -> str:
    return _letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""


def _choose_page(
    book: Any, form: Format, usual: str | None, wanted: Sequence[str], with_merges: bool
) -> Any:
    """A hidden one only if it is named."""
    names = [
        own.name
        for own in book.sheets_metadata
        if key(own.name) == key(form.sheet or usual or "")
        or (not form.sheet and (form.is_first_edition or own.visible == type(own.visible).Visible))
    ]
    if not names:
        raise unknown("sheet", form.sheet, book.sheet_names)

    def standing(page: Any) -> tuple[int, bool, bool]:
        matches = max((count_matches(row, wanted) for row in _first_rows(page)), default=0)
        return matches, key(page.name) == key(usual or ""), page.height > 0

    pages = (book.get_sheet_by_name(own, load_merged_cells=with_merges) for own in names)
    return max(pages, key=standing)


def _first_rows(page: Any) -> Lines:
    rows = islice(page.iter_rows(), PREVIEW_ROWS) if page.height else ()
    return [list(map(_cell_text, row)) for row in rows]


def _workbook_cells(cells: Sequence[Any]) -> Any:
    if set(map(type, cells)) == {float}:
        return pa.array(cells, "float64")
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], "float64")
    return pa.array(map(_cell_text, cells), "string")


def _joined(chunks: list[Any]) -> Any:
    kind = pa.float64() if all(chunk.type == pa.float64() for chunk in chunks) else pa.string()
    return pa.chunked_array(
        [chunk if chunk.type == kind else as_text(chunk) for chunk in chunks], kind
    )


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if error := getattr(cell, "value", None):
        return str(error)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)
