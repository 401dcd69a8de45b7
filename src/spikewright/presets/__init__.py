"""Presets: a paper's settings, as data.

A preset is a list of rules. Each rule whose `when` matches the experiment adds its settings, and
whatever the user chose goes on top.
"""

import tomllib
from importlib import resources
from typing import Any

from spikewright.errors import SpikewrightError, unknown
from spikewright.experiment import Draft, Experiment, check_placement, default_names, revise
from spikewright.spaces import Actions


def resolve(draft: Draft, actions: Actions, task_id: str) -> Experiment:
    """Fill in what `draft` leaves open, from its preset and then from the defaults."""
    check_placement(draft)
    chosen = revise(default_names(actions), draft)
    plain = Experiment(**chosen)
    if plain.preset is None:
        return plain
    preset = _read(plain.preset)
    supplied = {key: {"name": chosen[key]["name"]} for key in default_names(actions)}
    if task_id not in preset["tasks"]:
        raise SpikewrightError(
            f"the preset {plain.preset!r} covers only {', '.join(preset['tasks'])}; "
            "leave it out to use the defaults"
        )
    facts = {**plain.describe(), "task": task_id}
    for rule in preset["rule"]:
        if _matches(rule.pop("when", {}), facts):
            supplied = revise(supplied, rule)
    return Experiment(**revise(supplied, draft))


def _read(name: object) -> dict[str, Any]:
    files = {
        file.name.removesuffix(".toml"): file
        for file in resources.files(__name__).iterdir()
        if file.name.endswith(".toml")
    }
    if str(name).lower() not in files:
        raise unknown("preset", name, files)
    return tomllib.loads(files[str(name).lower()].read_text(encoding="utf-8"))


def _matches(wanted: Any, facts: Any) -> bool:
    if isinstance(wanted, dict):
        return all(_matches(value, facts.get(key)) for key, value in wanted.items())
    return bool(wanted == facts)
