"""Reading the options that take KEY=VALUE."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

from spikewright.core.errors import SpikewrightError

_WORDS = {"true": True, "false": False}


def settings(assignments: list[str] | None) -> dict[str, dict[str, Any]]:
    """`--set`, as a table for each section. A key with no section belongs to the method."""
    from spikewright.training.experiment import SECTIONS, Experiment, sections

    given = flat(assignments)
    for key in given.keys() & Experiment.model_fields.keys():
        raise SpikewrightError(f"{key} is not a setting of the method; use --{key} {given[key]}")
    return {section: {} for section in SECTIONS} | sections(given)


def flat(assignments: list[str] | None) -> dict[str, Any]:
    return _read(assignments, "--set", "population=200", _value)


def graph(assignments: list[str] | None) -> dict[str, Any]:
    from spikewright.agents.importing.nir_neurons import GraphOptions

    given = _read(assignments, "--graph", "reset=subtract", _value)
    GraphOptions(**given)  # So that no key is taken for another of `load`'s arguments.
    return given


def variations(assignments: list[str] | None) -> dict[str, list[Any]]:
    return _read(assignments, "--vary", "neuron=cuba-lif,izhikevich", _values, once=True)


def space(assignments: list[str] | None) -> dict[str, Any]:
    return _read(assignments, "--space", "survival=0.2..0.6", _range, once=True)


def baseline(assignment: str | None) -> dict[str, Any]:
    return _read([assignment] if assignment else [], "--baseline", "neuron=lif", _value)


def _read(
    assignments: list[str] | None,
    option: str,
    example: str,
    parse: Callable[[str], Any],
    once: bool = False,
) -> dict[str, Any]:
    given = {}
    for assignment in assignments or []:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key or (once and not text):
            raise SpikewrightError(f"{option} takes KEY=VALUE, as in {example}, not {assignment!r}")
        if once and key in given:
            raise SpikewrightError(f"{option} names {key} twice; give all its values at once")
        given[key] = parse(text)
    return given


def _range(text: str) -> Any:
    if not (match := re.fullmatch(r"(.+?)\.\.(.+?)(:log)?", text)):
        return _values(text)
    return _value(match[1].strip()), _value(match[2].strip()), *["log"] * bool(match[3])


def _values(text: str) -> list[Any]:
    """Split at the commas that no bracket or quote encloses."""
    pieces, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|.", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return [_value(piece.strip()) for piece in pieces if piece.strip()]


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        pass
    try:
        return float(text)  # TOML has no ".5" and no "5.".
    except ValueError:
        return _WORDS.get(text.lower(), text)
