"""A run folder: the resolved experiment, versions, metrics, the checkpoint and the best agent."""

import dataclasses
import json
import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import NonNegativeInt

from spikewright.agents.agent import Agent, load
from spikewright.agents.file import AGENT_FILE, unpack
from spikewright.core import journal, storage
from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.model.design import Design
from spikewright.tasks.behaviour import Behaviour
from spikewright.tasks.scores import Classification, Regression
from spikewright.tasks.source import Factory
from spikewright.training.experiment import Experiment, read_draft

FORMAT_VERSION = 2
EXPERIMENT, VERSIONS, METRICS = "experiment.toml", "versions.json", "metrics.jsonl"
CHECKPOINT, JOURNAL, INIT = "checkpoint.safetensors", "replay", "init.safetensors"


class Spent(NamedTuple):
    """Of a run's budgets."""

    rounds: int
    steps: int
    seconds: float


NOTHING_SPENT = Spent(0, 0, 0.0)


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
    best_score: float | None = None
    """Of any champion so far. A later one may score a little less, if the task calls that a tie."""
    start_score: float | None = None
    """Of the agent that the run began with, or that it had ended with before it was extended."""
    teacher_score: float | None = None
    """Of the teacher, on the same test episodes as the champion."""
    score: float | None = None
    """The agent's mean return on test episodes, or its accuracy or R² on test rows."""
    classification: Classification | None = None
    regression: Regression | None = None
    cut_episodes: NonNegativeInt | None = None
    """Test episodes that had no end and no time limit."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    design: Design
    trainer: storage.Arrays
    champion: Agent | None
    metrics_bytes: int = 0
    spans: tuple[journal.Span, ...] = ()
    behaviour: Behaviour | None = None
    """Of the environment when training began."""
    restart: Spent = NOTHING_SPENT
    """By the time that the present trainer began: from the champion, if that is anything."""
    extension: Experiment | None = None
    """The run's true experiment, if a crash kept its new budgets from reaching the file."""
    pruned: Agent | None = None
    """What a finished run has made of its champion. Further training goes on without it."""

    @property
    def agent(self) -> Agent | None:
        """The one in the run's agent file."""
        return self.pruned or self.champion

    @property
    def awaits_trainer(self) -> bool:
        """Whether a new trainer has yet to make its first round, and so has no state."""
        return 0 < self.restart.rounds == self.progress.rounds

    def reopened(self) -> Self:
        """So that training goes on. If a finished run kept no state, a new trainer begins here."""
        old = self.progress
        if not old.stopped:
            return self
        counts = old.model_dump(include={*Spent._fields, "episodes", "validation_episodes"})
        score = old.champion_score
        progress = Progress(
            **counts, champion_score=score, best_score=old.best_score, start_score=score
        )
        restart = self.restart if self.trainer else Spent(old.rounds, old.steps, old.seconds)
        return dataclasses.replace(self, progress=progress, restart=restart, pruned=None)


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

    @property
    def experiment(self) -> Experiment:
        if (file := self.path / VERSIONS).exists():
            with storage.blaming(file, "versions"):
                storage.require_version(json.loads(file.read_bytes())["format"], FORMAT_VERSION)
        return Experiment(**read_draft(self.path / EXPERIMENT))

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
        with storage.blaming(file := self.path / METRICS, "metrics"):
            lines = read_metrics(file, checkpoint.metrics_bytes).splitlines()
            return [dict(json.loads(line)) for line in lines]

    def summary(self) -> dict[str, Any]:
        resumed = {} if self.resumed_from is None else {"resumed_from": self.resumed_from}
        progress = self.progress
        result = progress.classification or progress.regression
        scores = result.summary() if result else {}
        figures = progress.model_dump(exclude={"stopped", "classification", "regression"})
        return {
            "score": progress.score,
            "teacher_score": progress.teacher_score,
            **scores,
            "method": self.experiment.method.name,
            **figures,
            **resumed,
            "agent": str(self.path / AGENT_FILE),
        }

    def checkpoint(self) -> Checkpoint | None:
        if not (file := self.path / CHECKPOINT).exists():
            return None
        in_file = self.experiment.describe()
        with storage.unpack(file, "checkpoint", FORMAT_VERSION) as (header, arrays):
            experiment = Experiment(**header["experiment"])
            is_behind = experiment.describe() != in_file
            if is_behind and header.get("before_extension") != in_file:
                raise SpikewrightError(
                    f"{EXPERIMENT} was changed after the run began; undo that, and then extend the "
                    "run with resume --set, or train from that file into a new folder"
                )
            trainer, agent = _under("trainer.", arrays), _agent("champion", header, arrays)
            progress, length = Progress(**header["progress"]), int(header["metrics_bytes"])
            restart = Spent(*header.get("restart", NOTHING_SPENT))
            is_spent = experiment.method.share_used(progress.rounds, progress.steps) >= 1
            is_ordered = all(
                0 <= own <= getattr(progress, name) for name, own in restart._asdict().items()
            )
            if length < 0 or (is_spent and not progress.stopped) or not is_ordered:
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
                Behaviour(**header["behaviour"]) if header.get("behaviour") else None,
                Spent(int(restart.rounds), int(restart.steps), float(restart.seconds)),
                experiment if is_behind else None,
                _agent("pruned", header, arrays),
            )


def init_file(folder: Path, restart: Spent) -> Path:
    """The run's copy of the agent from which a trainer began at that point."""
    return folder / (f"init-{restart.rounds}.safetensors" if restart.rounds else INIT)


def is_run(folder: Path) -> bool:
    return (storage.user_path(folder) / EXPERIMENT).is_file()


def read_metrics(file: Path, length: int) -> bytes:
    """The whole lines among the bytes that a checkpoint vouches for."""
    with file.open("rb") as lines:
        text = lines.read(min(length, file.stat().st_size))
    if len(text) < length:
        warnings.warn(f"{file} has been cut short, and lacks rounds", stacklevel=3)
    return text[: text.rfind(b"\n") + 1]


def _agent(name: str, header: dict[str, Any], arrays: storage.Arrays) -> Agent | None:
    own = _under(f"{name}.", arrays)
    return Agent(**unpack(header[name], own)) if own else None


def _under(prefix: str, arrays: storage.Arrays) -> storage.Arrays:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
