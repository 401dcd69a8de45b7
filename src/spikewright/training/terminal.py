"""What a person at the terminal sees and can do while a run trains."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from spikewright.training.methods import Method

_LONGEST_SILENCE = 20.0  # Seconds between a log's lines.
_SLACK = 1e-9  # For the rounding of shares.


@contextmanager
def deferred_interrupt(folder: Path) -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that the round is saved. A second acts at once."""
    interrupted = threading.Event()

    def defer(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    except BaseException as error:
        # Inside a kernel, or in a helper that was starting, Ctrl-C surfaces as another error.
        if not (interrupted.is_set() or isinstance(error, KeyboardInterrupt)):
            raise
        raise KeyboardInterrupt(f"stopped; to go on, resume {folder}") from None
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


class Display:
    """How far a job has come: a bar on a terminal, and in a log a line now and then."""

    def __init__(self, shown: bool) -> None:
        console = Console(stderr=True)
        self._is_live = shown and (console.is_terminal or console.is_jupyter)
        self._is_logged = shown and not self._is_live
        columns = (
            TextColumn("{task.fields[position]}", markup=False),
            BarColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
        )
        self._bar = Progress(
            *columns,
            console=console,
            disable=not self._is_live,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._line = self._bar.add_task("", total=1, position="")
        self.notice = ""
        """Said once, before any progress. A job that is refused says only why."""
        self._position, self._text = "starting", ""
        self._share = self._first_share = 0.0
        self._began = self._written = time.monotonic()
        self._end = self._limit = math.inf
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._break_silences, daemon=True)

    def __enter__(self) -> Self:
        if self._is_logged:
            self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._is_logged:
            self._watcher.join()
        if self._is_live:
            self._bar.stop()

    def begin(self, position: str, share: float = 0.0, seconds: float | None = None) -> None:
        """The work starts here, with this share done, and lasts at most so many seconds."""
        self._position, self._began = position, time.monotonic()
        self._share = self._first_share = share
        self._limit = math.inf if seconds is None else self._began + seconds
        if self._is_live:
            self._give_notice()
            self._bar.reset(self._line, completed=share, position=position)  # type: ignore[arg-type]
            self._bar.start()

    def skip(self, share: float) -> None:
        """So much of the next update was done earlier, and says nothing of the speed."""
        self._first_share += share

    def update(self, position: str, share: float, text: str) -> None:
        """A log gets a line for each tenth of the work."""
        share = min(max(share, self._share), 1.0)
        is_due = int(10 * share + _SLACK) > int(10 * self._share + _SLACK)
        if share > self._share and (done := share - self._first_share) > _SLACK:
            now = time.monotonic()
            self._end = now + (now - self._began) * (1 - share) / done
        self._position, self._share, self._text = position, share, text
        if self._is_live:
            self._bar.update(self._line, completed=share, description=text, position=position)
        elif self._is_logged and (is_due or self.notice):
            self._write()

    def announce_wait(self, text: str) -> None:
        """The work is done but for this, which a log mentions only if it takes long."""
        self._text, self._share = text, 1.0
        self._bar.update(self._line, completed=1)

    def _break_silences(self) -> None:
        while not self._closed.wait(self._written + _LONGEST_SILENCE - time.monotonic()):
            if time.monotonic() - self._written >= _LONGEST_SILENCE:
                self._write()

    def _write(self) -> None:
        with self._lock:
            self._written = time.monotonic()
            self._give_notice()
            parts = filter(None, [self._text, self._time_left()])
            print(f"{self._position}: {', '.join(parts)}", file=sys.stderr, flush=True)

    def _time_left(self) -> str:
        if self._share >= 1:
            return ""
        if (end := min(self._end, self._limit)) == math.inf:
            return "time left not yet known"
        hours, seconds = divmod(math.ceil(max(end - time.monotonic(), 0)), 3600)
        return f"{hours}:{seconds // 60:02}:{seconds % 60:02} left"

    def _give_notice(self) -> None:
        if self.notice:
            print(self.notice, file=sys.stderr, flush=True)
            self.notice = ""


def figures_of(method: Method, record: dict[str, Any]) -> str:
    """A round's metrics, in a few words."""
    scores = {method.measure: record[method.measure], "champion": record["champion_score"]}
    figures = [
        f"{name} {score:.{1 if abs(score) >= 2 else 3}f}"
        for name, score in scores.items()
        if score is not None
    ]
    return ", ".join([f"{record['steps']:,} steps", *figures])
