"""From what earlier releases stored to today's formats."""

from typing import Any

from spikewright.storage import Arrays


def agent(header: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    if "format" not in header:
        header = header | {"format": 2, "advantage_learning": 0.0}
    return header, arrays
