"""Steps per second of whole training runs: environments, sampling, updates and checkpoints.

On Atari the peer is this same loop around SpikingJelly's network. On CartPole it is
Stable-Baselines3's non-spiking DQN with our layer sizes, batch and update rate. Both sides are
timed once learning has begun. Our time includes validation, which that peer has none of.
"""

import argparse
import tempfile
import time
from contextlib import nullcontext
from unittest import mock

import torch
from deep_peers import spikingjelly_network

import spikewright as sw
from spikewright.model.architecture import default_hidden
from spikewright.training.methods.dqn import learner, trainer


def our_rate(task: str, method: sw.DQN, skipped: int, encoder: str = "direct") -> float:
    """Over the blocks after the first `skipped`, without the closing validation."""
    with tempfile.TemporaryDirectory() as folder:
        short = {"max_episode_steps": 500}  # So that the closing test is.
        run = sw.train(task, method, encoder=encoder, env_kwargs=short, out=folder, progress=False)
        metrics = run.metrics
    first, last = metrics[skipped - 1], metrics[-2]
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def around_peer():
    """Swap the networks once they are calibrated. The saved agent is still made from ours."""
    prepare = trainer.QLearning._prepare

    def swap(self, rng):
        prepare(self, rng)
        ours = self.learner.online
        peer = spikingjelly_network(ours, channels_last=True, autocast=True)
        peer.to(memory_format=torch.contiguous_format)  # The learner keeps weights in one vector.
        peer.export = ours.export
        self.learner = learner.Learner(self.settings, peer, self.journal, self.learner.device)
        self._check_health = lambda *_: {}

    return mock.patch.multiple(trainer, training_mode=nullcontext), mock.patch.object(
        trainer.QLearning, "_prepare", swap
    )


def atari(game: str, updates: int) -> None:
    def method(block: int) -> sw.DQN:
        rare = {"validation_episodes": 1, "test_episodes": 1, "validate_every": 100}
        plain = {"exploration": 0, "max_hold": 1, "dueling": False, "environments": 4}
        papers = {"window": 20, "light": False, "whiten": False, "firing_rate": 0.05}
        blocks = {"steps": 4 * block, "block_steps": block, "learning_starts": block - 8}
        return sw.DQN(learning_rate=1e-4, **blocks, **papers, **plain, **rare)

    ours = our_rate(f"ALE/{game}-v5", method(10 * updates), skipped=1, encoder="bernoulli")
    threads, swap = around_peer()
    with threads, swap:
        theirs = our_rate(f"ALE/{game}-v5", method(2 * updates), skipped=1, encoder="bernoulli")
    print(f"{game}: {ours:.1f} steps/s, peer {theirs:.1f}, {ours / theirs:.1f}×")


def cart_pole() -> None:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env

    method = sw.DQN()
    ours, steps = our_rate("CartPole-v1", method, skipped=method.rounds // 20), method.steps
    rates, threads = [], torch.get_num_threads()
    for copies, torch_threads in ((1, 1), (method.environments, 1), (method.environments, threads)):
        torch.set_num_threads(torch_threads)
        peer = DQN(
            "MlpPolicy",
            make_vec_env("CartPole-v1", copies),
            learning_starts=0,
            batch_size=method.batch_size,
            train_freq=max(1, method.update_every // copies),
            gradient_steps=max(1, copies // method.update_every),
            policy_kwargs={"net_arch": list(default_hidden((4, 1, 1)))},
            device="cpu",
        ).learn(500)
        began = time.perf_counter()
        peer.learn(steps // 10, reset_num_timesteps=False)
        rates.append(steps // 10 / (time.perf_counter() - began))
    theirs = max(rates)
    print(f"CartPole: {ours:,.0f} steps/s, peer {theirs:,.0f}, {ours / theirs:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["Breakout", "CartPole"])
    for task in parser.parse_args().tasks:
        cart_pole() if task == "CartPole" else atari(task, updates=12)


if __name__ == "__main__":
    main()
