"""`MLPRegressor`: one or more real-valued targets, with a choice of losses."""

import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from cbp._estimators._base import BaseMLP
from cbp._estimators._settings import CONSTRAINTS
from cbp._estimators._sklearn_private import Interval, StrOptions
from cbp._functions import LOSS_TABLE
from cbp._network import Network
from cbp._util import _arrays
from cbp._util._arrays import Array

_REGRESSION_LOSSES = {name for name, loss in LOSS_TABLE.items() if not loss.is_classification}


@dataclass(eq=False, repr=False)
class _LossFirst:
    """As the last base class, it makes `loss` the first argument, as in scikit-learn."""

    loss: str = "squared_error"


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(RegressorMixin, BaseMLP, _LossFirst):  # type: ignore[misc]
    """A multilayer perceptron for regression on one or more targets.

    It has the parameters, methods and fitted attributes of scikit-learn's `MLPRegressor`, and adds
    robust losses, `dropout`, `weight_decay`, `dtype` and `n_threads`. With the same
    `random_state`, a fit by "adam" or "sgd" matches scikit-learn's up to rounding error. The
    validation score is R², or D² for the absolute, Huber and quantile losses.

    Parameters
    ----------
    loss : str, default="squared_error"
        Any regression loss of `cbp.Network`, such as "squared_error", "poisson", "absolute_error",
        "huber" or "quantile".
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The number of units in each hidden layer.
    activation : str or sequence of str, default="relu"
        The activation of all hidden layers, or one name per hidden layer. It accepts "logistic"
        and every activation of `cbp.Network`.
    solver : {"adam", "sgd", "lbfgs", "cg", "lm", "ssbfgs"}, default="adam"
        "adam" and "sgd" are mini-batch solvers. The others are full-batch solvers, preconditioned
        for the units of the data: "cg" is nonlinear conjugate gradients, and "lm"
        (Levenberg-Marquardt) and "ssbfgs" (self-scaled BFGS) fit small networks to high precision.
    alpha : float, default=0.0001
        The strength of the L2 penalty, which is divided by the total sample weight of a batch.
    batch_size : int or "auto", default="auto"
        The number of rows in a mini-batch. "auto" is `min(200, n_samples)`.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        The schedule of "sgd". "invscaling" divides `learning_rate_init` by `(t_ + 1) ** power_t`.
        "adaptive" divides the rate by 5 whenever the stopping criterion is met, down to 1e-6.
    learning_rate_init : float, default=0.001
        The initial learning rate of "adam" and "sgd".
    power_t : float, default=0.5
        The exponent of "invscaling".
    max_iter : int, default=200
        The maximum number of epochs, or of full-batch iterations, in one call of `fit`.
    shuffle : bool, default=True
        Whether each epoch visits the rows in a new random order.
    random_state : int or numpy.random.RandomState, optional
        Determines the initial weights, the validation split, the shuffles and the dropout masks.
    tol : float, default=1e-4
        The smallest change in the loss or validation score that counts as an improvement. It is
        also the tolerance for the gradient in "lbfgs" and "cg", and for the relative reduction of
        the loss in "lm" and "ssbfgs".
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    warm_start : bool, default=False
        Whether `fit` continues from the previous fit. "adam" and "sgd" continue exactly.
    momentum : float, default=0.9
        The momentum of "sgd".
    nesterovs_momentum : bool, default=True
        Whether "sgd" uses Nesterov momentum.
    early_stopping : bool, default=False
        Whether to end the fit when the validation score stops improving, and restore the best
        weights. It applies to all solvers.
    validation_fraction : float, default=0.1
        The fraction of the rows that `early_stopping` reserves, unless `fit` receives `X_val`.
    beta_1 : float, default=0.9
        Adam's decay rate for the first moment.
    beta_2 : float, default=0.999
        Adam's decay rate for the second moment.
    epsilon : float, default=1e-8
        The constant in Adam's denominator.
    n_iter_no_change : int, default=10
        The fit ends after more than this many consecutive iterations without an improvement. The
        full-batch solvers use it only with `early_stopping`.
    max_fun : int, default=15000
        The maximum number of loss evaluations by a full-batch solver.
    dropout : float or sequence of float, default=0.0
        The probability of dropping a hidden unit in training: one rate, or one per hidden layer.
        "adam" and "sgd" only.
    weight_decay : float, default=0.0
        Each step first multiplies the non-bias weights by `1 - learning rate * weight_decay`.
        "adam" and "sgd" only.
    dtype : {"float32", "float64"}, optional
        The dtype of the arithmetic: by default float32 for float32 `X`, and otherwise float64.
    n_threads : int, optional
        The maximum number of threads; by default, the available CPUs. It never changes the result.
    huber_delta : float, default=1.0
        The error at which the Huber loss changes from quadratic to linear.
    quantile : float, default=0.5
        The quantile that the quantile loss predicts.

    Attributes
    ----------
    coefs_ : list of ndarray
        Each layer's weights, of shape (inputs, units), as views of `model_.theta`. Edits and
        assignments take effect.
    intercepts_ : list of ndarray
        Each layer's biases, as views of `model_.theta`.
    loss_ : float
        The last value of `loss_curve_`.
    loss_curve_ : list of float
        The training loss, including the penalty, of each iteration.
    best_loss_ : float or None
        The lowest training loss; None under early stopping.
    validation_scores_ : list of float or None
        The validation score after each iteration; None without a validation set.
    validation_loss_curve_ : list of float or None
        The validation loss, without the penalty, after each iteration.
    best_validation_score_ : float or None
        The validation score of the best iteration.
    n_iter_ : int
        The number of iterations in the last call of `fit` or `partial_fit`.
    t_ : int
        The number of rows that all epochs have visited.
    n_layers_ : int
        The number of layers, including the input and output layers.
    n_outputs_ : int
        The number of output units.
    out_activation_ : str
        The name of the output function.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of str
        The column names of `X`, if it had string names.
    """

    __module__ = "cbp"  # the name in pickles

    huber_delta: float = 1.0
    quantile: float = 0.5

    _parameter_constraints = CONSTRAINTS | {
        "loss": [StrOptions(_REGRESSION_LOSSES)],
        "huber_delta": [Interval(Real, 0, None, closed="neither")],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
    }

    @available_if(BaseMLP._check_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on all rows of `X`, continuing from any earlier fit.

        It is available only if `solver` is "adam" or "sgd".

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            The non-negative weight of each row.

        Returns
        -------
        self
            The updated estimator.

        Raises
        ------
        ValueError
            If a parameter or the data is invalid, or if training diverges. The estimator is then
            unchanged.
        """
        with self._roll_back_on_error():
            is_resumed = self.__sklearn_is_fitted__()
            rows = self._check_data(X, y, sample_weight, reset=not is_resumed)
            warning = self._train(rows, None, is_resumed=is_resumed, is_partial=True)
        if warning is not None:
            warnings.warn(warning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Array:
        """Predict the targets of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            A vector for one target, and otherwise one column per target.
        """
        return self.model_.predict(self._check_inputs(X), n_threads=self.n_threads)

    def _encode_targets(self, y: Array, *, reset: bool) -> Array:
        return np.reshape(_arrays.as_numeric_array(y, "y"), (len(y), -1))

    def _build_network(self, inner_sizes: list[int], y: Array) -> Network:
        return Network(
            [*inner_sizes, y.shape[1]],
            self.activation,
            self.loss,
            huber_delta=self.huber_delta,
            quantile=self.quantile,
        )
