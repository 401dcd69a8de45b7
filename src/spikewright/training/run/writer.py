"""Saving a run as it trains."""

import json
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any, Self

from spikewright.agents.agent import Agent
from spikewright.agents.file import AGENT_FILE, pack
from spikewright.core import journal, storage
from spikewright.core.errors import SpikewrightError
from spikewright.training.methods.base import Trainer
from spikewright.training.run.creating import locked
from spikewright.training.run.folder import (
    CHECKPOINT,
    EXPERIMENT,
    FORMAT_VERSION,
    JOURNAL,
    METRICS,
    VERSIONS,
    Checkpoint,
    Run,
    read_metrics,
)


class RunWriter:
    """The one process that may change a run folder. The checkpoint is the truth: metrics past it
    are dropped on opening, and the agent file is a copy of its champion."""

    def __init__(self, run: Run) -> None:
        self.run, self.checkpoint = run, run.checkpoint()
        if self.checkpoint is None and (run.path / AGENT_FILE).exists():
            raise SpikewrightError(
                f"{run.path} has an agent but has lost its checkpoint; "
                f"to start again, train from its {EXPERIMENT} into a new folder"
            )
        self._pending: list[str] = []
        self._saved_champion: Agent | None = None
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
        folder, champion = self.run.path, checkpoint.champion
        self._spans = journal.extend(folder / JOURNAL, self._spans, entries) if entries else ()
        with (folder / METRICS).open("ab") as file:
            self._metrics_bytes += file.write("".join(self._pending).encode())
            file.flush()
            os.fsync(file.fileno())
        self._pending.clear()
        description, arrays = pack(vars(champion)) if champion else (None, {})
        header = {
            "experiment": self.run.experiment.describe(),
            "design": checkpoint.design.describe(),
            "progress": checkpoint.progress.describe(),
            "champion": description,
            "metrics_bytes": self._metrics_bytes,
            "journal": self._spans,
            "behaviour": checkpoint.behaviour and checkpoint.behaviour.describe(),
        }
        arrays = storage.flatten({"trainer": checkpoint.trainer, "champion": arrays})
        storage.write_atomically(
            folder / CHECKPOINT, storage.pack("checkpoint", FORMAT_VERSION, header, arrays)
        )
        journal.prune(folder / JOURNAL, self._spans)
        if champion is not None and champion is not self._saved_champion:
            champion.save(folder / AGENT_FILE)
            self._saved_champion = champion


def _versions() -> dict[str, Any]:
    extras = [name for name in ("torch", "ale_py", "minatar", "pyarrow") if name in sys.modules]
    packages = ("spikewright", "numpy", "numba", "gymnasium", *extras)
    return {
        "format": FORMAT_VERSION,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in packages},
    }
