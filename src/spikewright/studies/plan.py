"""What a study is asked to do: its conditions, its seeds and its tuning."""

import itertools
import json
import math
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.studies.space import Dimension
from spikewright.tasks.paths import without_folders
from spikewright.training.experiment import setting_name

MAX_RUNS = 1_000_000
_REMEMBERED = "in_flight", "threshold", "baseline"  # Unless they are given again.

Slug = Annotated[str, Field(pattern=r"^[0-9][a-z0-9.-]*$")]
Kind = Literal["trial", "seed"]
"""Of a run: one of tuning, or one that is scored."""
Ground = tuple[str, ...]
"""The varied task, preset and init, from which a method follows where none is named."""


class Condition(NamedTuple):
    """One combination of the varied settings."""

    number: int
    values: dict[str, str]
    """Of each varied setting, as a table shows it."""
    chosen: dict[str, Any]
    slug: str

    @property
    def label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.values.items()) or "all runs"

    @property
    def ground(self) -> Ground:
        return tuple(shown(self.chosen.get(key)) for key in ("task", "preset", "init"))

    def name(self, kind: Kind, number: int) -> str:
        """The folder of one of its runs."""
        return f"runs/{self.slug}/{kind}-{number}"


class Plan(Settings):
    base: dict[str, Any]
    vary: dict[str, list[Any]] = Field(default_factory=dict)
    seeds: int = Field(0, ge=0)
    """Runs of each condition, from the experiment's seed up. Tuning alone has none."""
    baseline: dict[str, Any] = Field(default_factory=dict)
    trials: int = Field(0, ge=0)
    space: dict[str, Dimension] | None = None
    in_flight: int | None = Field(None, ge=1)
    threshold: float | None = None
    from_format_1: bool = False
    """Such a study keeps its way of splitting tables, and whole paths in its folders' names."""
    slugs: dict[str, Slug] = Field(default_factory=dict)
    """Once a study has taken further values, the folder of each condition that came before them."""

    @field_validator("vary", "baseline", "space", mode="before")
    @classmethod
    def _name_settings(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        named = {setting_name(key): value for key, value in given.items()}
        if len(named) < len(given):
            raise SpikewrightError("a setting is named twice; give all its values at once")
        return named

    @field_validator("space", mode="before")
    @classmethod
    def _read_ranges(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v if isinstance(v, dict) else Dimension.of(v) for k, v in given.items()} or None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, values in self.vary.items():
            distinct = {_spelling(value).lower() for value in values}
            if not values or len(distinct) < len(values):
                raise SpikewrightError(f"to vary {key}, give it different values, each once")
        if "seed" in self.vary or "seed" in (self.space or ()):
            raise SpikewrightError("the seed is no setting to vary; use --seeds N")
        if both := sorted(self.vary.keys() & (self.space or {}).keys()):
            raise SpikewrightError(f"{both[0]} cannot be both varied and tuned; choose one")
        if self.space and not self.trials:
            raise SpikewrightError("a space is for tuning; add --trials N")
        if "task" in self.baseline:
            raise SpikewrightError(
                "scores on different tasks have no ratio; choose another baseline"
            )
        for key, value in self.baseline.items():
            if len(self.baseline) > 1 or shown(value) not in map(shown, self.vary.get(key, ())):
                raise SpikewrightError(
                    f"the baseline must be one of the varied values, not {key}={shown(value)}"
                )
        if self.runs > MAX_RUNS:
            raise SpikewrightError(f"a study may have up to {MAX_RUNS:,} runs; vary less")
        return self

    @cached_property
    def conditions(self) -> list[Condition]:
        conditions, labels = [], {key: _labels(values) for key, values in self.vary.items()}
        new_numbers = itertools.count(len(self.slugs) + 1)
        for number, own in enumerate(itertools.product(*self.vary.values())):
            chosen = dict(zip(self.vary, own, strict=True))
            values = {key: labels[key][shown(value)] for key, value in chosen.items()}
            name = "-".join(map(shown, own) if self.from_format_1 else values.values())
            words = re.sub(r"[^a-z0-9.]+", "-", name.lower())
            slug = self.slugs.get(_key(chosen)) or f"{next(new_numbers)}-{words[:60]}".strip("-.")
            conditions.append(Condition(number, values, chosen, slug))
        return conditions

    @property
    def seed(self) -> int:
        return int(self.base.get("seed", 0))

    @cached_property
    def schedule(self) -> list[tuple[Kind, int]]:
        """The runs of each condition, in order."""
        trials: list[tuple[Kind, int]] = [("trial", number) for number in range(self.trials)]
        return trials + [("seed", self.seed + number) for number in range(self.seeds)]

    @property
    def runs(self) -> int:
        return math.prod(map(len, self.vary.values())) * (self.seeds + self.trials)

    @property
    def reference(self) -> tuple[str, str] | None:
        """The setting and the value by which scores are normalised."""
        first = {key: values[0] for key, values in self.vary.items() if key != "task"}
        chosen = (self.baseline or first).items()
        return next(((key, _labels(self.vary[key])[shown(value)]) for key, value in chosen), None)

    def continuing(self, earlier: "Plan", folder: Path) -> Self:
        """This plan as the sequel of a folder's. It may add values, seeds, or last trials."""
        left_open = [name for name in _REMEMBERED if getattr(self, name) in (None, {})]
        kept = {name: getattr(earlier, name) for name in (*left_open, "from_format_1", "slugs")}
        if self.vary != earlier.vary:
            kept["slugs"] = {_key(each.chosen): each.slug for each in earlier.conditions}
        ours = self.model_copy(update=kept)
        vars(ours).pop("conditions", None)  # They were cached under other slugs.
        growing = "seeds" if self.seeds and earlier.seeds else "trials"
        for name in ("base", "vary", "seeds", "trials", "space", "in_flight"):
            old, new = getattr(earlier, name), getattr(ours, name)
            if name == "vary":
                fits = [*new] == [*old] and all(_includes(new[key], old[key]) for key in old)
            else:
                fits = new >= old if name == growing else new == old
            if not fits:
                was = earlier.describe().get(name)
                what = "other settings" if name == "base" else f"{name} {was}"
                raise SpikewrightError(
                    f"{folder} holds a different study, with {what:.200}; "
                    "repeat its command, with any further values or seeds, or choose another folder"
                )
        return ours

    def describe(self) -> dict[str, Any]:
        unused = {name for name in ("from_format_1", "slugs") if not getattr(self, name)}
        return self.model_dump(exclude_none=True, exclude=unused)


def _key(chosen: dict[str, Any]) -> str:
    return json.dumps([_spelling(value) for value in chosen.values()])


def _includes(values: list[Any], others: list[Any]) -> bool:
    return {*map(_spelling, values)} >= {*map(_spelling, others)}


def _spelling(value: Any) -> str:
    """One for all the ways to write a value."""
    if isinstance(value, dict):
        value = {key: _spelling(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        value = list(map(_spelling, value))
    return shown(value).removesuffix(".0")


def _labels(values: list[Any]) -> dict[str, str]:
    """For each value as `shown`. A file goes by its name, and a number if that is not enough."""
    whole = list(map(shown, values))
    short = without_folders(whole)
    if len(set(short)) < len(short):
        short = [f"{name} ({number})" for number, name in enumerate(short, 1)]
    return dict(zip(whole, short, strict=True))


def shown(value: Any) -> str:
    if isinstance(value, dict) and "name" in value:
        parameters = ", ".join(f"{k}={shown(v)}" for k, v in value.items() if k != "name")
        return f"{value['name']}({parameters})".removesuffix("()")
    return value if isinstance(value, str) else json.dumps(value)
