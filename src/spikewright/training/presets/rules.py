"""Presets: a paper's settings, as data.

A preset is a list of rules. Each rule whose `when` matches the experiment adds its settings, and
whatever the user chose goes on top.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from spikewright.core.errors import SpikewrightError, unknown
from spikewright.model.encoders import Encoder
from spikewright.model.schema import Table
from spikewright.tasks.task import Task
from spikewright.training.experiment import Draft, Experiment, check_placement, revise
from spikewright.training.methods import DQN, NEAT, Method


def resolve(draft: Draft, task: Task) -> Experiment:
    """Fill in what `draft` leaves open, from its preset and then from the defaults."""
    preset = _preset_of(draft)
    method = method_of(draft, DQN.name if task.observations.picture else NEAT.name)
    check_placement(draft, method)
    supplied = revise(
        {"env": task.implied_arguments}, method.defaults(task.observations, task.actions)
    )
    encoder = Encoder.kind(revise(supplied, draft)["encoder"]["name"])
    supplied = revise(supplied, {"method": method.defaults_with(encoder)})
    if preset:
        if preset["method"] != method.name:
            raise SpikewrightError(
                f"the preset {draft['preset']!r} is for the method {preset['method']}; "
                "leave one of them out"
            )
        if task.kind == "environment" and task.id not in preset.get("environments", [task.id]):
            raise SpikewrightError(
                f"the preset {draft['preset']!r} covers only {', '.join(preset['environments'])} "
                "and tables; leave it out to use the defaults"
            )
        supplied = revise(supplied, preset.get("tables", {}) if task.kind == "table" else {})
        facts = {
            **Experiment(**revise(supplied, draft)).describe(),
            "task": task.id,
            "kind": task.kind,
            "observations": task.observations.kind,
        }
        supplied = revise(
            supplied, {key: facts[key]["name"] for key in ("neuron", "encoder", "decoder")}
        )
        for rule in preset["rule"]:
            if _matches(rule.get("when", {}), facts):
                supplied = revise(supplied, rule | {"when": None})
    return Experiment(**revise(supplied, draft))


def method_of(draft: Draft, usual: str = NEAT.name) -> type[Method]:
    preset = _preset_of(draft)
    return Method.kind(draft.get("method", {}).get("name") or preset.get("method", usual))


def table_options(draft: Draft) -> Table:
    """These are needed before there is a task."""
    preset = _preset_of(draft)
    return Table(**preset.get("tables", {}).get("table", {}) | draft.get("table", {}))


def _preset_of(draft: Draft) -> dict[str, Any]:
    name = str(draft.get("preset", "none"))
    return {} if name.lower() == "none" else _read(name)


@cache
def _read(name: str) -> dict[str, Any]:
    files = {
        file.name.removesuffix(".toml"): file
        for file in resources.files(__package__).iterdir()
        if file.name.endswith(".toml")
    }
    if name.lower() not in files:
        raise unknown("preset", name, files)
    return tomllib.loads(files[name.lower()].read_text(encoding="utf-8"))


def _matches(wanted: Any, facts: Any) -> bool:
    if isinstance(wanted, dict):
        return all(_matches(value, facts.get(key)) for key, value in wanted.items())
    return bool(wanted == facts)
