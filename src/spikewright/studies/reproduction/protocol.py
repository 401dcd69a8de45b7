"""A reproduction's parts: experiments to run, and claims to hold their results against."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

from spikewright.training.experiment import Draft, assign

Verdict = Literal["holds", "does not hold", "undecided", "not run"]
Row = dict[str, Any]

_LENGTHS = {"steps": 10**6, "generations": 50}  # Of a run under the papers' presets.


class PaperExperiment(NamedTuple):
    """One of a paper's experiments, over several seeds."""

    name: str
    """Its folder too. The part before the first slash is its series."""
    task: str
    settings: dict[str, Any]
    """Under the keys of `--vary`."""
    seeds: int
    seconds: float
    """About, for one run on one core of the machine in the benchmarks."""
    trials: int = 0
    published: tuple[float, float] | None = None
    """The paper's mean and deviation."""

    @property
    def draft(self) -> Draft:
        return assign({"task": self.task}, self.settings)

    def revised(self, seeds: int | None, trials: int | None, changes: Row) -> Self:
        seconds = self.seconds
        for name, usual in _LENGTHS.items():
            if isinstance(changes.get(name), int):
                seconds *= changes[name] / self.settings.get(name, usual)
        seeds, trials = seeds or self.seeds, self.trials and (trials or self.trials)
        settings = self.settings | changes
        return self._replace(seeds=seeds, trials=trials, settings=settings, seconds=seconds)


class Outcome(NamedTuple):
    """An experiment's results: a row for each run."""

    experiment: PaperExperiment
    runs: list[Row]
    trials: list[Row]

    @property
    def runs_left(self) -> int:
        seeds_left = self.experiment.seeds - len(self.values("score"))
        return seeds_left + self.experiment.trials - len(self.trials) if seeds_left > 0 else 0

    @property
    def seconds_left(self) -> float:
        return self.runs_left * self.experiment.seconds

    @property
    def failed(self) -> int:
        return sum("error" in run for run in (*self.trials, *self.runs))

    def values(self, name: str) -> list[Any]:
        return [run[name] for run in self.runs if name in run]

    def samples(self, name: str = "score") -> list[Any]:
        """As `values`, but a lone run's score is that of each of its test games."""
        games = self.values("returns")
        return games[0] if name == "score" and len(games) == 1 else self.values(name)


class Finding(NamedTuple):
    claim: str
    theirs: str
    ours: str
    verdict: Verdict


class Section(NamedTuple):
    """A heading of the results, with a table of experiments or of claims, or with a figure."""

    title: str
    text: str
    table: Sequence[Sequence[str]] = ()
    """Its first row is the header."""
    figure: Any = None


class Protocol(NamedTuple):
    title: str
    experiments: list[PaperExperiment]
    own_series: str
    """The series that is the paper's protocol, and is run unless others are asked for."""
    sections: Callable[[dict[str, Outcome]], list[Section]]
