"""Optuna's TPE, asked so that a trial depends only on its number and on the trials before it."""

import bisect
from typing import Any

import optuna
from optuna import distributions

from spikewright.core.seeds import stream
from spikewright.studies.space import Dimension

# TPE's cost grows with what it is shown, so beyond this it sees only the best and the latest.
_BEST, _LATEST = 50, 200


class Search:
    def __init__(
        self, space: dict[str, Dimension], seed: int, first: dict[str, Any] | None = None
    ) -> None:
        self._space, self._seed, self._first = space, seed, first
        self._distributions = {key: _distribution(each) for key, each in space.items()}
        self._told: list[tuple[dict[str, Any], float]] = []
        self._best: list[tuple[float, int]] = []

    def tell(self, settings: dict[str, Any], score: float) -> None:
        bisect.insort(self._best, (-score, len(self._told)))
        del self._best[_BEST:]
        self._told.append((settings, score))

    def ask(self, number: int) -> dict[str, Any]:
        if self._first and not number:
            return self._first
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = int(stream(self._seed, "tuning", number).integers(2**32))
        sampler = optuna.samplers.TPESampler(seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        shown = {place for _, place in self._best} | set(range(len(self._told))[-_LATEST:])
        study.add_trials(self._trial(*self._told[place]) for place in sorted(shown))
        drawn = study.ask(self._distributions).params
        return {
            key: each.values[drawn[key]] if each.values else drawn[key]
            for key, each in self._space.items()
        }

    def _trial(self, settings: dict[str, Any], score: float) -> optuna.trial.FrozenTrial:
        params = {
            key: each.values.index(settings[key]) if each.values else settings[key]
            for key, each in self._space.items()
        }
        return optuna.trial.create_trial(
            params=params, distributions=self._distributions, value=score
        )


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if dimension.values:  # By place, since a value may be a list or a table.
        return distributions.CategoricalDistribution(range(len(dimension.values)))
    low, high = dimension.extremes
    is_whole = type(low) is type(high) is int
    kind = distributions.IntDistribution if is_whole else distributions.FloatDistribution
    return kind(low, high, log=dimension.log)
