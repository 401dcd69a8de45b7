"""Starting a run folder, over nothing that is there, and keeping other processes out."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import filelock

from spikewright.agents.agent import Agent
from spikewright.agents.file import AGENT_FILE
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.source import Factory
from spikewright.training.experiment import Experiment
from spikewright.training.run.folder import (
    CHECKPOINT,
    EXPERIMENT,
    INIT,
    JOURNAL,
    METRICS,
    VERSIONS,
    Run,
    is_run,
)

_LOCK = ".lock"
_FILES = (EXPERIMENT, VERSIONS, METRICS, CHECKPOINT, JOURNAL, INIT, AGENT_FILE)


def require_unused(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise SpikewrightError(f"{folder} is a file; give a folder for the run")
    if is_run(folder):
        raise SpikewrightError(f"{folder} already holds a run; resume it, or choose another folder")
    for name in _FILES:
        if (folder / name).exists():
            raise SpikewrightError(f"{folder} already holds a run's {name}; choose another folder")


def create(
    folder: Path | None, experiment: Experiment, env: Factory | None, init: Agent | None
) -> Run:
    """Start a run folder. From the moment that it exists, it holds enough to resume."""
    content = experiment.to_toml().encode()

    def fill(place: Path) -> None:
        if init:
            init.save(place / INIT)
        storage.write_atomically(place / EXPERIMENT, content)

    if folder is not None and folder.exists():
        with locked(folder):
            require_unused(folder)
            fill(folder)
        return Run(folder, env)
    parent = Path("runs") if folder is None else folder.parent
    draft = parent / f".{uuid.uuid4().hex}.tmp"
    parent.mkdir(parents=True, exist_ok=True)
    draft.mkdir()
    try:
        fill(draft)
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
    shutil.rmtree(folder / JOURNAL, ignore_errors=True)
    for name in (*{INIT} & files.keys(), EXPERIMENT, VERSIONS, METRICS, CHECKPOINT, AGENT_FILE):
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
