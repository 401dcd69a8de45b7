"""What a study adds to its runs: beside independent processes, and as the runs grow in number."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np

import spikewright as sw
from spikewright.studies import coordinator
from spikewright.studies.jobs import Result

LONE = """
import sys, spikewright as sw
for seed in range(int(sys.argv[1]), {runs}, 2):
    sw.train("Acrobot-v1", sw.NEAT(generations=60), seed=seed, threads=1, out=f"{folder}/{{seed}}")
"""


def throughput(runs: int) -> float:
    """Of two workers over that of two processes, each from its start."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        script, began = LONE.format(runs=runs, folder=folder), time.perf_counter()
        pair = [subprocess.Popen([sys.executable, "-c", script, first], **quiet) for first in "01"]
        assert [process.wait() for process in pair] == [0, 0]
        lone, began = time.perf_counter() - began, time.perf_counter()
        options = f"compare Acrobot-v1 --set generations=60 --workers 2 --seeds {runs}".split()
        line = [sys.executable, "-m", "spikewright", *options, "--out", f"{folder}/study"]
        subprocess.run(line, check=True, **quiet)
        return lone / (time.perf_counter() - began)


class Instant:
    """A pool whose runs take no time, so that only the coordinator is measured."""

    size = 2

    def __init__(self, *_) -> None:
        self.jobs, self.rng = [], np.random.default_rng(0)
        self.submit, self.close = self.jobs.append, self.jobs.clear

    def collect(self):
        score = self.rng.random()
        figures = dict.fromkeys(("score", "validation", "champion_score"), score)
        return [(self.jobs.pop(0), Result(status="finished", figures=figures))]


def coordinate(kind: str, runs: int) -> tuple[float, float]:
    """Seconds, and the megabytes that it adds."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(coordinator, "LocalPool", Instant),
    ):

        def study(count: int) -> None:
            common = {"out": f"{folder}/{count}", "progress": False}
            if kind == "tune":
                sw.tune("CartPole-v1", trials=count, **common)
            else:
                sw.compare(
                    "CartPole-v1", vary={"window": range(1, 11)}, seeds=count // 10, **common
                )

        study(20)
        before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        study(runs)
        after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return time.perf_counter() - began, (after - before) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["throughput", "compare", "tune"])
    for suite in parser.parse_args().suites:
        if suite == "throughput":
            print("two workers over two processes:", *(f"{throughput(12):.2f}" for _ in range(3)))
            continue
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            for runs in (1000, 10_000):
                seconds, megabytes = pool.submit(coordinate, suite, runs).result()
                print(f"{suite}, {runs:,} runs: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
