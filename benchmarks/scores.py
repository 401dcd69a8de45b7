"""Scores of the default settings: each seed's agent on 1,000 test episodes in Gymnasium.

Runs are kept in `--out`, so the same command goes on where it stopped.
"""

import argparse
from pathlib import Path

import numpy as np

import spikewright as sw

NEURONS = {
    "CartPole-v1": ["izhikevich", "cuba-lif", "lif", "ternary", "asymmetric"],
    "Acrobot-v1": ["izhikevich", "cuba-lif"],
    "MountainCar-v0": ["izhikevich", "cuba-lif"],
    "MountainCarContinuous-v0": ["izhikevich"],
    "Pendulum-v1": ["izhikevich", "cuba-lif"],
    "LunarLander-v3": ["izhikevich"],
}


def trained(task: str, neuron: str, seed: int, out: Path) -> sw.Run:
    folder = out / f"{task}-{neuron}-{seed}"
    if folder.exists():
        return sw.resume(folder, progress=False)
    return sw.train(task, neuron=neuron, seed=seed, out=folder, progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=NEURONS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    options = parser.parse_args()
    print("| Task | Neuron | Mean | Each seed | Episodes | Seconds |\n" + "| --- " * 6 + "|")
    for task in options.tasks:
        for neuron in NEURONS.get(task, ["izhikevich"]):
            runs = [trained(task, neuron, seed, options.out) for seed in range(options.seeds)]
            scores = [sw.evaluate(run, 1000, seed).score for seed, run in enumerate(runs)]
            episodes = max(run.progress.episodes + run.progress.validation_episodes for run in runs)
            each = ", ".join(f"{score:.1f}" for score in scores)
            seconds = np.mean([run.seconds for run in runs])
            cells = (
                task,
                f"`{neuron}`",
                f"{np.mean(scores):.1f}",
                each,
                f"{episodes:,}",
                f"{seconds:.0f}",
            )
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
