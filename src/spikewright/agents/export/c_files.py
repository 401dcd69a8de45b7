"""The C of an agent, checked beside the original, with its examples."""

import copy
import warnings
from typing import Any

import numpy as np

from spikewright.agents.activity import task_of
from spikewright.agents.agent import Agent
from spikewright.agents.export import c_check, calibration
from spikewright.agents.export.c_host import Compiled
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_source import Program
from spikewright.agents.export.options import Options
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.source import Factory

_EXAMPLES = "main.c", "self_test.c"
_VECTORS, _VECTOR_ENTRIES = 100, 2**18


def generate(
    agent: Agent, options: Options, env: str | Factory | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """The text of each file, by its path in a plain export, and the figures to report."""
    prefix, figures = options.prefix, dict[str, Any]()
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
    examples = {f"examples/{prefix}_{each}": program.render(each, **vectors) for each in _EXAMPLES}
    return {f"{prefix}.h": program.header, f"{prefix}.c": program.source, **examples}, figures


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
