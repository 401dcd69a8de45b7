"""Decisions per second on one core: the paper's CartPole experiment, here and in its peers.

Ours is a whole training run, with breeding and checkpoints. A peer only plays the starting
network in Gymnasium. Compiling is left out on both sides, and the sides take turns.
"""

import argparse
import os
import tempfile
import time
from statistics import NormalDist

import gymnasium as gym
import numpy as np
import peers
from numpy.typing import NDArray

import spikewright as sw

EDGES = [NormalDist().inv_cdf(edge / 20) for edge in range(1, 20)]
SPREAD = np.array([0.1, 0.5, 0.1, 0.8])  # Of CartPole's features under random play.
SIZES = {"signed-pair": (8, 2), "intervals": (80, 20)}


def starting_network(encoder: str) -> NDArray[np.float64]:
    inputs, outputs = SIZES[encoder]
    weights = np.zeros((inputs + outputs, inputs + outputs))
    weights[:inputs, inputs:] = np.random.default_rng(0).uniform(-20, 80, (inputs, outputs))
    return weights


def checked(simulate: peers.Simulator, weights: NDArray[np.float64]) -> peers.Simulator:
    """Make sure that the peer does the same work as we do, twice running."""
    currents = np.zeros(len(weights))
    currents[[0, 3, 4, 7]] = 20, 9, 40, 3
    ours = sw.Network.recurrent(weights).simulate([currents] * peers.WINDOW).sum(axis=0)
    for _ in range(2):
        np.testing.assert_allclose(simulate(currents), ours, atol=1)
    return simulate


def peer_rate(simulate: peers.Simulator, encoder: str, seconds: float) -> float:
    (inputs, outputs), env = SIZES[encoder], gym.make("CartPole-v1")
    banks, decisions = np.arange(4) * inputs // 4, 0
    observation, _ = env.reset(seed=0)
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        currents = np.zeros(inputs + outputs)
        if encoder == "signed-pair":
            currents[banks + (observation >= 0)] = 130 * abs(observation)
        else:
            currents[banks + np.searchsorted(EDGES, observation / SPREAD)] = 20
        votes = simulate(currents)[inputs:].tolist()
        action = int(sum(votes[outputs // 2 :]) > sum(votes[: outputs // 2]))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
        decisions += 1
    return decisions / (time.perf_counter() - began)


def our_rate(encoder: str, seed: int, folder: str) -> float:
    choices = {"preset": "neuron-coding", "neuron": "izhikevich", "encoder": encoder}
    out = f"{folder}/{encoder}-{seed}"
    run = sw.train("CartPole-v1", **choices, seed=seed, threads=1, out=out, progress=False)
    return run.steps / run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--encoders", nargs="+", choices=SIZES, default=SIZES)
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    for encoder in options.encoders:
        with tempfile.TemporaryDirectory() as folder:
            weights = starting_network(encoder)
            simulators = {
                f"ANNarchy, {style}": checked(
                    peers.annarchy(weights, f"{folder}/{style}", style), weights
                )
                for style in ("monitor", "counters", "internals")
            }
            simulators["neat-python iznn"] = peers.neat_python(weights)
            rates = np.array(
                [
                    [
                        our_rate(encoder, seed, folder),
                        *(peer_rate(peer, encoder, 1.5) for peer in simulators.values()),
                    ]
                    for seed in range(options.seeds)
                ]
            )
        print(f"\n{encoder:26}{'decisions/s':>12}  ours / peer: median (range)")
        print(f"{'Spikewright':26}{np.median(rates[:, 0]):12,.0f}")
        for name, theirs in zip(simulators, rates.T[1:], strict=True):
            low, middle, high = np.quantile(rates[:, 0] / theirs, [0, 0.5, 1])
            print(
                f"{name:26}{np.median(theirs):12,.0f}  {middle:,.0f}× ({low:,.0f} to {high:,.0f})"
            )


if __name__ == "__main__":
    main()
