"""Frozen, validated settings: the base of every neuron, coding, method and experiment."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, get_args

import pydantic

from spikewright.core.errors import SpikewrightError, unknown

_NONE = "none"  # TOML has no null.


class Settings(pydantic.BaseModel):
    """Named values that are checked once, on construction, and never change."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        fields = type(self).model_fields
        for key, value in values.items():
            if key not in fields:
                raise unknown(f"{type(self).__name__} setting", key, fields)
            if isinstance(value, bool) and fields[key].annotation is not bool:
                raise SpikewrightError(f"{type(self).__name__} setting {key!r} is not a switch")
            if fields[key].default is None and isinstance(value, str) and value.lower() == _NONE:
                values[key] = None
            elif isinstance(value, str) and value.lower() in get_args(fields[key].annotation):
                values[key] = value.lower()
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise SpikewrightError(_first_problem(error)) from None

    def describe(self) -> dict[str, Any]:
        """Plain data, fit for TOML or JSON, from which the constructor rebuilds these settings."""
        values = {key: getattr(self, key) for key in type(self).model_fields}
        return {
            key: _NONE if value is None else _plain(value)
            for key, value in values.items()
            if value is not None or key in self.model_fields_set
        }


class Named(Settings):
    """Settings that can be asked for by name, such as a neuron or an encoder."""

    family: ClassVar[str]
    name: ClassVar[str]
    _latest: ClassVar[dict[tuple[str, str], type[Any]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" in vars(cls):
            cls.register()

    @classmethod
    def register(cls) -> None:
        """Make the name lead to this class."""
        cls._latest[cls.family, cls.name] = cls

    @classmethod
    def all_kinds(cls) -> list[type[Any]]:
        """Of every family."""
        return list(cls._latest.values())

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        """Every subclass that has been imported and has a name of its own."""
        return {name: kind for (_, name), kind in cls._latest.items() if issubclass(kind, cls)}

    @classmethod
    def kind(cls, name: object) -> type[Self]:
        kinds = cls.kinds()
        if not isinstance(name, str) or name.lower() not in kinds:
            error = unknown(cls.family, name, kinds)
            raise SpikewrightError(f"{error} (for one of your own, --import its module)")
        return kinds[name.lower()]

    @classmethod
    def resolve(cls, choice: object) -> Self:
        """Accept an instance, a name, or a table of `name` and parameters."""
        if isinstance(choice, cls):
            return choice
        values = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
        return cls.kind(values.pop("name", None))(**values)

    @classmethod
    def _lacks(cls, member: str) -> SpikewrightError:
        return SpikewrightError(f"the {cls.family} {cls.__name__} must define `{member}`")

    def describe(self) -> dict[str, Any]:
        # A file holds only the name, which must lead back to this class and no other.
        if self.kinds().get(getattr(self, "name", "").lower()) is not type(self):
            raise SpikewrightError(
                f"{type(self).__name__} needs a lower-case name that no later class has taken; "
                "give the class its own `name = '...'`"
            )
        return {"name": self.name, **super().describe()}


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.describe()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value


def _first_problem(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    field = problem["loc"][0] if problem["loc"] else error.title
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        return f"{error.title} needs the setting {field!r}"
    reason = problem["msg"].replace("Input should", "it should", 1)
    return f"{error.title} setting {field!r} cannot be {problem['input']!r:.60}: {reason}"
