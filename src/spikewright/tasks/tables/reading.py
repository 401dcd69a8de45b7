"""Reading a table from a file of any kind that we know."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Format
from spikewright.tasks.tables.delimited import encoding_of, read_text
from spikewright.tasks.tables.layout import MAX_BYTES, drop_footer, require_size, take_units
from spikewright.tasks.tables.sheet import Sheet, from_frame, is_empty
from spikewright.tasks.tables.workbook import read_workbook

MAX_CELLS = 500_000_000


def read(path: Path, form: Format, wanted: Sequence[str], usual: Format) -> Sheet:
    """`wanted` are names that the header should have. `usual` decides what the file leaves open."""
    try:
        require_size(path, path.stat().st_size, MAX_BYTES, "bytes")
        if path.suffix.lower() == ".parquet":
            sheet = _read_parquet(path)
        elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            sheet = read_workbook(path, form, usual.sheet, wanted)
        else:
            encoding = form.encoding or encoding_of(path, usual.encoding, form.is_first_edition)
            sheet = read_text(path, encoding, form, wanted)
    except FileNotFoundError:
        raise SpikewrightError(f"{path} does not exist; check its name and folder") from None
    except UnicodeError as error:
        raise SpikewrightError(f"cannot decode {path} ({error}); give its --encoding") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise SpikewrightError(f"cannot read {path}: {error!s:.300}") from None
    filled = np.zeros(len(sheet), bool)
    for cells in sheet.columns:
        filled |= ~is_empty(cells)
    sheet.keep(filled)
    if sheet.has_header and not form.is_first_edition:
        take_units(sheet)
    drop_footer(sheet, wanted)
    sheet.usual_decimal = usual.decimal
    return sheet


def _read_parquet(path: Path) -> Sheet:
    with pyarrow.parquet.ParquetFile(path) as file:
        require_size(path, file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
        table = file.read()
    indexes = [name for name in table.column_names if name.startswith("__index_level_")]
    sheet = from_frame(table.drop_columns(indexes), str(path))
    sheet.rows += 1
    return sheet
