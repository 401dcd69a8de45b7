"""What a run may spend: keeping to `max_seconds`, and giving a run more than it had."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from spikewright.core.errors import SpikewrightError
from spikewright.training.experiment import setting_name
from spikewright.training.methods.base import Method
from spikewright.training.run.folder import Progress, Run, Spent


class Deadline:
    """It ends training after the round whose validation ends nearest to `max_seconds`."""

    def __init__(self, max_seconds: float | None, spent: float) -> None:
        """`spent` are the seconds that had passed when the trainer began."""
        self._end, self._spent = max_seconds, spent
        self.rounds: deque[float] = deque(maxlen=2)
        """How long the latest took."""
        self.validation = 0.0
        """How long the longest took."""

    def share(self, seconds: float) -> float | None:
        """Of the trainer's time, if that has a limit."""
        if self._end is None:
            return None
        return min((seconds - self._spent) / max(self._end - self._spent, 1e-9), 1.0)

    def is_near(self, seconds: float) -> bool:
        # A first round says nothing of the next, since it may have compiled kernels.
        next_round = min(self.rounds) if len(self.rounds) > 1 else 0.0
        return self.has_passed(seconds + next_round / 2 + self.validation)

    def has_passed(self, seconds: float) -> bool:
        return self._end is not None and seconds >= self._end


def remainder(method: Method, spent: Spent) -> Method:
    """For a trainer that begins once so much of the run's count has been spent."""
    if not (spent.rounds and (name := method.counted_by)):
        return method
    used = spent.steps if name == "steps" else spent.rounds
    return method.model_copy(update={name: getattr(method, name) - used})


def extended(run: Run, settings: Mapping[str, Any], progress: Progress) -> Method | None:
    """The run's method under these budgets, or None if it has them already."""
    old = run.experiment.method
    changes = {setting_name(key): value for key, value in settings.items()}
    allowed = [name for name in (old.counted_by, "max_seconds", "target_score") if name]
    for name in sorted(changes.keys() - allowed):
        raise SpikewrightError(
            f"a run's {name} cannot change, only its {', '.join(allowed[:-1])} or {allowed[-1]}; "
            f"for other settings, train a new run with --init {run.path}"
        )
    new = old.extended(changes)
    if all(getattr(new, name) == getattr(old, name) for name in changes):
        return None
    _require_work(new, progress)
    return new


def _require_work(method: Method, progress: Progress) -> None:
    if method.share_used(progress.rounds, progress.steps) >= 1:
        name = method.counted_by
        used = progress.steps if name == "steps" else progress.rounds
        cure = f"set {name} above that" if name else "train a new run with --init"
        raise SpikewrightError(f"the run has made {used:,} {name or 'rounds'} already; {cure}")
    if method.max_seconds is not None and progress.seconds >= method.max_seconds:
        raise SpikewrightError(
            f"the run has trained for {progress.seconds:,.1f} seconds already; "
            "set max_seconds above that, or to none"
        )
    if method.reaches_target(progress.champion_score):
        raise SpikewrightError(
            f"the run's champion scores {progress.champion_score:.4g} already; "
            "set target_score above that, or to none"
        )
