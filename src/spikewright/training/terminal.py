"""What a person at the terminal sees and can do while a run trains."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from spikewright.training.methods import Method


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


@contextmanager
def progress_bar(method: Method, shown: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A function that shows a round's metrics: a bar, or in a log an occasional line."""
    with _bar(method.unit, method.rounds, shown) as update:

        def show(record: dict[str, Any]) -> None:
            scores = {method.measure: record[method.measure], "champion": record["champion_score"]}
            figures = [
                f"{name} {score:.{1 if abs(score) >= 2 else 3}f}"
                for name, score in scores.items()
                if score is not None
            ]
            update(record[method.unit], ", ".join([f"{record['steps']:,} steps", *figures]))

        yield show


@contextmanager
def counter(unit: str, total: int, shown: bool) -> Iterator[Callable[[bool], None]]:
    """A function that counts one more as ended, and is told whether it failed."""
    ended = failed = 0
    with _bar(unit, total, shown) as update:

        def count(has_failed: bool) -> None:
            nonlocal ended, failed
            ended, failed = ended + 1, failed + has_failed
            update(ended, f"{failed} failed")

        yield count


@contextmanager
def _bar(unit: str, total: int, shown: bool) -> Iterator[Callable[[int, str], None]]:
    console = Console(stderr=True)
    live = shown and (console.is_terminal or console.is_jupyter)
    columns = (
        unit,
        MofNCompleteColumn(),
        BarColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    with Progress(
        *columns, console=console, disable=not live, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        line = bar.add_task("", total=total)

        def update(done: int, text: str) -> None:
            if live:
                bar.update(line, completed=done, description=text)
            elif shown and done % max(1, total // 10) == 0:
                print(f"{unit} {done}/{total}: {text}", file=sys.stderr)

        yield update
