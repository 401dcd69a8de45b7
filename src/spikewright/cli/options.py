"""The options that several commands have."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from spikewright.cli import assignments
from spikewright.core.errors import SpikewrightError

AgentPath = Annotated[Path, Argument(metavar="AGENT", help="An agent file or a run folder.")]
Threads = Annotated[int | None, Option(help="Cores to use; all by default. Changes no result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Import your own environment or neuron first."),
]
OtherTask = Annotated[
    str | None, Option("--task", help="A Gymnasium id or a table, in place of the recorded one.")
]
Encoding = Annotated[str | None, Option(help="A text file's, such as cp1250; detected by default.")]
Written = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="How to read a table, such as table.decimal or table.sheet; to evaluate, env.KEY too.",
    ),
]


TaskName = Annotated[
    str,
    Argument(
        metavar="TASK",
        help="A Gymnasium id, module:Id, a table's file, iris, wine, breast-cancer, "
        "or an experiment's TOML file.",
    ),
]
MethodName = Annotated[str | None, Option(help="neat, or dqn (the default for images).")]
Preset = Annotated[str | None, Option(help="A paper's settings: neuron-coding or ternary-dqn.")]
NeuronName = Annotated[
    str | None,
    Option(help="izhikevich (neat's default), asymmetric (dqn's), cuba-lif, lif, ternary or relu."),
]
EncoderName = Annotated[
    str | None,
    Option(
        help="neat: signed-pair, intervals, single-spike or temporal. "
        "dqn: direct, bernoulli or poisson."
    ),
]
DecoderName = Annotated[
    str | None,
    Option(help="neat: voting, first-spike, or rate for continuous actions. dqn: greedy."),
]
Target = Annotated[
    str | None,
    Option(metavar="COLUMN", help="A table's column to predict; with no header, its number."),
]
Ignored = Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to leave out.")]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Rows with one value in it stay in one split.")
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting of the method, or neuron.KEY, encoder.KEY, "
        "decoder.KEY, env.KEY or table.KEY.",
    ),
]
Seed = Annotated[int | None, Option(help="0 by default.")]


def choices(options: dict[str, Any]) -> dict[str, Any]:
    """From a command's options to the arguments of `sw.train` that make the experiment."""
    tables = assignments.settings(options["settings"])
    for part in ("method", "neuron", "encoder", "decoder"):
        tables[part] |= {} if options[part] is None else {"name": options[part]}
    tables["table"] |= _given(**{name: options[name] for name in ("ignore", "group", "encoding")})
    tables["env_kwargs"] = tables.pop("env")
    return tables | {name: options[name] for name in ("task", "preset", "target", "seed")}


def form(
    encoding: str | None, settings: list[str] | None, with_env: bool = False
) -> dict[str, Any]:
    """How a table's file is written and, `with_env`, an environment's arguments."""
    tables = assignments.settings(settings)
    written = tables.pop("table") | _given(
        encoding=encoding, env_kwargs=with_env and tables.pop("env")
    )
    if any(tables.values()):
        keys = f"{'env.KEY, ' * with_env}table.separator, table.decimal or another table.KEY"
        raise SpikewrightError(f"--set takes only {keys} here")
    return written


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}
