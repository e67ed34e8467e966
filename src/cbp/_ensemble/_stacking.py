"""The factor on each kind's logits, from their out-of-fold predictions.

The factors need not add up to 1, so their sum is a temperature that calibrates probabilities.
"""

import numpy as np

from cbp._ensemble._folds import Rows
from cbp._network import Network
from cbp._util._arrays import Array, Vector

__all__ = ["choose_factors"]

_PRIOR_ROWS = 5  # the strength, in rows, of the prior that the factors are equal and sum to 1
_MAX_FACTOR = 3.0


def choose_factors(net: Network, logits: Array, rows: Rows, min_share: float) -> Vector:
    """Minimize the loss of `rows` over non-negative factors. `logits` is (kinds, rows, outputs).

    A factor below `min_share` of their sum becomes 0.
    """
    from scipy.optimize import minimize

    kind_count, row_count, output_count = logits.shape
    targets, columns = (
        rows.expand_targets(output_count),
        logits.reshape(kind_count, -1).astype(float),
    )
    if net._loss_record.is_classification:
        # One row's worth of label smoothing, as in Platt scaling. Otherwise rows without an error
        # would justify any confidence.
        uniform = net._loss_record.output_function.apply(np.zeros((1, output_count)))
        targets = targets + (uniform - targets) / row_count
    weights = np.ones(row_count) if rows.weights is None else rows.weights
    weights = weights[:, None] / weights.sum()

    def compute_loss(factors: Vector) -> tuple[float, Vector]:
        z = np.einsum("k,kr->r", factors, columns).reshape(targets.shape)
        losses, deltas = net._loss_record.compute(z, targets, net._loss_parameter)
        return float((losses * weights).sum()), np.einsum(
            "kr,r->k", columns, (deltas * weights).ravel()
        )

    def compute_cost(factors: Vector) -> tuple[float, Vector]:
        loss, gradient = compute_loss(factors)
        deviations, strength = factors - 1 / kind_count, _PRIOR_ROWS / row_count
        return (
            loss / unit + strength * deviations @ deviations,
            gradient / unit + 2 * strength * deviations,
        )

    with np.errstate(all="ignore"):
        losses = [compute_loss(factors)[0] for factors in np.eye(kind_count)]
        start, unit = np.eye(kind_count)[np.nanargmin(losses)], float(np.nanmin(losses))
        if not unit > 0:
            return start
        result = minimize(
            compute_cost, start, jac=True, method="L-BFGS-B", bounds=[(0, _MAX_FACTOR)] * kind_count
        )
    factors: Vector = result.x
    if not (np.isfinite(result.fun) and factors.sum() > 0):
        return start
    kept = factors * (factors >= min_share * factors.sum())
    return kept * (factors.sum() / kept.sum())
