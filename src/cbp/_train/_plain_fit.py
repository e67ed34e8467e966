"""The fit of one plain network: its default size, solver and penalty."""

from typing import Any

import numpy as np

from cbp._network import Network
from cbp._objectives._objective import Objective
from cbp._optimize._minimize import minimize
from cbp._optimize._stop_reason import StopReason
from cbp._train._penalty import DEFAULT_L2, choose_penalty
from cbp._train._prepare import Dataset
from cbp._train._settings import FitResult, FitSettings
from cbp._util._arrays import Array, Vector

_DEFAULT_HIDDEN_UNITS = 100
_MIN_HIDDEN_UNITS = 4
_MAX_DEFAULT_WEIGHTS = 1 << 21  # with very many inputs, the default layer has fewer units
_PRECISE_HIDDEN_UNITS, _MAX_PRECISE_WEIGHTS = 24, 1000
_MAX_FULL_BATCH_ROWS = 20_000  # with more rows, mini-batches reach a lower cost in the same time


def fit_plain_network(
    training: Dataset,
    validation: Dataset | None,
    settings: FitSettings,
    *,
    loss: str,
    output_count: int,
    is_constant: Array,
) -> FitResult:
    """Fit standardized data. The inputs in the mask `is_constant` get weights of zero."""
    (X, y, weights), l2, seed = training, settings.l2, settings.seed
    solver = settings.solver or (
        "lm" if l2 == "auto" else "lbfgs" if len(y) <= _MAX_FULL_BATCH_ROWS else "adam"
    )
    is_precise = solver.lower() in ("lm", "ssbfgs")  # these need a small, smooth network
    hidden = (
        _choose_hidden_sizes(X.shape[1], is_precise) if settings.hidden is None else settings.hidden
    )
    activation = settings.activation
    if activation is None:
        activation = "tanh" if is_precise else "relu"
    net = Network([X.shape[1], *hidden, output_count], activation, loss, quantile=settings.quantile)
    theta = net.init(seed=seed)
    net.reshape(theta)[0][:, 1:][:, is_constant] = 0  # their gradient is zero too

    initial_l2 = DEFAULT_L2 if l2 is None else l2
    objective = Objective(
        net, X, y, initial_l2, sample_weight=weights, n_threads=settings.n_threads
    )
    validation_objective = None if validation is None else objective.on(*validation)
    options = _get_solver_defaults(solver, len(y), validation_objective) | settings.options
    if l2 is None and validation is None:
        result = _search_penalty_and_minimize(objective, training, theta, solver, seed, options)
    else:
        result = minimize(objective, theta, method=solver, seed=seed, **options)
    return FitResult(
        net=net,
        theta=result.x,
        l2=result.get("l2", objective._l2),
        solver=solver,
        iteration_count=result.nit,
        message=result.message,
        interrupted=result["interrupted"],
        history=result["history"],
    )


def _choose_hidden_sizes(input_count: int, is_precise: bool) -> list[int]:
    unit_count = (_MAX_PRECISE_WEIGHTS if is_precise else _MAX_DEFAULT_WEIGHTS) // input_count
    max_count = _PRECISE_HIDDEN_UNITS if is_precise else _DEFAULT_HIDDEN_UNITS
    return [min(max(unit_count, _MIN_HIDDEN_UNITS), max_count)]


def _get_solver_defaults(
    solver: str, row_count: int, validation: Objective | None
) -> dict[str, Any]:
    options: dict[str, Any]
    if solver.lower() in ("adam", "sgd"):
        options = {"batch_size": int(np.clip(row_count // 200, 32, 512)), "max_iter": 200}
        early_stopping = {"validation": validation, "patience": 10}
    else:
        options = {"max_iter": 500, "tol": 1e-5}
        early_stopping = {"validation": validation, "patience": 50}
    return options if validation is None else options | early_stopping


def _search_penalty_and_minimize(
    objective: Objective,
    training: Dataset,
    theta: Vector,
    solver: str,
    seed: int,
    options: dict[str, Any],
) -> Any:
    """Set `objective.l2` by cross-validation, and minimize it from `theta`.

    If Ctrl-C interrupts the search, the result is the best fit of a fold so far.
    """
    fold_results = []

    def fit_fold(fold: Objective) -> Vector:
        result = minimize(fold, theta, method="lbfgs", max_iter=200, tol=1e-4)
        fold_results.append(result)
        if result.interrupted:
            raise KeyboardInterrupt
        return np.asarray(result.x)

    try:
        progress = options.get("progress", False)
        objective.l2 = choose_penalty(objective, training, fit_fold, seed, progress=progress)
        return minimize(objective, theta, method=solver, seed=seed, **options)
    except KeyboardInterrupt:
        if not fold_results:
            raise
        best_result = min(fold_results, key=lambda result: objective.cost(result.x))
        _, _, message = StopReason.INTERRUPTED.value
        best_result.update(interrupted=True, message=message)
        return best_result
