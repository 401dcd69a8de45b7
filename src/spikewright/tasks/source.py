"""Where a task comes from, as data that a file can hold."""

import dataclasses
import importlib
import sys
import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard, Union

import numpy as np
import tomli_w
from pydantic import Field

from spikewright.core.errors import SpikewrightError, unknown
from spikewright.core.settings import Settings
from spikewright.model.schema import BUNDLED, Format, Schema, Table, names_a_table
from spikewright.tasks.samples import Rows, Samples, are_recordings

if TYPE_CHECKING:
    import gymnasium

_IMPORTED = " (imported)"

AnyEnv = Union["gymnasium.Env[Any, Any]", "gymnasium.vector.VectorEnv[Any, Any, Any]"]
Maker = Callable[..., AnyEnv]
Factory = Union[Maker, AnyEnv]  # noqa: UP007 (`|` takes no name in quotes)
"""A function that makes the environment, or the environment itself."""


@dataclasses.dataclass(frozen=True)
class Given:
    """The maker for an environment that the user has made, and will close."""

    env: AnyEnv

    def __call__(self) -> AnyEnv:
        return self.env


def is_factory(task: object) -> TypeGuard[Factory]:
    return callable(task) or (hasattr(task, "reset") and hasattr(task, "step"))


class Source(Settings):
    """Names an environment or a table. Nothing in it is ever imported or called."""

    task: str
    """A Gymnasium id, the name of a factory, a table's file or a bundled table's name."""
    env: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for `gymnasium.make`, or for the factory."""
    from_factory: bool = False
    target: str | None = Field(None, coerce_numbers_to_str=True)
    """A table's column to predict."""
    table: Table | None = None

    @property
    def is_table(self) -> bool:
        return not self.from_factory and names_a_table(self.task)

    @property
    def is_import(self) -> bool:
        """Whether it names a network that was trained elsewhere, on a task that is unknown."""
        return self.from_factory and self.task.endswith(_IMPORTED)

    @staticmethod
    def of_import(name: str) -> "Source":
        return Source(task=name + _IMPORTED, from_factory=True)

    @staticmethod
    def within(experiment: dict[str, Any]) -> "Source":
        """The part of an experiment's table that names its task."""
        if "task" not in experiment:
            raise SpikewrightError('the experiment names no task; add task = "..." at its top')
        return Source(**{key: experiment[key] for key in Source.model_fields if key in experiment})

    def with_arguments(self, arguments: Mapping[str, Any]) -> "Source":
        """With these on top of the environment's own."""
        return self.model_copy(update={"env": self.env | dict(arguments)})

    def questions(self, rows: Any, schema: Schema) -> tuple[Samples, Rows]:
        """The samples of arrays, or of a table written as this source's, and the rows to answer."""
        if not isinstance(rows, np.ndarray | list | tuple):
            from spikewright.tasks.tables import dataset

            sheet = dataset.sheet_for(rows, schema, Format(), self.table)
            return dataset.questions(sheet, schema, Format(), self.table)
        if not schema.has_recordings:
            samples = Samples(schema.completed(rows))
        elif are_recordings(rows):
            samples = Samples.of_arrays(rows, len(schema.features))
        else:
            raise SpikewrightError(
                f"the agent takes recordings; give [case, {len(schema.features)} channels, time], "
                "a list of [channel, time], or a table with names"
            )
        return samples, samples.answered(schema.per_sample)

    def implied_arguments(self) -> dict[str, Any]:
        """Those of an id that a run should record, though nobody gave them."""
        from spikewright.tasks.arcade import recorded_arguments

        is_id = not (self.from_factory or self.target)
        return recorded_arguments(_registered(self.task)) if is_id else {}

    def maker(self, factory: Factory | None = None) -> Maker:
        """A function of no arguments that makes the environment, in this process or another."""
        from spikewright.tasks.arcade import maker_for, with_frame_skip

        if factory is not None:
            if not callable(factory):
                if self.from_factory and self.env:
                    raise made_already()
                return Given(factory)
            if self.from_factory:
                return partial(factory, **self.env)
            return partial(with_frame_skip, factory, self.env)
        if self.is_import:
            raise SpikewrightError(f"{self.task} has no environment; name one with env= or --task")
        if self.from_factory:
            raise SpikewrightError(
                f"the environment came from {self.task} in Python; pass that function again, or an "
                "environment (`env=` to resume or evaluate), or name a registered id with --task"
            )
        # The checker only prints warnings, and what matters among them is an error here.
        spec = _registered(self.task)
        return partial(maker_for(spec), spec, **{"disable_env_checker": True, **self.env})


def made_already() -> SpikewrightError:
    return SpikewrightError(
        "an environment that is already made takes no env_kwargs; pass a function that makes it"
    )


def is_storable(arguments: dict[str, Any]) -> bool:
    """Whether these come back from a file unchanged. Tuples and None, for example, do not."""
    try:
        return bool(tomllib.loads(tomli_w.dumps(arguments)) == arguments)
    except (TypeError, ValueError):
        return False


def named_source(task: str, recorded: Source | None = None) -> Source:
    """The source for an id that the user has typed, whose `module:` may therefore be imported.

    Naming the `recorded` task again keeps its arguments.
    """
    module, _, name = task.rpartition(":")
    if module:
        import_module(module)
    if recorded and not recorded.from_factory and recorded.task.rpartition(":")[2] == name:
        return recorded
    return Source(task=task)


def import_module(name: str) -> None:
    """Import a module that the user has named in person, never one that a file names."""
    try:
        importlib.import_module(name.removesuffix(".py") if Path(name).is_file() else name)
    except Exception as error:
        raise SpikewrightError(
            f"cannot import {name!r} ({type(error).__name__}: {error}); "
            "check that it runs, and is installed or in this folder"
        ) from None


def _registered(task: str) -> "gymnasium.envs.registration.EnvSpec":
    from gymnasium.envs import registration

    from spikewright.tasks.arcade import register_games

    module, _, name = task.rpartition(":")
    if name not in registration.registry:
        register_games(name)
    versions = [s for s in registration.registry.values() if s.id in (name, f"{name}-v{s.version}")]
    if module and module not in sys.modules and not versions:
        raise SpikewrightError(
            f"the task {name!r} comes from the module {module!r}; if you trust it, "
            f"add --import {module}, or import it first in Python"
        )
    if not versions and name.replace("-ram", "") in registration.registry:
        raise SpikewrightError(f"unknown task {name!r}; leave out -ram, and set env.obs_type=ram")
    if not versions:
        advice = "give a Gymnasium id, module:Id for one of your own, a table or an experiment file"
        raise unknown("task", name, [*registration.registry, *BUNDLED], advice)
    return portable(max(versions, key=lambda spec: (spec.id == name, spec.version or 0)))


def portable(spec: "gymnasium.envs.registration.EnvSpec") -> "gymnasium.envs.registration.EnvSpec":
    """Another process has another __main__, so it needs a class from this one's as an object."""
    from gymnasium.envs import registration

    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = registration.load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec
