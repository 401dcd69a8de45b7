"""Checking studies, handing out their runs, and recording each as it ends."""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from spikewright.core.errors import SpikewrightError
from spikewright.studies import jobs
from spikewright.studies.folder import StudyWriter, earlier_methods, earlier_plan
from spikewright.studies.jobs import Job, Result
from spikewright.studies.plan import Plan
from spikewright.studies.pools import Compute, LocalPool, Pool
from spikewright.studies.runner import ConditionRunner
from spikewright.studies.study import Study
from spikewright.studies.tables import write_tables
from spikewright.tasks.source import Factory
from spikewright.training.resolving import Resolver
from spikewright.training.terminal import Display

_LEAST_IN_FLIGHT = 4


def run_studies(
    plans: dict[Path, Plan],
    factory: Factory | None,
    compute: Compute,
    progress: bool,
    on_finish: Callable[[Study], None] = lambda _: None,
) -> None:
    """The studies in these folders share the workers, and the earlier ones come first."""
    with ExitStack() as held:
        display = held.enter_context(Display(progress))
        checked = [_check(folder, plan, factory) for folder, plan in plans.items()]
        modules = {name for _, runners, _ in checked for each in runners for name in each.modules}
        pool = held.enter_context(closing(_pool(compute, jobs.payload_of(factory, modules))))
        queues = []
        for folder, (plan, runners, digests) in zip(plans, checked, strict=True):
            in_flight = plan.in_flight or max(_LEAST_IN_FLIGHT, -(-pool.size // len(runners)))
            plan = plan.model_copy(update={"in_flight": in_flight})
            behaviours = {key: own for each in runners for key, own in each.behaviours.items()}
            writer = held.enter_context(StudyWriter.open(folder, plan, digests, behaviours))
            queues.append(_Queue(writer, runners))
        try:
            _dispatch(queues, pool, display, on_finish)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("stopped; to go on, repeat the command") from None
    if failures := [failure for queue in queues for failure in queue.failures]:
        if len(failures) == sum(queue.total for queue in queues):
            raise SpikewrightError(f"every run failed; {min(failures)}")
        warnings.warn(f"{len(failures)} of the runs failed; {min(failures)}", stacklevel=1)


class _Queue:
    """Conditions take turns, so that a study that is cut short has about as many runs of each."""

    def __init__(self, writer: StudyWriter, runners: list[ConditionRunner]) -> None:
        self.writer, self.runners = writer, runners
        self.turns = OrderedDict.fromkeys(range(len(runners)))
        self.total = self.left = writer.plan.runs
        self.failures: list[str] = []

    def next_job(self) -> Job | None:
        while self.turns:
            condition, _ = self.turns.popitem(last=False)
            if job := self.runners[condition].next_job(self.writer):
                self.turns[condition] = None
                return job
        return None

    def known_result(self, job: Job) -> Result | None:
        if blocked := self.runners[job.condition].blocked(job):
            self.writer.record(job, blocked)
        return blocked or self.writer.final_result(job)

    def note(self, job: Job, result: Result) -> None:
        self.runners[job.condition].note(job, result, self.writer)
        self.turns[job.condition], self.left = None, self.left - 1
        if not result.finished:
            self.failures.append(f"{job.name}: {result.error}")


def _check(
    folder: Path, plan: Plan, factory: Factory | None
) -> tuple[Plan, list[ConditionRunner], dict[str, str]]:
    methods = {}
    if earlier := earlier_plan(folder):
        plan, methods = plan.continuing(earlier, folder), earlier_methods(folder, earlier)
    with Resolver(factory, threads=1) as resolver:
        runners = [
            ConditionRunner(plan, each, resolver, methods.get(each.ground))
            for each in plan.conditions
        ]
    threshold = resolver.usual_threshold if plan.threshold is None else plan.threshold
    return plan.model_copy(update={"threshold": threshold}), runners, resolver.digests


def _pool(compute: Compute, payload: bytes) -> Pool:
    if compute.cluster is None:
        return LocalPool(compute, payload)
    from spikewright.studies.cluster import ClusterPool

    return ClusterPool(compute, payload)


def _dispatch(
    queues: list[_Queue], pool: Pool, display: Display, on_finish: Callable[[Study], None]
) -> None:
    homes, warned = {queue.writer.folder: queue for queue in queues}, set[str]()
    total = sum(queue.total for queue in queues)
    running: set[Path] = set()
    display.begin(f"run 0/{total}")

    def show(under_way: float = 0.0) -> None:
        ended = total - sum(queue.left for queue in queues)
        failed = sum(len(queue.failures) for queue in queues)
        display.update(f"run {ended}/{total}", (ended + under_way) / total, f"{failed} failed")

    def take_in(job: Job, result: Result) -> None:
        homes[job.study].note(job, result)
        show()
        for message in sorted(set(result.warnings) - warned):
            warned.add(message)
            warnings.warn(f"{job.name}: {message}", stacklevel=1)
        if not homes[job.study].left:
            write_tables(study := Study(job.study))
            on_finish(study)

    while any(queue.left for queue in queues):
        for queue in queues:
            while len(running) < pool.size and (job := queue.next_job()):
                if result := queue.known_result(job):
                    display.skip(1 / total)
                    take_in(job, result)
                else:
                    pool.submit(job)
                    running.add(job.study / job.name)
        collected = pool.collect() if running else []
        if not collected:
            show(sum(map(jobs.share_done, running)))
        for job, result in collected:
            homes[job.study].writer.record(job, result)
            take_in(job, result)
            running.remove(job.study / job.name)
