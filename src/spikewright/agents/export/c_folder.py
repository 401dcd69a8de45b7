"""The folder of a C export, which is written over no file but our own."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

from spikewright.agents.agent import Agent
from spikewright.agents.export import packaging
from spikewright.agents.export.c_files import generate
from spikewright.agents.export.chips import chip_named
from spikewright.agents.export.options import Options, is_prefix
from spikewright.agents.export.verification import verify
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.source import Factory

_COMMENTS = {".c": "/* {} */\n", ".h": "/* {} */\n", ".ino": "// {}\n", ".json": ""}


def write_c(
    agent: Agent, folder: Path, options: Options, env: str | Factory | None
) -> dict[str, Any]:
    """Nothing is written unless every check has passed."""
    prefix, is_arduino = options.prefix, options.to == "arduino"
    chip = None if options.verify is None else chip_named(options.verify)
    if chip:
        chip.require_tools()
    code = folder / "src" if is_arduino else folder
    _require_ours([code / f"{prefix}.h", code / f"{prefix}.c"])

    texts, figures = generate(agent, options, env)
    others = (file.stem for file in code.glob("*.c") if is_prefix(file.stem) and _is_sealed(file))
    prefixes = sorted({prefix, *others})
    if is_arduino:
        package = packaging.for_arduino(texts, prefixes, folder.resolve().name, agent, options)
    else:
        package = packaging.for_cmake(texts, prefixes)
    files = {folder / path: text for path, text in package.sources.items()}
    _require_ours(list(files))
    if chip:
        figures |= verify(texts, prefix, chip)

    files |= _replaceable({folder / path: text for path, text in package.scaffolding.items()})
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        storage.write_atomically(file, _sealed(file, text.encode()))
    return figures | {"files": list(map(str, files))}


def _replaceable(files: dict[Path, str]) -> dict[Path, str]:
    """Without those that are the user's."""
    kept = [file for file, text in files.items() if not _is_free(file, text)]
    if kept:
        names = " and ".join(file.name for file in kept)
        warnings.warn(
            f"kept your own {names}; for a new one, move yours away and export again", stacklevel=1
        )
    if any(file.name == "CMakeLists.txt" for file in kept):
        return {}  # The manifest would make a Zephyr module of the user's own project.
    return {file: text for file, text in files.items() if file not in kept}


def _require_ours(files: list[Path]) -> None:
    for file in files:
        storage.require_folder(file.parent)
        if not _is_free(file):
            raise SpikewrightError(
                f"{file} was not written by an export, or has been edited since; "
                "move it away, or choose another folder"
            )


def _is_free(file: Path, text: str = "") -> bool:
    """Whether writing `text` there loses nothing."""
    if any(each.is_file() for each in file.parents):
        return False
    if not (file.exists() or file.is_symlink()):
        return True
    content = _content(file)
    if file.suffix == ".json":  # It has no comments, and so no seal.
        return content == text.encode()
    return content == _sealed(file, content.partition(b"\n")[2])


def _is_sealed(file: Path) -> bool:
    """Whether an export wrote it, even if it has been edited since."""
    return _content(file).startswith(b"/* Written by Spikewright")


def _content(file: Path) -> bytes:
    return file.read_bytes().replace(b"\r\n", b"\n") if file.is_file() else b""


def _sealed(file: Path, content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()[:16]
    seal = f"Written by Spikewright, and replaced only while unchanged: {digest}"
    return _COMMENTS.get(file.suffix, "# {}\n").format(seal).encode() + content
