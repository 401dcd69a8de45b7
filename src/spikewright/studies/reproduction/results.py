"""An experiment's result file: a line of JSON for each run. Tables and figures need no more."""

import json
from pathlib import Path
from typing import Any

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.studies.reproduction.deep_measures import measure
from spikewright.studies.reproduction.protocol import Outcome, PaperExperiment, Row
from spikewright.studies.study import Study
from spikewright.tasks.paths import without_folders
from spikewright.training.resolving import Resolver
from spikewright.training.run.folder import Run

_KEPT = ("score", "champion_score", "validation", "seconds", "synapses", "synaptic_operations")


def read(folder: Path, experiment: PaperExperiment, as_run: bool = False) -> Outcome:
    """Results from other settings are refused, unless they are wanted `as_run`."""
    if not (file := _file(folder, experiment)).exists():
        return Outcome(experiment, [], [])
    try:
        header, *rows = map(json.loads, file.read_bytes().splitlines())
    except ValueError as error:
        raise SpikewrightError(f"cannot read {file} ({error}); delete it") from None
    resolved = header.pop("resolved", None)
    if as_run:
        experiment = experiment._replace(**header)
    if header != _header(experiment):
        raise SpikewrightError(
            f"{file} is from other settings; repeat its command, or choose another folder"
        )
    if resolved and not as_run:
        now = _resolved(experiment)
        for name in (name for name in resolved if now.get(name, resolved[name]) != resolved[name]):
            raise SpikewrightError(
                f"{file} is from runs with {name} = {resolved[name]}, which now is {now[name]}; "
                "choose another folder"
            )
    runs, trials = ([row for row in rows if kind in row] for kind in ("seed", "trial"))
    return Outcome(experiment, runs, trials)


def write(folder: Path, experiment: PaperExperiment, study: Study) -> None:
    """Add the study's runs to those that the file has."""
    known, file = read(folder, experiment), _file(folder, experiment)
    rows = {("trial", row["trial"]): row for row in known.trials}
    rows |= {("seed", row["seed"]): row for row in known.runs}
    for name, _, kind, number, result, _ in study.records:
        if "score" in rows.get((kind, number), ()):
            continue
        if result.finished:
            row = {key: result.figures[key] for key in _KEPT if key in result.figures}
            rows[kind, number] = {kind: number} | row | measure(Run(study.path / name))
        else:
            rows[kind, number] = {kind: number, "error": without_folders(result.error)}
    order = sorted(rows, key=lambda key: (key[0] == "seed", key[1]))
    header = _header(experiment) | {"resolved": _resolved(experiment)}
    lines = [header, *(_rounded(rows[key]) for key in order)]
    text = "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in lines)
    file.parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(file, text.encode())


def _file(folder: Path, experiment: PaperExperiment) -> Path:
    return folder / "results" / f"{experiment.name}.jsonl"


def _header(experiment: PaperExperiment) -> Row:
    return {"task": experiment.task, "settings": experiment.settings, "trials": experiment.trials}


def _resolved(experiment: PaperExperiment) -> Row:
    """Every setting, since a preset or a default may change under the same experiment."""
    with Resolver(None, threads=1) as resolver:
        resolved = resolver.resolve(experiment.draft).experiment
    parts = {k: v for k, v in resolved.describe().items() if isinstance(v, dict)}
    return {f"{part}.{k}": json.dumps(v) for part, own in parts.items() for k, v in own.items()}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.6g}") if isinstance(value, float) else value
