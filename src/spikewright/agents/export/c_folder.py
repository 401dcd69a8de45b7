"""The files of a C export: making them, checking them, and writing them over none but our own."""

import copy
import hashlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.agents.activity import task_of
from spikewright.agents.agent import Agent
from spikewright.agents.export import c_check, calibration
from spikewright.agents.export.c_host import Compiled
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_source import Program
from spikewright.agents.export.options import Options
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.source import Factory

_EXAMPLES = "main.c", "self_test.c"
_VECTORS, _VECTOR_ENTRIES = 100, 2**18


def write_c(
    agent: Agent, folder: Path, options: Options, env: str | Factory | None
) -> dict[str, Any]:
    prefix = options.prefix
    names = f"{prefix}.h", f"{prefix}.c", *(f"examples/{prefix}_{each}" for each in _EXAMPLES)
    files, figures = [folder / name for name in names], dict[str, Any]()
    storage.require_folder(files[-1].parent)
    for file in files:
        _require_ours(file)
    player: Any
    if options.integer:
        with task_of(agent, env, threads=1) as task:
            observations, peaks = calibration.calibrate(agent, task)
            interface = Interface(agent, observations, integer=True)
            program = Program(agent, interface, prefix, peaks)
            player = Compiled(program, interface, prefix)
            figures = task.compare(copy.copy(agent), player, options.episodes)
        if not options.accept_loss:
            c_check.require_small_loss(figures, options.max_loss)
    else:
        observations = _observations(agent, env)
        interface, player = Interface(agent, observations), copy.copy(agent)
        program = Program(agent, interface, prefix)
    if interface.offset.any():
        warnings.warn(
            f"entries {np.flatnonzero(interface.offset).tolist()} lie too far from "
            f"zero for 32 bits; take {prefix}_observation_offset off each, as the example does",
            stacklevel=1,
        )
    if (step := interface.coarse_step) is not None:
        warnings.warn(
            f"the target lies so far from zero that the C gives it in steps of {step:.3g}; "
            "take its usual value off it, and train again",
            stacklevel=1,
        )
    vectors = _vectors(player, interface, observations)
    texts = program.header, program.source, *(program.render(each, **vectors) for each in _EXAMPLES)
    files[-1].parent.mkdir(parents=True, exist_ok=True)
    for file, text in zip(files, texts, strict=True):
        storage.write_atomically(file, _seal(text.encode()) + text.encode())
    return figures | {"files": list(map(str, files))}


def _observations(agent: Agent, env: str | Factory | None) -> list[Any]:
    """For the self-test. The floating-point C can do without real ones."""
    try:
        with task_of(agent, env, threads=1) as task:
            return task.watch(agent.population, 1, _VECTORS)[0][1]
    except SpikewrightError as error:
        if env is not None:
            raise
        warnings.warn(f"the self-test has random observations, since {error}", stacklevel=1)
        interface, rng = Interface(agent), np.random.default_rng(0)
        return [interface.invented(rng) for _ in range(_VECTORS)]


def _vectors(player: Any, interface: Interface, observations: list[Any]) -> dict[str, Any]:
    chosen = observations[: min(_VECTORS, max(6, _VECTOR_ENTRIES // interface.size))]
    entries = np.nan_to_num([interface.entries(each) for each in chosen])
    player.reset(0)
    if interface.is_integer:
        actions = [(player.act(each), player.raw_action.copy())[1] for each in chosen]
    else:  # A table's float64 is rounded on its way into the C.
        actions = [np.ravel(player.act(interface.rebuilt(each))) for each in entries]
    return {"entries": entries, "actions": np.array(actions)}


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
