"""Time every command and its Python twin, and how each job grows at ten times its usual size.

Cold is with no compiled kernel on disk. Python is a second call in one process. It prints Markdown.
"""

import argparse
import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import make_classification

import spikewright as sw
from spikewright import figures
from spikewright.nn import SpikingLinear, SpikingQNetwork
from spikewright.sklearn import SpikingClassifier

QUIET = {"progress": False}
_FOLDERS = (f"out{number}" for number in count())


def new() -> str:
    return next(_FOLDERS)


def evolve(**settings: Any) -> sw.Run:
    """On Pendulum, whose episodes have one length."""
    return sw.train("Pendulum-v1", sw.NEAT(generations=10, **settings), out=new(), **QUIET)


def learn(task: str = "CartPole-v1", **settings: Any) -> sw.Run:
    brief = {"steps": 3000, "validation_episodes": 2, "test_episodes": 2}
    return sw.train(task, sw.DQN(**brief | settings), out=new(), **QUIET)


def compare(seeds: int) -> Any:
    return sw.compare("CartPole-v1", sw.NEAT(generations=5), seeds=seeds, out=new(), **QUIET)


def tune(trials: int) -> Any:
    return sw.tune("CartPole-v1", sw.NEAT(generations=5), trials=trials, out=new(), **QUIET)


@cache
def rows(count: int) -> tuple[Any, Any]:
    return make_classification(count, 20, n_informative=8, n_classes=3, random_state=0)


@cache
def table(count: int) -> str:
    header = ",".join([*(f"x{number}" for number in range(20)), "y"])
    np.savetxt(
        f"{count}.csv", np.column_stack(rows(count)), "%.5g", ",", header=header, comments=""
    )
    return f"{count}.csv"


@cache
def agent(hidden: int) -> sw.Agent:
    return evolve(hidden=hidden, population=16).agent


@cache
def classifier() -> SpikingClassifier:
    return SpikingClassifier(random_state=0).fit(*rows(1000))


@cache
def chain(neurons: int) -> sw.Network:
    """Each neuron reaches the next ten."""
    return sw.Network.recurrent(np.tri(neurons, k=10) - np.tri(neurons))


def simulate(neurons: int) -> None:
    chain(neurons).simulate(np.broadcast_to(np.float32(10), (1000, neurons)))


@cache
def q_network() -> SpikingQNetwork:
    network = SpikingQNetwork((4, 84, 84), 4)
    network.calibrate(screens(8))
    return network


@cache
def screens(batch: int) -> torch.Tensor:
    return torch.randint(64, (batch, 4, 84, 84), dtype=torch.uint8)


@cache
def dense(neurons: int) -> tuple[SpikingLinear, torch.Tensor]:
    return SpikingLinear(512, neurons), (torch.rand(20, 32, 512) < 0.1).float()


def there_and_back(module: torch.nn.Module, inputs: torch.Tensor) -> None:
    for _ in range(10):
        module(inputs).sum().backward()


def draw(figure: Callable[[Any], Any], source: Any) -> None:
    figures.save(figure(source), "figure.pdf")


@cache
def long_run(generations: int) -> sw.Run:
    method = sw.NEAT(generations=generations, population=8, episodes=1, hidden=0)
    return sw.train("CartPole-v1", method, out=new(), **QUIET)


STUDY = "CartPole-v1 --set generations=5 --out {new}"
DEEP = "--method dqn --set steps=3000 --set validation_episodes=2 --set test_episodes=2"
COMMANDS: dict[str, tuple[str, Callable[[], Any] | None]] = {
    "`--help`": ("--help", None),
    "`train` CartPole": ("train CartPole-v1", lambda: sw.train("CartPole-v1", **QUIET)),
    "`train` CartPole by `dqn`, 3,000 steps": (f"train CartPole-v1 {DEEP}", learn),
    "`train` Wine": ("train wine", lambda: sw.train("wine", **QUIET)),
    "`resume` a finished run": ("resume pole", lambda: sw.resume("pole")),
    "`evaluate`": ("evaluate pole", lambda: sw.evaluate("pole")),
    "`predict` 1,000 rows": ("predict rows 1000.csv", lambda: sw.predict("rows", "1000.csv")),
    "`inspect`": ("inspect pole", lambda: sw.inspect("pole")),
    "`diagnose`": ("diagnose deep", lambda: sw.diagnose("deep")),
    "`watch` 100 steps": ("watch pole --steps 100", lambda: sw.watch("pole", steps=100)),
    "`prune`": ("prune pole -o {new}", lambda: sw.prune("pole", new())),
    "`export` C": ("export pole -o {new}", lambda: sw.export("pole", new())),
    "`export --integer`": (
        "export pole --integer -o {new}",
        lambda: sw.export("pole", new(), integer=True),
    ),
    "`export` NIR": ("export deep --to nir -o {new}", lambda: sw.export("deep", new(), "nir")),
    "`tune`, 10 short trials": (f"tune {STUDY} --trials 10", lambda: tune(10)),
    "`compare`, 10 short runs": (f"compare {STUDY} --seeds 10", lambda: compare(10)),
    "`report` a run": ("report pole", lambda: sw.report("pole")),
    "`reproduce --dry-run`": (
        "reproduce neuron-coding --dry-run",
        lambda: sw.reproduce("neuron-coding", dry_run=True).summary(),
    ),
}
GROWTH: dict[str, tuple[int, Callable[[int], Any]]] = {
    "NEAT: population": (128, lambda size: evolve(population=size)),
    "NEAT: hidden neurons": (6, lambda size: evolve(hidden=size)),
    "NEAT: episodes": (8, lambda size: evolve(episodes=size)),
    "NEAT: window": (30, lambda size: evolve(window=size)),
    "DQN: neurons in one layer": (128, lambda size: learn(hidden=size)),
    "DQN: window": (8, lambda size: learn(window=size)),
    "DQN: replay, filled by random play": (
        10_000,
        lambda size: learn(replay=size, steps=size + 1000, learning_starts=size),
    ),
    "`train`: rows": (10_000, lambda size: sw.train(table(size), target="y", **QUIET)),
    "`predict`: rows": (10_000, lambda size: sw.predict("rows", table(size))),
    "Estimator's `fit`: rows": (10_000, lambda size: SpikingClassifier().fit(*rows(size))),
    "Its `predict_proba`: rows": (10_000, lambda size: classifier().predict_proba(rows(size)[0])),
    "`evaluate`: episodes": (100, lambda size: sw.evaluate("pole", size)),
    "`load` and `inspect`: hidden neurons": (6, lambda size: reloaded(size)),
    "`export`: hidden neurons": (6, lambda size: sw.export(agent(size), new())),
    "`prune`: hidden neurons": (6, lambda size: sw.prune(agent(size), episodes=256)),
    "`Network.simulate`: neurons": (200, simulate),
    "`SpikingQNetwork`, 10 passes and gradients: batch": (
        8,
        lambda size: there_and_back(q_network(), screens(size)),
    ),
    "`SpikingLinear`, the same: neurons": (256, lambda size: there_and_back(*dense(size))),
    "`calibrate`: batch": (8, lambda size: q_network().calibrate(screens(size))),
    "`figures.network`: hidden neurons": (6, lambda size: draw(figures.network, agent(size))),
    "`figures.raster`: hidden neurons": (6, lambda size: draw(figures.raster, agent(size))),
    "`figures.learning_curves`: generations": (
        200,
        lambda size: draw(figures.learning_curves, long_run(size)),
    ),
    "`compare`: runs": (10, compare),
    "`tune`: trials": (10, tune),
}


def reloaded(hidden: int) -> None:
    agent(hidden).save("agent")
    sw.inspect(sw.load("agent"))


def seconds(job: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - began


def command(line: str, kernels: str) -> None:
    words = [sys.executable, "-m", "spikewright", *shlex.split(line.format(new=new()))]
    variables = os.environ | {"NUMBA_CACHE_DIR": kernels}
    subprocess.run(words, env=variables, check=True, capture_output=True)


def time_commands(only: str) -> None:
    print("| Seconds | Cold | Warm | Python |\n| --- | --- | --- | --- |")
    for name, (line, twin) in COMMANDS.items():
        if re.search(only, name):
            kernels = str(Path(new()).absolute())
            cold, warm = (seconds(command, line, kernels) for _ in range(2))
            python = f"{[seconds(twin) for _ in range(2)][1]:.2g}" if twin else ""
            print(f"| {name} | {cold:.1f} | {warm:.1f} | {python} |", flush=True)


def time_growth(only: str) -> None:
    print("| Job and size | Usual | Seconds | At ten times that |\n| --- | --- | --- | --- |")
    for hidden in (6, 60):
        agent(hidden)
    for size in (10_000, 100_000):
        table(size)
    chain(2000), long_run(2000)
    for name, (size, job) in GROWTH.items():
        if re.search(only, name):
            usual, tenfold = [seconds(job, each) for each in (size, size, 10 * size)][1:]
            print(f"| {name} | {size:,} | {usual:.2g} | {tenfold / usual:.1f}× |", flush=True)


def main() -> None:
    tables = {"commands": time_commands, "growth": time_growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        sw.train("CartPole-v1", out="pole", **QUIET)
        sw.train("CartPole-v1", sw.DQN(steps=3000), neuron="lif", out="deep", **QUIET)
        sw.train(table(1000), target="y", out="rows", **QUIET)
        for name in options.tables:
            tables[name](options.only)
            print()


if __name__ == "__main__":
    main()
