"""The C of an agent, checked beside the original, with its examples."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from spikewright.agents.activity import task_of
from spikewright.agents.agent import Agent
from spikewright.agents.export import c_check, calibration
from spikewright.agents.export.c_host import Compiled
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_source import Program
from spikewright.agents.export.c_text import width
from spikewright.agents.export.generator.decision import is_unrolled
from spikewright.agents.export.options import Options
from spikewright.agents.export.rounding import tuned_for_bytes
from spikewright.core.errors import SpikewrightError
from spikewright.tasks.source import Factory

_EXAMPLES = "main.c", "self_test.c"
_MOST_VECTORS, _FEWEST_VECTORS = 100, 6
_VECTOR_BYTES = 2**13  # Which an Uno can spare.
_LOSS_FOR_8_BITS = 0.01


def generate(
    agent: Agent, options: Options, env: str | Factory | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """The text of each file, by its path in a plain export, and the figures to report."""
    prefix, figures = options.prefix, dict[str, Any]()
    player: Any
    if options.integer:
        with task_of(agent, env, threads=1) as task:
            seen = calibration.calibrate(agent, task)
            observations = seen.observations
            interface = Interface(agent, observations, integer=True)
            for form, bits in _forms(agent, seen, options.weight_bits):
                program = Program(form, interface, prefix, seen.ranges(bits))
                player = Compiled(program, interface, prefix)
                figures = task.compare(copy.copy(agent), player, options.episodes)
                figures["weight_bits"] = bits
                figures |= {} if form is agent else {"rounding": "tuned"}
                if c_check.holds(figures, min(options.max_loss, _LOSS_FOR_8_BITS)):
                    break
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
    figures |= program.footprint.summary()
    recorded = vectors(player, interface, observations)
    examples = {f"examples/{prefix}_{each}": program.render(each, **recorded) for each in _EXAMPLES}
    return {f"{prefix}.h": program.header, f"{prefix}.c": program.source, **examples}, figures


def _forms(
    agent: Agent, seen: calibration.Calibration, bits: int | None
) -> Iterator[tuple[Agent, int]]:
    """What to try in integers until the score holds, each with the bits of its weights."""
    if bits != 16:
        yield agent, 8
        if not is_unrolled(agent):  # Otherwise it has no table of bytes.
            yield tuned_for_bytes(agent, seen.watched), 8
    if bits != 8:
        yield agent, 16


def _observations(agent: Agent, env: str | Factory | None) -> list[Any]:
    """For the self-test. The floating-point C can do without real ones."""
    try:
        with task_of(agent, env, threads=1) as task:
            return task.watch(agent.population, 1, _MOST_VECTORS)[0][1]
    except SpikewrightError as error:
        if env is not None:
            raise
        warnings.warn(f"the self-test has random observations, since {error}", stacklevel=1)
        interface, rng = Interface(agent), np.random.default_rng(0)
        return [interface.invented(rng) for _ in range(_MOST_VECTORS)]


def vectors(player: Any, interface: Interface, observations: list[Any]) -> dict[str, Any]:
    """The self-test's observations as the C takes them, and the actions that it must give."""
    size = (interface.size + interface.mask_size) * width(interface.kind)
    size += interface.actions.size * width(interface.action_kind)
    chosen = observations[: np.clip(_VECTOR_BYTES // size, _FEWEST_VECTORS, _MOST_VECTORS)]
    rng, entries, actions = np.random.default_rng(0), [], []
    player.reset(0)
    for observation in chosen:
        masks = [_invented_mask(interface, rng)] if interface.mask_size else []
        entries.append(np.nan_to_num(interface.entries(observation, *masks)))
        if interface.is_integer:
            player.act(observation, *masks)
            actions.append(player.raw_action.copy())
        else:  # A table's float64 is rounded on its way into the C.
            action = player.act(interface.rebuilt(entries[-1][: interface.size]), *masks)
            actions.append(interface.actions.decision_of(action))
    kind = float if interface.action_kind == "float" else np.int64
    return {"entries": np.array(entries), "actions": np.array(actions).astype(kind)}


def _invented_mask(interface: Interface, rng: np.random.Generator) -> Any:
    """A mask changes no spike, so any will do that leaves each entry a choice."""
    draws = [rng.random(count) for count in interface.actions.counts]
    return np.concatenate([each >= min(each.max(), 0.3) for each in draws])
