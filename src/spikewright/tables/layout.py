"""Where a table lies among a file's rows, and how large it may be."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from spikewright.errors import SpikewrightError
from spikewright.tables.sheet import Sheet, as_text, key

MAX_BYTES = 4 * 2**30
GLIMPSED_ROWS = 200
FOOTER_ROWS = 10
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)

Rows = Sequence[Sequence[str]]


def usual_width(rows: Rows) -> int:
    widths = Counter(len(row) for row in rows if sum(map(bool, row)) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def count_matches(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len(set(map(key, row)) & set(map(key, wanted)))


def header_place(rows: Rows, wanted: Sequence[str], path: Path) -> int:
    """The row with the most of the wanted names, or else the first that is about as full as any."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(cell.strip(" ,;") for row in rows for cell in row):
        raise SpikewrightError(f"{path} is empty; give a table with a header and rows")
    width, matches = usual_width(rows), [count_matches(row, wanted) for row in rows]

    def standing(place: int) -> tuple[bool | int, ...]:
        is_full = 2 * filled[place] > max(filled)
        named = matches[place] * (is_full or matches[place] == filled[place])
        return named, is_full, len(rows[place]) >= width, filled[place] >= max(filled) - 1

    return max(range(len(rows)), key=standing)


def drop_footer(sheet: Sheet, wanted: Sequence[str]) -> None:
    """Leave out totals and notes below the rows."""
    end = len(sheet)
    while end > max(1, len(sheet) - FOOTER_ROWS) and (text := _footer_text(sheet, end - 1, wanted)):
        end -= 1
        warnings.warn(
            f"took row {sheet.rows[end]} of {sheet.origin} for a note: {text!r:.60}", stacklevel=1
        )
    sheet.keep(np.arange(len(sheet)) < end)


def _footer_text(sheet: Sheet, row: int, wanted: Sequence[str]) -> str | None:
    cells = [as_text(column.slice(row, 1))[0].as_py() for column in sheet.columns]
    place, text = next(each for each in enumerate(cells) if each[1])
    is_set_apart = sheet.rows[row] > sheet.rows[row - 1] + 1
    is_remark = ": " in text or (is_set_apart and " " in text)
    is_alone = len(cells) > 2 and sum(map(bool, cells)) == 1
    # In a whole row, and in a column that is asked for, "Total" may well be a category.
    is_whole = all(cells) and count_matches([sheet.names[place]], wanted)
    if not ((_SUMMARY.fullmatch(text) and not is_whole) or (is_alone and is_remark)):
        return None
    # A value that other rows have too is a category.
    return text if pc.index(sheet.columns[place], text).as_py() == row else None


def require_size(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise SpikewrightError(f"{path} has more than {limit:,} {unit}; use a sample of its rows")
