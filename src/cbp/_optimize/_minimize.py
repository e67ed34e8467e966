"""`minimize`: validates its arguments and configures the training loop."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cbp._objectives._cost_function import (
    CostFunction,
    check_initial_theta,
    get_frozen_mask,
    get_network,
    is_objective,
)
from cbp._optimize._checkpoint import Checkpointer
from cbp._optimize._loop import Callback, TrainingLoop
from cbp._optimize._schedules import LearningRate
from cbp._optimize._solver import SavedState, SolverConfig
from cbp._optimize._solvers._registry import SOLVERS, create_solver
from cbp._optimize._start import check_start
from cbp._optimize._stopping import EarlyStoppingRule, Iteration
from cbp._util._arrays import Vector, check_integer, check_number
from cbp._util._atomic import StrPath

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

__all__ = ["minimize"]

_DEFAULT_METHOD = "L-BFGS-B"


def minimize(
    objective: CostFunction,
    theta: ArrayLike | None = None,
    *,
    method: str | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    validation: tuple[ArrayLike, ArrayLike] | CostFunction | None = None,
    patience: int | None = None,
    checkpoint: StrPath | None = None,
    checkpoint_interval: float | None = None,
    resume: Mapping[str, Any] | StrPath | None = None,
    batch_size: int | None = None,
    learning_rate: LearningRate | None = None,
    momentum: float | None = None,
    nesterov: bool | None = None,
    shuffle: bool | None = None,
    dropout: float | Sequence[float] | None = None,
    weight_decay: float | None = None,
    seed: int | np.random.Generator | None = None,
) -> "OptimizeResult[Any]":
    """Minimize `objective`, starting from `theta`.

    The full-batch methods evaluate all rows in each iteration, and precondition the problem so
    that the result does not depend on the units of the data. The mini-batch methods, "adam" and
    "sgd", run one epoch per iteration.

    Parameters
    ----------
    objective : Objective or callable
        The cost to minimize. The full-batch methods also accept a `cbp.distributed.Objective` or
        any function `theta -> (cost, grad)`. The mini-batch methods need an `Objective` with the
        fused backend that overrides neither `__call__` nor `cost`.
    theta : array_like, optional
        The initial weights, such as `net.init()`. They are not modified. Required unless `resume`
        is given.
    method : str, default="L-BFGS-B"
        Case-insensitive. One of:

        - "lbfgs": cbp's compiled L-BFGS, the full-batch method with the fastest iterations.
        - "lm": Levenberg-Marquardt, for high precision. It needs a local `Objective` with at most
          6,000 weights or residuals, and is the default if that has `l2="auto"`.
        - "ssbfgs": self-scaled BFGS, for high precision with up to 10,000 weights.
        - "L-BFGS-B", "CG", "Newton-CG", "TNC", "trust-ncg", "trust-krylov", "trust-constr":
          SciPy's methods. "Newton-CG" and the trust-region methods use
          `Objective.multiply_hessian` where it is available.
        - "BFGS", "SLSQP": SciPy's dense methods, limited to 2,000 weights.
        - "adam", "sgd": the mini-batch methods.
    max_iter : int, optional
        The maximum number of iterations, including those of a resumed fit. By default a call runs
        up to 1,000 full-batch iterations (10,000 of "ssbfgs") or 200 epochs.
    tol : float, optional
        The relative reduction of the cost below which the fit has converged. For a full-batch
        method it applies to each of three consecutive iterations, and defaults to 2.2e-9. For a
        mini-batch method it applies to ten epochs together, and by default all epochs run.
    options : mapping, optional
        Options of the method: SciPy's for its methods; "maxcor" (10) and "gtol" for "lbfgs";
        "beta_1" (0.9), "beta_2" (0.999) and "epsilon" (1e-8) for "adam". With any full-batch
        method, "maxfun" ends the fit at the first iteration past that many evaluations, and a
        tolerance such as "gtol" replaces the default `tol`. "maxiter" is a synonym of `max_iter`.
    callback : callable, optional
        Called after each iteration with an `OptimizeResult` that has `x` (a copy), `fun`, `nit`
        and, with `validation`, `validation_cost`. It ends the fit by raising `StopIteration`.
    progress : bool, default=False
        Whether to show a progress bar.
    validation : tuple of (X, y) or Objective, optional
        A validation set, whose cost without the penalty is recorded after each iteration. A pair
        is passed to `objective.on`. For its other arguments, give the result of `objective.on`.
    patience : int, optional
        End the fit after this many iterations without a new minimum of the validation cost. The
        result then holds the weights of that minimum, however the fit ends. Needs `validation`.
    checkpoint : str or path-like, optional
        The file in which to save the fit's state. The same call, run again, continues from it.
    checkpoint_interval : float, optional
        The seconds between writes of `checkpoint`, or 0 to write after every iteration. The
        default is 5, or more if writing would take over 0.5% of the time.
    resume : OptimizeResult, mapping, str or path-like, optional
        An earlier result, its `state` or the path of a checkpoint, to continue from instead of
        `theta`. It supplies the seed, and the method and mini-batch settings that are not given. A
        checkpoint also supplies `max_iter`. The mini-batch methods continue exactly; the others
        restart at the saved weights.
    batch_size : int, default=32
        Mini-batch methods: the number of rows in each step.
    learning_rate : float, str, tuple or callable, optional
        Mini-batch methods: a constant rate, by default 0.003 for "adam" and 0.01 for "sgd"; the
        name of a schedule ("constant", "invscaling", "cosine" or "adaptive"); a pair of a name and
        the initial rate, such as `("cosine", 0.01)`; or a function of the epoch, counted from 0.
    momentum : float, default=0
        "sgd" only: the momentum, in [0, 1).
    nesterov : bool, default=False
        "sgd" only: whether to use Nesterov momentum.
    shuffle : bool, default=True
        Mini-batch methods: whether each epoch visits the rows in a new random order.
    dropout : float or sequence of float, default=0
        Mini-batch methods: the probability of dropping a hidden unit, as one number or one per
        hidden layer.
    weight_decay : float, default=0
        Mini-batch methods: each step multiplies the non-bias weights by
        `1 - learning rate * weight_decay`, as in AdamW. It is not part of the cost.
    seed : int or numpy.random.Generator, optional
        Determines the shuffles and dropout masks, and so the result, for any number of threads.
        The full-batch methods ignore it.

    Returns
    -------
    scipy.optimize.OptimizeResult
        The result, with these fields:

        - `x`, `fun`: the weights and their cost. They are the lowest-cost weights of a full-batch
          method, the last weights of a mini-batch method, or the best weights under `patience`.
        - `jac`, `nfev`, `njev`: full-batch methods only; the gradient at `x` and the number of
          evaluations.
        - `nhev`: full-batch methods only; the number of exact Hessian-vector products.
        - `l2`, `effective_weight_count`: with `l2="auto"`, the penalty that was chosen and the
          number of parameters that the data determines.
        - `nit`: the number of iterations.
        - `history`: a dict with an array "cost" and, with `validation`, an array
          "validation_cost", each with one value per iteration.
        - `best_iteration`: with `patience`, the iteration of `x`, counted from 1.
        - `status`, `success`, `message`: why the fit ended.
        - `interrupted`: whether Ctrl-C ended the fit. `x` then holds the weights so far.
        - `state`: a flat dict of arrays and numbers, for `resume`.

    Raises
    ------
    TypeError, ValueError
        If an argument is invalid or does not apply to `method`, if all units of a hidden layer
        start with the same weights, or if a checkpoint is corrupt or incompatible. Also if the
        objective's `loss_function` returns NaN at the start, in a mini-batch, or at every step
        that would reduce the cost.
    FloatingPointError
        If a mini-batch method diverges.
    FileExistsError
        If `checkpoint` holds a different fit and `resume` is not given.
    OSError
        If `resume` cannot be read, or the first write of `checkpoint` fails. A later failure is a
        `RuntimeWarning`.
    """
    options = dict(options or {})
    if "maxiter" in options:
        if max_iter is not None:
            raise ValueError('give max_iter or options["maxiter"], not both')
        max_iter = options.pop("maxiter")
    tol = None if tol is None else check_number(tol, "tol")
    if patience is not None and validation is None:
        raise ValueError("patience needs validation=(X, y), the set whose cost it monitors")
    _check_callables(objective, callback)

    resume_path = resume if isinstance(resume, str | PathLike) else None
    saved = None if resume is None or resume_path is not None else _get_saved_state(resume)
    checkpointer = Checkpointer(
        objective,
        checkpoint,
        checkpoint_interval,
        resume_path,
        has_resume=resume is not None,
        has_theta=theta is not None,
    )
    if checkpointer.loaded is not None:
        saved = checkpointer.loaded.state
    saved_method = None if saved is None else str(saved["method"])
    if method is None:  # a rerun inherits no arguments, because it must repeat them
        default = "lm" if getattr(objective, "l2", None) == "auto" else _DEFAULT_METHOD
        method = saved_method if saved_method and not checkpointer.is_rerun else default
    method = _normalize_method(method)
    history = [] if saved is None else saved["history"].tolist()

    settings = _select_settings(
        method,
        batch_size=batch_size,
        learning_rate=learning_rate,
        momentum=momentum,
        nesterov=nesterov,
        shuffle=shuffle,
        dropout=dropout,
        weight_decay=weight_decay,
    )
    net = get_network(objective)
    x = _get_start(objective, theta, saved)
    patience = None if patience is None else check_integer(patience, "patience")
    validator = None if validation is None else _make_validation_objective(objective, validation)
    max_iter = _resolve_max_iter(max_iter, method, len(history), checkpointer)
    seed = seed if SOLVERS[method].is_stochastic else None
    stop_reason = checkpointer.begin_fit(
        _get_start(objective, theta, None) if checkpointer.is_rerun else x,
        max_iter,
        {"method": method, "tol": tol, "patience": patience, "seed": seed} | settings | options,
        validator,
    )
    if stop_reason is None and max_iter <= len(history):
        raise ValueError(
            f"max_iter includes the {len(history)} iterations of the resumed fit; "
            f"for {max_iter} more, give max_iter={len(history) + max_iter}"
        )

    solver_state = saved if method == saved_method else None
    config = SolverConfig(method, tol, options, settings, seed, solver_state, bool(history))
    early_stopping = None
    if patience is not None and validator is not None:
        early_stopping = EarlyStoppingRule(patience, saved, validator.cost)
    metadata = {"method": np.array(method)} | ({"sizes": np.array(net.sizes)} if net else {})

    def format_progress(iteration: Iteration) -> str:
        suffix = "" if validator is None else f", validation={iteration.validation_cost:.6g}"
        return f"cost={iteration.cost:.6g}{suffix}"

    loop = TrainingLoop(
        create_solver(objective, config),
        max_iter=max_iter,
        stopping_rules=() if early_stopping is None else (early_stopping,),
        validate=None if validator is None else lambda x: (validator.cost(x), math.nan),
        format_progress=format_progress if progress else None,
        callback=callback,
        checkpointer=None if checkpointer.spec is None else checkpointer,
        history=history,
        metadata=metadata,
    )
    loop.stop_reason = stop_reason
    state = loop.run(x, solver_state)
    return loop.finish(state, None if early_stopping is None else early_stopping.state)


def _check_callables(objective: object, callback: object) -> None:
    if not callable(objective):
        raise TypeError(
            "objective must be cbp.Objective(net, X, y) or a function theta -> (cost, grad), "
            f"not {type(objective).__name__}"
        )
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {type(callback).__name__}")


def _normalize_method(method: object) -> str:
    """Return the key of `SOLVERS` that equals `method`, ignoring case."""
    text = str(method)
    if text in SOLVERS:
        return text
    for name in SOLVERS:
        if name.lower() == text.lower():
            return name
    raise ValueError(f"method must be one of {', '.join(SOLVERS)}, not {method!r}")


def _select_settings(method: str, **values: Any) -> dict[str, Any]:
    """Return the `values` that are not None. Raises ValueError if `method` does not take one."""
    settings = {}
    for name, value in values.items():
        if value is None:
            continue
        if name in SOLVERS[method].default_settings:
            settings[name] = value
        elif name not in ("dropout", "weight_decay") or np.any(value):
            methods = [key for key, solver in SOLVERS.items() if name in solver.default_settings]
            hint = {
                "dropout": "; a line search needs the same cost at every evaluation",
                "weight_decay": "; give the Objective a penalty, l2",
                "momentum": '; adam has options={"beta_1": ...}' if method == "adam" else "",
            }.get(name, "")
            raise ValueError(f"{name} is for {' and '.join(methods)}, not for {method}{hint}")
    return settings


def _resolve_max_iter(
    max_iter: int | None, method: str, iteration_count: int, checkpointer: Checkpointer
) -> int:
    """Return the total iteration limit of a fit that has already run `iteration_count`."""
    if max_iter is not None:
        return check_integer(max_iter, "max_iter")
    if checkpointer.is_rerun:
        return SOLVERS[method].default_max_iter
    if checkpointer.loaded is not None and checkpointer.loaded.state["method"] == method:
        return checkpointer.loaded.spec.max_iter
    return iteration_count + SOLVERS[method].default_max_iter


def _get_saved_state(resume: object) -> SavedState:
    state = resume.get("state", resume) if isinstance(resume, Mapping) else None
    if not isinstance(state, Mapping) or not {"method", "x", "history"} <= state.keys():
        raise TypeError(
            "resume must be a result of cbp.minimize, its state or a checkpoint's path; "
            "to start from weights alone, pass them as theta"
        )
    return state


def _get_start(
    objective: CostFunction, theta: ArrayLike | None, saved: SavedState | None
) -> Vector:
    """Return a validated float64 copy of the saved weights, or else of `theta`."""
    net = get_network(objective)
    if saved is not None:
        if net is not None and tuple(saved.get("sizes", net.sizes)) != net.sizes:
            raise ValueError(
                f"resume comes from a network of sizes {saved['sizes'].tolist()}, "
                f"but the objective's has sizes {list(net.sizes)}"
            )
        return check_initial_theta(saved["x"])
    if theta is None:
        raise TypeError("minimize needs starting weights, theta = net.init(), or resume=")
    return check_start(net, theta, get_frozen_mask(objective))


def _make_validation_objective(objective: Any, validation: Any) -> Any:
    if is_objective(validation):
        if get_network(objective) not in (None, validation.net):
            raise ValueError(
                f"validation is an objective of {validation.net}, but this fit's network is "
                f"{objective.net}"
            )
        return validation
    if not hasattr(objective, "on"):
        raise TypeError("validation needs a cbp.Objective; with a plain function, use callback")
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError("validation must be a pair, (X, y), or an Objective from objective.on")
    try:
        return objective.on(*validation)
    except ValueError as error:
        raise ValueError(f"in validation, {error}") from error
