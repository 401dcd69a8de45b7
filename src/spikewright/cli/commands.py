"""Each command reads its options, calls its Python twin and prints the result."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import spikewright as sw
from spikewright.cli import studies
from spikewright.cli.options import (
    AgentPath,
    Assignments,
    DecoderName,
    EncoderName,
    Encoding,
    Group,
    Ignored,
    Imports,
    Json,
    MethodName,
    NeuronName,
    OtherTask,
    Preset,
    Seed,
    Target,
    TaskName,
    Threads,
    Written,
    choices,
    form,
)
from spikewright.cli.output import layers, run, show

app = typer.Typer(add_completion=False, rich_markup_mode=None)

Tensorboard = Annotated[bool, Option("--tensorboard", help="Log the metrics to DIR/tensorboard.")]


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
    """Train spiking neural networks to act and to classify."""


@app.command()
def train(
    task: TaskName,
    method: MethodName = None,
    preset: Preset = None,
    neuron: NeuronName = None,
    encoder: EncoderName = None,
    decoder: DecoderName = None,
    target: Target = None,
    ignore: Ignored = None,
    group: Group = None,
    encoding: Encoding = None,
    settings: Assignments = None,
    seed: Seed = None,
    threads: Threads = None,
    out: Annotated[
        Path | None, Option(help="The run folder; a new one under runs/ by default.")
    ] = None,
    tensorboard: Tensorboard = False,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Train an agent, and score it on test episodes or rows."""
    chosen = choices(locals())
    show(
        lambda: sw.train(**chosen, threads=threads, out=out, tensorboard=tensorboard),
        imports,
        as_json,
    )


@app.command()
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    task: OtherTask = None,
    threads: Threads = None,
    tensorboard: Tensorboard = False,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Go on from a run's last checkpoint."""
    show(
        lambda: sw.resume(folder, env=task, threads=threads, tensorboard=tensorboard),
        imports,
        as_json,
    )


@app.command()
def evaluate(
    agent: AgentPath,
    episodes: Annotated[int, Option(help="Test episodes to play.")] = 100,
    seed: Annotated[int, Option(help="Picks the episodes.")] = 0,
    task: OtherTask = None,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Of that table, score rows that the agent has seen too.")
    ] = False,
    encoding: Encoding = None,
    settings: Written = None,
    threads: Threads = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Score an agent in the real environment, or on a table's test rows."""
    written: dict[str, Any] = form(encoding, settings, with_env=True) | {"all_rows": all_rows}
    show(
        lambda: sw.evaluate(agent, episodes, seed, env=task, threads=threads, **written),
        imports,
        as_json,
    )


@app.command()
def predict(
    agent: AgentPath,
    file: Annotated[str, Argument(metavar="FILE", help="A table with the columns of training.")],
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to copy to the output.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    encoding: Encoding = None,
    settings: Written = None,
    imports: Imports = None,
) -> None:
    """Print a label for each row of a table, as CSV."""
    written = form(encoding, settings)
    predictions = run(lambda: sw.predict(agent, file, keep=keep or (), **written), imports)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    predictions.write_csv(sys.stdout, probabilities)


@app.command()
def inspect(
    agent: AgentPath, task: OtherTask = None, imports: Imports = None, as_json: Json = False
) -> None:
    """Show an agent's size, activity and cost per decision."""
    show(lambda: sw.inspect(agent, env=task), imports, as_json)


@app.command()
def diagnose(
    agent: AgentPath, task: OtherTask = None, imports: Imports = None, as_json: Json = False
) -> None:
    """Measure a deep agent's potentials, entropy and gradient bias, layer by layer."""
    show(lambda: sw.diagnose(agent, env=task), imports, as_json, layers)


@app.command()
def watch(
    agent: AgentPath,
    out: Annotated[Path, Option("--out", "-o", help="An .mp4, .webm or .gif file.")] = Path(
        "play.mp4"
    ),
    seed: Annotated[int, Option(help="Picks the episode.")] = 0,
    steps: Annotated[int, Option(help="The most decisions to film.")] = 1000,
    fps: Annotated[int | None, Option(help="By default, the environment's own rate.")] = None,
    task: OtherTask = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Film an agent playing, beside its spikes."""
    show(lambda: sw.watch(agent, out, seed=seed, steps=steps, fps=fps, env=task), imports, as_json)


@app.command()
def prune(
    agent: AgentPath,
    out: Annotated[Path, Option("--out", "-o", help="A new file for the pruned agent.")],
    tolerance: Annotated[float, Option(help="Validation score that may be lost.")] = 0.0,
    episodes: Annotated[int | None, Option(help="Validation episodes behind each removal.")] = None,
    task: OtherTask = None,
    threads: Threads = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Remove synapses while the validation score holds."""
    show(
        lambda: sw.prune(
            agent, out, tolerance=tolerance, episodes=episodes, env=task, threads=threads
        ),
        imports,
        as_json,
    )


@app.command()
def export(
    agent: AgentPath,
    out: Annotated[Path, Option("--out", "-o", help="A folder for C, or a file for NIR.")],
    to: Annotated[str, Option(help="c, nir, nir-norse or nir-snntorch.")] = "c",
    integer: Annotated[
        bool, Option("--integer", help="Fixed point, for a chip with no FPU.")
    ] = False,
    prefix: Annotated[str, Option(help="Of the C's names and files.")] = "agent",
    max_loss: Annotated[
        float, Option(help="The share of the score that --integer may lose.")
    ] = 0.02,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Export it whatever it loses.")
    ] = False,
    episodes: Annotated[int | None, Option(help="Test episodes behind that score.")] = None,
    time_step: Annotated[
        float | None, Option(help="NIR's, in seconds: 0.001, or 0.0001 for nir-snntorch.")
    ] = None,
    task: OtherTask = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Write an agent as C for a microcontroller, or as a NIR graph."""
    scoring = {"max_loss": max_loss, "accept_loss": accept_loss, "episodes": episodes, "env": task}
    options: dict[str, Any] = {
        "integer": integer,
        "prefix": prefix,
        "time_step": time_step,
        **scoring,
    }
    show(lambda: sw.export(agent, out, to, **options), imports, as_json)


app.command()(studies.tune)
app.command()(studies.compare)
app.command()(studies.reproduce)


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run or of a study.")],
    out: Annotated[Path | None, Option("--out", "-o", help="DIR/report.html by default.")] = None,
    figures: Annotated[
        Path | None, Option(help="A folder that gets each figure as a file.")
    ] = None,
    figure_format: Annotated[str, Option("--format", help="Of those: pdf, svg or png.")] = "pdf",
    task: OtherTask = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Write one HTML file with the figures and tables of a run or a study."""
    show(
        lambda: sw.report(folder, out, figures=figures, figure_format=figure_format, env=task),
        imports,
        as_json,
    )
