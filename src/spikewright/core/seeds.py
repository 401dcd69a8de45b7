"""Random streams, each derived from the run's seed and its purpose.

No stream is shared or carried along, so threads, workers and interruptions change no result.
"""

import zlib
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Split = Literal["train", "validation", "test"]
_SPLITS: tuple[Split, ...] = ("train", "validation", "test")
_SEEDS_PER_SPLIT = 2**29  # All three fit in int32, which some environments demand.


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """The generator for one purpose, such as breeding, in one generation."""
    key = (zlib.crc32(purpose.encode()), index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def episode_seeds(seed: int, split: Split, count: int, index: int = 0) -> NDArray[np.int64]:
    """Seeds for `env.reset`. The splits draw from disjoint ranges, so they never share one."""
    first = _SPLITS.index(split) * _SEEDS_PER_SPLIT
    return stream(seed, split, index).integers(first, first + _SEEDS_PER_SPLIT, count)
