"""A scikit-learn classifier and a regressor, for rows and for recordings."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError, import_extra

import_extra("sklearn", "tables")

from joblib import effective_n_jobs
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from spikewright.model.decoders import Decoder
from spikewright.model.encoders import Encoder
from spikewright.model.neurons import Neuron
from spikewright.model.schema import Table
from spikewright.tasks.samples import Rows, Samples, are_recordings, lengths_of
from spikewright.tasks.tables.dataset import Dataset
from spikewright.tasks.tables.features import Reading, require_few
from spikewright.tasks.tables.labels import Targets
from spikewright.tasks.tables.sheet import Sheet, from_frame, is_missing
from spikewright.training.experiment import Draft, revise
from spikewright.training.methods import Method
from spikewright.training.train import fit

Choice = str | Mapping[str, Any] | None

_NUMBERS = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "accept_sparse": "csr"}


class _SpikingEstimator(BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Cases with one value in `groups` are all trained on, or all kept for validation."""
        rows: Sheet | Samples
        per_sample = False
        if are_recordings(X):
            rows = Samples.of_arrays(X)
            assert rows.lengths is not None
            y, per_sample = _for_each_sample(y, X, rows.lengths)
            validate_data(self, rows.features, skip_check_array=True)
        elif _is_numeric(X):
            X, y = validate_data(self, X, y, **_NUMBERS)
            rows = Samples(_dense(X))
        else:
            rows = from_frame(X)
            validate_data(self, X, skip_check_array=True)
            _, y = check_X_y(np.zeros((len(rows), 1)), y)
        targets = self._targets(y)
        names = list(
            getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        )

        def dataset(options: Table, seed: int) -> Dataset:
            return Dataset.given(rows, names, targets, options, seed, groups, per_sample)

        self.agent_ = fit(
            self._draft(),
            dataset,
            effective_n_jobs(self.n_jobs),
        )
        self._by_name = isinstance(rows, Sheet)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "agent_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _targets(self, y: NDArray[Any]) -> Targets:
        raise NotImplementedError

    def _draft(self) -> Draft:
        draft = {"seed": int(check_random_state(self.random_state).randint(2**31))}
        draft = revise(draft, self._given("neuron", "encoder", "decoder", "preset", "method"))
        sizes = self._given("population", "generations", "window", "hidden")
        # A fold of a cross-validation may well have only gaps or new categories in a column.
        table = self._given("validation_share", "balance") | {"accept_unknown": True}
        return revise(draft, {"method": sizes, "table": table})

    def _given(self, *names: str) -> dict[str, Any]:
        own = {name: getattr(self, name, None) for name in names}
        return {name: value for name, value in own.items() if value is not None}

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        if self.agent_.schema.has_recordings:
            return X
        columns = self.agent_.schema.columns
        if self._by_name and hasattr(X, "columns"):
            X = validate_data(self, X, reset=False, skip_check_array=True)
            gaps = list(map(is_missing, from_frame(X).columns))
        elif any(column.categories for column in columns):
            raise SpikewrightError("it was fitted to a data frame with categories; give it one too")
        else:
            X = _dense(validate_data(self, X, reset=False, **_NUMBERS))
            gaps = list(np.isnan(X.T))
        for column, own in zip(columns, gaps, strict=True):
            # One row may be a fold that holds the table's only gap.
            if len(own) > 1 and own.all() and not column.expects_gaps(len(own)):
                raise SpikewrightError(
                    f"the column {column.name!r} is empty throughout; fill it in, or fit without it"
                )
        return X

    def _score(self, metric: Callable[..., float], X: Any, y: Any, weights: Any) -> float:
        predicted = self.predict(X)
        if self.agent_.schema.per_sample:
            lengths = lengths_of(X)
            y, predicted = _for_each_sample(y, X, lengths)[0], np.concatenate(predicted)
            weights = None if weights is None else np.repeat(weights, lengths)
        return float(metric(y, predicted, sample_weight=weights))

    def _by_case(self, answers: NDArray[Any], X: Any) -> Any:
        """With a target for each sample, [case, time, ...], or a list where lengths differ."""
        if not self.agent_.schema.per_sample or not are_recordings(X):
            return answers
        lengths = lengths_of(X)
        own = np.split(answers, np.cumsum(lengths)[:-1])
        return own if np.ptp(lengths) else np.array(own)


class SpikingClassifier(ClassifierMixin, _SpikingEstimator):  # type: ignore[misc]
    """A spiking network that classifies rows or recordings.

    `X` is rows, [case, channel, time], or a list of [channel, time]. It needs no scaling, and may
    have NaN or be sparse. A data frame may have columns of text or categories. For recordings, `y`
    has a label for each, or a sequence with one for each sample.

    A parameter that is None has the preset's value, or the default. `method` is a name, an object
    or a dict of settings. Without one, `population`, `generations` and, on rows, `hidden` imply
    NEAT.

    After `fit`, `agent_` is the `Agent`, which can be saved, inspected and exported.
    """

    def __init__(
        self,
        neuron: Neuron | Choice = None,
        *,
        encoder: Encoder | Choice = None,
        decoder: Decoder | Choice = None,
        preset: str | None = None,
        population: int | None = None,
        generations: int | None = None,
        window: int | None = None,
        hidden: int | None = None,
        method: Method | Choice = None,
        validation_share: float | None = None,
        balance: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.neuron, self.encoder, self.decoder, self.preset = neuron, encoder, decoder, preset
        self.population, self.generations = population, generations
        self.window, self.hidden, self.method = window, hidden, method
        self.validation_share, self.balance = validation_share, balance
        self.random_state, self.n_jobs = random_state, n_jobs

    def predict(self, X: Any) -> Any:
        rows = self._rows(X)
        return self._by_case(self.classes_[self.agent_.classify(rows)], rows)

    def predict_proba(self, X: Any) -> Any:
        """These follow the classes' real frequencies, while `predict` favours rare classes."""
        rows = self._rows(X)
        return self._by_case(self.agent_.predict_proba(rows), rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. With a label for each sample, it is that of all samples together."""
        return self._score(accuracy_score, X, y, sample_weight)

    def _targets(self, y: NDArray[Any]) -> Targets:
        check_classification_targets(y)
        labels, classes = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise SpikewrightError("y has only one class; a classifier needs two or more")
        self.classes_ = labels
        return Targets(classes, tuple(map(str, labels)))


class SpikingRegressor(RegressorMixin, _SpikingEstimator):  # type: ignore[misc]
    """A spiking network that predicts a number. All else is as for `SpikingClassifier`."""

    def __init__(
        self,
        neuron: Neuron | Choice = None,
        *,
        encoder: Encoder | Choice = None,
        window: int | None = None,
        hidden: int | None = None,
        method: Method | Choice = None,
        validation_share: float | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.neuron, self.encoder = neuron, encoder
        self.window, self.hidden, self.method = window, hidden, method
        self.validation_share = validation_share
        self.random_state, self.n_jobs = random_state, n_jobs

    def predict(self, X: Any) -> Any:
        rows = self._rows(X)
        return self._by_case(self.agent_.predict(rows), rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². With a number for each sample, it is that of all samples together."""
        return self._score(r2_score, X, y, sample_weight)

    def _targets(self, y: NDArray[Any]) -> Targets:
        values = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        return Targets(np.zeros(len(values), np.intp), number=Reading("target", values))


def _for_each_sample(y: Any, X: Any, lengths: Rows) -> tuple[NDArray[Any], bool]:
    """The targets of the recordings' samples, end to end, and whether each had its own."""
    if not hasattr(y, "__len__") or len(y) != len(lengths):
        raise SpikewrightError(f"X has {len(lengths):,} recordings; give y an entry for each")
    own = list(map(np.ravel, np.asarray(y) if hasattr(y, "iloc") else y))
    if per_sample := any(len(each) != 1 for each in own):
        for number, (each, recording, length) in enumerate(zip(own, X, lengths, strict=True)):
            if len(each) not in (length, np.shape(recording)[1]):  # With or without its padding.
                raise SpikewrightError(
                    f"recording {number} has {length:,} samples and {len(each):,} targets; "
                    "give every recording one target, or one for each sample"
                )
    own = [np.resize(each, length) for each, length in zip(own, lengths, strict=True)]
    for number, each in enumerate(own):
        if (each != each).any():
            raise SpikewrightError(f"recording {number} has a target that is NaN; leave it out")
    return np.concatenate(own), per_sample


def _dense(X: Any) -> NDArray[np.float64]:
    require_few(X.shape[1], "X")  # Before a wide sparse one is filled in.
    return np.asarray(X.toarray() if issparse(X) else X)


def _is_numeric(X: Any) -> bool:
    """Whether scikit-learn's own conversion does for it."""
    dtypes = getattr(X, "dtypes", [None]) if hasattr(X, "columns") else []
    return {getattr(each, "kind", None) for each in dtypes} <= set("biuf")
