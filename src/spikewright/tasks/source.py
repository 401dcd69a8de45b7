"""Where an environment comes from, as data that a file can hold."""

import dataclasses
import importlib
import json
import sys
import tomllib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import tomli_w
from pydantic import Field, field_validator

from spikewright.errors import SpikewrightError, unknown
from spikewright.settings import Settings

if TYPE_CHECKING:
    import gymnasium

Factory = Callable[..., "gymnasium.Env[Any, Any]"]


class Source(Settings):
    """Names an environment. Nothing in it is ever imported or called."""

    task: str
    """A Gymnasium id, or the name of a factory."""
    env: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for `gymnasium.make`, or for the factory."""
    from_factory: bool = False

    @field_validator("env")
    @classmethod
    def _as_stored(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        # A new run gets the very values that a resumed one will read back.
        try:
            return tomllib.loads(tomli_w.dumps(json.loads(json.dumps(arguments))))
        except (TypeError, ValueError) as error:
            raise SpikewrightError(
                f"environment arguments must be numbers, text, lists or tables ({error}); "
                "for anything else, pass a function that makes the environment"
            ) from None

    @staticmethod
    def within(experiment: dict[str, Any]) -> "Source":
        """The part of an experiment's table that names its environment."""
        if "task" not in experiment:
            raise SpikewrightError('the experiment names no task; add task = "..." at its top')
        return Source(**{key: experiment[key] for key in Source.model_fields if key in experiment})

    def maker(self, factory: Factory | None = None) -> Factory:
        """A function of no arguments that makes the environment, in this process or another."""
        import gymnasium

        if factory is not None:
            return partial(factory, **self.env) if self.from_factory else factory
        if self.from_factory:
            raise SpikewrightError(
                f"the environment came from the Python function {self.task}; supply it again, "
                "as `env=` in Python or as a registered id with --task"
            )
        # The checker only prints warnings, and what matters among them is an error here.
        return partial(
            gymnasium.make, _registered(self.task), **{"disable_env_checker": True, **self.env}
        )


def named_source(task: str) -> Source:
    """The source for an id that the user has typed, whose `module:` may therefore be imported."""
    module, _, _ = task.rpartition(":")
    if module:
        import_module(module)
    return Source(task=task)


def import_module(name: str) -> None:
    """Import a module that the user has named in person, never one that a file names."""
    try:
        importlib.import_module(name)
    except (ImportError, TypeError, ValueError) as error:
        raise SpikewrightError(
            f"cannot import {name!r} ({error}); install it, or run from its folder"
        ) from None


def _registered(task: str) -> "gymnasium.envs.registration.EnvSpec":
    from gymnasium.envs import registration

    module, _, name = task.rpartition(":")
    versions = [s for s in registration.registry.values() if s.id in (name, f"{name}-v{s.version}")]
    if module and module not in sys.modules and not versions:
        raise SpikewrightError(
            f"the task {name!r} comes from the module {module!r}; if you trust it, "
            f"add --import {module}, or import it first in Python"
        )
    if not versions:
        advice = "give a Gymnasium id, module:Id for one of your own, or an experiment file"
        raise unknown("task", name, registration.registry, advice)
    spec = max(versions, key=lambda spec: (spec.id == name, spec.version or 0))
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        # A worker process has another __main__, so it needs the class itself.
        creator: Any = registration.load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec
