"""The base of both estimators: data validation, training and the fitted attributes."""

import contextlib
import copy
import math
import operator
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from cbp._estimators._policies import NoImprovementRule
from cbp._estimators._settings import FULL_BATCH_METHODS, Settings, get_hidden_sizes
from cbp._estimators._sklearn_private import check_sample_weight, validate_parameters
from cbp._estimators._state import (
    PICKLE_VERSION,
    StoppingState,
    TrainingState,
    export_state,
    import_state,
    migrate_state,
)
from cbp._estimators._training import Trainer
from cbp._estimators._validation import Rows, Validator, split_rows
from cbp._estimators._weights import draw_initial_weights, flatten, get_layer_views
from cbp._functions import LOSS_TABLE
from cbp._model import Model
from cbp._network import Network
from cbp._objectives._objective import Objective
from cbp._util import _arrays
from cbp._util._arrays import Array
from cbp._util._pickling import split_version

# The kernel reads any numeric dtype and detects NaN itself, so X is neither converted nor scanned.
_NO_CONVERSION = {"accept_sparse": "csr", "dtype": "numeric", "ensure_all_finite": False}
# Pickle would turn these views of the model's weights into copies.
_VIEW_ATTRIBUTES = ("coefs_", "intercepts_", "_view_lists", "_views")


class BaseMLP(Settings, BaseEstimator, ABC):  # type: ignore[misc]
    """A subclass defines the encoding of the targets and the network's output layer."""

    classes_: Any  # of classifiers
    coefs_: list[Array]
    intercepts_: list[Array]
    _model: Model
    _state: TrainingState

    @abstractmethod
    def _encode_targets(self, y: Array, *, reset: bool) -> Array:
        """Validate `y` and return it as `Rows.y`. With `reset`, it defines the outputs."""

    @abstractmethod
    def _build_network(self, inner_sizes: list[int], y: Array) -> Network:
        """Build the network for the encoded `y`. `inner_sizes` omits the output layer."""

    def _apply_class_weight(self, rows: Rows, training: Rows) -> Rows:
        """Return `rows` with any weights that derive from the classes in `training`."""
        return rows

    def _get_label_arguments(self) -> dict[str, Any]:
        """Return the arguments of `Model` that describe the outputs."""
        return {}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the network on `X` and `y`.

        If training fails, the estimator is unchanged. Ctrl-C ends training with a warning and
        keeps the weights so far.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs. A numeric array or CSR matrix is read in place, without a copy.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or regression targets.
        sample_weight : array-like of shape (n_samples,), optional
            The non-negative weight of each row.
        X_val, y_val : array-like, optional
            A validation set, which is scored after each iteration. With `early_stopping` it
            replaces the `validation_fraction` of the training rows.
        sample_weight_val : array-like, optional
            The weight of each row of `X_val`.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or the data is invalid, or if training diverges.

        Warns
        -----
        ConvergenceWarning
            If the solver ends without converging, such as at `max_iter`.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("a validation set needs both X_val and y_val")
        with self._roll_back_on_error():
            is_resumed = self.warm_start and self.__sklearn_is_fitted__()
            rows = self._check_data(X, y, sample_weight, reset=not is_resumed)
            if is_resumed:
                self._check_warm_start(rows.y)
            validation_rows = None
            if X_val is not None:
                try:
                    validation_rows = self._check_data(X_val, y_val, sample_weight_val, reset=False)
                except ValueError as error:
                    raise ValueError(f"in X_val and y_val: {error}") from None
                validation_rows = self._apply_class_weight(validation_rows, rows)
            warning = self._train(
                self._apply_class_weight(rows, rows), validation_rows, is_resumed=is_resumed
            )
        if warning is not None:
            warnings.warn(warning, stacklevel=2)
        return self

    @property
    def model_(self) -> Model:
        """The trained network as a `cbp.Model`, including edits of `coefs_` and `intercepts_`."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        arrays = (*self.coefs_, *self.intercepts_)
        if len(arrays) != len(self._views) or not all(
            map(operator.is_, arrays, self._views, strict=True)
        ):
            # A new vector, so that an array taken from the lists earlier keeps its values.
            net, dtype = self._model.net, self._model.dtype
            self._set_model(
                net, flatten(net, self.coefs_, self.intercepts_, dtype), reuse_lists=True
            )
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        private: dict[str, Any] = {"version": PICKLE_VERSION}
        if not self.__sklearn_is_fitted__():
            return {**super().__getstate__(), "_cbp": private}
        model = self.model_  # applies any edits of the weights
        state = {**super().__getstate__(), "_model": model, "_cbp": private}
        private["training_state"] = export_state(state.pop("_state"))
        return {name: value for name, value in state.items() if name not in _VIEW_ATTRIBUTES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version, private = split_version(state.pop("_cbp", {}), type(self).__name__, PICKLE_VERSION)
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            if version == 0:
                self._state = migrate_state(self._state)
            else:
                self._state = import_state(private["training_state"])
            self._publish_weights()

    def _check_stochastic_solver(self) -> bool:
        if self.solver in FULL_BATCH_METHODS:
            raise AttributeError(
                "partial_fit is only available for stochastic optimizers. "
                f"{self.solver} is not stochastic."
            )
        return True

    def _check_warm_start(self, y: Array) -> None:
        """Raise ValueError if a warm start cannot continue with the encoded targets `y`."""

    @contextlib.contextmanager
    def _roll_back_on_error(self) -> Iterator[None]:
        """Validate the parameters, and undo every attribute assignment if the block raises."""
        validate_parameters(self)
        attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = attributes
            raise

    def _check_inputs(self, X: Any) -> Any:
        """Validate `X` for prediction. A numeric array bypasses scikit-learn's slow checks."""
        if (
            type(X) is np.ndarray
            and X.shape[1:] == (self.n_features_in_,)
            and X.size
            and X.dtype.kind in "fiub"
            and "feature_names_in_" not in self.__dict__
        ):
            return X
        _arrays.require_unmasked(X, "X")
        return validate_data(self, X, reset=False, **_NO_CONVERSION)

    def _check_data(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Rows:
        for name, values in {"X": X, "y": y, "sample_weight": sample_weight}.items():
            if values is not None:
                _arrays.require_unmasked(values, name)
        X, y = validate_data(self, X, y, reset=reset, multi_output=True, **_NO_CONVERSION)
        if not isinstance(y, np.ndarray):  # sparse
            y = y.toarray()
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if sample_weight is not None:
            sample_weight = check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        return Rows(X, self._encode_targets(y, reset=reset), sample_weight)

    def _train(
        self,
        rows: Rows,
        validation_rows: Rows | None,
        *,
        is_resumed: bool,
        is_partial: bool = False,
    ) -> Warning | None:
        """Run the solver and set the fitted attributes. Returns the warning to issue, if any."""
        net = self._build_network([rows.X.shape[1], *get_hidden_sizes(self)], rows.y)
        if is_resumed:
            theta, state = self._restore_state(net)
        else:
            theta, state = self._initialize_state(net, rows, is_partial)
        needs_split = self.early_stopping and validation_rows is None and not is_partial
        self._split_data(state, rows.y, needs_split)
        if needs_split:
            validation_rows = rows.select_rows(state.validation_indices)
        if not is_partial:
            is_same_data = self._identify_data(state, rows, validation_rows, needs_split)
            if is_same_data and state.last_theta is not None:
                theta = state.last_theta.astype(theta.dtype)

        weights = rows.weights
        if needs_split and self.solver in FULL_BATCH_METHODS:  # an epoch omits them from `order`
            weights = np.ones(len(rows.y)) if weights is None else weights.copy()
            weights[state.validation_indices] = 0
        objective = Objective(
            net,
            rows.X,
            rows.y,
            self.alpha,
            sample_weight=weights,
            dtype=theta.dtype,
            n_threads=self.n_threads,
        )
        validator = None if validation_rows is None else Validator(objective, validation_rows)
        max_iter = 1 if is_partial else int(self.max_iter)
        trainer = Trainer(self, objective, state, validator, max_iter)
        theta, is_interrupted, message = trainer.run(theta)

        if is_partial:
            state.stopping.fingerprint = None
        elif not message and not is_interrupted:  # converged, so a warm start counts from zero
            state.stopping.no_improvement_count = state.stopping.rate_reduction_count = 0
        state.order = state.order.astype(np.min_scalar_type(len(rows.y)))  # for a small pickle
        self._set_model(copy.copy(net), theta)  # `net` itself holds the training workspace
        self._state = state
        self._set_fitted_attributes(trainer.rule, is_resumed, is_validated=validator is not None)
        if is_interrupted:
            return UserWarning("Training interrupted by user.")
        return ConvergenceWarning(message) if message and not is_partial else None

    def _identify_data(
        self, state: TrainingState, rows: Rows, validation_rows: Rows | None, is_split: bool
    ) -> bool:
        """Return whether the data is that of the last fit. If not, reset `state.stopping`."""
        fingerprint = (
            rows.compute_fingerprint(),
            validation_rows and validation_rows.compute_fingerprint(),
            self.early_stopping,
        )
        # Reading all of X can take as long as an epoch, so only `warm_start` does it.
        checksums = None
        if self.warm_start:
            inputs = [rows.X]
            if validation_rows is not None and not is_split:
                inputs.append(validation_rows.X)
            checksums = tuple(map(_arrays.compute_checksum, inputs))
        previous = state.stopping
        is_same = fingerprint == previous.fingerprint and previous.checksums in (None, checksums)
        if not is_same:
            state.stopping = StoppingState(fingerprint)
        state.stopping.checksums = checksums
        return is_same

    def _initialize_state(
        self, net: Network, rows: Rows, is_partial: bool
    ) -> tuple[Array, TrainingState]:
        rng = check_random_state(self.random_state)
        dtype = _arrays.resolve_dtype(rows.X, self.dtype)
        assigned_names = [name for name in ("coefs_", "intercepts_") if name in vars(self)]
        if not (assigned_names and (is_partial or self.warm_start)):
            return draw_initial_weights(net, self.activation, rng, dtype), TrainingState(rng)
        if len(assigned_names) == 1:
            raise ValueError(
                f"to start from your own weights, set both coefs_ and intercepts_, not only "
                f"{assigned_names[0]}"
            )
        return flatten(net, self.coefs_, self.intercepts_, dtype), TrainingState(rng)

    def _restore_state(self, net: Network) -> tuple[Array, TrainingState]:
        # A shallow copy, so that a failed fit leaves the estimator's state unchanged.
        model, state = self.model_, import_state(export_state(self._state))
        if net.sizes != model.net.sizes:
            raise ValueError(
                f"cannot continue training layers of sizes {model.net.sizes} as {net.sizes}: "
                "keep hidden_layer_sizes and y's columns, or fit with warm_start=False"
            )
        best = state.stopping.best_theta
        was_edited = best is not None and not np.array_equal(best.astype(model.dtype), model.theta)
        if was_edited or net != model.net:
            state.stopping = StoppingState()
        return model.theta.astype(_arrays.resolve_dtype(model.theta, self.dtype)), state

    def _split_data(self, state: TrainingState, y: Array, needs_split: bool) -> None:
        """Reuse the last split if its sizes match, so that validation rows are never trained on."""
        validation_count = math.ceil(self.validation_fraction * len(y)) if needs_split else 0
        sizes = len(state.order), len(state.validation_indices)
        sizes_match = sizes == (len(y) - validation_count, validation_count)
        if needs_split and not (sizes_match and validation_count):
            state.order, state.validation_indices = split_rows(
                y, self.validation_fraction, state.rng
            )
        elif not sizes_match:
            state.order, state.validation_indices = np.arange(len(y)), np.arange(0)

    def _set_model(self, net: Network, theta: Array, *, reuse_lists: bool = False) -> None:
        names = getattr(self, "feature_names_in_", None)
        self._model = Model(net, theta, feature_names=names, **self._get_label_arguments())
        self._publish_weights(reuse_lists=reuse_lists)

    def _publish_weights(self, *, reuse_lists: bool = False) -> None:
        """Set `coefs_` and `intercepts_`. `reuse_lists` fills the lists that the user may hold."""
        if not reuse_lists:
            self._view_lists: tuple[list[Array], list[Array]] = ([], [])
        self.coefs_, self.intercepts_ = self._view_lists
        self.coefs_[:], self.intercepts_[:] = get_layer_views(self._model.net, self._model.theta)
        self._views = (*self.coefs_, *self.intercepts_)

    def _set_fitted_attributes(
        self, rule: NoImprovementRule, is_resumed: bool, *, is_validated: bool
    ) -> None:
        def extend_curve(name: str, values: list[float]) -> list[float]:
            curve: list[float] = (getattr(self, name) if is_resumed else None) or []
            curve += values
            return curve

        net = self._model.net
        self.n_layers_ = len(net.sizes)
        self.n_outputs_ = net.sizes[-1]
        self.out_activation_ = LOSS_TABLE[net.loss].output_function.name
        self.n_iter_ = len(rule.losses)
        self.t_ = self._state.sample_count
        self.loss_curve_ = extend_curve("loss_curve_", rule.losses)
        self.loss_ = self.loss_curve_[-1] if self.loss_curve_ else math.nan
        self.best_loss_ = None if rule.uses_early_stopping else rule.state.best_loss
        self.best_validation_score_ = rule.state.best_score if is_validated else None
        scores = extend_curve("validation_scores_", rule.validation_scores)
        losses = extend_curve("validation_loss_curve_", rule.validation_losses)
        self.validation_scores_ = scores if scores or is_validated else None
        self.validation_loss_curve_ = losses if losses or is_validated else None
