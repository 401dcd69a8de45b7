"""Refusing at the start what would run out of memory hours later."""

from pathlib import Path

import psutil

from spikewright.errors import SpikewrightError


def free_memory() -> int:
    """What the machine has left, or less under a container's or a batch job's limit."""
    limits = [psutil.virtual_memory().available]
    if (membership := Path("/proc/self/cgroup")).exists():
        group = Path("/sys/fs/cgroup" + membership.read_text().split("::")[-1].strip())
        files = (folder / "memory.max" for folder in (group, *group.parents))
        texts = (file.read_text().strip() for file in files if file.exists())
        own = psutil.Process().memory_info().rss
        limits += [int(text) - own for text in texts if text.isdigit()]
    return int(min(limits))


def shortage(what: str, needed: int, free: int, cure: str) -> SpikewrightError:
    return SpikewrightError(
        f"{what} needs {needed / 1e9:,.1f} GB and {free / 1e9:,.1f} GB are free; {cure}"
    )
