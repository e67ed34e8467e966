"""Choosing `l2` by cross-validation, for tables that are too small for a validation set."""

from collections.abc import Callable

import numpy as np
from tqdm.auto import tqdm

from cbp._objectives._objective import Objective
from cbp._train._prepare import Dataset
from cbp._util._arrays import Array, Vector

DEFAULT_L2 = 1.0
_CANDIDATES = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.01)
_FOLD_COUNT = 3


def choose_penalty(
    objective: Objective,
    data: Dataset,
    fit: Callable[[Objective], Vector],
    seed: int,
    *,
    progress: bool,
) -> float:
    """Return the candidate penalty with the lowest cross-validated cost.

    All are tried, because the cost can have a plateau or a local minimum at large penalties.

    `data` has the rows of `objective`. `fit` minimizes a fold's objective and returns the weights.
    """
    X, y, weights = data
    if len(y) < 2 * _FOLD_COUNT:  # too few rows to estimate noise, such as a truth table
        return min(_CANDIDATES)

    def select_rows(mask: Array) -> Objective:
        return objective.on(X[mask], y[mask], None if weights is None else weights[mask])

    fold_indices = np.random.default_rng(seed).permutation(len(y)) % _FOLD_COUNT
    masks = [fold_indices == fold for fold in range(_FOLD_COUNT)]
    folds = [(select_rows(~mask), select_rows(mask)) for mask in masks]
    costs: dict[float, float] = {}
    for l2 in tqdm(_CANDIDATES, "Choosing l2", leave=False) if progress else _CANDIDATES:
        costs[l2] = 0
        for training, validation in folds:
            training.l2 = l2
            costs[l2] += validation.cost(fit(training))
    return min(costs, key=costs.__getitem__)
