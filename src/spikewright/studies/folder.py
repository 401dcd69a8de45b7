"""A study's folder: its plan, and a small file for each run that has ended."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.studies.jobs import Job, Result
from spikewright.studies.plan import Condition, Ground, Kind, Plan
from spikewright.tasks.behaviour import Behaviour
from spikewright.training.experiment import Experiment
from spikewright.training.run.creating import locked
from spikewright.training.run.folder import Run, is_run

FORMAT_VERSION = 2
STUDY_FILE = "study.json"
_CSV_FILES = "runs.csv", "trials.csv", "cells.csv", "tests.csv"
RESULT_FILES = "summary.json", "tables.md", "tables.tex", *_CSV_FILES


class Record(NamedTuple):
    name: str
    """The run's folder, within the study's."""
    condition: Condition
    kind: Kind
    number: int
    """The seed, or the trial's number."""
    result: Result
    settings: dict[str, Any]
    """What tuning drew."""


class StudyFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.user_path(path).absolute()
        if not (self.path / STUDY_FILE).is_file():
            raise SpikewrightError(f"{path} holds no study; give the folder of `tune` or `compare`")
        self.plan: Plan = _read(self.path / STUDY_FILE, _plan_in)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Study({str(self.path)!r})"

    @cached_property
    def records(self) -> list[Record]:
        """Of the runs that have ended, condition by condition."""
        records = []
        for condition, (kind, number) in product(self.plan.conditions, self.plan.schedule):
            if result := _result(self.path, name := condition.name(kind, number)):
                drawn = {} if kind == "seed" else _read(self.path / f"{name}.settings.json", dict)
                records.append(Record(name, condition, kind, number, result, drawn))
        return records

    def by_condition(self, kind: Kind) -> list[list[Record]]:
        groups: list[list[Record]] = [[] for _ in self.plan.conditions]
        for record in self.records:
            if record.kind == kind:
                groups[record.condition.number].append(record)
        return groups

    def best_file(self, condition: Condition) -> Path:
        return self.path / ("best.toml" if not self.plan.seeds else f"best-{condition.slug}.toml")


class StudyWriter:
    """The one process that may change a study."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.plan, self._study = plan, StudyFolder(folder)
        self.folder = folder
        # A failed trial has steered those after it, unless all have failed.
        records = self._study.records if plan.trials else ()
        self._settled = {each.condition.number for each in records if each.result.finished}

    @classmethod
    @contextmanager
    def open(
        cls, folder: Path, plan: Plan, digests: dict[str, str], behaviours: dict[str, Behaviour]
    ) -> Iterator[Self]:
        """`digests` are those of its tasks, and `behaviours` those of its environments."""
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            if earlier := earlier_plan(folder):
                plan.continuing(earlier, folder)
                tasks, known = _read(folder / STUDY_FILE, _tasks_in)
                if any(digests.get(name) != digest for name, digest in tasks.items()) or any(
                    now.change_from(known.get(key, now)) for key, now in behaviours.items()
                ):
                    raise SpikewrightError(
                        f"the task has changed since {folder} was begun, or an agent to start from "
                        "has; choose another folder"
                    )
                behaviours = behaviours | known
            stored = {"format": FORMAT_VERSION, "plan": plan.describe(), "tasks": digests}
            played = {key: each.describe() for key, each in behaviours.items()}
            _write(folder / STUDY_FILE, stored | {"behaviours": played})
            for name in RESULT_FILES:  # They would claim that the study is complete.
                (folder / name).unlink(missing_ok=True)
            yield cls(folder, plan)

    def final_result(self, job: Job) -> Result | None:
        """An earlier one, unless the run failed and is worth another try."""
        result = _result(self.folder, job.name)
        is_final = job.trial is not None and job.condition in self._settled
        return result if result and (result.finished or is_final) else None

    def record(self, job: Job, result: Result) -> None:
        _write(self.folder / f"{job.name}.json", result.describe())

    def settings_of(self, name: str, draw: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """A trial's, which are drawn only once."""
        if not (file := self.folder / f"{name}.settings.json").exists():
            _write(file, draw())
        return _read(file, dict)  # type: ignore[no-any-return]

    def record_best(self, condition: Condition, experiment: Experiment) -> None:
        storage.write_atomically(self._study.best_file(condition), experiment.to_toml().encode())


def earlier_plan(folder: Path) -> Plan | None:
    if (folder / STUDY_FILE).exists():
        return StudyFolder(folder).plan
    if folder.exists() and (folder.is_file() or any(e.name[0] != "." for e in folder.iterdir())):
        raise SpikewrightError(f"{folder} holds something else; give a study a new or empty folder")
    return None


def earlier_methods(folder: Path, earlier: Plan) -> dict[Ground, str]:
    """The method that was taken on each ground, by the conditions that have begun."""
    methods = {}
    for condition in earlier.conditions:
        if is_run(first := folder / condition.name(*earlier.schedule[0])):
            with suppress(SpikewrightError):
                methods[condition.ground] = Run(first).experiment.method.name
    return methods


def _plan_in(stored: dict[str, Any]) -> Plan:
    storage.require_version(stored["format"], FORMAT_VERSION)
    return Plan(**stored["plan"] | ({"from_format_1": True} if stored["format"] == 1 else {}))


def _tasks_in(stored: dict[str, Any]) -> tuple[dict[str, str], dict[str, Behaviour]]:
    played = dict(stored.get("behaviours", {}))
    return stored["tasks"], {key: Behaviour(**each) for key, each in played.items()}


def _result(folder: Path, name: str) -> Result | None:
    file = folder / f"{name}.json"
    return _read(file, lambda stored: Result(**stored)) if file.exists() else None


def _read(file: Path, parse: Callable[[Any], Any]) -> Any:
    try:
        return parse(json.loads(file.read_bytes()))
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise SpikewrightError(f"cannot read {file}: {error}") from None


def _write(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    storage.write_atomically(file, json.dumps(content, indent=1).encode())
