"""`TabularClassifier`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from cbp._tables._labels import MAX_CLASSES
from cbp._tables._target import Target
from cbp._tabular._base import BaseTabular
from cbp._util._arrays import Array


class TabularClassifier(ClassifierMixin, BaseTabular):  # type: ignore[misc]
    """The classifier of `cbp.train`, for raw data frames and for arrays with missing values.

    It needs the `[sklearn]` and `[tables]` extras.

    Parameters
    ----------
    members : int, optional
        The number of networks in the ensemble, or 1 for one plain network. The default is the
        ensemble of `cbp.train`.
    max_iter : int, optional
        The number of epochs of each member, or the maximum iterations of a plain network.
    categorical : sequence of str or int, optional
        Columns to one-hot encode whatever their values, by name or by index from 0.
    random_state : int, numpy.random.RandomState or None, default=0
        An integer is the `seed` of `cbp.train`.
    n_threads : int, optional
        The number of threads, which does not affect the result. The default is all CPUs.

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels.
    model_ : cbp.Model
        The model and its schema, for saving and export.
    notes_ : list of str
        What was excluded or filled, and any suspicious columns.
    n_iter_ : int
        The number of epochs or iterations.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray of str
        The names of the columns, if `X` had string names.
    """

    __module__ = "cbp"  # the name in pickles

    def __init__(
        self,
        *,
        members: int | None = None,
        max_iter: int | None = None,
        categorical: Sequence[str | int] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_threads: int | None = None,
    ) -> None:
        self.members = members
        self.max_iter = max_iter
        self.categorical = categorical
        self.random_state = random_state
        self.n_threads = n_threads

    def predict(self, X: Any) -> Array:
        """Predict each row's class.

        Parameters
        ----------
        X : data frame or array_like of shape (rows, columns)
            The columns of `fit`, in the same order.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        inputs = self._convert_inputs(X)
        return self.model_.predict(inputs, n_threads=self.n_threads)

    def predict_proba(self, X: Any) -> Array:
        """Predict each row's class probabilities.

        Parameters
        ----------
        X : data frame or array_like of shape (rows, columns)
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, classes)
            One column for each of `classes_`.
        """
        inputs = self._convert_inputs(X)
        return self.model_.predict_proba(inputs, n_threads=self.n_threads)

    def _encode_targets(self, y: ArrayLike) -> tuple[Target, Array]:
        labels = column_or_1d(y, warn=True)
        try:
            assert_all_finite(labels, input_name="y")
        except TypeError:  # pandas.NA has no truth value
            raise ValueError("y must have a label in every row, but contains NA") from None
        if labels.dtype == object and any(label is None for label in labels):
            raise ValueError("y must have a label in every row, but contains None")
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        if not 2 <= (class_count := len(self.classes_)) <= MAX_CLASSES:
            raise ValueError(f"y must have 2 to {MAX_CLASSES:,} classes, but has {class_count:,}")
        return Target([], "as specified", self.classes_), indices.astype(np.float64)
