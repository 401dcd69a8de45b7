"""Dividing kernels' work between threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple


class Share(NamedTuple):
    member: int
    members: int

    def of(self, count: int) -> slice:
        return slice(count * self.member // self.members, count * (self.member + 1) // self.members)


_WHOLE = Share(0, 1)


def together(members: int, work: Callable[[Share], None]) -> None:
    """Do every share of `work`, the first of them on this thread."""
    if members == 1:
        work(_WHOLE)
        return
    others = [_threads().submit(work, Share(member, members)) for member in range(1, members)]
    work(Share(0, members))
    for other in others:
        other.result()


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "spikewright")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)  # A fork leaves the threads behind.
