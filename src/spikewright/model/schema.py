"""A table as plain data: how to read it, and what an agent remembers of it."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, field_validator, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import Seed
from spikewright.core.settings import Settings

BUNDLED = ("iris", "wine", "breast-cancer")
SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat", ".xlsx", ".xls", ".ods", ".parquet")
EDITION = 2


def names_a_table(task: str) -> bool:
    return bundled_name(task) is not None or task.lower().endswith(SUFFIXES)


def bundled_name(task: str) -> str | None:
    name = task.lower().replace("_", "-")
    return name if name in BUNDLED else None


class Format(Settings):
    """How a file is written. Whatever is left out is found from the file."""

    encoding: str | None = None
    separator: str | None = Field(None, pattern=r"^[\t !#-~]$")
    decimal: Literal[".", ","] | None = None
    sheet: str | None = Field(None, coerce_numbers_to_str=True)
    """Of a workbook. By default, the first visible one that has the columns."""
    header: Literal["yes", "no"] | None = None
    """Without one, the columns are "column 1" and so on, and a number names one too."""
    accept_unknown: bool = False
    """Whether a column may be empty throughout, or hold mostly categories that are new."""

    def __init__(self, /, **values: Any) -> None:
        if isinstance(values.get("header"), bool):
            values["header"] = "yes" if values["header"] else "no"
        super().__init__(**values)

    @property
    def is_first_edition(self) -> bool:
        return False

    @field_validator("separator", mode="before")
    @classmethod
    def _spell_out_tab(cls, separator: Any) -> Any:
        return "\t" if separator in ("tab", "\\t") else separator


class Table(Format):
    """How a table becomes a task."""

    ignore: tuple[str, ...] = ()
    """Columns to leave out."""
    categorical: tuple[str, ...] = ()
    """Columns that hold categories, however they look. The target may be one."""
    numeric: tuple[str, ...] = ()
    """Columns that hold measurements, however they look. The target may be one."""
    recording: str | None = Field(None, coerce_numbers_to_str=True)
    """If each row is one sample, the column that names its recording."""
    time: str | None = Field(None, coerce_numbers_to_str=True)
    """The column that puts a recording's samples in order. By default, any that looks like it."""
    target_per: Literal["recording", "sample"] | None = None
    """By default "recording", if the target is constant within every one."""
    group: str | None = Field(None, coerce_numbers_to_str=True)
    """A column whose equal cells keep their rows in one split. By default, any identifier."""
    keep_together: bool = True
    """Whether copies of a row, and the rows of a repeated identifier, stay in one split."""
    match_case: bool = False
    """Whether labels and categories that differ only in letter case are different."""
    merge_case: bool = False
    """Whether they are one. With neither, the rows decide."""
    test_share: float = Field(0.2, gt=0, lt=1)
    validation_share: float = Field(0.15, ge=0, lt=1)
    """Of the rows that the test leaves."""
    split_seed: Seed | None = None
    """By default, the run's seed."""
    balance: float = Field(0.7, ge=0, le=1)
    """A row weighs its class's size to the power of minus this. At 1 all classes count alike."""
    edition: int | None = Field(None, ge=1, le=EDITION)
    """Of the rules for reading and splitting. A run keeps the one that it began with."""

    @property
    def is_first_edition(self) -> bool:
        return self.edition == 1

    @field_validator("ignore", "categorical", "numeric", mode="before")
    @classmethod
    def _accept_one_column(cls, names: Any) -> Any:
        return tuple(map(str, names if isinstance(names, list | tuple) else [names]))

    @model_validator(mode="after")
    def _check_recording(self) -> Self:
        if self.recording is None and (self.time or self.target_per):
            name = "time" if self.time else "target_per"
            raise SpikewrightError(f"table.{name} is for recordings; add --recording COLUMN")
        return self


class Column(Settings):
    """One feature if it holds numbers, and otherwise one for each category."""

    name: str
    categories: tuple[str, ...] = ()
    fill: float = 0.0
    """What stands in for an empty cell among numbers."""
    span: tuple[float, float] = (0.0, 0.0)
    """The least and the greatest number in training."""
    decimal: Literal[".", ","] | None = None
    """The mark in training, if any cell showed it."""
    unit: str | None = None
    """A unit, a currency or %. It is "" for bare numbers, and None where it was not recorded."""
    has_words: bool = False
    """Whether a word among the numbers counts as an empty cell."""
    gaps: float = 0.0
    """The share of cells that can be expected to be empty, or to hold an unknown category."""

    def __eq__(self, other: object) -> bool:
        """However the cells were written."""
        return isinstance(other, Column) and self._meaning == other._meaning

    def __hash__(self) -> int:
        return hash(self._meaning)

    @property
    def _meaning(self) -> tuple[Any, ...]:
        return self.name, self.categories, self.fill

    def expects_gaps(self, rows: int) -> bool:
        """Whether training makes it likely that so many cells are all empty."""
        return "" in self.categories or self.gaps**rows > 0.05 * (rows > 1)

    @property
    def size(self) -> int:
        return len(self.categories) or 1


class Recording(Settings):
    """The columns that make recordings of a table's rows."""

    column: str
    within: tuple[str, ...] = ()
    """The groups under which an id repeats, as take 1 does for each person."""
    time: str | None = None
    per_sample: bool = False
    """Whether each sample has a target. Otherwise each recording has one."""

    @property
    def ids(self) -> tuple[str, ...]:
        return (*self.within, self.column)


class Schema(Settings):
    columns: tuple[Column, ...] = Field(min_length=1)
    target: str
    labels: tuple[str, ...] = ()
    number: Column | None = None
    """In place of labels, how a numeric target was written."""
    recording: Recording | None = None
    match_case: bool = False
    groups: tuple[str, ...] = ()
    """The columns of identifiers whose rows were kept together."""
    width: int = 0
    """How many columns the table had, if it had no header."""
    split_seed: Seed = 0
    digest: str = ""
    """Of the rows as they were read, which tells whether a file still holds the same ones."""

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if len(set(self.labels)) < len(self.labels):
            raise SpikewrightError("two classes have the same label")
        if self.labels if self.number else len(self.labels) < 2:
            raise SpikewrightError("a target is either a number, or one of two labels or more")
        return self

    @property
    def is_numeric(self) -> bool:
        return self.number is not None

    @property
    def has_recordings(self) -> bool:
        return self.recording is not None

    @property
    def per_sample(self) -> bool:
        return self.recording is not None and self.recording.per_sample

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def features(self) -> list[str]:
        """Their names, in the order in which an agent takes them."""
        return [
            name
            for column in self.columns
            for name in [f"{column.name}={each}" for each in column.categories] or [column.name]
        ]

    def spelt(self, actions: NDArray[Any]) -> NDArray[Any]:
        """The labels that an agent's actions stand for, or else the numbers that they are."""
        return actions if self.is_numeric else np.array(self.labels).take(actions)

    def completed(self, rows: ArrayLike) -> NDArray[np.float64]:
        """Features[row, feature] with each column's fill in place of NaN."""
        fills = np.repeat([c.fill for c in self.columns], [c.size for c in self.columns])
        try:
            features = np.asarray(rows, np.float64)
        except (TypeError, ValueError):
            features = None
        if features is None or features.shape[1:] != fills.shape:
            raise SpikewrightError(
                f"the agent takes numbers of the shape [rows, {len(fills)}], or a table with names"
            )
        gaps = np.isnan(features)
        return np.where(gaps, fills, features) if gaps.any() else features
