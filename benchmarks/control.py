"""PPO's defaults on five control tasks, beside its `relu` twin and Stable-Baselines3's PPO.

Each run has one core, and its clock counts that core's seconds. Whenever the clock has grown by a
twelfth, it is stopped while the policy plays validation episodes with no noise; the first check
that reaches the task's floor gives the time. Stable-Baselines3 has RL Zoo's settings for each task,
and stops there. Ours trains on to the end of its default steps, and then plays 100 test episodes.

Results are kept in `--out`, so the same command goes on where it stopped.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch

import spikewright as sw
from spikewright.core.seeds import episode_seeds
from spikewright.tasks.episodes import play_episode
from spikewright.tasks.workers import ONE_THREAD

FLOORS = {
    "Pendulum-v1": -170,
    "InvertedDoublePendulum-v5": 9000,
    "Hopper-v5": 2000,
    "HalfCheetah-v5": 3000,
    "BipedalWalker-v3": 250,
}
LEARNERS = ("spiking", "stable-baselines3", "relu")
GROWTH, FIRST_CHECK = 13 / 12, 0.5


class Stopwatch:
    def __init__(self, task: str) -> None:
        self.env, self.floor = gym.make(task), FLOORS[task]
        self.episodes = 50 if task == "Pendulum-v1" else 10  # Its starts differ far more.
        self.reached: dict[str, float] = {}
        self._began, self._due = time.process_time(), FIRST_CHECK

    @property
    def seconds(self) -> float:
        return time.process_time() - self._began

    def check(self, steps: int, policy: Callable[[], Callable[[Any], Any]]) -> None:
        if self.reached or (seconds := self.seconds) < self._due:
            return
        act, returns = policy(), []
        for seed in episode_seeds(1000, "validation", self.episodes).tolist():
            returns.append(play_episode(self.env, act, seed, 10_000)[0])
            is_hopeless = np.mean(returns) < self.floor - abs(self.floor) * 0.4
            if is_hopeless and 5 * len(returns) >= self.episodes:
                break
        if np.mean(returns) >= self.floor:
            self.reached = {"floor_seconds": seconds, "floor_steps": steps}
        self._began, self._due = time.process_time() - seconds, seconds * GROWTH


class Watched(sw.PPO):
    """PPO itself, but it shows its trainer."""

    name: ClassVar[str] = "watched-ppo"
    trainer: ClassVar[Any] = None

    def start(self, *arguments: Any) -> Any:
        Watched.trainer = super().start(*arguments)
        return Watched.trainer


def ours(task: str, neuron: str | None, seed: int) -> dict[str, float]:
    options = {"neuron": neuron, "seed": seed, "threads": 1, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        brief = sw.PPO(steps=2100, validation_episodes=1, test_episodes=1)
        sw.train(task, brief, out=Path(folder, "compiling"), **options)
        watch, last = Stopwatch(task), {}

        def check(record: dict[str, Any]) -> None:
            watch.check(record["steps"], lambda: Watched.trainer.agent().act)
            last["seconds"] = watch.seconds

        run = sw.train(task, Watched(), out=Path(folder, "run"), callback=check, **options)
        return {"score": run.score, **last, **watch.reached}


def peer(task: str, seed: int, patience: float) -> dict[str, float]:
    import yaml
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    zoo = Path(find_spec("rl_zoo3").origin).with_name("hyperparams") / "ppo.yml"
    tuned = {key.split("-")[0]: own for key, own in yaml.safe_load(zoo.read_text()).items()}
    settings = dict(tuned[task.split("-")[0]])
    if "policy_kwargs" in settings:  # The Zoo writes these as Python.
        settings["policy_kwargs"] = eval(settings["policy_kwargs"], {"nn": torch.nn})
    del settings["n_timesteps"]  # It may go on for longer, since none of these has a schedule.
    env = make_vec_env(task, settings.pop("n_envs"), seed, env_kwargs={"render_mode": None})
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings["gamma"])
    model = PPO(env=env, seed=seed, device="cpu", **settings)
    scaled = getattr(env, "normalize_obs", lambda observation: observation)
    watch = Stopwatch(task)

    def act(observation: Any) -> Any:
        return model.predict(scaled(observation), deterministic=True)[0]

    class Checks(BaseCallback):
        def _on_rollout_start(self) -> None:
            watch.check(self.num_timesteps, lambda: act)

        def _on_step(self) -> bool:
            return not watch.reached and watch.seconds < patience

    model.learn(10**9, Checks())
    return {"seconds": watch.seconds, **watch.reached}


def result(task: str, learner: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    file = options.out / f"{task}-{learner}-{seed}.json"
    if not file.exists():
        if learner == "stable-baselines3":
            found = peer(task, seed, options.patience)
        else:
            found = ours(task, "relu" if learner == "relu" else None, seed)
        file.write_text(json.dumps(found))
    return json.loads(file.read_text())


def random_play(task: str) -> float:
    env = gym.make(task)
    env.action_space.seed(0)
    seeds = episode_seeds(0, "test", 20).tolist()
    return np.mean(
        [play_episode(env, lambda _: env.action_space.sample(), s, 10_000)[0] for s in seeds]
    )


def cell(values: list[float], mark: str = "") -> str:
    digits = int(abs(np.mean(values)) < 100)
    each = "; ".join(f"{value:,.{digits}f}" for value in values)
    return f"{mark}{np.mean(values):,.{digits}f} ({each})"


def report(task: str, runs: dict[str, list[dict[str, float]]]) -> str:
    scores = {name: [run["score"] for run in runs[name]] for name in ("spiking", "relu")}
    random = random_play(task)
    share = (np.mean(scores["spiking"]) - random) / (np.mean(scores["relu"]) - random)
    times, marks = {}, {}
    for name in LEARNERS[:2]:  # A run that never got there counts with the time that it had.
        times[name] = [run.get("floor_seconds", run["seconds"]) for run in runs[name]]
        marks[name] = "" if all("floor_seconds" in run for run in runs[name]) else "over "
    ratio = np.mean(times["stable-baselines3"]) / np.mean(times["spiking"])
    cells = [
        task,
        *map(cell, scores.values()),
        f"{share:.0%}",
        f"{np.mean([run['seconds'] for run in runs['spiking']]):.0f}",
        *(cell(times[name], marks[name]) for name in times),
        f"{ratio:.1f}×",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(FLOORS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--patience", type=float, default=600, help="The peer's most seconds.")
    parser.add_argument("--out", type=Path, default=Path("runs/control"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.update(ONE_THREAD)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        jobs = {
            (task, learner, seed): pool.submit(result, task, learner, seed, options)
            for seed, task, learner in product(options.seeds, options.tasks, LEARNERS)
        }
        print("| Task | Score | `relu` twin | Share of its gain | Seconds for the run ", end="")
        print("| To the floor | Stable-Baselines3 | Sooner by |\n" + "| --- " * 8 + "|")
        for task in options.tasks:
            runs = {e: [jobs[task, e, seed].result() for seed in options.seeds] for e in LEARNERS}
            print(report(task, runs), flush=True)


if __name__ == "__main__":
    main()
