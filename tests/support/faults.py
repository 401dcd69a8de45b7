"""Kill runs and studies at random moments, starve them of disk, and start two on one folder.

After each fault, whatever is in the folder must open, nothing finished may be lost, and no process
may be left. Each job must then end as an unbroken one does. Any miss raises an error.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import spikewright as sw
from spikewright.training import loop
from spikewright.training.run.folder import is_run

# Forked from a process that has loaded everything, a job spends its time training and saving.
FORK = multiprocessing.get_context("fork")
BRIEF = {"validation_episodes": 4, "test_episodes": 2}
NEAT = sw.NEAT(generations=20, population=16, validate_every=2, add_neuron=0.2, **BRIEF)
DQN = sw.DQN(steps=1500, block_steps=100, hidden=16, batch_size=16, replay=600, **BRIEF)
PPO = sw.PPO(steps=2400, rollout=160, hidden=16, carry_state=True, validate_every=3, **BRIEF)
IMITATION = sw.Imitation(teacher=f"{__name__}:lean", steps=1500, rollout=100, updates=5, **BRIEF)
REFUSED = 2

Job = Callable[[Path], Any]


def lean(observation: Any) -> int:
    return int(observation[2] > 0)


def train(method: Any, folder: Path) -> None:
    if is_run(folder):
        sw.resume(folder, threads=1, progress=False)
    else:
        sw.train("CartPole-v1", method, out=folder, threads=1, progress=False)


def study(folder: Path) -> None:
    sw.compare("CartPole-v1", NEAT, trials=6, seeds=4, workers=2, out=folder, progress=False)


def standing(folder: Path) -> tuple[dict[Any, Any], Any]:
    """What is finished, which may only grow, and the agents."""
    agents = {
        file.relative_to(folder): sw.load(file) and file.read_bytes()
        for file in folder.rglob("agent.safetensors")
    }
    if (folder / "study.json").exists():
        records = sw.Study(folder).records
        return {
            each.name: (each.result.figures["score"], each.settings) for each in records
        }, agents
    metrics = sw.Run(folder).metrics if is_run(folder) else []
    return {number: each | {"seconds": 0} for number, each in enumerate(metrics)}, agents


def start(job: Job, folder: Path, largest_file: int = resource.RLIM_INFINITY) -> Any:
    def work() -> None:
        os.setsid()
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))
        try:
            job(folder)
        except (sw.SpikewrightError, OSError):
            sys.exit(REFUSED)

    process = FORK.Process(target=work)
    process.start()
    return process


def finish(process: Any) -> int:
    """Its exit status, once all that it started has gone too."""
    process.join()
    for _ in range(300):
        if not any(is_alive_in(process.pid, each) for each in psutil.process_iter()):
            return process.exitcode
        time.sleep(0.05)
    raise AssertionError("a process was left behind")


def is_alive_in(session: int, process: psutil.Process) -> bool:
    with suppress(OSError, psutil.Error):
        return os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE
    return False


def torment(job: Job, kills: int, scratch: Path, rng: np.random.Generator) -> Counter[str]:
    folders, seen = (scratch / str(number) for number in count()), Counter[str]()
    job(folder := next(folders))
    unbroken, sizes = standing(folder), [each.stat().st_size for each in folder.rglob("*.*")]

    def complete(folder: Path) -> None:
        assert finish(start(job, folder)) == 0
        assert standing(folder) == unbroken, f"{folder} ended otherwise than an unbroken job"

    began = time.perf_counter()
    complete(next(folders))
    seconds, folder, finished = time.perf_counter() - began, next(folders), {}
    while seen["kills"] < kills:
        process = start(job, folder)
        process.join(rng.uniform(0, seconds))
        process.kill()
        if finish(process) == 0:
            assert standing(folder) == unbroken
            folder, finished = next(folders), {}
            continue
        assert process.exitcode < 0, "it failed by itself"
        before, (finished, _) = finished, standing(folder)
        assert before.items() <= finished.items(), "something finished was lost"
        seen["kills"] += 1
    complete(folder)

    for limit in rng.integers(max(sizes), size=1 + kills // 10).tolist():
        folder = next(folders)
        assert finish(start(job, folder, limit)) == REFUSED
        standing(folder)
        complete(folder)
        seen["full disks"] += 1

        folder = next(folders)
        statuses = list(map(finish, [start(job, folder), start(job, folder)]))
        assert sorted(statuses) in ([0, 0], [0, REFUSED])
        assert standing(folder) == unbroken
        seen["races"] += 1
    return seen


def main() -> None:
    jobs: dict[str, Job] = {
        "neat": partial(train, NEAT),
        "dqn": partial(train, DQN),
        "ppo": partial(train, PPO),
        "imitation": partial(train, IMITATION),
        "study": study,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=34, help="of each job")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # A fork does not survive OpenMP's threads.
    warnings.simplefilter("ignore")
    loop._CHECKPOINT_SECONDS = loop._CHECKPOINT_PATIENCE = 0  # Many kills then land in a write.
    for name in options.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            seen = torment(jobs[name], options.kills, Path(scratch), np.random.default_rng(0))
        print(json.dumps({"job": name, **seen}), flush=True)


if __name__ == "__main__":
    main()
