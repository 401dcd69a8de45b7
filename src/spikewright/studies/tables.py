"""A study's results as tables: tidy CSV and JSON for programs, Markdown and LaTeX for papers."""

import io
import json
import math
import re
from typing import Any, NamedTuple

from spikewright.agents import costs
from spikewright.core import storage
from spikewright.core.spreadsheet import write_csv
from spikewright.studies.analysis import Row
from spikewright.studies.folder import RESULT_FILES
from spikewright.studies.plan import shown
from spikewright.studies.study import Study
from spikewright.tasks.paths import without_folders

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


class Grid(NamedTuple):
    """A table for people to read."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    """How many of its first columns are text."""

    def markdown(self) -> str:
        rule = ["---" if n < self.labels else "---:" for n in range(len(self.header))]
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([f"## {_markdown(self.title)}", "", *lines, ""])

    def latex(self) -> str:
        """It needs the package booktabs."""
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        columns = ("l" * self.labels).ljust(len(self.header), "r")
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join(
            [
                f"% {_latex(self.title)}",
                rf"\begin{{tabular}}{{{columns}}}",
                *body,
                r"\end{tabular}",
                "",
            ]
        )


def write_tables(study: Study) -> None:
    summary = without_folders(study.summary())
    shown_grids, note = grids(summary), summary.get("note", "")
    cells = [_beside(cell["settings"], cell) for cell in summary.get("cells", ())]
    texts = (
        json.dumps(summary, indent=1),
        "\n".join([*(grid.markdown() for grid in shown_grids), note]),
        "\n".join([*(grid.latex() for grid in shown_grids), note and f"% {note}"]),
        *map(
            _csv,
            (
                _runs(study, trials=False),
                _runs(study, trials=True),
                cells,
                summary.get("tests", []),
            ),
        ),
    )
    for name, text in zip(RESULT_FILES, texts, strict=True):
        if text:
            storage.write_atomically(study.path / name, text.encode())


def grids(summary: Row) -> list[Grid]:
    found = []
    if cells := summary.get("cells"):
        found += [_scores(cells), _tests(summary["tests"]), *_costs(cells)]
        if len(cells) > len(summary["normalised"]):
            rows = [[name, _percent(share)] for name, share in summary["normalised"].items()]
            found.append(Grid("Mean share of the baseline", ["Setting", "Of baseline"], rows))
    found.append(_tuning(summary.get("tuning", [summary])))
    best = [[key, number(value)] for key, value in summary.get("best", {}).items()]
    found.append(Grid("Best settings", ["Setting", "Value"], best))
    failures = [[each["run"], each["error"]] for each in summary["failures"]]
    found.append(Grid("Failed runs", ["Run", "Error"], failures, 2))
    return [grid for grid in found if grid.rows]


def number(value: Any, like: float | None = None) -> str:
    """To the fourth digit of `like`, or of itself, and the third if that is below 1."""
    if not isinstance(value, float):
        return "" if value is None else f"{value:,}" if type(value) is int else shown(value)
    size = abs(like or value)
    return f"{value:,.{max(0, 3 - (size < 1) - math.floor(math.log10(size))) if size else 0}f}"


def _labelled(title: str, cells: list[Row], header: list[str], rows: list[list[str]]) -> Grid:
    keys = list(cells[0]["settings"])
    labelled = [[*cell["settings"].values(), *row] for cell, row in zip(cells, rows, strict=True)]
    return Grid(title, [*keys, *header], labelled, len(keys))


def _scores(cells: list[Row]) -> Grid:
    rows = []
    for cell in cells:
        size = max(map(abs, cell["scores"]), default=0)
        mean, deviation, median, iqm, low, high = (
            number(cell[name], size)
            for name in ("mean", "deviation", "median", "iqm", "iqm_low", "iqm_high")
        )
        runs = f"{cell['runs']}" + f" ({cell['failed']} failed)" * bool(cell["failed"])
        spread = f"{mean} ± {deviation}" if deviation else mean
        rows.append(
            [
                runs,
                spread,
                median,
                f"{iqm} ({low} to {high})" if low else iqm,
                _percent(cell["percent"]),
            ]
        )
    return _labelled(
        "Test scores",
        cells,
        ["Runs", "Mean ± deviation", "Median", "IQM (95%)", "Of baseline"],
        rows,
    )


def _costs(cells: list[Row]) -> list[Grid]:
    names = list(costs.SHOWN)
    return [
        _labelled(
            title,
            cells,
            [costs.SHOWN[name] for name in own],
            [[number(cell.get(name)) for name in own] for cell in cells],
        )
        for title, own in (("Mean size", names[:5]), ("Mean cost of a decision", names[5:]))
    ]


def _tests(tests: list[Row]) -> Grid:
    rows = [
        [
            t["first"],
            t["second"],
            t["verdict"],
            f"{t['u']:g}",
            f"{t['p']:.2g}",
            f"{t['p_holm']:.2g}",
            f"{t['effect']:+.2f}",
        ]
        for t in tests
    ]
    header = ["First", "Second", "Verdict", "U", "p", "p (Holm)", "Cliff's delta"]
    return Grid("Mann-Whitney U tests", header, rows, 3)


def _tuning(tuning: list[Row]) -> Grid:
    names = ["cell", "trials", "validation", "score", "near_best", "above_threshold", "threshold"]
    header = [
        "Cell",
        "Trials",
        "Best validation",
        "Its test score",
        "Near best",
        "Above threshold",
        "Threshold",
    ]
    rows = [[number(row.get(name)) for name in names] for row in tuning]
    first = 0 if tuning and "cell" in tuning[0] else 1
    return Grid("Tuning", header[first:], [row[first:] for row in rows], 1 - first)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0f}%"


def _runs(study: Study, trials: bool) -> list[Row]:
    rows = []
    for record in (each for each in study.records if (each.trial is not None) == trials):
        result, which = record.result, {"trial": record.trial} if trials else {"seed": record.seed}
        drawn = {
            key: v if isinstance(v, int | float) else shown(v) for key, v in record.settings.items()
        }
        # A trial's test score is left out, so that nobody chooses by it.
        hidden = ("score", "balanced_accuracy") if trials else ()
        figures = {name: value for name, value in result.figures.items() if name not in hidden}
        ending = {
            "status": result.status,
            "error": without_folders(result.error),
            "run": record.name,
        }
        rows.append(_beside(record.cell.values | which | without_folders(drawn), figures) | ending)
    return rows


def _beside(settings: Row, figures: Row) -> Row:
    """`steps` can be both."""
    return settings | {
        f"{name}_made" if name in settings else name: x for name, x in figures.items()
    }


def _csv(rows: list[Row]) -> str:
    names = dict.fromkeys(
        k for row in rows for k, v in row.items() if not isinstance(v, list | dict)
    )
    write_csv(
        text := io.StringIO(), list(names), ([row.get(name) for name in names] for row in rows)
    )
    return text.getvalue() if rows else ""


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(mark, mark) for mark in " ".join(text.split()))
    return re.sub(r"(^|[ (])-(?=\d)", r"\1$-$", escaped)
