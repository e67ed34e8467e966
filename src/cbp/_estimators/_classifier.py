"""`MLPClassifier`: the encoding of class labels, and class weights."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from cbp._estimators._base import BaseMLP
from cbp._estimators._settings import CONSTRAINTS
from cbp._estimators._sklearn_private import StrOptions
from cbp._estimators._validation import Rows
from cbp._network import Network
from cbp._util import _arrays
from cbp._util._arrays import Array


@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron for binary, multiclass and multilabel classification.

    It has the parameters, methods and fitted attributes of scikit-learn's `MLPClassifier`, and
    adds `dropout`, `weight_decay`, `dtype`, `n_threads` and `class_weight`. With the same
    `random_state`, a fit by "adam" or "sgd" matches scikit-learn's up to rounding error. The
    validation score is the accuracy.

    Parameters
    ----------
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
    class_weight : dict or "balanced", optional
        A factor on the sample weight of each class's rows, in validation too. "balanced" gives all
        classes the same total weight. It needs one class per row, and `partial_fit` needs a dict.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels, or the column indices of multilabel targets.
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

    class_weight: Mapping[Any, float] | str | None = None

    loss = "log_loss"
    _parameter_constraints = CONSTRAINTS | {"class_weight": [None, dict, StrOptions({"balanced"})]}

    @available_if(BaseMLP._check_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on all rows of `X`, continuing from any earlier fit.

        It is available only if `solver` is "adam" or "sgd".

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The class labels, or a 0 or 1 for each label. It need not contain every class.
        sample_weight : array-like of shape (n_samples,), optional
            The non-negative weight of each row.
        classes : array-like of shape (n_classes,), optional
            All the classes. It is required in the first call.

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
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot compute class_weight="balanced" from one batch; pass a dict, '
                "such as one from sklearn.utils.class_weight.compute_class_weight"
            )
        with self._roll_back_on_error():
            is_resumed = self.__sklearn_is_fitted__()
            _arrays.require_unmasked(classes, "classes")
            labels = None if classes is None else unique_labels(classes)
            if is_resumed and labels is not None and not np.array_equal(labels, self.classes_):
                raise ValueError(
                    f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                    f"was: {self.classes_!r}"
                )
            if not is_resumed and labels is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            rows = self._check_data(X, y, sample_weight, reset=not is_resumed)
            if not is_resumed and not self._multilabel:  # the batch may lack some classes
                batch_classes, self.classes_ = self.classes_, labels
                rows = rows._replace(y=self._find_class_indices(batch_classes)[rows.y])
            elif not is_resumed and not np.array_equal(np.asarray(labels), self.classes_):
                raise ValueError(
                    f"for multilabel y, classes must number its columns, {self.classes_}, "
                    f"but is {labels}"
                )
            warning = self._train(
                self._apply_class_weight(rows, rows), None, is_resumed=is_resumed, is_partial=True
            )
        if warning is not None:
            warnings.warn(warning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Any:
        """Predict the class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            Each row's class, or for multilabel targets a 0 or 1 for each label. It is a sparse
            matrix if the training targets were.
        """
        labels = self.model_.predict(self._check_inputs(X), n_threads=self.n_threads)
        return labels if self._sparse_type is None else self._sparse_type(labels)

    def predict_proba(self, X: Any) -> Array:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with one column for each of `classes_`.
        """
        return self.model_.predict_proba(self._check_inputs(X), n_threads=self.n_threads)

    def predict_log_proba(self, X: Any) -> Array:
        """Predict the log probabilities of each row's classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The natural logarithm of `predict_proba(X)`.
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(probabilities, out=probabilities)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _check_data(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Rows:
        if reset:  # sparse labels are predicted as sparse labels
            self._sparse_type = type(y.tocsr()) if _arrays.is_sparse(y) else None
        return super()._check_data(X, y, sample_weight, reset=reset)

    def _encode_targets(self, y: Array, *, reset: bool) -> Array:
        target_type = type_of_target(y, input_name="y")
        if target_type == "unknown" and y.dtype == object:
            types = ", ".join(sorted({type(label).__name__ for label in y.flat}))
            raise ValueError(
                f"Unknown label type: y has dtype object and holds {types}. Drop the rows with "
                "missing labels, and convert the rest with y.astype(int) or y.astype(str)"
            )
        if target_type not in ("binary", "multiclass", "multilabel-indicator"):
            raise ValueError(
                f"Unknown label type: {target_type}. y must hold one class per row, or a column of "
                "0s and 1s for each label; for real values, use MLPRegressor"
            )
        if reset:
            self._multilabel = y.ndim == 2
            self.classes_ = np.arange(y.shape[1]) if self._multilabel else np.unique(y)
        if y.shape[1:] != ((len(self.classes_),) if self._multilabel else ()):
            expected = f"{len(self.classes_)} columns" if self._multilabel else "one class per row"
            raise ValueError(f"y must have {expected}, as in training, but has shape {y.shape}")
        if not self._multilabel:
            return self._find_class_indices(y)
        _arrays.require_range(y, "y", 0, 1, "0 or 1 for each label")
        return y.astype(np.uint8)

    def _find_class_indices(self, labels: Array) -> Array:
        try:
            indices: Array = np.searchsorted(self.classes_, labels)
            are_known = (self.classes_.take(indices, mode="clip") == labels).all()
        except TypeError:  # strings compared with numbers
            are_known = False
        if not are_known:
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. "
                f"'y' has {np.unique(labels)}."
            )
        return indices

    def _check_warm_start(self, y: Array) -> None:
        if not self._multilabel and len(present := np.unique(y)) < len(self.classes_):
            raise ValueError(
                f"with warm_start, y must hold the same classes as the fitted {self.classes_}, "
                f"but holds only {self.classes_[present]}"
            )

    def _build_network(self, inner_sizes: list[int], y: Array) -> Network:
        n_classes = len(self.classes_)
        if self._multilabel or n_classes <= 2:
            return Network([*inner_sizes, n_classes if self._multilabel else 1], self.activation)
        return Network([*inner_sizes, n_classes], self.activation, "softmax")

    def _get_label_arguments(self) -> dict[str, Any]:
        return {"classes": self.classes_, "multilabel": self._multilabel}

    def _apply_class_weight(self, rows: Rows, training: Rows) -> Rows:
        if self.class_weight is None:
            return rows
        if self._multilabel:
            raise ValueError("class_weight needs one class per row; use sample_weight instead")
        if isinstance(self.class_weight, str):
            totals = np.bincount(training.y, training.weights, len(self.classes_))
            mean_total = totals.sum() / np.count_nonzero(totals)
            factors = np.divide(mean_total, totals, out=np.zeros(len(totals)), where=totals > 0)
        else:
            class_weight, labels = self.class_weight, self.classes_.tolist()
            # A fold may lack a class, so an unknown key is an error only if a class has no key.
            unknown_labels = set(class_weight) - set(labels)
            if unknown_labels and set(labels) - set(class_weight):
                raise ValueError(
                    f"class_weight names {unknown_labels}, but the classes are {labels}"
                )
            factors = np.array(
                [
                    _arrays.check_number(class_weight.get(c, 1), f"class_weight[{c!r}]")
                    for c in labels
                ]
            )
            if not factors.any():
                raise ValueError("class_weight must be positive for at least one class")
        return rows._replace(
            weights=factors[rows.y] * (1 if rows.weights is None else rows.weights)
        )
