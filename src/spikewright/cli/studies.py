"""The commands that make many runs."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import spikewright as sw
from spikewright.cli import assignments
from spikewright.cli.options import (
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
    Preset,
    Seed,
    Target,
    TaskName,
    choices,
)
from spikewright.cli.output import reproduction, show, study

Folder = Annotated[Path, Option(help="The study's folder. The same command goes on in it.")]
Space = Annotated[
    list[str] | None,
    Option(metavar="KEY=RANGE", help="What to tune: LOW..HIGH, LOW..HIGH:log, or A,B,C."),
]
InFlight = Annotated[
    int | None, Option(help="Trials at once; by default 4, or one for each worker.")
]
Threshold = Annotated[float | None, Option(help="Trials above this score are counted.")]
Workers = Annotated[int | None, Option(help="Local processes; one for each core by default.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")]
Threads = Annotated[int | None, Option(help="Cores for each run. Changes no result.")]


def tune(
    task: TaskName,
    out: Folder,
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
    trials: Annotated[int, Option(help="Runs to try.")] = 100,
    space: Space = None,
    in_flight: InFlight = None,
    threshold: Threshold = None,
    workers: Workers = None,
    cluster: Cluster = None,
    threads: Threads = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Search for the best settings, and write them as an experiment file."""
    chosen = _shared(locals())
    show(lambda: sw.tune(**chosen), imports, as_json, study)


def compare(
    task: TaskName,
    out: Folder,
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
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A setting, or task, and its values.")
    ] = None,
    seeds: Annotated[int, Option(help="Runs of each combination.")] = 10,
    baseline: Annotated[
        str | None,
        Option(metavar="KEY=A", help="The value that counts as 100%; by default the first."),
    ] = None,
    trials: Annotated[int, Option(help="Tune each combination first, with this many runs.")] = 0,
    space: Space = None,
    in_flight: InFlight = None,
    threshold: Threshold = None,
    workers: Workers = None,
    cluster: Cluster = None,
    threads: Threads = None,
    imports: Imports = None,
    as_json: Json = False,
) -> None:
    """Train every combination of some settings with several seeds, and test the differences."""
    chosen = _shared(locals())
    chosen |= {"vary": assignments.variations(vary), "baseline": assignments.baseline(baseline)}
    show(lambda: sw.compare(**chosen, seeds=seeds), imports, as_json, study)


def reproduce(
    paper: Annotated[str, Argument(metavar="PAPER", help="neuron-coding or ternary-dqn.")],
    out: Annotated[Path | None, Option(help="The same command goes on in this folder.")] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Arms whose name holds this; * is any text."),
    ] = None,
    seeds: Annotated[int | None, Option(help="Runs of each arm, in place of the paper's.")] = None,
    trials: Annotated[int | None, Option(help="Tuning trials, in place of the paper's.")] = None,
    settings: Assignments = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the work and its time.")] = False,
    workers: Workers = None,
    cluster: Cluster = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Run a paper's experiments, and give our figures beside the published ones."""
    chosen = {name: value for name, value in locals().items() if name != "as_json"}
    chosen |= {"only": only or (), "settings": assignments.flat(settings)}
    show(lambda: sw.reproduce(**chosen), None, as_json, reproduction)


def _shared(options: dict[str, Any]) -> dict[str, Any]:
    names = ("out", "trials", "in_flight", "threshold", "workers", "cluster", "threads")
    same = {name: options[name] for name in names}
    return choices(options) | same | {"space": assignments.space(options["space"])}
