"""A table in a workbook."""

import datetime
import zipfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spikewright.errors import SpikewrightError, import_extra, unknown
from spikewright.tables.layout import (
    GLIMPSED_ROWS,
    MAX_BYTES,
    Rows,
    count_matches,
    header_place,
    require_size,
)
from spikewright.tables.sheet import Sheet, as_text, key

_CELLS_AT_ONCE = 2**18


def read_workbook(path: Path, name: str | None, usual: str | None, wanted: Sequence[str]) -> Sheet:
    calamine = import_extra("python_calamine", "tables")
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
            require_size(path, size, MAX_BYTES, "bytes once unpacked")
        with calamine.CalamineWorkbook.from_path(path) as book:
            page = _choose_page(book, name, usual, wanted)
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise SpikewrightError(f"cannot read {path} as a workbook: {error}") from None
    header = header_place(_first_rows(page), wanted, path)
    rows = islice(page.iter_rows(), header, None)
    names = list(map(_cell_text, next(rows)))
    chunks: list[list[Any]] = [[] for _ in names]
    while block := list(islice(rows, 1 + _CELLS_AT_ONCE // len(names))):
        for own, cells in zip(chunks, zip(*block, strict=True), strict=True):
            own.append(_workbook_cells(cells))
    columns = [_joined(own) for own in chunks]
    return Sheet.of(str(path), names, columns, header + 2 + np.arange(len(columns[0])), None)


def _choose_page(book: Any, name: str | None, usual: str | None, wanted: Sequence[str]) -> Any:
    names = [own for own in book.sheet_names if name is None or key(own) == key(name)]
    if not names:
        raise unknown("sheet", name, book.sheet_names)

    def standing(page: Any) -> tuple[int, bool, bool]:
        matches = max((count_matches(row, wanted) for row in _first_rows(page)), default=0)
        return matches, key(page.name) == key(usual or ""), page.height > 0

    return max(
        (book.get_sheet_by_name(own, load_merged_cells=False) for own in names), key=standing
    )


def _first_rows(page: Any) -> Rows:
    rows = islice(page.iter_rows(), GLIMPSED_ROWS) if page.height else ()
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
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)
