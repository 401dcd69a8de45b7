"""The options that several commands have, singly and in groups."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spikewright as sw
from spikewright.cli import assignments
from spikewright.core.errors import SpikewrightError

Arguments = dict[str, Any]
"""Keyword arguments for a command's Python twin."""

AgentPath = Annotated[
    Path, Argument(metavar="AGENT", help="An agent file, a run folder or a NIR graph.")
]
Threads = Annotated[int | None, Option(help="Cores to use; all by default. Changes no result.")]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Log the metrics to DIR/tensorboard.")]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Import your own environment or neuron first."),
]
OtherTask = Annotated[
    str | None, Option("--task", help="A Gymnasium id or a table, in place of the recorded one.")
]
Teacher = Annotated[
    str | None,
    Option(metavar="MODULE:NAME|AGENT", help="A controller to imitate, or an agent's file."),
]
Encoding = Annotated[str | None, Option(help="A text file's, such as cp1250; detected by default.")]

_TASKS = (
    "A Gymnasium id, module:Id, a table's file, iris, wine, breast-cancer, "
    "or an experiment's TOML file."
)
_PRESETS = "A paper's settings: neuron-coding or ternary-dqn."
_NEURONS = "izhikevich, asymmetric, adaptive, cuba-lif, lif, ternary or relu."
_ENCODERS = (
    "neat: signed-pair, intervals, single-spike or temporal. dqn: direct, bernoulli or poisson."
)
_DECODERS = "neat: voting, first-spike, or rate for continuous actions. Otherwise greedy or linear."
_INIT = "An agent's file or a run folder to start from."
_TARGET = "A table's column to predict; with no header, its number."
_GROUP = "Rows with one value in it stay in one split."
_RECORDING = "Each row is one sample of the recording that this names."
_SET = "A setting of the method, or neuron.KEY, encoder.KEY, decoder.KEY, env.KEY or table.KEY."
_GRAPH = "What a NIR file does not say: reset, window, output, time_step, written_by, last_fires."
_READING = "How to read a table, such as table.decimal or table.sheet; to evaluate, env.KEY too."

Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help=_SET)]
Reading = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help=_READING)]


def experiment(
    task: Annotated[str, Argument(metavar="TASK", help=_TASKS)],
    method: Annotated[
        str | None, Option(help="neat, ppo, dqn, imitation or backprop; by default, what suits.")
    ] = None,
    preset: Annotated[str | None, Option(help=_PRESETS)] = None,
    neuron: Annotated[str | None, Option(help=_NEURONS)] = None,
    encoder: Annotated[str | None, Option(help=_ENCODERS)] = None,
    decoder: Annotated[str | None, Option(help=_DECODERS)] = None,
    init: Annotated[Path | None, Option(metavar="AGENT", help=_INIT)] = None,
    teacher: Teacher = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help=_TARGET)] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to leave out.")
    ] = None,
    group: Annotated[str | None, Option(metavar="COLUMN", help=_GROUP)] = None,
    recording: Annotated[str | None, Option(metavar="COLUMN", help=_RECORDING)] = None,
    encoding: Encoding = None,
    settings: Assignments = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
) -> Arguments:
    """What `train`, `tune` and `compare` all take."""
    tables = assignments.settings(settings)
    if teacher is not None:
        tables["method"]["teacher"], method = teacher, method or "imitation"
    names = {"method": method, "neuron": neuron, "encoder": encoder, "decoder": decoder}
    for part, name in names.items():
        tables[part] |= {} if name is None else {"name": name}
    tables["table"] |= _given(ignore=ignore, group=group, recording=recording, encoding=encoding)
    tables["env_kwargs"] = tables.pop("env")
    return tables | {"task": task, "preset": preset, "init": init, "target": target, "seed": seed}


def tuning(
    out: Annotated[Path, Option(help="The study's folder. The same command goes on in it.")],
    space: Annotated[
        list[str] | None,
        Option(metavar="KEY=RANGE", help="What to tune: LOW..HIGH, LOW..HIGH:log, or A,B,C."),
    ] = None,
    in_flight: Annotated[
        int | None, Option(help="Trials at once; by default 4, or one for each worker.")
    ] = None,
    threshold: Annotated[float | None, Option(help="Trials above this score are counted.")] = None,
) -> Arguments:
    return locals() | {"space": assignments.space(space)}


def compute(
    workers: Annotated[
        int | None, Option(help="Local processes; one for each core by default.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")] = None,
    threads: Annotated[int | None, Option(help="Cores for each run. Changes no result.")] = None,
) -> None:
    """Where a study's runs are made."""


def agent_or_graph(
    agent: AgentPath,
    example: Annotated[
        Path | None, Option(metavar="FILE.npy", help="Inputs that stand in for a task.")
    ] = None,
    graph: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help=_GRAPH)] = None,
) -> Arguments:
    if not (example or graph):
        return {"agent": agent}
    return {"agent": sw.load(agent, example=example, **assignments.graph(graph))}


def reading_or_env(encoding: Encoding = None, settings: Reading = None) -> Arguments:
    return reading(encoding, settings, with_env=True)


def reading(encoding: str | None, settings: list[str] | None, with_env: bool = False) -> Arguments:
    """How a table's file is written and, `with_env`, an environment's arguments."""
    tables = assignments.settings(settings)
    others = _given(encoding=encoding, env_kwargs=with_env and tables.pop("env"))
    written = tables.pop("table") | others
    if any(tables.values()):
        keys = f"{'env.KEY, ' * with_env}table.separator, table.decimal or another table.KEY"
        raise SpikewrightError(f"--set takes only {keys} here")
    return written


def _given(**options: Any) -> Arguments:
    return {name: value for name, value in options.items() if value}
