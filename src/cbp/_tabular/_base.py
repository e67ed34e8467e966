"""The fit and the input conversion that both tabular estimators share."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from cbp._estimators._sklearn_private import Interval, Options, validate_parameters
from cbp._model import Model
from cbp._objectives._targets import check_sample_weight
from cbp._tables._convert import build_inputs, convert_table
from cbp._tables._target import Target
from cbp._tabular._input import find_categorical_columns, read_table
from cbp._train._model_fit import fit_model
from cbp._train._prepare import prepare_table, start_schema
from cbp._train._settings import FitSettings
from cbp._util._arrays import Array, check_thread_count, require_unmasked
from cbp._util._pickling import split_version

_PICKLE_VERSION = 1


class BaseTabular(BaseEstimator):  # type: ignore[misc]
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "members": [Interval(Integral, 1, None, closed="left"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left"), None],
        "categorical": ["array-like", None],
        "random_state": ["random_state"],
        "n_threads": [Interval(Integral, 1, None, closed="left"), Options(Integral, {-1}), None],
    }

    members: int | None
    max_iter: int | None
    categorical: Any
    random_state: Any
    n_threads: int | None
    model_: Model

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Infer the columns' types, and fit the model to all rows.

        Parameters
        ----------
        X : data frame or array_like of shape (rows, columns)
            A pandas or Polars data frame with numbers, text, dates and missing values, or an
            array of numbers in which NaN is missing.
        y : array_like of shape (rows,)
            The targets. The regressor also accepts the shape (rows, outputs).
        sample_weight : array_like of shape (rows,), optional
            One non-negative weight per row. Only their ratios matter.

        Returns
        -------
        self
            The fitted estimator. After an error, any previous fit is intact.

        Raises
        ------
        ValueError
            If an argument is invalid, a cell does not fit its column, or no column is usable.

        Warns
        -----
        UserWarning
            If Ctrl-C interrupts the fit. The estimator then has the best model so far.
        """
        validate_parameters(self)
        previous_attributes = dict(vars(self))
        try:
            is_interrupted = self._fit_model(X, y, sample_weight)
        except BaseException:
            self.__dict__ = previous_attributes
            raise
        if is_interrupted:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cbp": {"version": _PICKLE_VERSION}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        split_version(state.pop("_cbp"), type(self).__name__, _PICKLE_VERSION)
        super().__setstate__(state)

    def _encode_targets(self, y: ArrayLike) -> tuple[Target, Array]:
        """Return the targets' schema, and their values in the form that `Target` describes."""
        raise NotImplementedError

    def _get_loss_settings(self) -> dict[str, Any]:
        return {}

    def _fit_model(self, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None) -> bool:
        """Set the fitted attributes, and return whether Ctrl-C interrupted the fit."""
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        table = read_table(self, X, reset=True)
        if table.row_count < 2:
            raise ValueError("X must have at least 2 rows, but has 1 sample")
        require_unmasked(y, "y")
        target, targets = self._encode_targets(y)
        if len(targets) != table.row_count:
            raise ValueError(f"X has {table.row_count} rows, but y has {len(targets)}")
        weights = None
        if sample_weight is not None:
            weights, _ = check_sample_weight(sample_weight, table.row_count)

        settings = FitSettings(
            is_ensemble=self.members != 1,
            members=None if self.members is None else int(self.members),
            seed=self._choose_seed(),
            n_threads=check_thread_count(self.n_threads),
            options={} if self.max_iter is None else {"max_iter": int(self.max_iter)},
            **self._get_loss_settings(),
        )
        keys = () if self.categorical is None else self.categorical
        preparation = start_schema(table)
        data = prepare_table(
            table,
            preparation,
            target,
            targets,
            weights,
            feature_names=preparation["layout"],
            forced_types=dict.fromkeys(find_categorical_columns(table, keys), "category"),
            holdout=0,
            seed=settings.seed,
            for_ensemble=settings.is_ensemble,
        )
        self.model_, _, result = fit_model(data, settings)
        self.n_iter_, self.notes_ = result.iteration_count, data.notes
        return result.interrupted

    def _choose_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))

    def _convert_inputs(self, X: Any) -> Array:
        """Return the unscaled inputs of `model_`. The columns are matched by position."""
        check_is_fitted(self, "model_")
        table, preparation = read_table(self, X, reset=False), self.model_.preparation
        assert preparation is not None
        table.columns = dict(zip(preparation["layout"], table.columns.values(), strict=False))
        columns = convert_table(table, preparation["columns"])
        return build_inputs(table, columns, range(table.row_count))
