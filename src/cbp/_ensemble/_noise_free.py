"""Fits that replace the ensemble on a regression with little noise, if they validate better."""

from typing import NamedTuple

import numpy as np

from cbp._ensemble._features import Features
from cbp._ensemble._folds import Fold, Rows
from cbp._ensemble._member import compute_logits
from cbp._ensemble._recipe import EnsembleSettings
from cbp._ensemble._result import EnsembleFit
from cbp._network import Network
from cbp._objectives._objective import Objective
from cbp._optimize._minimize import minimize
from cbp._util._arrays import FLOAT32, Array

__all__ = ["fit_exact_linear", "fit_precise_members"]

# Squared errors, as fractions of the targets' variance: the most for a linear model to count as
# exact, and the most that the ensemble may leave for Levenberg-Marquardt to be tried.
_EXACT_ERROR, _LOW_NOISE_ERROR = 1e-5, 5e-3
_MAX_LINEAR_INPUTS, _MAX_LINEAR_ROWS, _MIN_SPARE_ROWS = 2000, 20_000, 3
_RIDGE = 1e-12  # relative: one-hot columns are collinear

_PRECISE_MEMBER_COUNT, _PRECISE_HIDDEN_SIZES = 3, (14, 14)
_MAX_PRECISE_WEIGHTS, _MAX_PRECISE_ROWS = 700, 2500
_PRECISE_ITERATIONS, _PRECISE_PATIENCE = 40, 8


class _LeastSquaresSolution(NamedTuple):
    root: Array  # the lower Cholesky factor of the regularized Gram matrix
    coefficients: Array
    errors: Array  # the mean squared residual of each target


def fit_exact_linear(rows: Rows, rng: np.random.Generator) -> EnsembleFit | None:
    """Return the least-squares model if its leave-one-out errors are negligible.

    It has no encoding, so it also extrapolates.
    """
    from scipy.linalg import solve_triangular

    row_count, input_count = rows.X.shape
    min_rank = input_count // 2 + 1  # of one-hot columns with two categories each
    if input_count > _MAX_LINEAR_INPUTS or row_count < min_rank + _MIN_SPARE_ROWS:
        return None
    sample = rows
    if row_count > _MAX_LINEAR_ROWS:
        sample = rows.select(np.sort(rng.choice(row_count, _MAX_LINEAR_ROWS, replace=False)))
    A = np.insert(sample.X.astype(np.float64), 0, 1, axis=1)
    gram, variances = A.T @ A, sample.y.var(axis=0)
    max_error = _EXACT_ERROR * variances
    solution = _solve_least_squares(A, gram, sample.y, _RIDGE)
    if solution is None or not (solution.errors <= max_error).all():
        return None
    # Nearly collinear inputs, such as a total and its parts, fit the targets' rounding errors with
    # large coefficients. A ridge equal to the relative error removes those.
    ridge = (solution.errors / np.where(variances > 0, variances, 1)).max()
    if ridge > _RIDGE:
        shrunk = _solve_least_squares(A, gram, sample.y, ridge)
        limits = np.minimum(2 * ridge * variances, max_error / 2)
        if shrunk is not None and (shrunk.errors <= limits).all():
            solution = shrunk
    root, coefficients, _ = solution
    net, theta = (
        Network([input_count, rows.y.shape[1]], loss="squared_error"),
        coefficients.ravel().astype(FLOAT32),
    )
    leverages = np.square(solve_triangular(root, A.T, lower=True)).sum(axis=0)
    # A row that alone determines a coefficient, as for a rare category, tests nothing.
    is_tested = leverages < 0.999
    rank = round(leverages.sum())
    if len(A) < rank + _MIN_SPARE_ROWS or 2 * is_tested.sum() < len(A):
        return None
    errors = np.abs(net.forward(theta, sample.X, n_threads=1) - sample.y)[is_tested]
    errors /= 1 - leverages[is_tested, None]
    training_error = rows.compute_squared_error(net.forward(theta, rows.X, n_threads=1))
    if not ((np.mean(errors**2, axis=0) <= max_error).all() and training_error <= max_error.sum()):
        return None
    history = {"cost": np.array([training_error / 2])}
    return EnsembleFit(
        net, theta, None, errors, history, "least squares, since the table is linear"
    )


def _solve_least_squares(
    A: Array, gram: Array, y: Array, ridge: float
) -> _LeastSquaresSolution | None:
    """Return None if `gram` is singular even with `ridge`, which is relative to its diagonal."""
    from scipy.linalg import cho_solve

    matrix = gram.copy()
    np.fill_diagonal(matrix, (1 + ridge) * np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    try:
        root = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    coefficients = cho_solve((root, True), A.T @ y)
    return _LeastSquaresSolution(root, coefficients, np.mean((A @ coefficients - y) ** 2, axis=0))


def fit_precise_members(
    rows: Rows,
    features: Features,
    folds: list[Fold],
    rival_logits: list[Array],
    settings: EnsembleSettings,
) -> EnsembleFit | None:
    """Return small tanh networks from Levenberg-Marquardt, if they beat the rival's `folds`."""
    mask = ~features.is_bin
    encoding = features.select(mask, features.get_unit_scales(mask))
    net = Network(
        [int(mask.sum()), *_PRECISE_HIDDEN_SIZES, settings.output_count], "tanh", "squared_error"
    )
    validation = rows.select_validation(folds)
    variance = validation.compute_squared_error(validation.y.mean(axis=0))
    rival_error = validation.compute_squared_error(np.concatenate(rival_logits))
    if net.n_params > _MAX_PRECISE_WEIGHTS or not rival_error < _LOW_NOISE_ERROR * variance:
        return None

    def make_objective(indices: Array) -> Objective:
        X, y, weights = rows.select(indices)
        return Objective(
            net,
            encoding.apply(X),
            y,
            sample_weight=weights,
            dtype="float64",
            n_threads=settings.n_threads,
        )

    results, logits = [], []
    for index, fold in enumerate(folds[:_PRECISE_MEMBER_COUNT]):
        rng = np.random.default_rng([settings.seed, index])
        result = minimize(
            make_objective(
                rng.permutation(fold.get_training_indices(len(rows.y)))[:_MAX_PRECISE_ROWS]
            ),
            net.init(rng),
            method="lm",
            max_iter=_PRECISE_ITERATIONS,
            validation=make_objective(fold.validation_indices),
            patience=_PRECISE_PATIENCE,
        )
        if result.interrupted:
            raise KeyboardInterrupt
        results.append(result)
        logits.append(compute_logits(net, result.x, encoding, rows.X[fold.validation_indices]))
        validation = rows.select_validation(folds[: index + 1])
        error = validation.compute_squared_error(np.concatenate(logits))
        if not error < validation.compute_squared_error(np.concatenate(rival_logits[: index + 1])):
            return None
    return EnsembleFit(
        net,
        np.array([result.x for result in results], FLOAT32),
        encoding,
        np.abs(np.concatenate(logits) - validation.y),
        results[0].history,
        "Levenberg-Marquardt, since the table has little noise",
    )
