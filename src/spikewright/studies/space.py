"""The ranges that tuning searches."""

from typing import Any, Self

from pydantic import model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings
from spikewright.training.experiment import Draft, Experiment, plain, sections


class Dimension(Settings):
    """A range, or a list of values."""

    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    values: list[Any] | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, list):
            return cls(values=plain(given))
        if isinstance(given, tuple) and given[2:] in ((), ("log",)) and len(given) > 1:
            return cls(low=given[0], high=given[1], log=len(given) > 2)
        raise SpikewrightError(
            f'a space takes (low, high), (low, high, "log") or a list, not {given!r}'
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        low, high = self.low, self.high
        rises = low is not None and high is not None and low < high and (low > 0 or not self.log)
        if not (self.values or rises):
            raise SpikewrightError("a range must rise from LOW to HIGH, above 0 if it is log")
        return self

    @property
    def extremes(self) -> list[Any]:
        return self.values or [self.low, self.high]

    def holding(self, value: Any) -> Self:
        if self.low is None or self.high is None:
            return self.model_copy(update={"values": list(dict.fromkeys([*self.extremes, value]))})
        return self.model_copy(update={"low": min(self.low, value), "high": max(self.high, value)})

    def suited(self, key: str, experiment: Experiment) -> Self:
        """0..1 is a range of fractions, unless the setting is a count."""
        ((section, table),) = sections({key: None}).items()
        fields = getattr(type(getattr(experiment, section, None)), "model_fields", {})
        field = fields.get(next(iter(table or ()), None))
        if self.low is None or self.high is None or field is None:
            return self
        kind = float if "float" in str(field.annotation) else round
        return self.model_copy(update={"low": kind(self.low), "high": kind(self.high)})


def usual_space(experiment: Experiment, draft: Draft) -> dict[str, Dimension]:
    """The method's, without the settings that the user has fixed."""
    ranges, fixed = experiment.method.ranges(), draft.get("method", {})
    space = {key: Dimension.of(span) for key, span in ranges.items() if key not in fixed}
    if not space:
        raise SpikewrightError("no setting that is usually tuned is left open here; give a --space")
    if experiment.preset:  # A paper's ranges stand as they are.
        return space
    return {key: each.holding(getattr(experiment.method, key)) for key, each in space.items()}
