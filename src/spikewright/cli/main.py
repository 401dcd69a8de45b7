"""The `spikewright` command."""

import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import typer

from spikewright.cli.commands import app
from spikewright.core.errors import SpikewrightError


def main() -> NoReturn:
    with suppress(AttributeError):  # It may have been replaced by a plain buffer.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            _run()
        finally:
            print(end="", flush=True)
    except BrokenPipeError:
        # The reader has had enough. Python's last flush must not fail on what is left.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.exit(141)


def _run() -> NoReturn:
    # Last, so that a user's own module is found but cannot hide an installed one.
    sys.path.append(str(Path.cwd()))
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        command = typer.main.get_command(app)
        with command.make_context("spikewright", sys.argv[1:] or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except typer.TyperException as error:
        _stop(f"error: {error.format_message()}", 2)
    except BrokenPipeError:
        raise
    except (SpikewrightError, OSError) as error:
        _stop(f"error: {error}", 2)
    except MemoryError as error:
        _stop(f"error: out of memory ({error}); use smaller settings", 2)
    except KeyboardInterrupt as interruption:
        _stop(str(interruption) or "stopped", 130)
    sys.exit(0)


def _stop(message: str, status: int) -> NoReturn:
    print(" ".join(message.split()), file=sys.stderr)
    sys.exit(status)
