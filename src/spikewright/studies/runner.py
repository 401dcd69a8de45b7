"""The runs of one condition: its trials, and then its seeds."""

import hashlib
import json
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from spikewright.core.errors import SpikewrightError
from spikewright.model.schema import Table
from spikewright.studies.folder import StudyWriter
from spikewright.studies.jobs import Job, Result
from spikewright.studies.plan import Condition, Plan
from spikewright.studies.search import Search
from spikewright.studies.space import usual_space
from spikewright.tasks.behaviour import Behaviour
from spikewright.tasks.source import Source
from spikewright.training.experiment import FAMILIES, Draft, assign, revise
from spikewright.training.presets.rules import method_for
from spikewright.training.resolving import Resolver, draft_of, teacher_modules

_TRIAL_SEED = 1_000_000  # Past the seeds of the runs, so that a lucky trial is not run again.


class ConditionRunner:
    """Trial n is drawn once trial n - in_flight is known, and from no later one."""

    def __init__(
        self, plan: Plan, condition: Condition, resolver: Resolver, method: str | None
    ) -> None:
        """`method` is that of the study's earlier runs, which new ones must share."""
        self._plan, self._condition, self._resolver = plan, condition, resolver
        self._draft, self._for_trials = _draft_of(plan.base, condition), dict[str, Any]()
        if method:
            self._draft = revise({"method": {"name": method}}, self._draft)
        if plan.from_format_1 and Source.within(self._draft | {"table": None}).is_table:
            self._draft = assign(self._draft, {"table.edition": 1})
            self._draft = revise({"method": {"name": "neat"}}, self._draft)
        experiment, task, *_ = resolver.resolve(self._draft)
        # Or a varied setting could change the method too, unseen.
        if not experiment.init:
            common = method_for(task, self._draft, *_variations(plan))
            self._draft = revise(self._draft, {"method": {"name": common.name}})
            if not isinstance(experiment.method, common):
                experiment = resolver.resolve(self._draft).experiment
        self.modules = {*teacher_modules(self._draft)} & sys.modules.keys()
        """What its workers must import, as the user has here."""
        self.behaviours: dict[str, Behaviour] = {}
        """Of its environment, under a digest of its name and arguments."""
        name = json.dumps([experiment.task, self._draft.get("env")], sort_keys=True, default=str)
        with suppress(SpikewrightError):  # Its runs fail, and leave the other conditions be.
            if behaviour := task.behaviour:
                self.behaviours[hashlib.sha256(name.encode()).hexdigest()[:16]] = behaviour
        self._begun, self._told = 0, 0
        self._settings: dict[int, dict[str, Any]] = {}
        self._results: dict[int, Result] = {}
        self._best: tuple[tuple[float, float], dict[str, Any]] | None = None
        if not plan.trials:
            return
        if table := experiment.table:
            # With one split for all, no trial is trained or judged on a later run's test rows.
            split = plan.seed if table.split_seed is None else table.split_seed
            self._draft = assign(self._draft, {"table.split_seed": split})
            share = table.validation_share or Table().validation_share
            self._for_trials = {"table.validation_share": share}
        space = plan.space or usual_space(experiment, self._draft)
        space = {key: each.suited(key, experiment) for key, each in space.items()}
        for key, each in space.items():
            for value in each.extremes:
                resolver.resolve(assign(self._draft, {key: value}))
        # The defaults are the first trial, so that tuning cannot end below them.
        is_own = not (plan.space or experiment.preset)
        first = {key: getattr(experiment.method, key) for key in space} if is_own else None
        self._search = Search(space, plan.seed, first)

    def next_job(self, writer: StudyWriter) -> Job | None:
        """Nothing, while it waits for a result and once it is done."""
        plan, place = writer.plan, self._begun
        assert plan.in_flight
        needed = place - plan.in_flight + 1 if place < plan.trials else plan.trials
        if place == len(plan.schedule) or not self._tell(needed):
            return None
        self._begun += 1
        kind, number = plan.schedule[place]
        name = self._condition.name(kind, number)
        job = partial(Job, writer.folder, name, self._condition.number)
        if kind == "seed":
            return job(self._tuned() | {"seed": number})
        self._settings[number] = writer.settings_of(name, lambda: self._search.ask(number))
        draft = assign(self._draft, self._for_trials | self._settings[number])
        return job(draft | {"seed": plan.seed + _TRIAL_SEED}, number)

    def blocked(self, job: Job) -> Result | None:
        """Why a job cannot be run, if it cannot."""
        is_untuned = job.trial is None and self._plan.trials and self._best is None
        return Result.failure("every trial of its condition failed") if is_untuned else None

    def note(self, job: Job, result: Result, writer: StudyWriter) -> None:
        if job.trial is None:
            return
        self._results[job.trial] = result
        if self._told + len(self._results) == self._plan.trials:
            self._tell(self._plan.trials)
            if self._best:
                with self._resolver:
                    best = self._resolver.resolve(self._tuned()).experiment
                writer.record_best(self._condition, best)

    def _tell(self, count: int) -> bool:
        """Tell the search of the first trials, in order. It says whether they are all known."""
        while self._told < count and self._told in self._results:
            settings, result = self._settings.pop(self._told), self._results.pop(self._told)
            self._told += 1
            if (score := result.figures.get("validation")) is not None:
                self._search.tell(settings, score)
                if self._best is None or result.rank > self._best[0]:
                    self._best = result.rank, settings
        return self._told >= count

    def _tuned(self) -> Draft:
        return assign(self._draft, self._best[1]) if self._best else self._draft


def _variations(plan: Plan) -> list[Draft]:
    """Each value that the plan tries, on its own."""
    tried = plan.vary | {key: each.extremes for key, each in (plan.space or {}).items()}
    return [assign({}, {key: value}) for key, values in tried.items() for value in values]


def _draft_of(base: Draft, condition: Condition) -> Draft:
    chosen = dict(condition.chosen)
    for key, family in FAMILIES.items():
        # A varied neuron, say, drops the parameters of a named one in all conditions but one.
        name = base.get(key, {}).get("name")
        if key in chosen and name and family.resolve(base[key]) != family.resolve(name):
            raise SpikewrightError(
                f"the {key} is varied, but is also given as {name} with settings of its own; "
                "give those settings without the name, so that every condition gets them"
            )
    if "task" in chosen:
        if base.get("from_factory"):
            raise SpikewrightError("to vary the task, give ids and not a function")
        base = revise(draft_of(str(chosen.pop("task"))), base | {"task": None})
    # Conditions are compared as their methods leave them, unless the study asks for pruning.
    return revise({"method": {"prune_share": 0.0}}, assign(base, chosen))
