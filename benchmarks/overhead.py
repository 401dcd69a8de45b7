"""What Spikewright adds to a Python environment: the cost of acting, training's pace, memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import gymnasium as gym
import numpy as np
import psutil

import spikewright as sw


def acting(folder: str) -> None:
    for preset in (None, "neuron-coding"):
        agent = sw.train(
            "CartPole-v1", preset=preset, out=f"{folder}/{preset}", progress=False
        ).agent
        env, ratios = gym.make("CartPole-v1"), []
        for seed in range(60):
            observations, actions, over = [env.reset(seed=seed)[0]], [], False
            while not over:
                actions.append(agent.act(observations[-1]))
                observation, _, terminated, truncated, _ = env.step(actions[-1])
                observations.append(observation)
                over = terminated or truncated
            env.reset(seed=seed)
            began = time.perf_counter()
            for action in actions:
                env.step(action)
            stepped = time.perf_counter()
            for observation in observations[:-1]:
                agent.act(observation)
            ratios.append((time.perf_counter() - stepped) / (stepped - began))
        print(f"agent.act / env.step on CartPole, {preset or 'defaults'}: {np.median(ratios):.2f}")


def batching(folder: str, rows: int = 64) -> None:
    observations = np.random.default_rng(0).normal(0, 0.1, (rows, 4))
    for method in (sw.NEAT(), sw.DQN(steps=3000)):
        out = f"{folder}/{method.name}"
        agent = sw.train("CartPole-v1", method, out=out, progress=False).agent
        single, batch, ratios = agent.initial_state(), agent.initial_state(rows), []
        for _ in range(200):
            began = time.perf_counter()
            for observation in observations:
                agent.step(observation, single)
            stepped = time.perf_counter()
            agent.step(observations, batch)
            ratios.append((time.perf_counter() - stepped) / (stepped - began))
        print(f"a batch of {rows} / as many single steps, {method.name}: {np.median(ratios):.2f}")


def bare_rate(seconds: float) -> float:
    """Steps per second of LunarLander alone, under random actions that were drawn beforehand."""
    env, steps = gym.make("LunarLander-v3"), 0
    actions = np.random.default_rng(0).integers(4, size=500).tolist()
    env.reset(seed=0)
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        steps += len(actions)
    return steps / (time.perf_counter() - began)


def lunar_lander(folder: str, generations: int) -> None:
    cores = os.cpu_count() or 1

    def bare() -> float:
        with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
            return sum(pool.map(bare_rate, [10.0] * cores))

    before = bare()
    peak = train_and_watch("LunarLander-v3", f"{folder}/lander", f"--set=generations={generations}")
    alone, run = (before + bare()) / 2, sw.Run(f"{folder}/lander")
    rate = run.steps / run.seconds
    print(f"LunarLander, training / alone: {rate / alone:.0%} ({rate:,.0f} steps/s, {cores} cores)")
    print(f"peak memory, LunarLander: {peak:.0f} MB")


def train_and_watch(task: str, out: str, *options: str) -> float:
    """Train with nothing compiled yet, and return the peak resident MB of all its processes."""
    line = [sys.executable, "-m", "spikewright", "train", task, "--out", out, *options]
    environment, peak = os.environ | {"NUMBA_CACHE_DIR": f"{out}-cache"}, 0
    with psutil.Popen(line, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.25)
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=40)
    with tempfile.TemporaryDirectory() as folder:
        acting(folder)
        batching(folder)
        lunar_lander(folder, parser.parse_args().generations)
        print(f"peak memory, CartPole: {train_and_watch('CartPole-v1', f'{folder}/pole'):.0f} MB")


if __name__ == "__main__":
    main()
