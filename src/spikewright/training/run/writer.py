"""Saving a run as it trains."""

import json
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any, Self

from spikewright.agents.agent import Agent, load
from spikewright.agents.file import AGENT_FILE, pack
from spikewright.core import journal, storage
from spikewright.core.errors import SpikewrightError
from spikewright.training.methods.base import Method, Trainer
from spikewright.training.run.creating import locked
from spikewright.training.run.folder import (
    CHECKPOINT,
    EXPERIMENT,
    FORMAT_VERSION,
    JOURNAL,
    METRICS,
    NOTHING_SPENT,
    VERSIONS,
    Checkpoint,
    Run,
    Spent,
    init_file,
    read_metrics,
)

_EARLY = ".first-round"  # It tells an agent that came before any checkpoint from one that lost it.


class RunWriter:
    """The one process that may change a run folder. The checkpoint is the truth: metrics past it
    are dropped on opening, and the agent file is a copy of its agent, if it has one."""

    def __init__(self, run: Run) -> None:
        self.run, self.checkpoint = run, run.checkpoint()
        self.has_agent = (run.path / AGENT_FILE).exists()
        if self.has_agent and self.checkpoint is None and not (run.path / _EARLY).exists():
            raise SpikewrightError(
                f"{run.path} has an agent but has lost its checkpoint; "
                f"to start again, train from its {EXPERIMENT} into a new folder"
            )
        self.experiment = run.experiment
        if self.checkpoint and self.checkpoint.extension:
            self.experiment = self.checkpoint.extension
            self._write_experiment()
        self._before_extension: dict[str, Any] | None = None
        self._pending: list[str] = []
        self._saved_agent: Agent | None = None
        self._spans = self.checkpoint.spans if self.checkpoint else ()
        storage.remove_drafts(run.path)
        if not (versions := run.path / VERSIONS).exists():
            storage.write_atomically(versions, json.dumps(_versions(), indent=2).encode())
        with (run.path / METRICS).open("ab") as file:
            length = self.checkpoint.metrics_bytes if self.checkpoint else 0
            self._metrics_bytes = file.truncate(len(read_metrics(run.path / METRICS, length)))

    @classmethod
    @contextmanager
    def open(cls, run: Run) -> Iterator[Self]:
        with locked(run.path):
            yield cls(run)

    @property
    def restart(self) -> Spent:
        return self.checkpoint.restart if self.checkpoint else NOTHING_SPENT

    def init(self) -> Agent | None:
        """The agent from which the run's present trainer begins."""
        if self.checkpoint and self.checkpoint.awaits_trainer:
            return self.checkpoint.champion
        has_one = self.restart.rounds or self.experiment.init
        return load(init_file(self.run.path, self.restart)) if has_one else None

    def extend(self, method: Method) -> None:
        """Take on this method's budgets. The folder stays as it is until `commit_extension`."""
        self._before_extension = self.experiment.describe()
        self.experiment = self.experiment.model_copy(update={"method": method})
        self.checkpoint = self.checkpoint and self.checkpoint.reopened()

    def commit_extension(self) -> None:
        """The checkpoint goes first, and until the next one vouches for either experiment file."""
        if self._before_extension is None:
            return
        if checkpoint := self.checkpoint:
            if checkpoint.awaits_trainer and checkpoint.champion:
                checkpoint.champion.save(init_file(self.run.path, checkpoint.restart))
            self._write_checkpoint(checkpoint)
        self._write_experiment()
        self._before_extension = None

    def log(self, record: dict[str, Any]) -> None:
        self._pending.append(json.dumps(record) + "\n")

    def restore(self, trainer: Trainer) -> None:
        assert self.checkpoint
        with storage.blaming(self.run.path / CHECKPOINT, "checkpoint"):
            if trainer.journal is not None:
                journal.replay(self.run.path / JOURNAL, self._spans, trainer.journal)
            trainer.restore(self.checkpoint.trainer)

    def save(self, checkpoint: Checkpoint, entries: journal.Entries | None = None) -> None:
        """Without `entries`, those that were stored are deleted."""
        folder = self.run.path
        self._spans = journal.extend(folder / JOURNAL, self._spans, entries) if entries else ()
        with (folder / METRICS).open("ab") as file:
            self._metrics_bytes += file.write("".join(self._pending).encode())
            file.flush()
            os.fsync(file.fileno())
        self._pending.clear()
        self._write_checkpoint(checkpoint)
        (folder / _EARLY).unlink(missing_ok=True)
        journal.prune(folder / JOURNAL, self._spans)
        if checkpoint.agent:
            self.save_agent(checkpoint.agent)

    def save_agent(self, agent: Agent) -> None:
        if self.checkpoint is None:
            (self.run.path / _EARLY).touch()
        if agent is not self._saved_agent:
            agent.save(self.run.path / AGENT_FILE)
            self._saved_agent, self.has_agent = agent, True

    def _write_experiment(self) -> None:
        storage.write_atomically(self.run.path / EXPERIMENT, self.experiment.to_toml().encode())

    def _write_checkpoint(self, checkpoint: Checkpoint) -> None:
        header = {
            "experiment": self.experiment.describe(),
            "before_extension": self._before_extension,
            "restart": checkpoint.restart,
            "design": checkpoint.design.describe(),
            "progress": checkpoint.progress.describe(),
            "champion": None,
            "metrics_bytes": self._metrics_bytes,
            "journal": self._spans,
            "behaviour": checkpoint.behaviour and checkpoint.behaviour.describe(),
        }
        arrays = {"trainer": checkpoint.trainer}
        for name, agent in (("champion", checkpoint.champion), ("pruned", checkpoint.pruned)):
            if agent:
                header[name], arrays[name] = pack(vars(agent))
        content = storage.pack("checkpoint", FORMAT_VERSION, header, storage.flatten(arrays))
        storage.write_atomically(self.run.path / CHECKPOINT, content)
        self.checkpoint = checkpoint


def _versions() -> dict[str, Any]:
    extras = [name for name in ("torch", "ale_py", "minatar", "pyarrow") if name in sys.modules]
    packages = ("spikewright", "numpy", "numba", "gymnasium", *extras)
    return {
        "format": FORMAT_VERSION,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in packages},
    }
