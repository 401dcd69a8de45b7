"""An experiment: a task, a neuron, a coding, a method and a seed. It round-trips through TOML."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tomli_w
from pydantic import BeforeValidator

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError, unknown
from spikewright.core.seeds import Seed
from spikewright.core.settings import Named
from spikewright.core.storage import MAX_DEPTH, require_shallow
from spikewright.model.decoders import Decoder
from spikewright.model.design import AnyDecoder, AnyEncoder, AnyNeuron, Design
from spikewright.model.encoders import Encoder, SignedPair
from spikewright.model.neurons import Izhikevich, Neuron
from spikewright.model.schema import Table
from spikewright.model.spaces import Actions, Observations
from spikewright.tasks.source import Source
from spikewright.training.methods import NEAT, Method

MAX_CHARACTERS = 2_000_000
# The parser's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)

Draft = dict[str, Any]
"""What the user chose, in the shape of an experiment file, before defaults fill the rest."""

FAMILIES: dict[str, type[Named]] = {
    "neuron": Neuron,
    "encoder": Encoder,
    "decoder": Decoder,
    "method": Method,
}
SECTIONS = (*FAMILIES, "env", "table")


class Experiment(Source):
    seed: Seed = 0
    preset: str | None = None
    """Supplies the settings that are not given."""
    init: str | None = None
    """The file or the run folder of an agent to start from."""
    neuron: AnyNeuron = Izhikevich()
    encoder: AnyEncoder = SignedPair()
    decoder: AnyDecoder | None = None
    """By default, whichever suits the actions."""
    method: Annotated[Method, BeforeValidator(Method.resolve)] = NEAT()

    @property
    def source(self) -> Source:
        return Source.within(self.describe())

    def design(
        self, observations: Observations, actions: Actions, init: Agent | None = None
    ) -> Design:
        decoder = self.decoder or Decoder.resolve(
            self.method.defaults(observations, actions)["decoder"]
        )
        if init:
            return self.method.design_from(init, self.neuron, self.encoder, decoder)
        return self.method.design(observations, actions, self.neuron, self.encoder, decoder)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.describe())


def read_draft(path: Path) -> Draft:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is larger than {MAX_CHARACTERS:,} characters")
        if _DEEP_KEY.search(text):
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        require_shallow(draft := tomllib.loads(text))
        return revise({}, draft)
    except UnicodeError:
        raise SpikewrightError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        raise SpikewrightError(f"cannot read the experiment {path}: {error}") from None


def revise(draft: Draft, changes: Mapping[str, Any]) -> Draft:
    """`draft` with `changes` on top. Another neuron, say, drops the parameters of the first."""
    revised = dict(draft)
    for key, change in changes.items():
        if change is None:
            continue
        if key in FAMILIES:
            old, new = revised.get(key, {}), _as_table(FAMILIES[key], change)
            same = "name" not in old or old["name"] == new.get("name", old["name"])
            revised[key] = {**old, **new} if same else new
        elif key in ("env", "table"):
            if isinstance(change, Table):
                change = change.model_dump(exclude_unset=True)
            if not isinstance(change, Mapping):
                raise SpikewrightError(f"{key} must be a table of settings, as in {key}.KEY=VALUE")
            if not change and key == "table":
                continue
            revised[key] = {**draft.get(key, {}), **change}
        else:
            revised[key] = change
    return revised


def setting_name(key: str) -> str:
    """One spelling for KEY or SECTION.KEY. The method's settings need no section."""
    section, _, field = str(key).strip().rpartition(".")
    if section and section not in SECTIONS:
        raise unknown("section", section, SECTIONS)
    # An environment's arguments are its own; ours may be spelt like command-line options.
    field = field if section == "env" else field.lower().replace("-", "_")
    return field if section in ("", "method") else f"{section}.{field}"


def sections(settings: Mapping[str, Any]) -> Draft:
    """Values under KEY or SECTION.KEY, in the shape of a draft."""
    changes: Draft = {}
    for key, value in settings.items():
        section, _, field = setting_name(key).rpartition(".")
        if not section and field in Experiment.model_fields:
            changes[field] = value
        else:
            changes.setdefault(section or "method", {})[field] = value
    return changes


def assign(draft: Draft, settings: Mapping[str, Any]) -> Draft:
    """`revise`, from KEY or SECTION.KEY. A whole neuron, say, comes before its parameters."""
    for key in sorted(settings, key=lambda key: key not in Experiment.model_fields):
        draft = revise(draft, sections({key: settings[key]}))
    return draft


def plain(value: Any) -> Any:
    """As JSON gives it back."""
    if isinstance(value, Named):
        return plain(_as_table(type(value), value))
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return list(map(plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def check_placement(draft: Draft, method: type[Method]) -> None:
    """Point a setting that stands in the wrong table to the right one."""
    fields = {
        section: {key for kind in family.kinds().values() for key in kind.model_fields}
        for section, family in FAMILIES.items()
    }
    fields["table"] = set(Table.model_fields)
    strays = set(draft) - set(Experiment.model_fields)
    strays.update(*(set(draft.get(section, ())) - own for section, own in fields.items()))
    for section, own in fields.items():
        for key in sorted(strays & own):
            raise SpikewrightError(
                f"{key!r} is a setting of the {section}; "
                f"use --set {section}.{key}=..., or put it under [{section}] in a file"
            )
    for key in sorted(set(draft.get("method", ())) - set(method.model_fields)):
        for name, other in Method.kinds().items():
            if key in other.model_fields:
                raise SpikewrightError(
                    f"{key!r} is a setting of {name}, and the method is {method.name}; "
                    f"add --method {name}, or leave it out"
                )


def _as_table(family: type[Named], choice: object) -> dict[str, Any]:
    """A name, an object or a table, as a table of only what was chosen."""
    if isinstance(choice, family):
        name = choice.describe()["name"]
        choice = {"name": name, **{key: getattr(choice, key) for key in choice.model_fields_set}}
    table = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    if "name" in table:
        table["name"] = family.kind(table["name"]).name
    if issubclass(family, Decoder):
        table.pop("calibration", None)  # A trained agent's does not hold for the next one.
    return table
