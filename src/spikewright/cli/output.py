"""Running a command's job, and printing its result."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

Result = TypeVar("Result")

_LARGEST_MATRIX = 30


def run(job: Callable[[], Result], imports: list[str] | None) -> Result:
    from spikewright.tasks.source import import_module

    with _output_to_stderr():
        for module in imports or []:
            import_module(module)
        return job()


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
    from spikewright.studies.tables import grids

    for grid in grids(summary):
        yield from (grid.title, *_aligned([grid.header, *grid.rows], grid.labels), "")
    names = ("note", "finished", "failed", "experiment", "study")
    yield from figures({name: summary.get(name) for name in names})


def reproduction(summary: dict[str, Any]) -> Iterator[str]:
    from spikewright.studies.reproduction.page import duration
    from spikewright.studies.reproduction.verdicts import spread

    rows = [["Arm", "Published", "Champion's score", "Test score", "Failed", "Runs left", "Time"]]
    for arm in summary["arms"]:
        theirs = "{:g} ± {:g}".format(*arm["published"]) if arm["published"] else ""
        left = (
            [f"{arm['runs_left']:,}", duration(arm["projected_seconds"])]
            if arm["runs_left"]
            else ["", ""]
        )
        rows.append(
            [
                arm["name"],
                theirs,
                spread(arm["champion_scores"]),
                spread(arm["scores"]),
                str(arm["failed"] or ""),
                *left,
            ]
        )
    used = [column for column in zip(*rows, strict=True) if any(column[1:])]
    yield from (*_aligned(list(map(list, zip(*used, strict=True)))), "")
    time = f"{duration(summary['projected_seconds'])} on one core" if summary["runs_left"] else None
    yield from figures(
        {"runs_left": summary["runs_left"], "projected_time": time, "results": summary["results"]}
    )


def layers(summary: dict[str, Any]) -> Iterator[str]:
    columns = [["layer", "mean potential", "its deviation", "its distance from Gaussian"]]
    for number, layer in enumerate(summary["layers"], 1):
        spiking, shares = layer["spiking"], layer["excitatory_shares"]
        measures = {name: value for name, value in spiking.items() if isinstance(value, float)}
        for name, moments in (
            ("isometry", spiking["isometry"]),
            ("relu's", layer["relu_isometry"]),
        ):
            measures |= {f"{name} mean": moments[0], f"{name} variance": moments[1]}
        measures["excitatory share"] = sum(shares) / len(shares) if shares else 0.0
        fit = (layer["potentials"][name] for name in ("mean", "deviation", "distance"))
        columns.append([str(number), *map(_readable, (*fit, *measures.values()))])
    columns[0] += [name.replace("_", " ") for name in measures]
    yield from _aligned(list(map(list, zip(*columns, strict=True))))


def show(
    job: Callable[[], Any],
    imports: list[str] | None,
    as_json: bool,
    lines: Callable[[dict[str, Any]], Iterator[str]] = figures,
) -> None:
    summary = run(lambda: job().summary(), imports)
    print(json.dumps(summary) if as_json else "\n".join(lines(summary)))


def _aligned(rows: list[list[str]], labels: int = 1) -> Iterator[str]:
    """So many columns to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [
            *map(str.ljust, row[:labels], widths),
            *map(str.rjust, row[labels:], widths[labels:]),
        ]
        yield "  ".join(cells).rstrip()


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """What an environment prints, here or in a helper process, is no part of the result."""
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(real, 1)
        os.close(real)


def _readable(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
