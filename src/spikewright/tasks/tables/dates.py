"""Dates, so that one day is one value in any spelling."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np
from numpy.typing import NDArray

_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)
_MIDNIGHT = re.compile(r"[ T]00:00(:00(\.0+)?)?Z?$")
# A spreadsheet counts days from this one.
_SERIAL_ZERO, _SERIAL = date(1899, 12, 30), re.compile(r"[2-6]\d{4}")


def readings(texts: Sequence[str], serials: bool = False) -> dict[str, tuple[str, ...]]:
    """The texts as ISO dates, under each format that fits all of them but the empty."""
    found: dict[str, tuple[str, ...]] = {}
    for form in _FORMATS if any(texts) else ():
        with suppress(ValueError):
            found[form] = tuple(text and _iso(text, form) for text in texts)
    if serials and all(map(_SERIAL.fullmatch, filter(None, texts))):
        found["serial"] = tuple(text and str(_SERIAL_ZERO + timedelta(int(text))) for text in texts)
    return found


def meanings(texts: Sequence[str]) -> set[tuple[str, ...]]:
    """The different readings. There are two if either the day or the month may come first."""
    return set(readings(texts).values())


def serials(days: Sequence[str]) -> NDArray[np.float64]:
    """ISO dates as a spreadsheet counts them, and NaN for the empty."""
    spans = np.array(days, "M8[D]") - np.datetime64(_SERIAL_ZERO)
    return np.asarray(spans / np.timedelta64(1, "D"))


def _iso(text: str, form: str) -> str:
    return str(datetime.strptime(re.sub(r"[-/., ]+", " ", _MIDNIGHT.sub("", text)), form).date())
