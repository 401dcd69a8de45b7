"""Many runs as one job: `tune` and `compare`."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, require_extra
from spikewright.studies.plan import Plan
from spikewright.studies.pools import Compute
from spikewright.studies.study import Study
from spikewright.tasks.source import is_factory, is_storable
from spikewright.training.experiment import Draft, plain
from spikewright.training.resolving import draft_of, with_choices
from spikewright.training.train import TaskLike, choices_of

Space = Mapping[str, Any]


def tune(
    task: TaskLike,
    method: Any = None,
    *,
    trials: int = 100,
    space: Space | None = None,
    in_flight: int | None = None,
    threshold: float | None = None,
    out: str | os.PathLike[str],
    workers: int | None = None,
    cluster: str | None = None,
    threads: int | None = None,
    progress: bool = True,
    **choices: Any,
) -> Study:
    """Search for the settings with the best validation score, and write them to `best.toml`.

    `space` gives each setting a range (low, high), a range (low, high, "log"), or a list of values.
    `choices` are those of `train`. `in_flight` trials are drawn before the first of them is known.
    """
    if not trials:
        raise SpikewrightError("tuning needs 1 trial or more")
    return _run_study(**locals())


def compare(
    task: TaskLike,
    method: Any = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 10,
    baseline: Mapping[str, Any] | None = None,
    trials: int = 0,
    space: Space | None = None,
    in_flight: int | None = None,
    threshold: float | None = None,
    out: str | os.PathLike[str],
    workers: int | None = None,
    cluster: str | None = None,
    threads: int | None = None,
    progress: bool = True,
    **choices: Any,
) -> Study:
    """Train every combination of the values in `vary` with `seeds` seeds, and test the differences.

    With `trials`, each combination is tuned first, as by `tune`. Scores are also given as a share
    of those of the `baseline`, which by default is the first value of the first setting.
    """
    if not seeds:
        raise SpikewrightError("a comparison needs 1 seed or more")
    vary = {
        key: ["none" if v is None else v for v in values] if isinstance(values, list) else values
        for key, values in plain(vary or {}).items()
    }
    baseline = plain(baseline or {})
    return _run_study(**locals())


def _run_study(
    task: TaskLike, method: Any, choices: Draft, out: Any, progress: bool, **plan: Any
) -> Study:
    """It takes the arguments of `tune` or `compare` by their names."""
    compute = Compute(**{name: plan.pop(name) for name in Compute.model_fields})
    # Not at the top, since every worker imports this package and needs neither.
    require_extra("study", "scipy", "optuna")
    from spikewright.studies import coordinator

    base: Draft = plain(with_choices(draft_of(task), choices_of(method=method, **choices)))
    if not is_storable(base.get("env", {})):
        raise SpikewrightError("a study cannot record these env_kwargs; set them in a function")
    if is_factory(task) and not callable(task):
        raise SpikewrightError(
            "a study makes the environment anew for each run; pass a function that makes it"
        )
    varied = plan.get("vary", {})
    for each in (base.get("init"), base.get("method", {}).get("teacher"), varied):
        _require_plain(each)
    for teacher in varied.get("teacher", ()):
        with_choices({}, {"method": {"teacher": teacher}})  # This imports its module.
    factory = task if callable(task) else None
    folder = storage.user_path(out).absolute()
    coordinator.run_studies({folder: Plan(base=base, **plan)}, factory, compute, progress)
    return Study(folder)


def _require_plain(value: Any) -> None:
    try:
        json.dumps(value)
    except TypeError as error:
        raise SpikewrightError(
            f"a study records its settings as text ({error}); give an agent as its file, "
            "and a teacher as module:name"
        ) from None
