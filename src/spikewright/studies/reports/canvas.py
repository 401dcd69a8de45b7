"""The look that all figures share, and saving them."""

import io
import math
import os
import re
import textwrap
import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, import_extra

import_extra("matplotlib", "report")

from matplotlib import rc_context
from matplotlib.figure import Figure as Figure
from matplotlib.rcsetup import cycler

Arguments = ParamSpec("Arguments")

# Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
POSITIVE, NEGATIVE, INK, FAINT = COLOURS[0], COLOURS[1], COLOURS[-1], "#999999"
FORMATS = ("svg", "pdf", "png")
WIDTH = 7.2  # Inches: both columns of a paper.
_STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "spikewright",
    "text.parse_math": False,  # A user's label may hold dollar signs.
    "text.usetex": False,
}


def styled(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Draw in our style, with one legend below the panels, where it hides no data."""

    @wraps(draw)
    def in_style(*arguments: Arguments.args, **options: Arguments.kwargs) -> Figure:
        with rc_context(_STYLE):
            _add_legend(figure := draw(*arguments, **options))
        return figure

    return in_style


def panels(
    count: int, columns: int = 3, height: float = 2.5, **options: Any
) -> tuple[Figure, list[Any]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def _add_legend(figure: Figure) -> None:
    entries = {
        label: line
        for each in figure.axes
        if not each.get_legend()
        for line, label in zip(*each.get_legend_handles_labels(), strict=True)
    }
    if entries:
        columns = max(1, min(5, 100 // (max(map(len, entries)) + 8)))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def heading(name: str) -> str:
    return name.replace("_", " ").capitalize()


def short(label: str, width: int = 24) -> str:
    return textwrap.fill(label, width, max_lines=3, placeholder="…", break_on_hyphens=False)


def render(figure: Figure, kind: str) -> bytes:
    dates = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    with rc_context(_STYLE), warnings.catch_warnings():
        if kind == "svg":  # The viewer's fonts draw its text.
            warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(content := io.BytesIO(), format=kind, metadata=dates.get(kind))
    return content.getvalue()


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Its text stays editable, in fonts that journals accept."""
    file = storage.user_path(path)
    if (kind := file.suffix.lower().lstrip(".")) not in FORMATS:
        raise SpikewrightError(f"cannot save a figure as {file.name}; end it in .svg, .pdf or .png")
    storage.write_atomically(file, render(figure, kind))


def save_as(figure: Figure, folder: Path, title: str, kind: str) -> Path:
    """Into a file that is named after its title."""
    folder.mkdir(parents=True, exist_ok=True)
    save(figure, file := folder / ".".join([re.sub(r"\W+", "-", title.lower()).strip("-"), kind]))
    return file
