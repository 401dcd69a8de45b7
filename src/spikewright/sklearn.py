"""A scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError, import_extra

import_extra("sklearn", "tables")

from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from spikewright.model.decoders import Decoder
from spikewright.model.encoders import Encoder
from spikewright.model.neurons import Neuron
from spikewright.model.schema import Table
from spikewright.tasks.tables.dataset import Dataset
from spikewright.tasks.tables.sheet import from_frame, is_missing
from spikewright.training.experiment import revise
from spikewright.training.methods import NEAT
from spikewright.training.train import fit

Choice = str | Mapping[str, Any] | None

_NUMBERS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class SpikingClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A spiking network, evolved to classify rows.

    A parameter that is None has the preset's value, or the default for tables. `method` holds any
    other setting of NEAT. `X` needs no scaling, and may have NaN. A data frame may have columns of
    text or categories.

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
        method: NEAT | Choice = None,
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

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows with one value in `groups` are all trained on, or all kept for validation."""
        sheet = None if _is_numeric(X) else from_frame(X)
        if sheet is not None:
            validate_data(self, X, skip_check_array=True)
            _, y = check_X_y(np.zeros((len(sheet), 1)), y)
        else:
            X, y = validate_data(self, X, y, **_NUMBERS)
        check_classification_targets(y)
        labels, classes = np.unique(y, return_inverse=True)
        if len(labels) < 2:
            raise SpikewrightError("y has only one class; a classifier needs two or more")
        names = list(
            getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        )

        def dataset(options: Table, seed: int) -> Dataset:
            texts = list(map(str, labels))
            return Dataset.given(sheet or X, names, texts, classes, options, seed, groups)

        draft = {"seed": int(check_random_state(self.random_state).randint(2**31))}
        draft = revise(draft, self._given("neuron", "encoder", "decoder", "preset", "method"))
        sizes = self._given("population", "generations", "window", "hidden")
        # A fold of a cross-validation may well have only gaps or new categories in a column.
        table = self._given("validation_share", "balance") | {"accept_unknown": True}
        draft = revise(draft, {"method": sizes, "table": table})
        self.agent_ = fit(draft, dataset, effective_n_jobs(self.n_jobs))
        self.classes_, self._by_name = labels, sheet is not None
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        rows = self._rows(X)
        return np.asarray(self.classes_[self.agent_.classify(rows)])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """These follow the classes' real frequencies, while `predict` favours rare classes."""
        rows = self._rows(X)
        return self.agent_.predict_proba(rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self, "agent_")
        columns = self.agent_.schema.columns
        if self._by_name and hasattr(X, "columns"):
            X = validate_data(self, X, reset=False, skip_check_array=True)
            gaps = list(map(is_missing, from_frame(X).columns))
        elif any(column.categories for column in columns):
            raise SpikewrightError("it was fitted to a data frame with categories; give it one too")
        else:
            X = validate_data(self, X, reset=False, **_NUMBERS)
            gaps = list(np.isnan(X.T))
        for column, own in zip(columns, gaps, strict=True):
            # One row may be a fold that holds the table's only gap.
            if len(own) > 1 and own.all() and not column.expects_gaps(len(own)):
                raise SpikewrightError(
                    f"the column {column.name!r} is empty throughout; fill it in, or fit without it"
                )
        return X


def _is_numeric(X: Any) -> bool:
    """Whether scikit-learn's own conversion does for it."""
    dtypes = getattr(X, "dtypes", [None]) if hasattr(X, "columns") else []
    return {getattr(each, "kind", None) for each in dtypes} <= set("biuf")
