"""`TabularRegressor`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from cbp._estimators._sklearn_private import Interval, StrOptions
from cbp._functions import LOSS_TABLE
from cbp._tables._target import Target
from cbp._tabular._base import BaseTabular
from cbp._util._arrays import Array, require_range

_LOSSES = {name for name, record in LOSS_TABLE.items() if not record.is_classification}
_MAX_TARGET = 1e150  # as in a table: the variance must be finite


class TabularRegressor(RegressorMixin, BaseTabular):  # type: ignore[misc]
    """The regressor of `cbp.train`, for raw data frames and for arrays with missing values.

    It needs the `[sklearn]` and `[tables]` extras.

    Parameters
    ----------
    loss : str, default="squared_error"
        A regression loss of `Network`.
    quantile : float, default=0.5
        The quantile of the `"quantile"` loss.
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

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseTabular._parameter_constraints,
        "loss": [StrOptions(_LOSSES)],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
    }

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        quantile: float = 0.5,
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
        self.loss = loss
        self.quantile = quantile

    def predict(self, X: Any) -> Array:
        """Predict each row's values.

        Parameters
        ----------
        X : data frame or array_like of shape (rows, columns)
            The columns of `fit`, in the same order.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
            A vector for a single output.
        """
        inputs = self._convert_inputs(X)
        return self.model_.predict(inputs, n_threads=self.n_threads)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Predict conformal intervals, from the ensemble's out-of-fold errors.

        Parameters
        ----------
        X : data frame or array_like of shape (rows, columns)
            As for `predict`.
        coverage : float, default=0.9
            The probability that an interval contains the target.

        Returns
        -------
        lower, upper : ndarray
            The bounds, each with the shape of `predict`'s result.

        Raises
        ------
        ValueError
            If `coverage` is invalid, or the fit had `members=1`.
        """
        inputs = self._convert_inputs(X)
        if self.model_.residuals is None:
            raise ValueError(
                "predict_interval needs out-of-fold errors, but a fit with members=1 or with very "
                "few rows has none"
            )
        return self.model_.predict_interval(inputs, coverage, n_threads=self.n_threads)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encode_targets(self, y: ArrayLike) -> tuple[Target, Array]:
        if (dtype := np.asarray(y).dtype).kind in "mM":  # check_array would convert it to integers
            raise ValueError(f"y must contain numbers, but has dtype {dtype}")
        values = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y", estimator=self)
        expected = f"numbers with a magnitude of at most {_MAX_TARGET:g}"
        require_range(values, "y", -_MAX_TARGET, _MAX_TARGET, expected)
        return Target([], "as specified"), values.reshape(len(values), -1)

    def _get_loss_settings(self) -> dict[str, Any]:
        return {"loss": self.loss, "quantile": self.quantile}
