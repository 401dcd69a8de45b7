"""Where a table lies among a file's rows, and how large it may be."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Format
from spikewright.tasks.tables.sheet import MISSING, Sheet, as_text, key, position

MAX_BYTES = 4 * 2**30
PREVIEW_ROWS = 200
FOOTER_ROWS = 10
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+($€£¥ ]*[.,]?\d[-+\d.,:/ ]*(e[-+]?\d+| [^\d\s]{1,5}|[%)$€£])?", re.I)
_UNIT = re.compile(r"[(\[](?P<inner>.{1,12})[)\]]|(1/)?[^\d\s#=]{1,6}[23]?")

Lines = Sequence[Sequence[str]]


def usual_width(rows: Lines) -> int:
    widths = Counter(len(row) for row in rows if sum(map(bool, row)) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def count_matches(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len(set(map(key, row)) & set(map(key, wanted)))


def locate(rows: Lines, wanted: Sequence[str], path: Path, form: Format) -> tuple[int, list[str]]:
    """The place of the first row below the header, and the names. With no header there are none."""
    if form.header != "yes" and not form.is_first_edition:
        width = max(map(len, rows), default=0)
        positions = {f(n) for n in range(-width, width + 2) for f in (str, position)}
        names = [name for name in wanted if name not in positions]
        first = _header_place(rows, names, path)
        expects_none = bool(wanted) and not names and not count_matches(rows[first], wanted[1:])
        if form.header == "no" or _is_data(rows[first], rows[first + 1 :], names, expects_none):
            if not form.header:
                _require_no_name(rows[first], rows[first + 1 :], wanted[:1], path)
            # A row with gaps is not as full as a header.
            while first and _is_data(rows[first - 1], rows[first:], (), False):
                first -= 1
            return first, []
    header = _header_place(rows, wanted, path)
    return header + 1, list(rows[header])


def _require_no_name(row: Sequence[str], below: Lines, target: Sequence[str], path: Path) -> None:
    """Refuse the target's number above a few classes, of which it is none."""
    for place, cell in enumerate(row):
        others = [own[place] for own in below if len(own) > place]
        if cell in target and cell not in others and 0 < 10 * len(set(others)) < len(others):
            raise SpikewrightError(
                f"the first row of {path} may be a header that names {cell!r}, or data; "
                "say which with --set table.header=yes or --set table.header=no"
            )


def _is_data(row: Sequence[str], below: Lines, names: Sequence[str], by_default: bool) -> bool:
    """Whether a row is like those below it: numbers above numbers, and text that comes again."""
    row, below = [cell.strip() for cell in row], [own for own in below if len(own) >= len(row)]
    named = row[1:] if row[:1] == [""] else row  # As pandas names its index and its columns.
    if len(row) > 2 and any(named == [str(n + s) for n in range(len(named))] for s in (0, 1)):
        return False
    wanted, numbers, votes = set(map(key, names)), 0, 0
    for place, cell in enumerate(row):
        if cell.lower() in MISSING:
            continue
        others = [own[place].strip() for own in below if own[place].strip().lower() not in MISSING]
        is_number = bool(_NUMBER.fullmatch(cell))
        if key(cell) in wanted and (is_number or cell not in others):
            return False
        if _are_numbers(others):
            if not is_number:
                return False
            numbers += 1
        elif cell in others:
            votes += 1
        elif 0 < 4 * len(set(others)) < len(others):
            votes -= 1
    if count_matches(row, names) and not numbers:
        return False
    return numbers + votes > 0 or (by_default and votes == 0)


def _header_place(rows: Lines, wanted: Sequence[str], path: Path) -> int:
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


def take_units(sheet: Sheet) -> None:
    """Set aside a row of units below the header."""
    found, has_values = {}, len(sheet.columns) < 2 or len(sheet) < 2
    for place, cells in enumerate(sheet.columns if len(sheet) > 1 else ()):
        cell, *others = as_text(cells.slice(0, PREVIEW_ROWS)).to_pylist()
        if cell.lower() in MISSING:
            has_values |= cell not in ("", "-")
            continue
        others = [own for own in others if own.lower() not in MISSING]
        if cell in others or not (match := _UNIT.fullmatch(cell)):
            return
        if _are_numbers(others):
            found[place] = match["inner"] or cell
        elif not match["inner"] and not found:
            return
    if found or not has_values:  # Dashes alone say that there are no units.
        # Under a %, 26 stays 26.
        sheet.units = {place: unit for place, unit in found.items() if unit != "%"}
        sheet.keep(np.arange(len(sheet)) > 0)


def drop_footer(sheet: Sheet, wanted: Sequence[str]) -> None:
    """Leave out totals and notes below the rows."""
    end = len(sheet)
    while end > max(1, len(sheet) - FOOTER_ROWS) and (text := _footer_text(sheet, end - 1, wanted)):
        end -= 1
        warn_of_note(sheet.origin, sheet.rows[end], text)
    sheet.keep(np.arange(len(sheet)) < end)


def warn_of_note(origin: object, row: int, text: str) -> None:
    warnings.warn(f"took row {row} of {origin} for a note: {text!r:.60}", stacklevel=1)


def _are_numbers(cells: Sequence[str]) -> bool:
    """Most of them."""
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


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
