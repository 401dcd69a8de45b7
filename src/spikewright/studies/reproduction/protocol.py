"""What a reproduction consists of: arms to run, and claims to hold their results against."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Verdict = Literal["holds", "does not hold", "undecided", "not run"]
Row = dict[str, Any]

_LENGTHS = {"steps": 10**6, "generations": 50}  # Of a run under the papers' presets.


class Arm(NamedTuple):
    """One experiment, over several seeds."""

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

    def revised(self, seeds: int | None, trials: int | None, changes: dict[str, Any]) -> "Arm":
        seconds = self.seconds
        for name, usual in _LENGTHS.items():
            if isinstance(changes.get(name), int):
                seconds *= changes[name] / self.settings.get(name, usual)
        return self._replace(
            seeds=seeds or self.seeds,
            trials=self.trials and (trials or self.trials),
            settings=self.settings | changes,
            seconds=seconds,
        )


class Outcome(NamedTuple):
    """An arm's results: a row for each run."""

    arm: Arm
    runs: list[Row]
    trials: list[Row]

    @property
    def runs_left(self) -> int:
        arm, finished = self.arm, len(self.values("score"))
        return 0 if finished >= arm.seeds else arm.seeds - finished + arm.trials - len(self.trials)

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
    """A heading of the results, with a table of arms or of claims, or with a figure."""

    title: str
    text: str
    table: list[list[str]] | None = None
    """Its first row is the header."""
    draw: Callable[[], Any] | None = None


class Protocol(NamedTuple):
    title: str
    arms: list[Arm]
    own_series: str
    """The series that is the paper's protocol, and is run unless others are asked for."""
    sections: Callable[[dict[str, Outcome]], list[Section]]
