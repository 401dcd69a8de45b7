"""The commands, each as the options that it hands to its Python twin."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import spikewright as sw
from spikewright.cli import assignments, options, output
from spikewright.cli.app import app as app
from spikewright.cli.app import command
from spikewright.cli.options import AgentPath, OtherTask, Threads

_VIDEO = Path("play.mp4")


@command(options.experiment)
def train(
    threads: Threads = None,
    out: Annotated[
        Path | None, Option(help="The run folder; a new one under runs/ by default.")
    ] = None,
    tensorboard: options.Tensorboard = False,
) -> None:
    """Train an agent, and score it on test episodes or rows."""


@command()
def resume(
    path: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="More generations, steps, epochs or max_seconds, or a higher target_score.",
        ),
    ] = None,
    env: OtherTask = None,
    teacher: options.Teacher = None,
    threads: Threads = None,
    tensorboard: options.Tensorboard = False,
) -> options.Arguments:
    """Go on from a run's last checkpoint, or extend a run."""
    return locals() | {"settings": assignments.flat(settings)}


@command(options.reading_or_env)
def evaluate(
    agent: AgentPath,
    episodes: Annotated[int, Option(help="Test episodes to play.")] = 100,
    seed: Annotated[int, Option(help="Picks the episodes.")] = 0,
    env: OtherTask = None,
    all_rows: Annotated[
        bool, Option("--all-rows", help="Of that table, score rows that the agent has seen too.")
    ] = False,
    threads: Threads = None,
) -> None:
    """Score an agent in the real environment, or on a table's test rows."""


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
    encoding: options.Encoding = None,
    settings: options.Reading = None,
    imports: options.Imports = None,
) -> None:
    """Print a label or a number for each row or recording of a table, as CSV."""
    with output.working(imports):
        labels = sw.predict(agent, file, keep=keep or (), **options.reading(encoding, settings))
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    labels.write_csv(sys.stdout, probabilities)


@command(options.agent_or_graph)
def inspect(env: OtherTask = None) -> None:
    """Show an agent's size, activity and cost per decision."""


@command(options.agent_or_graph, lines=output.layers)
def diagnose(env: OtherTask = None) -> None:
    """Measure an agent's potentials, entropy and gradient bias, layer by layer."""


@command()
def watch(
    agent: AgentPath,
    out: Annotated[Path, Option("--out", "-o", help="An .mp4, .webm or .gif file.")] = _VIDEO,
    seed: Annotated[int, Option(help="Picks the episode.")] = 0,
    steps: Annotated[int, Option(help="The most decisions to film.")] = 1000,
    fps: Annotated[int | None, Option(help="By default, the environment's own rate.")] = None,
    env: OtherTask = None,
) -> None:
    """Film an agent playing, beside its spikes."""


@command()
def prune(
    agent: AgentPath,
    out: Annotated[Path, Option("--out", "-o", help="A new file for the pruned agent.")],
    tolerance: Annotated[float, Option(help="Validation score that may be lost.")] = 0.0,
    episodes: Annotated[int | None, Option(help="Validation episodes behind each cut.")] = None,
    env: OtherTask = None,
    threads: Threads = None,
) -> None:
    """Take away neurons, steps and synapses while the validation score holds."""


@command(options.agent_or_graph)
def export(
    out: Annotated[Path, Option("--out", "-o", help="A folder for C, or a file for NIR.")],
    to: Annotated[str, Option(help="c, arduino, nir, nir-norse or nir-snntorch.")] = "c",
    integer: Annotated[
        bool, Option("--integer", help="Fixed point, for a chip with no FPU.")
    ] = False,
    weight_bits: Annotated[
        int | None, Option(help="8 or 16 under --integer; by default 8 if the score holds.")
    ] = None,
    verify: Annotated[
        str | None,
        Option(metavar="CHIP", help="Test and measure it on an emulated m0, m3, m4f or uno."),
    ] = None,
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
    env: OtherTask = None,
) -> None:
    """Write an agent as C for a microcontroller, or as a NIR graph."""


@command(options.experiment, options.tuning, options.compute, lines=output.study)
def tune(trials: Annotated[int, Option(help="Runs to try.")] = 100) -> None:
    """Search for the best settings, and write them as an experiment file."""


@command(options.experiment, options.tuning, options.compute, lines=output.study)
def compare(
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A setting, or task, and its values.")
    ] = None,
    seeds: Annotated[int, Option(help="Runs of each combination.")] = 10,
    baseline: Annotated[
        str | None,
        Option(metavar="KEY=A", help="The value that counts as 100%; by default the first."),
    ] = None,
    trials: Annotated[int, Option(help="Tune each combination first, with this many runs.")] = 0,
) -> options.Arguments:
    """Train every combination of some settings with several seeds, and test the differences."""
    read = {"vary": assignments.variations(vary), "baseline": assignments.baseline(baseline)}
    return read | {"seeds": seeds, "trials": trials}


@command(options.compute, lines=output.reproduction)
def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="neuron-coding or ternary-dqn.")],
    out: Annotated[Path | None, Option(help="The same command goes on in this folder.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Experiments whose name holds this; * is any text."),
    ] = None,
    seeds: Annotated[int | None, Option(help="Runs of each, in place of the paper's.")] = None,
    trials: Annotated[int | None, Option(help="Tuning trials, in place of the paper's.")] = None,
    settings: options.Assignments = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the work and its time.")] = False,
) -> options.Arguments:
    """Run a paper's experiments, and give our figures beside the published ones."""
    return locals() | {"only": only or (), "settings": assignments.flat(settings)}


@command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of a run or of a study.")],
    out: Annotated[Path | None, Option("--out", "-o", help="DIR/report.html by default.")] = None,
    figures: Annotated[
        Path | None, Option(help="A folder that gets each figure as a file.")
    ] = None,
    figure_format: Annotated[str, Option("--format", help="Of those: pdf, svg or png.")] = "pdf",
    env: OtherTask = None,
) -> None:
    """Write one HTML file with the figures and tables of a run or a study."""
