"""`train` and `resume`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spikewright.agents.agent import Agent, AgentLike
from spikewright.core.errors import SpikewrightError
from spikewright.core.storage import user_path
from spikewright.model.decoders import Decoder
from spikewright.model.encoders import Encoder
from spikewright.model.neurons import Neuron
from spikewright.model.schema import Table
from spikewright.tasks.source import Factory, Source, is_factory, is_storable, named_source
from spikewright.tasks.table import TableTask
from spikewright.training.budget import extended
from spikewright.training.experiment import Draft, Experiment
from spikewright.training.loop import Callback, Listeners, Loop
from spikewright.training.methods import Method
from spikewright.training.presets import rules as presets
from spikewright.training.resolving import (
    Resolved,
    Resolver,
    draft_of,
    name_in_module,
    with_choices,
)
from spikewright.training.run.creating import create, require_unused
from spikewright.training.run.folder import Progress, Run
from spikewright.training.run.writer import RunWriter
from spikewright.training.tensorboard import TENSORBOARD, require_tensorboard
from spikewright.training.terminal import Display

if TYPE_CHECKING:
    from spikewright.tasks.tables.dataset import Dataset

Fields = Mapping[str, Any]
TaskLike = str | os.PathLike[str] | Factory | Experiment


def train(
    task: TaskLike,
    method: Method | str | Fields | None = None,
    *,
    neuron: Neuron | str | Fields | None = None,
    encoder: Encoder | str | Fields | None = None,
    decoder: Decoder | str | Fields | None = None,
    preset: str | None = None,
    env_kwargs: Fields | None = None,
    target: str | None = None,
    table: Table | Fields | None = None,
    init: AgentLike | None = None,
    seed: int | None = None,
    threads: int | None = None,
    out: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    tensorboard: bool = False,
) -> Run:
    """Train an agent, and return its run.

    `task` is a Gymnasium id, an environment or a function that makes one, a table's file with the
    column `target` to predict, a bundled table's name, or an experiment or its TOML file.
    The other choices override the experiment's, which override the preset's and the defaults.
    `init` is an agent, a run or the path of one to start from; its neuron and coding are kept.
    `out` is a new or empty folder, by default under `runs/`. `callback` gets each round's
    metrics, and ends the run early by returning True. `progress` shows a bar on a terminal and
    lines in a log, and `tensorboard` logs the metrics to the run's folder `tensorboard`.
    """
    parts = {"method": method, "neuron": neuron, "encoder": encoder, "decoder": decoder}
    rest = {"preset": preset, "env": env_kwargs, "target": target, "table": table, "seed": seed}
    draft = with_choices(draft_of(task), parts | rest | {"init": init})
    folder = None if out is None else user_path(out)
    factory = task if is_factory(task) else None
    if not is_storable(draft.get("env", {})):
        # Arguments that a file would change are kept as they are, in a factory of our own.
        factory = Source.within(draft).maker(factory)
        draft |= {"env": {}, "from_factory": True}
    with Resolver(factory, threads) as resolver:
        return start(draft, resolver, folder, Listeners(callback, progress, tensorboard))


def choices_of(env_kwargs: Fields | None = None, **choices: Any) -> Draft:
    """The keywords of `train`, under their names in an experiment."""
    return {"env": env_kwargs, **choices}


def start(draft: Draft, resolver: Resolver, folder: Path | None, listeners: Listeners) -> Run:
    if folder is not None:
        require_unused(folder)
    if listeners.tensorboard:
        require_tensorboard()
    with Display(listeners.progress) as display:
        resolved = resolver.resolve(draft)
        if "name" not in draft.get("method", {}):
            name = resolved.experiment.method.name
            display.notice = f"training by {name}, which suits this task; --method chooses another"
        loop = Loop(resolved)
        run = create(folder, resolved.experiment, resolver.factory, resolved.init)
        with RunWriter.open(run) as writer:
            loop.run(writer, listeners, display)
    return run


def go_on(
    run: Run,
    resolver: Resolver,
    listeners: Listeners,
    settings: Fields | None = None,
    teacher: object = None,
) -> Run:
    with RunWriter.open(run) as writer, Display(listeners.progress) as display:
        progress = writer.checkpoint.progress if writer.checkpoint else Progress()
        run.resumed_from = progress.steps
        if method := extended(run, settings, progress) if settings else None:
            writer.extend(method)
        elif writer.checkpoint and progress.score is not None:
            writer.save(writer.checkpoint)  # Brings back an agent file that was lost.
            return run
        earlier = writer.checkpoint.design if writer.checkpoint else None
        resolved = resolver.reopen(_taught(writer.experiment, teacher), writer.init(), earlier)
        Loop(resolved, writer.restart).run(writer, listeners, display)
    return run


def validation_score(run: Run, resolver: Resolver) -> float:
    """The champion's, even if its fitness chose it."""
    experiment, score = run.experiment, run.progress.champion_score
    if experiment.method.champion == "validation" and score is not None:
        return score
    task, episodes = resolver.task_of(experiment), experiment.method.validation_episodes
    return float(task.validate(run.agent.population, experiment.seed, 0, episodes).mean())


def fit(draft: Draft, dataset: Callable[[Table, int], "Dataset"], threads: int) -> Agent:
    """Train on rows in memory, which `dataset` splits by these options and this seed."""
    options = presets.table_options(draft)
    source = Source(task="rows in memory", from_factory=True, table=options.describe())
    with TableTask(source, dataset(options, draft["seed"]), threads) as task:
        return Loop(Resolved.of(presets.resolve(draft, task), task)).run_in_memory()


def resume(
    path: str | os.PathLike[str],
    *,
    settings: Fields | None = None,
    env: str | Factory | None = None,
    teacher: object = None,
    threads: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    tensorboard: bool = False,
) -> Run:
    """Go on from a run's last checkpoint, to the agent that an unbroken run would have ended with.

    `settings` extend the run, finished or not, as in {"steps": 2_000_000}. They may change its
    count of generations, steps or epochs, its `max_seconds` and its `target_score`.
    `env` supplies the environment again, where it came from a function, or a table that has moved.
    `teacher` does so for a teacher that was a Python object, or whose module must be imported.
    """
    run, file = Run(path), None
    if isinstance(env, str) and run.experiment.is_table:
        file, env = user_path(env), None
    elif isinstance(env, str):
        env = _factory_for(env, run.experiment)
    listeners = Listeners(callback, progress, tensorboard or (run.path / TENSORBOARD).exists())
    with Resolver(env, threads, file) as resolver:
        return go_on(Run(path, env), resolver, listeners, settings, teacher)


def _taught(experiment: Experiment, teacher: object) -> Experiment:
    if teacher is None:
        return experiment
    method = experiment.method
    if "teacher" not in type(method).model_fields:
        raise SpikewrightError(
            f"the run's method is {method.name}, which has no teacher; leave it out"
        )
    given = with_choices({}, {"method": {"teacher": teacher}})["method"]
    # Its module may have been renamed, and a file may have moved.
    old, new = (name_in_module(each["teacher"]) for each in (vars(method), given))
    if old and new and old != new:
        raise SpikewrightError(
            f"the run's teacher is {vars(method)['teacher']}; "
            "to learn from another, train a new run with --init"
        )
    return experiment.model_copy(update={"method": method.model_copy(update=given)})


def _factory_for(task: str, recorded: Source) -> Factory:
    source = named_source(task, recorded)
    if source is not recorded and not recorded.from_factory:
        raise SpikewrightError(f"the run's task is {recorded.task}; it cannot go on with {task}")
    return source.maker()
