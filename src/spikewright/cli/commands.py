"""Each command reads its options, calls its Python twin and prints the result."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import spikewright as sw
from spikewright.cli import assignments

app = typer.Typer(add_completion=False, rich_markup_mode=None)

AgentPath = Annotated[Path, Argument(metavar="AGENT", help="An agent file or a run folder.")]
Threads = Annotated[int | None, Option(help="Cores to use; all by default. Changes no result.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Import your own environment or neuron first."),
]
OtherTask = Annotated[
    str | None, Option("--task", help="A Gymnasium id to use in place of the recorded environment.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"spikewright {sw.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train spiking neural networks to act."""


@app.command()
def train(
    task: Annotated[
        str,
        Argument(metavar="TASK", help="A Gymnasium id, module:Id, or an experiment's TOML file."),
    ],
    method: Annotated[str | None, Option(help="neat, or dqn (the default for images).")] = None,
    preset: Annotated[
        str | None, Option(help="A paper's settings: neuron-coding or ternary-dqn.")
    ] = None,
    neuron: Annotated[
        str | None,
        Option(
            help="izhikevich (neat's default), asymmetric (dqn's), cuba-lif, lif, ternary or relu."
        ),
    ] = None,
    encoder: Annotated[
        str | None,
        Option(help="neat: signed-pair or intervals. dqn: direct, bernoulli or poisson."),
    ] = None,
    decoder: Annotated[
        str | None,
        Option(help="neat: voting, first-spike, or rate for continuous actions. dqn: greedy."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="A setting of the method, or neuron.KEY, encoder.KEY, decoder.KEY or env.KEY.",
        ),
    ] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    threads: Threads = None,
    out: Annotated[
        Path | None, Option(help="The run folder; a new one under runs/ by default.")
    ] = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Train an agent, and score it on test episodes."""
    tables = assignments.parse(settings or [])
    names = {"method": method, "neuron": neuron, "encoder": encoder, "decoder": decoder}
    parts: dict[str, Any] = {
        part: tables[part] | ({} if name is None else {"name": name})
        for part, name in names.items()
    }
    _report(
        lambda: sw.train(
            task,
            **parts,
            preset=preset,
            env_kwargs=tables["env"],
            seed=seed,
            threads=threads,
            out=out,
        ),
        imports,
        as_json,
    )


@app.command()
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    task: OtherTask = None,
    threads: Threads = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Go on from a run's last checkpoint."""
    _report(lambda: sw.resume(folder, env=task, threads=threads), imports, as_json)


@app.command()
def evaluate(
    agent: AgentPath,
    episodes: Annotated[int, Option(help="Test episodes to play.")] = 100,
    seed: Annotated[int, Option(help="Picks the episodes.")] = 0,
    task: OtherTask = None,
    threads: Threads = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Score an agent in the real environment."""
    _report(lambda: sw.evaluate(agent, episodes, seed, env=task, threads=threads), imports, as_json)


@app.command()
def inspect(
    agent: AgentPath, task: OtherTask = None, imports: Imports = None, as_json: Json = False
) -> None:
    """Show an agent's size, activity and cost per decision."""
    _report(lambda: sw.inspect(agent, env=task), imports, as_json)


def _report(job: Callable[[], Any], imports: list[str] | None, as_json: bool) -> None:
    from spikewright.tasks.source import import_module

    with _output_to_stderr():
        for module in imports or []:
            import_module(module)
        summary = job().summary()
    if as_json:
        print(json.dumps(summary))
        return
    for key, value in summary.items():
        if value is not None:
            print(f"{key.replace('_', ' '):<21}{_readable(value)}")


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """What an environment prints, here or in a helper process, is no part of the result."""
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(real, 1)
        os.close(real)


def _readable(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
