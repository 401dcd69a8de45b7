"""The `spikewright` command."""

import sys
import warnings
from pathlib import Path
from typing import NoReturn

import typer

from spikewright.cli.commands import app
from spikewright.errors import SpikewrightError


def main() -> NoReturn:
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
