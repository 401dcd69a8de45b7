"""Presets: a paper's settings, as data.

A preset is a list of rules. Each rule whose `when` matches the experiment adds its settings, and
whatever the user chose goes on top. A rule with `for_each` is a table of the paper: it names a list
of `conditions`, and gives each of the method's settings one value for each of them.
"""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from spikewright.core.errors import SpikewrightError, unknown
from spikewright.model.encoders import Encoder
from spikewright.model.schema import EDITION, Table
from spikewright.tasks.source import Source
from spikewright.tasks.task import Task
from spikewright.training.experiment import Draft, Experiment, assign, check_placement, revise
from spikewright.training.methods import NEAT, Method
from spikewright.training.usual_method import usual_method

Rule = dict[str, Any]


def source_of(draft: Draft) -> Source:
    """All that it takes to open the task, so that it need be opened only once."""
    source = Source.within(draft | {"table": None})
    if source.is_table:
        return Source.within(draft | {"table": table_options(draft).describe()})
    implied = {"env": source.implied_arguments()}
    rules = [rule for rule in _preset_of(draft).get("rule", ()) if "env" in rule]
    supplied = _apply(rules, implied, {"env": implied["env"] | source.env})
    return Source.within(draft | {"env": supplied["env"] | source.env})


def table_options(draft: Draft) -> Table:
    if not (method := _method_of(draft, NEAT)).learns_from_rows:
        raise SpikewrightError(
            f"{draft.get('task', 'X')} is a table, which has no actions or rewards for "
            f"{method.name} to learn from; use --method backprop or neat"
        )
    supplied = _preset_of(draft).get("tables", {}).get("table", {})
    options = Table(**supplied | draft.get("table", {}))
    return options.model_copy(update={"edition": options.edition or EDITION})


def resolve(draft: Draft, task: Task) -> Experiment:
    """Fill in what `draft` leaves open, from its preset and then from the defaults."""
    draft = draft | task.source.describe()
    method = method_for(task, draft)
    check_placement(draft, method)
    supplied = revise({}, method.defaults(task.observations, task.actions))
    encoder = Encoder.kind(revise(supplied, draft)["encoder"]["name"])
    supplied = revise(supplied, {"method": method.defaults_with(encoder)})
    supplied = assign(supplied, method.defaults_for(task, draft.get("method", {})))
    if preset := _preset_of(draft):
        if preset["method"] != method.name:
            raise SpikewrightError(
                f"the preset {draft['preset']!r} is for the method {preset['method']}; "
                "leave one of them out"
            )
        if task.kind == "table":
            supplied = revise(supplied, preset.get("tables", {}))
        elif task.id not in preset.get("environments", [task.id]):
            raise SpikewrightError(
                f"the preset {draft['preset']!r} covers only {', '.join(preset['environments'])} "
                "and tables; leave it out to use the defaults"
            )
        facts = Experiment(**revise(supplied, draft)).describe()
        facts |= {"task": task.id, "kind": task.kind, "observations": task.observations.kind}
        names = {key: facts[key]["name"] for key in ("neuron", "encoder", "decoder")}
        supplied = _apply(preset["rule"], revise(supplied, names), facts)
    return Experiment(**revise(supplied, draft))


def _apply(rules: list[Rule], supplied: Draft, facts: dict[str, Any]) -> Draft:
    for rule in rules:
        if _matches(rule.get("when", {}), facts):
            supplied = revise(supplied, rule | {"when": None})
    return supplied


def _matches(wanted: Any, facts: Any) -> bool:
    if isinstance(wanted, dict):
        return all(_matches(value, facts.get(key)) for key, value in wanted.items())
    return bool(wanted == facts)


def method_for(task: Task, draft: Draft, *variations: Draft) -> type[Method]:
    """The one that `draft` names, or else one that suits the task and all these drafts' choices."""
    if "name" in draft.get("method", {}):
        return _method_of(draft, NEAT)
    drafts = draft, *variations
    return _method_of(draft, usual_method(task, drafts, any(map(_preset_of, drafts))))


def _method_of(draft: Draft, usual: type[Method]) -> type[Method]:
    supplied = _preset_of(draft).get("method", usual.name)
    return Method.kind(draft.get("method", {}).get("name") or supplied)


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
    preset = tomllib.loads(files[name.lower()].read_text(encoding="utf-8"))
    return preset | {"rule": [each for rule in preset["rule"] for each in _expand(rule, preset)]}


def _expand(rule: Rule, preset: dict[str, Any]) -> list[Rule]:
    if "for_each" not in rule:
        return [rule]
    conditions, method = preset["conditions"][rule["for_each"]], rule["method"]
    return [
        {"when": rule["when"] | condition, "method": dict(zip(method, values, strict=True))}
        for condition, *values in zip(conditions, *method.values(), strict=True)
    ]
