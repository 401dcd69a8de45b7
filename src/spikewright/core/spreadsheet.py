"""CSV in which a user's text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

# A lone sign or a signed number is a common label, and no formula.
_FORMULA = re.compile(r"[\t\r]|\s*([=@]|[+-](?![\d.,]*(e[+-]?\d+)?$))", re.IGNORECASE)


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
