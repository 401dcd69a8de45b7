"""What the runs on this host have set out to use, so that each can allow for the others.

A claim is a file, which counts for as long as its owner holds a lock: a killed run leaves none.
"""

import getpass
import json
import os
import socket
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

_PATIENCE = 30  # Seconds. A process that was suspended in its turn must not stop all others.


class Use(NamedTuple):
    memory: int = 0
    """Bytes that are yet to be touched, and that the system therefore still counts as free."""
    group: str = ""
    """The control group whose limit they count against."""
    gpu: str = ""


class Claim:
    """It ends with this object. Where no file can be written, a run goes on without one."""

    def __init__(self, use: Use) -> None:
        self.use, self._file = use, None
        with suppress(OSError), exclusive():
            file = _folder() / f"{uuid.uuid4().hex}.json"
            lock = FileLock(file.with_suffix(".lock"), thread_local=False)
            lock.acquire()
            weakref.finalize(self, _end, file, lock, os.getpid())
            file.write_text(json.dumps(use))
            self._file = file

    def change(self, use: Use) -> None:
        if use != self.use and self._file:
            with suppress(OSError), exclusive():
                self._file.write_text(json.dumps(use))
        self.use = use


def uses() -> list[Use]:
    """Every live claim, this process's own included."""
    found = []
    with suppress(OSError), exclusive():
        for file in _folder().glob("*.json"):
            lock = FileLock(file.with_suffix(".lock"))
            try:
                lock.acquire(blocking=False)
            except Timeout:
                with suppress(OSError, ValueError, TypeError):
                    found.append(Use(*json.loads(file.read_text())))
            else:
                _end(file, lock, os.getpid())
    return found


@contextmanager
def exclusive() -> Iterator[None]:
    """Workers start together, so each must look and claim before the next one looks."""
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(_host_lock(_folder(), os.getpid()))
        yield


@lru_cache(maxsize=1)
def _host_lock(folder: Path, process: int) -> FileLock:
    return FileLock(folder / "turn", timeout=_PATIENCE)


def _folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir(), f"spikewright-claims-{socket.gethostname()}-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if isinstance(user, int) and folder.lstat().st_uid != user:
        raise PermissionError(f"{folder} is another user's")
    return folder


def _end(file: Path, lock: FileLock, owner: int) -> None:
    if os.getpid() == owner:  # And not a fork of it.
        with suppress(OSError):
            file.unlink(missing_ok=True)
            lock.release()
            file.with_suffix(".lock").unlink()
