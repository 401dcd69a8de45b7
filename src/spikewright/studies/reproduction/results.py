"""An arm's result file: one small line of JSON for each run. Tables and figures need no more."""

import json
from pathlib import Path
from typing import Any

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.studies.reproduction.deep_measures import measure
from spikewright.studies.reproduction.protocol import Arm, Outcome, Row
from spikewright.studies.study import Study
from spikewright.tasks.paths import without_folders
from spikewright.training.experiment import assign
from spikewright.training.resolving import Resolver
from spikewright.training.run.folder import Run

_KEPT = ("score", "champion_score", "validation", "seconds", "synapses", "synaptic_operations")


def read(folder: Path, arm: Arm, as_run: bool = False) -> Outcome:
    """Results from other settings are refused, unless they are wanted `as_run`."""
    if not (file := _file(folder, arm)).exists():
        return Outcome(arm, [], [])
    try:
        header, *rows = map(json.loads, file.read_bytes().splitlines())
    except ValueError as error:
        raise SpikewrightError(f"cannot read {file} ({error}); delete it") from None
    resolved = header.pop("resolved", None)
    if as_run:
        arm = arm._replace(**header)
    if header != _header(arm):
        raise SpikewrightError(
            f"{file} is from other settings; repeat its command, or choose another folder"
        )
    if resolved and not as_run:
        now = _resolved(arm)
        for name in (name for name in resolved if now.get(name, resolved[name]) != resolved[name]):
            raise SpikewrightError(
                f"{file} is from runs with {name} = {resolved[name]}, which now is {now[name]}; "
                "choose another folder"
            )
    return Outcome(arm, *([row for row in rows if kind in row] for kind in ("seed", "trial")))


def write(folder: Path, arm: Arm, study: Study) -> None:
    """Add the study's runs to those that the file has."""
    known = read(folder, arm)
    runs, trials = (
        {row["seed"]: row for row in known.runs},
        {row["trial"]: row for row in known.trials},
    )
    for record in study.records:
        kind, number, rows = (
            ("seed", record.seed, runs) if record.trial is None else ("trial", record.trial, trials)
        )
        if "score" in rows.get(number, ()):
            continue
        figures = record.result.figures
        rows[number] = {kind: number, **{name: figures[name] for name in _KEPT if name in figures}}
        if not figures:
            rows[number]["error"] = without_folders(record.result.error)
        else:
            rows[number] |= measure(Run(study.path / record.name))
    header = _header(arm) | {"resolved": _resolved(arm)}
    lines = [header, *(_rounded(own[n]) for own in (trials, runs) for n in sorted(own))]
    _file(folder, arm).parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(
        _file(folder, arm),
        "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in lines).encode(),
    )


def _file(folder: Path, arm: Arm) -> Path:
    return folder / "results" / f"{arm.name}.jsonl"


def _header(arm: Arm) -> Row:
    return {"task": arm.task, "settings": arm.settings, "trials": arm.trials}


def _resolved(arm: Arm) -> Row:
    """Every setting, since a preset or a default may change under the same arm."""
    with Resolver(None, threads=1) as resolver:
        experiment = resolver.resolve(assign({"task": arm.task}, arm.settings)).experiment
    parts = {k: v for k, v in experiment.describe().items() if isinstance(v, dict)}
    return {f"{part}.{k}": json.dumps(v) for part, own in parts.items() for k, v in own.items()}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.6g}") if isinstance(value, float) else value
