"""Refusing at the start what would run out of memory hours later."""

import gc
from collections.abc import Callable
from pathlib import Path

import psutil

from spikewright.core.errors import SpikewrightError
from spikewright.training.methods.dqn import claims

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def reserve(what: str, needed: int, advice: Callable[[int], str]) -> claims.Claim:
    """Claim bytes that will be touched later. `advice` is told how many are free."""
    with claims.exclusive():
        if needed > free_memory(claims.uses()):
            gc.collect()  # A run that has ended may still hold its claims.
            if needed > (free := free_memory(claims.uses())):
                rivals = ", or make fewer runs at once" * (needed <= free_memory([]))
                raise SpikewrightError(
                    f"{what} needs {needed / 1e9:,.1f} GB and {free / 1e9:,.1f} GB are free; "
                    f"{advice(free)}{rivals}"
                )
        return claims.Claim(claims.Use(int(needed), str(_group())))


def free_memory(claimed: list[claims.Use]) -> int:
    """What the machine has left, or less under a container's or a batch job's limit."""
    limits = [psutil.virtual_memory().available - sum(use.memory for use in claimed)]
    for folder in (group := _group(), *group.parents):
        file = folder / "memory.max"
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            within = sum(use.memory for use in claimed if Path(use.group).is_relative_to(folder))
            limits.append(int(limit) - _used_in(folder) - within)
    return max(0, int(min(limits)))


def _group() -> Path:
    path = _MEMBERSHIP.read_text().split("::")[-1] if _MEMBERSHIP.exists() else ""
    return _GROUPS / path.strip().lstrip("/")


def _used_in(group: Path) -> int:
    """By all of its processes, without the cache of files, which gives way."""
    if not (file := group / "memory.stat").exists():
        return int(psutil.Process().memory_info().rss)
    sizes = dict(map(str.split, file.read_text().splitlines()))
    return int(sizes.get("anon", 0)) + int(sizes.get("shmem", 0))
