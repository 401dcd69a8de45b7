"""Running a command's job, and printing its result."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

_LARGEST_MATRIX = 30


@contextmanager
def working(imports: list[str] | None) -> Iterator[None]:
    """What an environment prints, here or in a helper process, is no part of the result."""
    from spikewright.tasks.source import import_module

    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            for module in imports or []:
                import_module(module)
            yield
    finally:
        os.dup2(real, 1)
        os.close(real)


def figures(summary: dict[str, Any]) -> Iterator[str]:
    labels, confusion = summary.pop("labels", ()), summary.pop("confusion", ())
    classes = summary.pop("classes", {})
    width = max(map(len, summary)) + 2
    for key, value in summary.items():
        if value is not None:
            yield f"{key.replace('_', ' '):<{width}}{_readable(value)}"
    if 0 < len(labels) <= _LARGEST_MATRIX:
        rows = [[label, *map(str, counts)] for label, counts in zip(labels, confusion, strict=True)]
        yield from ("", *_aligned([["true \\ predicted", *labels], *rows]))
    if classes:
        header = ["class", *(name.replace("_", " ") for name in next(iter(classes.values())))]
        rows = [[label, *map(str, own.values())] for label, own in classes.items()]
        yield from ("", *_aligned([header, *rows]))


def study(summary: dict[str, Any]) -> Iterator[str]:
    from spikewright.studies.tables import text_tables

    for table in text_tables(summary):
        yield from (table.title, *_aligned([table.header, *table.rows], table.labels), "")
    names = ("note", "finished", "failed", "experiment", "study")
    yield from figures({name: summary.get(name) for name in names})


def reproduction(summary: dict[str, Any]) -> Iterator[str]:
    from spikewright.studies.reproduction.page import duration
    from spikewright.studies.reproduction.verdicts import published, spread

    rows = [
        {
            "Experiment": each["name"],
            "Published": published(each["published"]),
            "Champion's score": spread(each["champion_scores"]),
            "Test score": spread(each["scores"]),
            "Failed": str(each["failed"] or ""),
            "Runs left": f"{each['runs_left']:,}" if each["runs_left"] else "",
            "Time": duration(each["projected_seconds"]) if each["runs_left"] else "",
        }
        for each in summary["arms"]
    ]
    used = [name for name in rows[0] if any(row[name] for row in rows)]
    yield from (*_aligned([used, *([row[name] for name in used] for row in rows)]), "")
    left = summary["runs_left"]
    time = f"{duration(summary['projected_seconds'])} on one core" if left else None
    yield from figures({"runs_left": left, "projected_time": time, "results": summary["results"]})


def layers(summary: dict[str, Any]) -> Iterator[str]:
    columns = [["layer", "mean potential", "its deviation", "its distance from Gaussian"]]
    for number, layer in enumerate(summary["layers"], 1):
        spiking, shares = layer["spiking"], layer["excitatory_shares"]
        measures = {name: value for name, value in spiking.items() if isinstance(value, float)}
        isometries = {"isometry": spiking["isometry"], "relu's": layer["relu_isometry"]}
        for name, (mean, variance) in isometries.items():
            measures |= {f"{name} mean": mean, f"{name} variance": variance}
        measures["excitatory share"] = sum(shares) / len(shares) if shares else 0.0
        fit = (layer["potentials"][name] for name in ("mean", "deviation", "distance"))
        columns.append([str(number), *map(_readable, (*fit, *measures.values()))])
    columns[0] += [name.replace("_", " ") for name in measures]
    yield from _aligned(list(zip(*columns, strict=True)))


def _aligned(rows: Sequence[Sequence[str]], labels: int = 1) -> Iterator[str]:
    """So many columns to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        left = map(str.ljust, row[:labels], widths)
        right = map(str.rjust, row[labels:], widths[labels:])
        yield "  ".join([*left, *right]).rstrip()


def _readable(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
