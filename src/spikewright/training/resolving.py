"""From what the user gave to an open task and an experiment with nothing left open."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.core.storage import user_path
from spikewright.model.design import Design
from spikewright.model.schema import bundled_name, names_a_table
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.source import Factory, Source, import_module, is_factory, named_source
from spikewright.tasks.table import TableTask
from spikewright.tasks.task import Task
from spikewright.training.experiment import Draft, Experiment, read_draft, revise
from spikewright.training.init import fitted, starting_agent, with_defaults_from, with_table_of
from spikewright.training.presets import rules as presets
from spikewright.training.run.folder import EXPERIMENT, INIT

_IN_A_MODULE = re.compile(r"([\w.]+):([\w.]+)")


class Resolved(NamedTuple):
    """What training is handed: nothing is left open in it."""

    experiment: Experiment
    task: Task
    design: Design
    init: Agent | None
    """The agent that its trainer starts from."""

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        task: Task,
        init: Agent | None = None,
        earlier: Design | None = None,
    ) -> Self:
        if init is None:
            return cls(experiment, task, experiment.design(*task.spaces(earlier)), None)
        if earlier:
            task.require(earlier)
        init = fitted(init, task)
        design = experiment.design(init.design.observations, init.design.actions, init)
        return cls(experiment, task, design, init)


class Resolver:
    """It keeps the last task open, since the next draft often has the same one."""

    def __init__(
        self, factory: Factory | None, threads: int | None, file: Path | None = None
    ) -> None:
        """`file` is a copy of the table to read in its place."""
        self.factory, self._threads, self._file = factory, threads, file
        self._opened = ExitStack()
        self._last: tuple[Source, int, Task] | None = None
        self._thresholds: set[float | None] = set()
        self.digests: dict[str, str] = {}
        """What tells each task or agent that it has opened from another of its name."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()
        self._last = None

    def resolve(self, draft: Draft) -> Resolved:
        seed = Experiment(task="", seed=draft.get("seed", 0)).seed  # Checked before it splits rows.
        if (given := draft.get("init", "none")) == "none":
            task = self._open(presets.source_of(draft), seed)
            return Resolved.of(presets.resolve(draft, task), task)
        draft = draft | {"init": _name_of_init(given)}
        init = starting_agent(given)
        numbers = (each.weights.tobytes() for each in init.network.layers)
        self.digests.setdefault(draft["init"], hashlib.sha256(b"".join(numbers)).hexdigest())
        draft = with_table_of(init, draft)
        task = self._open(presets.source_of(draft), seed)
        draft = with_defaults_from(init, task, draft)
        return Resolved.of(presets.resolve(draft, task), task, init)

    def reopen(
        self, experiment: Experiment, init: Agent | None, earlier: Design | None
    ) -> Resolved:
        """An experiment that has been resolved before, to the `earlier` design if that was kept."""
        return Resolved.of(experiment, self.task_of(experiment), init, earlier)

    def task_of(self, experiment: Experiment) -> Task:
        return self._open(experiment.source, experiment.seed)

    def _open(self, source: Source, seed: int) -> Task:
        if self._last and self._last[:2] == (source, seed):
            return self._last[2]
        self._opened.close()
        task: Task
        if source.is_table:
            task = TableTask.read(source, seed, self._threads, self._file)
        else:
            task = EnvironmentTask(source, self.factory, self._threads)
        self.digests.setdefault(source.task, task.digest)
        self._thresholds.add(task.good_score)
        self._last = source, seed, self._opened.enter_context(task)
        return task

    @property
    def usual_threshold(self) -> float | None:
        """The score that counts as solving its tasks, if they have one in common."""
        return next(iter(self._thresholds)) if len(self._thresholds) == 1 else None


def draft_of(task: object) -> Draft:
    if isinstance(task, Experiment):
        return _anchored(revise({}, {key: getattr(task, key) for key in task.model_fields_set}))
    if isinstance(task, str | os.PathLike) and names_a_table(os.fspath(task)):
        return _anchored({"task": os.fspath(task)})
    if isinstance(task, os.PathLike) or (isinstance(task, str) and task.lower().endswith(".toml")):
        draft = read_draft(file := user_path(task))
        if file.name == EXPERIMENT and "init" in draft and (file.parent / INIT).is_file():
            draft["init"] = INIT  # A run's copy, since the original may have moved or trained on.
        return _anchored(draft, file.parent)
    if isinstance(task, str):
        return named_source(task).describe()
    if is_factory(task):
        return {"task": getattr(task, "__name__", type(task).__name__), "from_factory": True}
    raise SpikewrightError(
        "a task is an id, a file, an experiment, an environment or a function that makes the "
        f"environment, not a {type(task).__name__}; for rows in memory use spikewright.sklearn"
    )


def with_choices(draft: Draft, choices: Draft) -> Draft:
    """With what the user has typed on top, whose teacher's module may therefore be imported."""
    typed = _with_whole_paths(revise({}, choices), Path())
    for module in teacher_modules(typed):
        import_module(module)
    return revise(draft, typed)


def teacher_modules(draft: Draft) -> Iterator[str]:
    """That of its teacher, if it has one that is given as module:name."""
    teacher = draft.get("method", {}).get("teacher")
    if isinstance(teacher, str) and (match := _IN_A_MODULE.fullmatch(teacher)):
        yield match[1]


def name_in_module(teacher: object) -> str | None:
    """Of a teacher that is given as module:name."""
    match = _IN_A_MODULE.fullmatch(teacher) if isinstance(teacher, str) else None
    return match[2] if match else None


def _name_of_init(init: object) -> str:
    """For the experiment file. An agent with no file goes by the copy that its run keeps."""
    if isinstance(init, Agent):
        return INIT
    if not isinstance(init, str | os.PathLike):
        raise SpikewrightError(
            f"init is an agent, a run, or the path of one, not a {type(init).__name__}"
        )
    return str(user_path(init).absolute())


def _with_whole_paths(draft: Draft, folder: Path) -> Draft:
    """Of the agents that it names."""
    init, teacher = draft.get("init"), draft.get("method", {}).get("teacher")
    if isinstance(init, str | os.PathLike) and init != "none":
        draft = draft | {"init": str((folder / user_path(init)).absolute())}
    is_path = isinstance(teacher, str | os.PathLike) and not any(teacher_modules(draft))
    if is_path and (file := folder / user_path(teacher)).exists():
        draft = revise(draft, {"method": {"teacher": str(file.absolute())}})
    return draft


def _anchored(draft: Draft, folder: Path = Path()) -> Draft:
    """With its files named so that they are found from any working folder."""
    draft = _with_whole_paths(draft, folder)
    if not Source.within(draft).is_table:
        return draft
    table = draft["task"]
    return draft | {"task": bundled_name(table) or str((folder / user_path(table)).absolute())}
