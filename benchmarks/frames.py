"""Real inputs for the deep benchmarks: stacks of frames from random play."""

import numpy as np
import torch

from spikewright.engine.preprocessing import Camera
from spikewright.model.pictures import Frames, Picture
from spikewright.tasks.source import Source

_GAP = 8  # Steps from one stack to the next.


def stacks(task: str, count: int, frames: Frames) -> torch.Tensor:
    env, rng, seen = Source(task=task).maker()(), np.random.default_rng(0), []
    camera = Camera(Picture.of(env.observation_space), frames, batch=None)
    env.reset(seed=0)
    for _ in range(count * _GAP):
        observation, _, terminated, truncated, _ = env.step(int(rng.integers(env.action_space.n)))
        seen.append(camera.read(observation).copy())
        if terminated or truncated:
            env.reset()
    return (
        torch.from_numpy(np.reshape(seen, (count, _GAP, *seen[0].shape))[:, -frames.stack :])
        .flatten(1, 2)
        .contiguous()
    )


def atari_frames(game: str, count: int, size: int = 84) -> torch.Tensor:
    """uint8 [count, 4, size, size]"""
    return stacks(f"ALE/{game}-v5", count, Frames(stack=4, size=size, grayscale=True))
