"""Scores of the default settings: each seed's agent on test episodes in Gymnasium.

Runs are kept in `--out`, so the same command goes on where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np

import spikewright as sw

EVOLVED = {
    "CartPole-v1": ["izhikevich", "cuba-lif", "lif", "ternary", "asymmetric"],
    "Acrobot-v1": ["izhikevich", "cuba-lif"],
    "MountainCar-v0": ["izhikevich", "cuba-lif"],
    "MountainCarContinuous-v0": ["izhikevich"],
    "Pendulum-v1": ["izhikevich", "cuba-lif"],
    "LunarLander-v3": ["izhikevich"],
}
DEEP = {
    "CartPole-v1": ["asymmetric", "lif", "ternary", "izhikevich", "cuba-lif", "relu"],
    "Acrobot-v1": ["asymmetric", "izhikevich", "cuba-lif", "relu"],
    "LunarLander-v3": ["asymmetric", "izhikevich", "cuba-lif", "relu"],
    "MinAtar/Breakout-v1": ["asymmetric", "relu"],
}
STEPS = {"CartPole-v1": 50_000, "LunarLander-v3": 300_000, "MinAtar/Breakout-v1": 300_000}


def trained(task: str, neuron: str, seed: int, options: argparse.Namespace) -> sw.Run:
    folder = options.out / options.method / f"{task.replace('/', '-')}-{neuron}-{seed}"
    quiet = {"threads": options.threads, "progress": False}
    if folder.exists():
        return sw.resume(folder, **quiet)
    method = sw.NEAT() if options.method == "neat" else sw.DQN(steps=STEPS.get(task, 100_000))
    return sw.train(task, method, neuron=neuron, seed=seed, out=folder, **quiet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--method", choices=["neat", "dqn"], default="neat")
    parser.add_argument("--neurons", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--threads", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    options = parser.parse_args()
    cells, episodes = (EVOLVED, 1000) if options.method == "neat" else (DEEP, 200)
    print("| Task | Neuron | Mean | Each seed |\n" + "| --- " * 4 + "|")
    for task in options.tasks or cells:
        for neuron in options.neurons or cells.get(task, ["asymmetric"]):
            scores = [
                sw.evaluate(
                    trained(task, neuron, seed, options), episodes, seed, threads=options.threads
                ).score
                for seed in options.seeds
            ]
            each = ", ".join(f"{score:.1f}" for score in scores)
            print(f"| {task} | `{neuron}` | {np.mean(scores):.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
