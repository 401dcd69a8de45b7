"""The formulas of an .xlsx file that were never calculated. Calamine reads them as empty, or 0."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def uncalculated(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """The row and the column of each, from 0."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        (entry, *_) = (each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
        link = next(value for name, value in entry.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        part = target[1:] if target.startswith("/") else f"xl/{target}"
        # A program that cannot calculate may save a 0, and ask for all to be calculated on opening.
        is_stale = any(
            each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr")
        )
        with archive.open(part) as file:
            blocks = iter(lambda: file.read(2**24), b"")
            if not any(re.search(rb"[<:]f[ >/]", block) for block in blocks):
                return
            file.seek(0)
            row = 0
            for _event, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    row, column = int(element.get("r", row + 1)), 0
                    for cell in element:
                        column = _number(cell.get("r", "")) or column + 1
                        value = cell.findtext("{*}v")
                        is_saved = value or (value == "" and cell.get("t") == "str")
                        is_lost = not is_saved or (is_stale and value == "0")
                        if is_lost and cell.find("{*}f") is not None:
                            yield row - 1, column - 1
                    element.clear()


def _number(address: str) -> int:
    letters = reversed(address.rstrip("0123456789"))
    return sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(letters))
