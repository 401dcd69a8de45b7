"""The folder of a C export, which is written over no file but our own."""

import hashlib
from pathlib import Path
from typing import Any

from spikewright.agents.agent import Agent
from spikewright.agents.export.c_files import generate
from spikewright.agents.export.options import Options
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.source import Factory


def write_c(
    agent: Agent, folder: Path, options: Options, env: str | Factory | None
) -> dict[str, Any]:
    storage.require_folder(folder / "examples")
    texts, figures = generate(agent, options, env)
    files = {folder / name: text.encode() for name, text in texts.items()}
    for file in files:
        _require_ours(file)
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        storage.write_atomically(file, _seal(content) + content)
    return figures | {"files": list(map(str, files))}


def _seal(content: bytes) -> bytes:
    digest = hashlib.sha256(content).hexdigest()[:16]
    return f"/* Written by Spikewright, and replaced only while unchanged: {digest} */\n".encode()


def _require_ours(file: Path) -> None:
    if file.exists() or file.is_symlink():
        first, _, rest = (
            (file.read_bytes() if file.is_file() else b"").replace(b"\r\n", b"\n").partition(b"\n")
        )
        if first + b"\n" != _seal(rest):
            raise SpikewrightError(
                f"{file} was not written by an export, or has been edited since; "
                "move it away, or choose another folder"
            )
