"""Keeping this machine's folders out of what people share, and finding the files again."""

import getpass
import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from spikewright.core.storage import user_path
from spikewright.model.schema import bundled_name
from spikewright.tasks.source import Source

_MARK, _USER = "{path}", "{user}"  # The first tells an argument that is a path from other text.
_FOLDERS = re.compile(
    r"""(?<![\w.:/\\~<])(?:[A-Za-z]:)?(?:[\\/]+(?! )(?:[^\\/'"\n:;]|'\b)+(?<! ))+[\\/]+"""
)
_LARGEST_EXPERIMENT = 16_000


def without_folders(data: Any) -> Any:
    """Text, or plain data, with every absolute path cut down to its file's name."""
    home = re.compile(rf"(?<![\w.]){re.escape(str(user_path('~')))}(?![\w\\/-])")
    return _each_text(data, lambda text: _FOLDERS.sub("", home.sub("~", text)))


def shareable(source: Source, folder: Path) -> Source:
    """For a file in `folder`, from which `located` finds the table and the arguments' files."""

    def argument(text: str) -> str:
        path = Path(text)
        is_local = path.is_absolute() and len(path.parts) > 2 and path.parts[1] != "dev"
        if is_local and (path.is_relative_to(user_path("~")) or _exists(path)):
            return _MARK + _route(path, folder)
        return text

    task = _route(Path(source.task), folder) if _is_file(source) else source.task
    return source.model_copy(update={"task": task, "env": _each_text(source.env, argument)})


def located(source: Source, folder: Path) -> Source:
    def argument(text: str) -> str:
        return _found(text.removeprefix(_MARK), folder) if text.startswith(_MARK) else text

    task = _found(source.task, folder) if _is_file(source) else source.task
    return source.model_copy(update={"task": task, "env": _each_text(source.env, argument)})


def _is_file(source: Source) -> bool:
    return source.is_table and not bundled_name(source.task)


def _route(path: Path, folder: Path) -> str:
    if path in _named_by_run(folder) or not _exists(path):
        return path.name
    path = path.parent.resolve() / path.name
    folder, home = folder.resolve(), user_path("~").resolve()
    if path.is_relative_to(home) and not folder.is_relative_to(home):
        route = "~" / path.relative_to(home)
    elif path.parts[:2] == folder.parts[:2]:  # Or the route would spell out the whole path.
        route = Path(os.path.relpath(path, folder))
    else:
        return path.name
    user = rf"(?<![^\W_]){re.escape(_user())}(?![^\W_])(?=.*/)"
    return re.sub(user, _USER, route.as_posix())


def _found(route: str, folder: Path) -> str:
    """The first place that has it. A table's digest tells whether it is the right one."""
    folder, path = folder.resolve(), user_path(route.replace(_USER, _user()))
    named = [each for each in _named_by_run(folder) if each.name == route]
    places = [*named, Path(os.path.normpath(folder / path))]
    nearby = [each / path.name for each in (folder, *folder.parents, Path.cwd())]
    return str(next(filter(_exists, [*places, *nearby]), places[0]))


def _named_by_run(folder: Path) -> list[Path]:
    """A run's experiment stays on its machine, and so holds whole paths."""
    texts: list[str] = []
    with suppress(OSError, ValueError, RecursionError):
        file = folder / "experiment.toml"
        if file.is_file() and file.stat().st_size < _LARGEST_EXPERIMENT:
            experiment = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            _each_text([experiment.get("task"), experiment.get("env")], texts.append)
    paths = {Path(text) for text in texts if Path(text).is_absolute()}
    return [path for path in paths if sum(each.name == path.name for each in paths) == 1]


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (`Path.exists` raises where it may not look)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return _USER


def _each_text(data: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(data, dict):
        return {key: _each_text(each, change) for key, each in data.items()}
    if isinstance(data, list):
        return [_each_text(each, change) for each in data]
    return change(data) if isinstance(data, str) else data
