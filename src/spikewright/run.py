"""A run folder: the resolved experiment, versions, metrics, the checkpoint and the best agent."""

import dataclasses
import json
import os
import platform
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, Self

import filelock
from pydantic import NonNegativeInt

from spikewright import journal, storage
from spikewright.agent import AGENT_FILE, Agent, load
from spikewright.design import Design
from spikewright.errors import SpikewrightError
from spikewright.evaluation.rows import Classification
from spikewright.experiment import Experiment, read_draft
from spikewright.methods.base import Trainer
from spikewright.settings import Settings
from spikewright.tasks.source import Factory

FORMAT_VERSION = 1
_EXPERIMENT, _VERSIONS, _METRICS = "experiment.toml", "versions.json", "metrics.jsonl"
_CHECKPOINT, _JOURNAL, _LOCK = "checkpoint.safetensors", "replay", ".lock"
_FILES = (_EXPERIMENT, _VERSIONS, _METRICS, _CHECKPOINT, _JOURNAL, AGENT_FILE)


class Progress(Settings):
    """How far a run has come."""

    rounds: NonNegativeInt = 0
    """Generations, or blocks of steps."""
    steps: NonNegativeInt = 0
    """Decisions made in training episodes."""
    episodes: NonNegativeInt = 0
    validation_episodes: NonNegativeInt = 0
    seconds: float = 0.0
    """Training time: everything but compiling and the final test."""
    stopped: bool = False
    """Whether training is over."""
    champion_score: float | None = None
    """The score by which the champion was chosen."""
    score: float | None = None
    """The champion's mean return on test episodes, or its accuracy on test rows, at the end."""
    classification: Classification | None = None


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    design: Design
    trainer: storage.Arrays
    champion: Agent | None
    metrics_bytes: int = 0
    spans: tuple[journal.Span, ...] = ()


class Run:
    """What `train` and `resume` return. `Run(path)` opens a folder that exists."""

    def __init__(self, path: str | os.PathLike[str], env: Factory | None = None) -> None:
        self.path, self._factory = storage.user_path(path).absolute(), env
        self.resumed_from: int | None = None
        """After `resume`, the steps that had already been made."""
        if not is_run(self.path):
            raise SpikewrightError(f"{path} holds no run; give the folder that `train` wrote")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @cached_property
    def experiment(self) -> Experiment:
        return Experiment(**read_draft(self.path / _EXPERIMENT))

    @cached_property
    def agent(self) -> Agent:
        return load(self.path, env=self._factory)

    @property
    def progress(self) -> Progress:
        checkpoint = self.checkpoint()
        return checkpoint.progress if checkpoint else Progress()

    @property
    def score(self) -> float | None:
        return self.progress.score

    @property
    def steps(self) -> int:
        return self.progress.steps

    @property
    def seconds(self) -> float:
        return self.progress.seconds

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One record for each round, up to the last checkpoint."""
        checkpoint = self.checkpoint()
        if checkpoint is None:
            return []
        with storage.blaming(file := self.path / _METRICS, "metrics"), file.open("rb") as lines:
            text = lines.read(min(checkpoint.metrics_bytes, file.stat().st_size))
            return [dict(json.loads(line)) for line in text.splitlines()]

    def summary(self) -> dict[str, Any]:
        resumed = {} if self.resumed_from is None else {"resumed_from": self.resumed_from}
        progress = self.progress
        scores = progress.classification.summary() if progress.classification else {}
        figures = progress.model_dump(exclude={"stopped", "classification"})
        return {
            "score": progress.score,
            **scores,
            **figures,
            **resumed,
            "agent": str(self.path / AGENT_FILE),
        }

    def checkpoint(self) -> Checkpoint | None:
        if not (file := self.path / _CHECKPOINT).exists():
            return None
        experiment = self.experiment
        with storage.unpack(file, "checkpoint", FORMAT_VERSION) as (header, arrays):
            if Experiment(**header["experiment"]).describe() != experiment.describe():
                raise SpikewrightError(
                    f"{_EXPERIMENT} was changed after the run began; "
                    "undo that, or train from that file into a new folder"
                )
            trainer, champion = (
                {
                    name.removeprefix(part): array
                    for name, array in arrays.items()
                    if name.startswith(part)
                }
                for part in ("trainer.", "champion.")
            )
            agent = Agent.restore(header["champion"], champion) if champion else None
            progress, length = Progress(**header["progress"]), int(header["metrics_bytes"])
            if length < 0 or progress.rounds > experiment.method.rounds - (not progress.stopped):
                raise ValueError("its counts are out of range")
            if agent is None and (progress.stopped or progress.champion_score is not None):
                raise ValueError("its champion is missing")
            return Checkpoint(
                progress,
                Design(**header["design"]),
                trainer,
                agent,
                length,
                tuple((int(first), int(end)) for first, end in header["journal"]),
            )


class RunWriter:
    """The one process that may change a run folder. The checkpoint is the truth: metrics past it
    are dropped on opening, and the agent file is a copy of its champion."""

    def __init__(self, run: Run) -> None:
        self.run, self.checkpoint = run, run.checkpoint()
        if self.checkpoint is None and (run.path / AGENT_FILE).exists():
            raise SpikewrightError(
                f"{run.path} has an agent but has lost its checkpoint; "
                f"to start again, train from its {_EXPERIMENT} into a new folder"
            )
        self._pending: list[str] = []
        self._saved_champion: Agent | None = None
        self._metrics_bytes = self.checkpoint.metrics_bytes if self.checkpoint else 0
        self._spans = self.checkpoint.spans if self.checkpoint else ()
        storage.remove_drafts(run.path)
        if not (run.path / _VERSIONS).exists():
            storage.write_atomically(
                run.path / _VERSIONS, json.dumps(_versions(), indent=2).encode()
            )
        with (run.path / _METRICS).open("ab") as file:
            self._metrics_bytes = file.truncate(min(self._metrics_bytes, file.tell()))

    @classmethod
    @contextmanager
    def open(cls, run: Run) -> Iterator[Self]:
        with locked(run.path):
            yield cls(run)

    def log(self, record: dict[str, Any]) -> None:
        self._pending.append(json.dumps(record) + "\n")

    def restore(self, trainer: Trainer) -> None:
        assert self.checkpoint
        with storage.blaming(self.run.path / _CHECKPOINT, "checkpoint"):
            if trainer.journal is not None:
                journal.replay(self.run.path / _JOURNAL, self._spans, trainer.journal)
            trainer.restore(self.checkpoint.trainer)

    def save(self, checkpoint: Checkpoint, entries: journal.Entries | None = None) -> None:
        """Without `entries`, those that were stored are deleted."""
        folder, champion = self.run.path, checkpoint.champion
        self._spans = journal.extend(folder / _JOURNAL, self._spans, entries) if entries else ()
        with (folder / _METRICS).open("ab") as file:
            self._metrics_bytes += file.write("".join(self._pending).encode())
            file.flush()
            os.fsync(file.fileno())
        self._pending.clear()
        description, arrays = champion.state() if champion else (None, {})
        header = {
            "experiment": self.run.experiment.describe(),
            "design": checkpoint.design.describe(),
            "progress": checkpoint.progress.describe(),
            "champion": description,
            "metrics_bytes": self._metrics_bytes,
            "journal": self._spans,
        }
        arrays = storage.flatten({"trainer": checkpoint.trainer, "champion": arrays})
        storage.write_atomically(
            folder / _CHECKPOINT, storage.pack("checkpoint", FORMAT_VERSION, header, arrays)
        )
        journal.prune(folder / _JOURNAL, self._spans)
        if champion is not None and champion is not self._saved_champion:
            champion.save(folder / AGENT_FILE)
            self._saved_champion = champion


def is_run(folder: Path) -> bool:
    return (storage.user_path(folder) / _EXPERIMENT).is_file()


def require_unused(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise SpikewrightError(f"{folder} is a file; give a folder for the run")
    if is_run(folder):
        raise SpikewrightError(f"{folder} already holds a run; resume it, or choose another folder")
    for name in _FILES:
        if (folder / name).exists():
            raise SpikewrightError(f"{folder} already holds a run's {name}; choose another folder")


def create(folder: Path | None, experiment: Experiment, env: Factory | None) -> Run:
    """Start a run folder. From the moment that it exists, it holds enough to resume."""
    content = experiment.to_toml().encode()
    if folder is not None and folder.exists():
        with locked(folder):
            require_unused(folder)
            storage.write_atomically(folder / _EXPERIMENT, content)
        return Run(folder, env)
    parent = Path("runs") if folder is None else folder.parent
    draft = parent / f".{uuid.uuid4().hex}.tmp"
    parent.mkdir(parents=True, exist_ok=True)
    draft.mkdir()
    try:
        storage.write_atomically(draft / _EXPERIMENT, content)
        for path in _default_folders(experiment) if folder is None else [folder]:
            try:
                return Run(draft.rename(path), env)
            except OSError:
                if not path.exists():
                    raise
        raise SpikewrightError(
            f"{folder} has just been taken by another run; choose another folder"
        )
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def receive(folder: Path, files: dict[str, bytes]) -> None:
    """Store a finished run that was made elsewhere, over any unfinished one."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(folder / _JOURNAL, ignore_errors=True)
    for name in (_EXPERIMENT, _VERSIONS, _METRICS, _CHECKPOINT, AGENT_FILE):
        storage.write_atomically(folder / name, files[name])


def _default_folders(experiment: Experiment) -> Iterator[Path]:
    task = Path(experiment.task).stem if experiment.is_table else experiment.task
    name = re.sub(r"[^\w-]+", "-", f"{task}-{experiment.neuron.name}").strip("-")
    return (Path("runs") / f"{name[-100:]}-{number}" for number in count(1))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise SpikewrightError(
            f"another process is training in {folder}; wait for it, or choose another folder"
        ) from None
    with held:
        yield


def _versions() -> dict[str, Any]:
    extras = [name for name in ("torch", "ale_py", "minatar", "pyarrow") if name in sys.modules]
    packages = ("spikewright", "numpy", "numba", "gymnasium", *extras)
    return {
        "format": FORMAT_VERSION,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in packages},
    }
