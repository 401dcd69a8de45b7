"""Named columns of cells, whichever kind of file or frame they came from."""

import dataclasses
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.tasks.tables import units

Cells = Any
"""An Arrow array of numbers or of text."""
Row = int | np.intp
Rows = NDArray[np.intp]
"""A whole number for each of some rows."""

MAX_COLUMNS = 16_384
UNCALCULATED = "#UNCALCULATED!"
"""Stands in a cell whose formula has no saved value."""
MISSING = (
    "", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", ".", "\u2013"
)  # fmt: skip
_MISSING = pa.array(MISSING)
_LISTED = 30
_BROKEN = (
    r"^(#[\p{Lu}¡¿][\p{Lu}/0_]+[!?]|#N/A|#{3,}|#GETTING_DATA|Err:\d{3}|=.*\b[A-Z]{1,3}\$?\d.*)$"
)


@dataclasses.dataclass
class Sheet:
    origin: str
    names: list[str]
    columns: list[Cells]
    rows: NDArray[np.int64]
    """The number by which the user finds each row."""
    decimal: str | None = "."
    """The decimal mark that this kind of file suggests, if any."""
    usual_decimal: str | None = None
    """The one that was given for the table of training."""
    has_header: bool = True
    is_first_edition: bool = False
    """Whether it is read for a run that began under the first rules."""
    units: dict[int, str] = dataclasses.field(default_factory=dict)
    """By place, from a row of units."""
    letters: dict[str, str] = dataclasses.field(default_factory=dict)
    """By name, a workbook's letters for its columns."""
    typed: set[str] = dataclasses.field(default_factory=set)
    """The columns in which a workbook holds true numbers, which have dots if they became text."""

    @classmethod
    def of(
        cls,
        origin: str,
        names: Sequence[str],
        columns: list[Cells],
        rows: NDArray[np.int64],
        decimal: str | None = ".",
    ) -> Self:
        """Without the columns that have neither a name nor a cell. It takes `columns` over."""
        if len(columns) > MAX_COLUMNS:
            raise SpikewrightError(f"{origin} has more than {MAX_COLUMNS:,} columns; use fewer")
        sheet = cls(origin, [], [], rows, decimal)
        for place, name in enumerate(map(tidy, names)):
            cells, columns[place] = _plain(columns[place], name), None
            if name or not is_empty(cells).all():
                sheet.names.append(name or f"Unnamed: {place}")
                sheet.columns.append(cells)
        return sheet

    def __len__(self) -> int:
        return len(self.rows)

    def keep(self, rows: NDArray[np.bool_]) -> None:
        if not rows.all():
            self.rows = self.rows[rows]
            for place, cells in enumerate(self.columns):
                self.columns[place] = cells.filter(rows)

    def take(self, order: Rows) -> None:
        if not np.array_equal(order, np.arange(len(self))):
            self.rows = self.rows[order]
            for place, cells in enumerate(self.columns):
                self.columns[place] = cells.take(order)

    def find(self, name: str) -> int | None:
        """The place of a column. Only an exact name is told from others in another letter case."""
        if not self.has_header and name.removeprefix("-").isdecimal():
            name = position(int(name) if int(name) >= 0 else len(self.names) + 1 + int(name))
        alike = self._places.get(key(name), [])
        places = [place for place in alike if self.names[place] == tidy(name)] or [
            place
            for place in alike
            if self.is_first_edition or units.in_name(self.names[place]) == units.in_name(name)
        ]
        if len(places) > 1:
            raise SpikewrightError(f"{self.origin} has two columns named {name!r}; rename one")
        return places[0] if places else None

    def require(self, name: str) -> int:
        if (place := self.find(name)) is None:
            raise SpikewrightError(
                f"{self.origin} has no column {name!r}; its columns are {listed(self.names)}"
            )
        return place

    def where(self, place: int, row: Row) -> str:
        letters = self.letters.get(self.names[place])
        cell = f" (cell {letters}{self.rows[row]})" if letters else ""
        return f"in {self.origin}, row {self.rows[row]} of column {self.names[place]!r}{cell}"

    def cell(self, place: int, row: Row) -> Any:
        return self.columns[place][row].as_py()

    def quote(self, place: int, row: Row) -> str:
        return f"{self.where(place, row)} holds {self.cell(place, row)!r:.40}"

    def require_sound(self, place: int) -> None:
        """Refuse a column with a spreadsheet's error, or a formula in place of its value."""
        cells = self.columns[place]
        if self.is_first_edition or not is_text(cells):
            return
        if first_match(cells, "^[#=E]") < 0:  # Far quicker to compile.
            return
        if (row := first_match(cells, _BROKEN)) < 0:
            return
        if (cell := self.cell(place, row)) == UNCALCULATED or cell.startswith("="):
            raise SpikewrightError(
                f"{self.where(place, row)} holds a formula with no saved value; "
                "open the file in a spreadsheet program, recalculate it and save it"
            )
        raise SpikewrightError(
            f"{self.where(place, row)} holds the error {cell}; mend its formula, or clear that cell"
        )

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            places[key(name)].append(place)
        return places


def position(number: int) -> str:
    """The name of a column in a table with no header."""
    return f"column {number}"


def positions(count: int) -> list[str]:
    return [position(number + 1) for number in range(count)]


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").split())


def key(name: str) -> str:
    """What two spellings of a name have in common."""
    return tidy(name.replace("_", " ")).casefold()


def listed(names: Iterable[str]) -> str:
    quoted = [f"{name!r:.60}" for name in names]
    more = f" and {len(quoted) - _LISTED:,} more" if len(quoted) > _LISTED else ""
    return ", ".join(quoted[:_LISTED]) + more


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_large_string(cells.type) or pa.types.is_string(cells.type))


def is_empty(cells: Cells) -> NDArray[np.bool_]:
    empty = pc.equal(cells, "") if is_text(cells) else pc.is_null(cells, nan_is_null=True)
    return np.asarray(empty)


def is_missing(cells: Cells) -> NDArray[np.bool_]:
    """Empty, or one of the words that stand for a missing number."""
    if is_text(cells):
        return np.asarray(pc.is_in(pc.utf8_lower(cells), _MISSING))
    return is_empty(cells)


def first_match(cells: Cells, pattern: str) -> int:
    """The row of the first cell that holds the pattern, or -1."""
    return int(pc.index(pc.match_substring_regex(cells, pattern), True).as_py())


def as_text(cells: Cells) -> Cells:
    if is_text(cells):
        return cells
    text = cells.cast("string")
    if pa.types.is_floating(cells.type):  # A workbook's 12345678901 is no 1.2345678901e+10.
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 1e18))
        text = pc.coalesce(pc.if_else(is_whole, cells, None).cast("int64").cast("string"), text)
    return pc.if_else(is_empty(cells), "", text)


def from_frame(frame: Any, origin: str = "the data frame") -> Sheet:
    """From pandas, Polars, Arrow, or a dict of columns."""
    try:
        if hasattr(frame, "iloc"):  # Column by column, since Arrow refuses one of mixed types.
            columns = [_from_series(frame.iloc[:, place]) for place in range(frame.shape[1])]
            return Sheet.of(origin, list(map(str, frame.columns)), columns, np.arange(len(frame)))
        table = pa.table(frame)
    except (pa.ArrowException, TypeError) as error:
        raise SpikewrightError(f"cannot read {origin}: {error}") from None
    return Sheet.of(origin, table.column_names, table.columns, np.arange(len(table)))


def _from_series(series: Any) -> Cells:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:
        return pa.array(series.map(str, na_action="ignore"), from_pandas=True)


def _plain(cells: Cells, name: str) -> Cells:
    """Numbers as they are, and anything else as trimmed text."""
    if pa.types.is_dictionary(cells.type):
        cells = as_text(_plain(cells.cast(cells.type.value_type), name))
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return cells
    try:
        text = cells if is_text(cells) else cells.cast("string")
        return pc.utf8_trim_whitespace(text).fill_null("")
    except pa.ArrowException:
        # A list or an image is a mistake only if it is used, and then it is as unique as a name.
        return pa.array([f"<{cells.type} in {name}, {row}>" for row in range(len(cells))], "string")
