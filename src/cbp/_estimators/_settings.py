"""The constructor arguments that both estimators share, and their constraints."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cbp._estimators._sklearn_private import MLP_CONSTRAINTS, Interval, Options, StrOptions
from cbp._functions import ACTIVATION_TABLE
from cbp._util import _arrays

#: The full-batch values of `solver`, and the corresponding keys of `SOLVERS`.
PRECISE_METHODS = {"lm": "lm", "ssbfgs": "ssbfgs"}
FULL_BATCH_METHODS = {"lbfgs": "lbfgs", "cg": "CG", **PRECISE_METHODS}

CONSTRAINTS: dict[str, Any] = MLP_CONSTRAINTS | {
    "activation": [StrOptions({"logistic", *ACTIVATION_TABLE}), "array-like"],
    "solver": [StrOptions({"adam", "sgd", *FULL_BATCH_METHODS})],
    "dropout": [Interval(Real, 0, 1, closed="left"), "array-like"],
    "weight_decay": [Interval(Real, 0, None, closed="left")],
    "dtype": [None, StrOptions({"float32", "float64"}), np.dtype, type],
    "n_threads": [None, Interval(Integral, 1, None, closed="left"), Options(Integral, {-1})],
}


@dataclass(eq=False, repr=False)
class Settings:
    """scikit-learn's arguments with its defaults, followed by cbp's additions."""

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Sequence[str] = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000

    dropout: float | Sequence[float] = 0.0
    weight_decay: float = 0.0
    dtype: DTypeLike | None = None
    n_threads: int | None = None


def get_hidden_sizes(settings: Settings) -> list[int]:
    """Return `hidden_layer_sizes` as a validated list."""
    value = settings.hidden_layer_sizes
    sizes = list(value) if isinstance(value, Iterable) else [value]
    if any(isinstance(size, Real) and size <= 0 for size in sizes):
        raise ValueError(f"hidden_layer_sizes must be > 0, got {sizes}.")
    return [_arrays.check_integer(size, "each of hidden_layer_sizes") for size in sizes]
