"""`train` and `resume`."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from spikewright import presets
from spikewright.decoders import Decoder
from spikewright.encoders import Encoder
from spikewright.errors import SpikewrightError
from spikewright.experiment import Draft, Experiment, read_draft, revise
from spikewright.methods import Method
from spikewright.neurons import Neuron
from spikewright.run import Run, RunWriter, create, require_unused
from spikewright.storage import user_path
from spikewright.tasks.source import Factory, Source, is_storable, named_source
from spikewright.tasks.task import Task
from spikewright.training.loop import Callback, Loop

Table = Mapping[str, Any]

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")


def train(
    task: str | os.PathLike[str] | Factory | Experiment,
    method: Method | str | Table | None = None,
    *,
    neuron: Neuron | str | Table | None = None,
    encoder: Encoder | str | Table | None = None,
    decoder: Decoder | str | Table | None = None,
    preset: str | None = None,
    env_kwargs: Table | None = None,
    seed: int | None = None,
    threads: int | None = None,
    out: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Train an agent, and return its run.

    `task` is a Gymnasium id, a function that makes an environment, an experiment or its TOML file.
    The other choices override the experiment's, which override the preset's and the defaults.
    `out` is a new or empty folder, by default under `runs/`. `callback` gets each round's
    metrics, and ends the run early by returning True. `progress` shows a bar on a terminal.
    """
    choices = {"method": method, "neuron": neuron, "encoder": encoder, "decoder": decoder}
    draft = revise(_draft_of(task), choices | {"preset": preset, "env": env_kwargs, "seed": seed})
    folder = None if out is None else user_path(out)
    if folder is not None:
        require_unused(folder)
    factory = task if callable(task) else None
    if not is_storable(draft.get("env", {})):
        # Arguments that a file would change are kept as they are, in a factory of our own.
        factory = Source.within(draft).maker(factory)
        draft |= {"env": {}, "from_factory": True}
    with ExitStack() as tasks:
        opened = tasks.enter_context(Task(Source.within(draft), factory, threads))
        experiment = presets.resolve(draft, opened)
        if experiment.env != opened.source.env:  # The preset or the id has added arguments.
            opened = tasks.enter_context(
                Task(Source.within(experiment.describe()), factory, threads)
            )
        loop = Loop(experiment, opened)
        with RunWriter.open(create(folder, experiment, factory)) as writer:
            loop.run(writer, callback, progress)
    return writer.run


def resume(
    path: str | os.PathLike[str],
    *,
    env: str | Factory | None = None,
    threads: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Go on from a run's last checkpoint, to the agent that an unbroken run would have ended with.

    `env` supplies the environment again, where it came from a function.
    """
    experiment = Run(path).experiment
    factory = _factory_for(env, experiment) if isinstance(env, str) else env
    run = Run(path, factory)
    with RunWriter.open(run) as writer:
        run.resumed_from = run.steps
        if writer.checkpoint is not None and run.score is not None:
            writer.save(writer.checkpoint)  # Brings back an agent file that was lost.
            return run
        with Task(Source.within(experiment.describe()), factory, threads) as opened:
            loop = Loop(experiment, opened)
            if writer.checkpoint is not None:
                loop.restore(writer.checkpoint, writer)
            loop.run(writer, callback, progress)
    return run


def _factory_for(task: str, recorded: Source) -> Factory:
    source = named_source(task, recorded)
    if source is not recorded and not recorded.from_factory:
        raise SpikewrightError(f"the run's task is {recorded.task}; it cannot go on with {task}")
    return source.maker()


def _draft_of(task: object) -> Draft:
    if isinstance(task, Experiment):
        return revise({}, {key: getattr(task, key) for key in task.model_fields_set})
    if isinstance(task, str | os.PathLike) and user_path(task).suffix.lower() in _TABLES:
        raise SpikewrightError(
            f"{task} is a table, which has no actions or rewards to learn from; give a Gymnasium id"
        )
    if isinstance(task, os.PathLike) or (isinstance(task, str) and task.lower().endswith(".toml")):
        return read_draft(user_path(task))
    if isinstance(task, str):
        return named_source(task).describe()
    if callable(task):
        return {"task": getattr(task, "__name__", type(task).__name__), "from_factory": True}
    raise SpikewrightError(
        f"a task is an id, an experiment or a function that makes the environment, not a "
        f"{type(task).__name__}; for an environment, pass `lambda: gymnasium.make(...)`"
    )
