"""The column that puts a recording's samples in order."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spikewright.tasks.samples import Floats
from spikewright.tasks.tables.identifiers import FEW
from spikewright.tasks.tables.numbers import Numbers
from spikewright.tasks.tables.sheet import Cells, Rows, Sheet, is_missing, is_text

_UNIT = r"( (in )?([mnuµ]?s|m?secs?|(milli|micro|nano)?seconds|millis|micros|min|h|utc))?"
_NAMES = re.compile(
    rf"((unix|epoch|elapsed|sample|sensor|date) ?)?time ?(stamps?|steps?|index|points?)?{_UNIT}"
    rf"|(elapsed|seconds|millis|micros|milliseconds)( elapsed)?{_UNIT}|t [mnuµ]?s"
    r"|(sample|frame|tick|seq|sequence)( ?(no|nr|num|number|index|idx|id))?"
)
_BRIEF_NAMES = re.compile(r"t|ts|n|i|k|ms|step|cycle|index|idx|date|day")  # t may be a temperature.
_CLOCK = r"^(?P<h>\d{1,3}):(?P<m>\d\d)(?::(?P<s>\d\d))?(?P<f>[.,]\d+)?$"
_STAMP = r"^(?P<day>[^:]*\d)[ T,]+(?P<clock>\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?)$"
_JUDGED_ROWS = 5000


def is_named_as_time(name: str) -> bool:
    return bool(_NAMES.fullmatch(_words(name)))


def candidates(
    sheet: Sheet, decimal: str | None, recordings: Rows, taken: Collection[int]
) -> dict[int, Floats]:
    """By place, the values of the columns that are named as times, or else tick as they do."""
    numbers = Numbers(sheet, decimal)
    places = [place for place in range(len(sheet.names)) if place not in taken]
    named = {p: values_of(sheet, numbers, p) for p in places if is_named_as_time(sheet.names[p])}
    found = {place: own for place, own in named.items() if own is not None}
    judged = np.cumsum(sizes := np.bincount(recordings)) - sizes < _JUDGED_ROWS
    rows, has_time = np.flatnonzero(judged[recordings]), bool(found)
    first = dataclasses.replace(sheet, columns=list(sheet.columns))
    first.take(rows)
    for place in (place for place in places if place not in named):
        own = values_of(first, Numbers(first, decimal), place)
        is_brief = bool(_BRIEF_NAMES.fullmatch(_words(sheet.names[place])))
        ticks = own is not None and _ticks(own, recordings[rows], is_brief, has_time)
        if ticks and (own := values_of(sheet, numbers, place)) is not None:
            found[place] = own
    return found


def steps(values: Floats, recordings: Rows, by_value: bool = True) -> Floats:
    """From each sample to the next of its recording, in order of value or as they come."""
    order = np.lexsort((values, recordings) if by_value else (recordings,))
    with np.errstate(invalid="ignore"):
        return np.asarray(np.diff(values[order])[np.diff(recordings[order]) == 0])


def values_of(sheet: Sheet, numbers: Numbers, place: int) -> Floats | None:
    """Numbers in the order of the column's numbers, dates or times, and NaN for other cells."""
    cells = sheet.columns[place]
    if pa.types.is_integer(cells.type):
        return _from_first(cells)
    if is_text(cells) and (gaps := is_missing(cells)).all():
        return None
    if is_text(cells):
        cells = pc.if_else(gaps, None, cells)
        if (exact := _exactly(cells)) is not None:
            return exact
        if pc.any(pc.match_substring(cells, ":")).as_py():
            return _moments(sheet, cells)
    values, words = numbers.read(place)
    if 2 * words.sum() < len(words):
        return values
    return numbers.days(place) if is_named_as_time(sheet.names[place]) else None


def _exactly(cells: Cells) -> Floats | None:
    for kind in (pa.int64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            cells[:1].cast(kind)  # Far quicker to fail.
            return _from_first(cells.cast(kind).cast("int64"))
        except pa.ArrowInvalid:
            continue
    return None


def _from_first(whole: Cells) -> Floats:
    """A float cannot tell neighbouring nanoseconds since 1970 apart."""
    return np.array(pc.subtract(whole, pc.min(whole)).cast("float64", safe=False))


def _moments(sheet: Sheet, cells: Cells) -> Floats | None:
    """Seconds, from times of day with or without a date."""
    stamps, days = pc.extract_regex(cells, _STAMP), np.zeros(len(cells))
    if stamps.null_count < len(stamps):
        cells, dates = (pc.struct_field(stamps, part) for part in ("clock", "day"))
        if len(pc.unique(dates.drop_null())) > 1:
            own = Sheet(sheet.origin, ["date"], [dates.fill_null("")], sheet.rows)
            if (counted := Numbers(own, None).days(0)) is None:
                return None
            days = counted - np.nanmin(counted)
    clock = pc.extract_regex(cells, _CLOCK)
    if 2 * clock.null_count > len(clock):
        return None
    hours, minutes, seconds, fraction = (
        np.array(pc.utf8_lpad(pc.replace_substring(own, ",", "."), 1, "0").cast("float64"))
        for own in (pc.struct_field(clock, part) for part in "hmsf")
    )
    return np.asarray(((days * 24 + hours) * 60 + minutes) * 60 + seconds + fraction)


def _ticks(values: Floats, recordings: Rows, is_hinted: bool, has_time: bool) -> bool:
    """Whether it advances as a clock does. Beside a time, any but a counter is a measurement."""
    given, ordered = (steps(values, recordings, by_value) for by_value in (False, True))
    ordered = ordered[np.isfinite(ordered)]
    if len(ordered) < (2 if is_hinted else FEW) or (usual := np.median(ordered)) <= 0:
        return False
    if not is_hinted and ((has_time and usual != 1) or np.mean(given < 0) > 0.9):
        return False
    rises = np.mean(given > 0) > 0.98
    slack = (np.inf if is_hinted else 0.6) if rises else 0.25
    return bool(np.mean(np.abs(ordered - usual) < slack * usual) > 0.9)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
