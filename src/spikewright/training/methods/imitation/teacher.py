"""Whatever a user has for a controller, as one kind of player."""

import copy
import inspect
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from spikewright.agents.agent import Agent, load
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.task import Task

_KINDS = "a function of the observation, an object with predict, or an agent"
_MASK_NAMES = ("mask", "action_mask", "action_masks")


class Teacher:
    """It sees each episode in order, so it may keep a state, which its `reset()` clears."""

    def __init__(self, given: Any, task: Task) -> None:
        self._actions = task.actions
        self._decision = np.zeros(task.actions.size)
        self._read = task.actions.reader(self._decision)
        self._given = given = _whole(_named(given) if isinstance(given, str) else given)
        self._state, self._is_first = None, True
        if isinstance(given, Agent):
            _require_spaces(given, task)
            self._given = copy.copy(given)
            self._call: Callable[..., Any] = self._given.act
        elif given is None:
            raise SpikewrightError(f"imitation needs a teacher; give --teacher, as {_KINDS}")
        elif isinstance(given, type):
            raise SpikewrightError(f"the teacher {given.__name__} is a class; give an instance")
        elif not callable(call := getattr(given, "predict", given)):
            raise SpikewrightError(f"a teacher is {_KINDS}, not {given!r:.40}")
        else:
            self._call = call
        self._keywords = _keywords(self._call, predicts=hasattr(given, "predict"))

    def reset(self, seed: int) -> None:
        self._state, self._is_first = None, True
        if isinstance(self._given, Agent):
            self._given.reset(seed)
        elif callable(reset := getattr(_holder_of_state(self._given), "reset", None)):
            _blaming_teacher(reset)

    def decide(self, observation: Any, mask: Any = None) -> NDArray[np.float64]:
        options: dict[str, Any] = {"deterministic": True, "state": self._state}
        options["episode_start"] = np.array([self._is_first])
        options |= dict.fromkeys(_MASK_NAMES if mask is not None else (), mask)
        if mask is None and isinstance(self._given, Agent) and self._given.design.actions.masked:
            options["mask"] = True
        taken = {name: options[name] for name in self._keywords & options.keys()}
        answer = _blaming_teacher(self._call, copy.copy(observation), **taken)
        if self._comes_with_state(answer):
            answer, self._state = answer
        self._is_first = False
        try:
            decision = self._actions.decision_of(answer)
        except SpikewrightError as error:
            raise SpikewrightError(f"the teacher's answer is no action, since {error}") from None
        except RuntimeError as error:  # As from a tensor that still has its gradient.
            raise SpikewrightError(f"the teacher's answer is no array ({error})") from None
        if mask is not None:
            self._require_legal(decision, mask)
        return decision

    def act(self, observation: Any, mask: Any = None) -> Any:
        self._decision[:] = self.decide(observation, mask)
        return self._read()

    def _comes_with_state(self, answer: Any) -> bool:
        """As from Stable-Baselines3. An action of two entries may be a pair too."""
        is_pair = isinstance(answer, tuple) and len(answer) == 2
        return is_pair and (answer[1] is None or "state" in self._keywords)

    def _require_legal(self, decision: NDArray[np.float64], mask: Any) -> None:
        counts = self._actions.counts
        chosen = decision[: len(counts)].astype(int) - self._actions.starts
        if not self._actions.legal(mask)[np.cumsum(counts) - counts + chosen].all():
            raise SpikewrightError(
                "the teacher chose an action that the mask forbids; give it a parameter `mask`"
            )


def _named(text: str) -> Any:
    """A module is looked up and never imported, since the text may come from a run's file."""
    if text.startswith("<"):
        raise SpikewrightError(
            f"the teacher was the Python object {text}; pass it again, as teacher= or --teacher"
        )
    module, _, name = text.rpartition(":")
    if Path(text).exists():
        return load(text)
    if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
        raise SpikewrightError(
            f"the teacher {text} does not exist; give an agent's file, a run folder, "
            "or MODULE:NAME for a module that is installed or in this folder"
        )
    if (found := sys.modules.get(module.removesuffix(".py"))) is None:
        raise SpikewrightError(
            f"the teacher comes from the module {module!r}; if you trust it, add --teacher {text}"
        )
    try:
        return attrgetter(name)(found)
    except AttributeError:
        raise SpikewrightError(f"the module {module!r} has no teacher {name!r}") from None


def _whole(given: Any) -> Any:
    """`model.predict` and `agent.act` stand for their objects, or a model would add noise."""
    if not inspect.ismethod(given):
        return given
    owner = given.__self__
    entry = "act" if isinstance(owner, Agent) else "predict"
    return owner if given.__name__ == entry and not isinstance(owner, type) else given


def _holder_of_state(given: Any) -> Any:
    """For a method such as `pid.update`, its object. An environment has been reset already."""
    is_bound = inspect.ismethod(given) and not isinstance(given.__self__, gymnasium.Env | type)
    return given.__self__ if is_bound else given


def _keywords(call: Callable[..., Any], predicts: bool) -> set[str]:
    """Those that it takes after the observation."""
    try:
        _, *parameters = inspect.signature(call).parameters.values()
    except (TypeError, ValueError):
        return set()
    names = {each.name for each in parameters}
    if not predicts:
        return names & {*_MASK_NAMES}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return names | {"deterministic"} if takes_any else names


def _require_spaces(agent: Agent, task: Task) -> None:
    is_same = {
        "observations": agent.design.observations.parts == task.observations.parts,
        "actions": agent.design.actions.has_space_of(task.actions),
    }
    for kind in (kind for kind, same in is_same.items() if not same):
        raise SpikewrightError(
            f"the teacher was made for {agent.source.task}, which has other {kind}; "
            "give an agent of this task"
        )


def _blaming_teacher(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return call(*arguments, **options)
    except Exception as error:
        raise SpikewrightError(
            f"the teacher failed ({type(error).__name__}: {error}); mend it and try again"
        ) from error
