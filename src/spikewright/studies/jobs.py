"""One run of a study, and what a worker does with it."""

import errno
import json
import tempfile
import threading
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cloudpickle
import gymnasium

from spikewright.agents import costs
from spikewright.agents.evaluation import inspect
from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Named, Settings
from spikewright.tasks.source import Factory, import_module, portable
from spikewright.training import train as training
from spikewright.training.experiment import Draft
from spikewright.training.loop import Listeners
from spikewright.training.resolving import Resolver
from spikewright.training.run.folder import METRICS, Run, is_run

RUN_FIGURES = (
    "score",
    "teacher_score",
    "champion_score",
    "balanced_accuracy",
    "logistic_accuracy",
    "mean_absolute_error",
    "linear_r2",
    "linear_mean_absolute_error",
    "steps",
    "seconds",
)
_ALONE = threading.Lock()  # PyTorch's settings are the whole process's.


class Job(NamedTuple):
    study: Path
    name: str
    """Its folder within the study's."""
    condition: int
    draft: Draft
    trial: int | None = None


class Result(Settings):
    status: Literal["finished", "failed"]
    error: str = ""
    warnings: tuple[str, ...] = ()
    figures: dict[str, int | float] = {}  # noqa: RUF012 (Pydantic copies it)

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def rank(self) -> tuple[float, float]:
        """Of a finished trial. A few validation rows often tie, and then the fitness decides."""
        return self.figures["validation"], self.figures["champion_score"]

    @classmethod
    def failure(cls, error: str) -> "Result":
        return cls(status="failed", error=" ".join(error.split())[:1000])


def payload_of(factory: Factory | None, modules: set[str]) -> bytes:
    """What the user's program has defined or imported, for a worker that has not run it."""
    specs = [portable(spec) for spec in gymnasium.registry.values() if _is_the_users(spec)]
    kinds = [kind for kind in Named.all_kinds() if not kind.__module__.startswith("spikewright.")]
    # Each apart, so that one that cannot travel stops only the runs that need it.
    packed = list(filter(None, map(_packed, [*specs, *kinds])))
    return cloudpickle.dumps((factory, sorted(modules), packed))  # type: ignore[no-any-return]


def run_in(
    folder: Path, job: Job, payload: bytes, threads: int, file: Path | None = None
) -> Result:
    """Start the run, or go on with it. `file` is a copy of its table."""
    with _ALONE, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        try:
            with Resolver(_unpack(payload), threads, file) as resolver:
                if is_run(folder):
                    run = training.go_on(Run(folder, resolver.factory), resolver, Listeners())
                else:
                    run = training.start(job.draft, resolver, folder, Listeners())
                figures = _figures(run)
                if job.trial is not None:
                    figures["validation"] = training.validation_score(run, resolver)
        except Exception as error:
            # A full disk says nothing about the settings, and would fail every later run too.
            if is_disk_full(error):
                raise
            ours = isinstance(error, SpikewrightError)
            return Result.failure(str(error) if ours else f"{type(error).__name__}: {error}")
    messages = dict.fromkeys(str(each.message) for each in caught if each.category is UserWarning)
    return Result(status="finished", figures=figures, warnings=tuple(messages))


def run_elsewhere(
    job: Job, payload: bytes, threads: int, table: bytes | None
) -> tuple[Result, dict[str, bytes]]:
    """With no disk in common: the table comes along, and the run's files go back."""
    with tempfile.TemporaryDirectory(prefix="spikewright-") as scratch:
        folder, file = Path(scratch, "run"), None
        if table is not None:
            file = Path(scratch, f"table{Path(job.draft['task']).suffix}")
            file.write_bytes(table)
        result = run_in(folder, job, payload, threads, file)
        finished = folder.iterdir() if result.finished else ()
        return result, {each.name: each.read_bytes() for each in finished if each.is_file()}


def share_done(folder: Path) -> float:
    """Of a run under way, by its last metrics. One that is not on this disk counts as 0."""
    try:
        last = json.loads((folder / METRICS).read_bytes().rsplit(b"\n", 2)[-2])
        method = Run(folder).experiment.method
        return min(method.share_used(last[method.unit], last["steps"], last["seconds"]), 1.0)
    except (OSError, LookupError, ValueError):
        return 0.0


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _figures(run: Run) -> dict[str, float]:
    summary = run.summary() | inspect(run).summary()
    names = (*RUN_FIGURES, "spikes", "synaptic_operations", *costs.SHOWN)
    return {name: summary[name] for name in names if summary.get(name) is not None}


def _is_the_users(spec: Any) -> bool:
    return not str(spec.entry_point).startswith(("gymnasium.", "ale_py.", "minatar."))


def _packed(thing: Any) -> bytes | None:
    try:
        return cloudpickle.dumps(thing)  # type: ignore[no-any-return]
    except Exception:
        return None


@lru_cache(maxsize=1)
def _unpack(payload: bytes) -> Factory | None:
    factory, modules, packed = cloudpickle.loads(payload)
    for module in modules:
        import_module(module)
    for each in packed:
        with suppress(ImportError, AttributeError):
            thing = cloudpickle.loads(each)
            if hasattr(thing, "family"):
                thing.register()
            else:
                gymnasium.registry.setdefault(thing.id, thing)
    return factory  # type: ignore[no-any-return]
