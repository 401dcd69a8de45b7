"""What a classifier has to beat."""

import warnings

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from spikewright.tasks.tables.dataset import Dataset


def logistic_regression(data: Dataset) -> NDArray[np.intp]:
    """Its classes for the test rows, once fitted to all others."""
    seen = np.concatenate([data.splits.train, data.splits.validation])
    known, unknown = (
        np.nan_to_num(data.features[rows], False, 0, 0, 0) for rows in (seen, data.splits.test)
    )
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression(max_iter=1000))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return np.asarray(model.fit(known, data.classes[seen]).predict(unknown))
