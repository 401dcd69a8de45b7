"""The one error that a user's mistake raises."""

import difflib
import importlib
from collections.abc import Iterable
from importlib.util import find_spec
from types import ModuleType


class SpikewrightError(ValueError):
    """A mistake in what the user supplied. Its message is one line: the cause, then the cure."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


class MissingExtraError(SpikewrightError, ImportError):
    """An optional package is not installed."""


def unknown(kind: str, name: object, known: Iterable[str], advice: str = "") -> SpikewrightError:
    """The error for a name that is not in `known`, with the nearest one if any is near."""
    names = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        cure = f"did you mean {names[nearest[0]]!r}?"
    else:
        cure = advice or f"choose from {', '.join(names.values())}"
    return SpikewrightError(f"unknown {kind} {name!r}; {cure}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a package that only one of our extras installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(error.name, extra) from None


def require_extra(extra: str, *packages: str) -> None:
    """Without the time that importing them takes."""
    for package in packages:
        if find_spec(package) is None:
            raise _missing(package, extra)


def _missing(package: str | None, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f'this needs the package {package}; `pip install ".[{extra}]"` in the Spikewright folder '
        "adds it"
    )
