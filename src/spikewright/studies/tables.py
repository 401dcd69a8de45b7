"""A study's results as tables: tidy CSV and JSON for programs, Markdown and LaTeX for papers."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Self

from spikewright.agents import costs
from spikewright.core import storage
from spikewright.core.spreadsheet import write_csv
from spikewright.studies.analysis import Row
from spikewright.studies.folder import RESULT_FILES
from spikewright.studies.plan import Kind, shown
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
_TUNING_COLUMNS = {
    "trials": "Trials",
    "validation": "Best validation",
    "score": "Its test score",
    "near_best": "Near best",
    "above_threshold": "Above threshold",
    "threshold": "Threshold",
}


class TextTable(NamedTuple):
    """A table for people to read."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    """How many of its first columns are text."""

    @classmethod
    def of(cls, title: str, rows: list[Row], labels: int = 1) -> Self:
        """From rows that map each heading to a value."""
        cells = [list(map(number, row.values())) for row in rows]
        return cls(title, list(rows[0]) if rows else [], cells, labels)

    @classmethod
    def of_values(cls, title: str, heading: str, values: Row) -> Self:
        return cls.of(title, [{heading: name, "Value": value} for name, value in values.items()])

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
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"]
        return "\n".join([f"% {_latex(self.title)}", *tabular, ""])


def write_tables(study: Study) -> None:
    summary = without_folders(study.summary())
    tables, note = text_tables(summary), summary.get("note", "")
    texts = (
        json.dumps(summary, indent=1),
        "\n".join([*map(TextTable.markdown, tables), note]),
        "\n".join([*map(TextTable.latex, tables), note and f"% {note}"]),
        _csv(_runs(study, "seed")),
        _csv(_runs(study, "trial")),
        _csv([_beside(each["settings"], each) for each in summary.get("cells", ())]),
        _csv(summary.get("tests", [])),
    )
    for name, text in zip(RESULT_FILES, texts, strict=True):
        if text:
            storage.write_atomically(study.path / name, text.encode())


def text_tables(summary: Row) -> list[TextTable]:
    conditions, normalised = summary.get("cells", []), summary.get("normalised", {})

    def by_condition(title: str, figures: Callable[[Row], Row]) -> TextTable:
        rows = [each["settings"] | figures(each) for each in conditions]
        return TextTable.of(title, rows, len(conditions[0]["settings"]) if rows else 0)

    size, cost = list(costs.SHOWN.items())[:5], list(costs.SHOWN.items())[5:]
    shares = [{"Setting": name, "Of baseline": _percent(x)} for name, x in normalised.items()]
    tuning = list(map(_tuning, summary.get("tuning", [summary])))
    failures = [{"Run": each["run"], "Error": each["error"]} for each in summary["failures"]]
    tables = [
        by_condition("Test scores", _scores),
        TextTable.of("Mann-Whitney U tests", list(map(_test, summary.get("tests", []))), 3),
        by_condition("Mean size", partial(_headed, size)),
        by_condition("Mean cost of a decision", partial(_headed, cost)),
        TextTable.of("Mean share of the baseline", shares * (len(conditions) > len(shares))),
        TextTable.of("Tuning", tuning, 1 if conditions else 0),
        TextTable.of_values("Best settings", "Setting", summary.get("best", {})),
        TextTable.of("Failed runs", failures, 2),
    ]
    return [table for table in tables if table.rows]


def number(value: Any, like: float | None = None) -> str:
    """To the fourth digit of `like`, or of itself, and the third if that is below 1."""
    if not isinstance(value, float):
        return "" if value is None else f"{value:,}" if type(value) is int else shown(value)
    size = abs(like or value)
    return f"{value:,.{max(0, 3 - (size < 1) - math.floor(math.log10(size))) if size else 0}f}"


def _headed(headings: Iterable[tuple[str, str]], figures: Row) -> Row:
    return {heading: figures.get(name) for name, heading in headings}


def _scores(condition: Row) -> Row:
    size, failed = max(map(abs, condition["scores"]), default=0), condition["failed"]
    names = "mean", "deviation", "median", "iqm", "iqm_low", "iqm_high"
    mean, deviation, median, iqm, low, high = (number(condition[name], size) for name in names)
    return {
        "Runs": f"{condition['runs']}" + f" ({failed} failed)" * bool(failed),
        "Mean ± deviation": f"{mean} ± {deviation}" if deviation else mean,
        "Median": median,
        "IQM (95%)": f"{iqm} ({low} to {high})" if low else iqm,
        "Of baseline": _percent(condition["percent"]),
    }


def _test(test: Row) -> Row:
    return {
        **{name.capitalize(): test[name] for name in ("first", "second", "verdict")},
        "U": f"{test['u']:g}",
        "p": f"{test['p']:.2g}",
        "p (Holm)": f"{test['p_holm']:.2g}",
        "Cliff's delta": f"{test['effect']:+.2f}",
    }


def _tuning(tuning: Row) -> Row:
    label = {"Condition": tuning["cell"]} if "cell" in tuning else {}
    return label | _headed(_TUNING_COLUMNS.items(), tuning)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0f}%"


def _runs(study: Study, kind: Kind) -> list[Row]:
    # A trial's test score is left out, so that nobody chooses by it.
    hidden = ("score", "balanced_accuracy", "mean_absolute_error") if kind == "trial" else ()
    rows = []
    for name, condition, _, count, result, drawn in (r for r in study.records if r.kind == kind):
        drawn = {key: v if isinstance(v, int | float) else shown(v) for key, v in drawn.items()}
        settings = condition.values | {kind: count} | without_folders(drawn)
        figures = {key: value for key, value in result.figures.items() if key not in hidden}
        ending = {"status": result.status, "error": without_folders(result.error), "run": name}
        rows.append(_beside(settings, figures) | ending)
    return rows


def _beside(settings: Row, figures: Row) -> Row:
    """`steps` can be both."""
    return settings | {
        f"{name}_made" if name in settings else name: x for name, x in figures.items()
    }


def _csv(rows: list[Row]) -> str:
    plain = (key for row in rows for key, v in row.items() if not isinstance(v, list | dict))
    names, text = list(dict.fromkeys(plain)), io.StringIO()
    write_csv(text, names, ([row.get(name) for name in names] for row in rows))
    return text.getvalue() if rows else ""


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(mark, mark) for mark in " ".join(text.split()))
    return re.sub(r"(^|[ (])-(?=\d)", r"\1$-$", escaped)
