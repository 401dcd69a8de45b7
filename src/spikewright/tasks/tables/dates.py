"""Dates, so that one day is one value in any spelling."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta

_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)
_MIDNIGHT = re.compile(r"[ T]00:00(:00(\.0+)?)?Z?$")
_SERIAL, _SERIAL_ZERO = (
    re.compile(r"[2-6]\d{4}"),
    date(1899, 12, 30),
)  # A spreadsheet's count of days.


def readings(texts: Sequence[str], serials: bool = False) -> dict[str, tuple[str, ...]]:
    """The texts as ISO dates, under each format that fits all of them but the empty."""
    found: dict[str, tuple[str, ...]] = {}
    for form in _FORMATS if any(texts) else ():
        with suppress(ValueError):
            found[form] = tuple(text and _iso(text, form) for text in texts)
    if serials and all(map(_SERIAL.fullmatch, filter(None, texts))):
        found["serial"] = tuple(text and str(_SERIAL_ZERO + timedelta(int(text))) for text in texts)
    return found


def serial(day: str) -> float:
    return float((date.fromisoformat(day) - _SERIAL_ZERO).days) if day else math.nan


def _iso(text: str, form: str) -> str:
    return str(datetime.strptime(re.sub(r"[-/., ]+", " ", _MIDNIGHT.sub("", text)), form).date())
