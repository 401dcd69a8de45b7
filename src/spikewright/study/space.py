"""The ranges that tuning searches."""

from typing import Any, Self

from pydantic import model_validator

from spikewright.errors import SpikewrightError
from spikewright.experiment import Draft, Experiment, plain, sections
from spikewright.methods import NEAT
from spikewright.settings import Settings

# Table 1 of the evolution paper, with the large networks' ranges as its authors searched them.
_NEAT = {
    "survival": (0.4, 0.6),
    "compatibility_threshold": (2.0, 4.0),
    "mutation_only": (0.15, 0.35),
    "mutate_weights": (0.7, 0.9),
    "add_neuron": (0.02, 0.04),
    "add_connection": (0.01, 0.05),
    "add_neuron_large": (0.02, 0.4),
    "add_connection_large": (0.05, 0.2),
    "excess_coefficient": (0.5, 1.5),
    "disjoint_coefficient": (0.5, 1.5),
    "weight_coefficient": (0.3, 0.5),
}
_DISTANCES = (
    "compatibility_threshold",
    "excess_coefficient",
    "disjoint_coefficient",
    "weight_coefficient",
)
_GAUSSIAN = {"weight_step": (0.15, 1.5, "log"), "coherence": (0.0, 0.9), "hidden": (0, 12)}
_DQN = {
    "learning_rate": (3e-5, 3e-3, "log"),
    "n_step": (1, 8),
    "target_every": (100, 10_000, "log"),
    "gamma": [0.98, 0.99, 0.995],
    "advantage_learning": (0.0, 0.9),
    "final_epsilon": (0.01, 0.2, "log"),
    "exploration": (0.05, 0.5),
}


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
        if not self.values and (
            low is None or high is None or low >= high or (self.log and low <= 0)
        ):
            raise SpikewrightError("a range must rise from LOW to HIGH, above 0 if it is log")
        return self

    @property
    def extremes(self) -> list[Any]:
        return self.values or [self.low, self.high]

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
    method = experiment.method
    ranges = _neat_ranges(method) if isinstance(method, NEAT) else _DQN
    space = {k: Dimension.of(v) for k, v in ranges.items() if k not in draft.get("method", {})}
    if not space:
        raise SpikewrightError("every setting that is usually tuned is fixed here; give a --space")
    return space


def _neat_ranges(method: NEAT) -> dict[str, Any]:
    # Species that are at their limit found no new one, whatever their distances.
    idle = _DISTANCES if method.species else ()
    ranges = {name: span for name, span in _NEAT.items() if name not in idle}
    return ranges | (_GAUSSIAN if method.search == "distribution" else {})
