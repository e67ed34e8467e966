"""MacKay's evidence rule for the penalty, as in "Bayesian Interpolation" (1992).

With a Gaussian prior of variance v on the non-bias weights, and noise of variance s, the penalty is
l2 = s / v. The evidence is stationary where v is the weights' sum of squares over their effective
number, and s is the residuals' sum of squares over their remaining degrees of freedom. A loss that
is a complete negative log-likelihood has s = 1.
"""

import numpy as np

from cbp._functions import IDENTITY_OUTPUT
from cbp._network import Network
from cbp._objectives._cost_function import Point
from cbp._objectives._objective import Objective
from cbp._util._arrays import Array, Vector, iterate_row_chunks

__all__ = ["EvidenceRule"]

_INITIAL_FRACTION = 0.01  # of the rule's value at the start, where the fit explains nothing yet
_MAX_FACTOR = 3.0  # in one update
_MIN_FACTOR = 1.02  # a smaller update is skipped, so that the fit can converge
_MIN_EFFECTIVE_COUNT = 1e-3  # with fewer weights, the penalty has already removed them all


class EvidenceRule:
    """Estimates `objective.l2` for the weights where `is_weight` is True.

    `target_spread` is a robust estimate of the targets' spread, which bounds that of the noise.
    """

    def __init__(
        self, objective: Objective, is_weight: Array, is_penalized: Array, target_spread: float
    ) -> None:
        self._objective, self._is_weight, self._is_penalized = objective, is_weight, is_penalized
        self._has_noise_scale = objective.net._loss_record.output_function is IDENTITY_OUTPUT
        self._residual_count = _count_weighted_residuals(objective)
        self._huber_objectives: list[Objective] = []
        if objective.net.loss == "huber":
            cutoff = max(objective.net.huber_delta, target_spread)
            self._huber_objectives = [_replace_huber_delta(objective, n * cutoff) for n in (1, 2)]

    def guess_penalty(self, point: Point) -> float:
        weights = point.x[self._is_weight]
        variance = float(weights @ weights) / max(weights.size, 1) or 1.0
        return _INITIAL_FRACTION * (self._estimate_noise(point, 0) or 1.0) / variance

    def update_penalty(self, point: Point, total_count: float, weight_count: float) -> float:
        """Return the next l2, given the effective numbers of all parameters and of the weights."""
        l2, weights = self._objective._l2, point.x[self._is_weight]
        squares = float(weights @ weights)
        if weight_count < _MIN_EFFECTIVE_COUNT or not squares:
            return l2
        factor = self._estimate_noise(point, total_count) * weight_count / squares / l2
        if 1 / _MIN_FACTOR < factor < _MIN_FACTOR:
            return l2
        return l2 * min(max(factor, 1 / _MAX_FACTOR), _MAX_FACTOR)

    def _estimate_noise(self, point: Point, effective_count: float) -> float:
        if not self._has_noise_scale:
            return 1.0
        objective, penalized = self._objective, point.x[self._is_penalized]
        cost = point.cost - self._compute_outlier_cost(point.x)
        squares = 2 * objective._total_weight * cost - objective._l2 * penalized @ penalized
        return max(float(squares), 0) / max(self._residual_count - effective_count, 1e-3)

    def _compute_outlier_cost(self, theta: Vector) -> float:
        """Return the part of a Huber cost that the noise estimate excludes, or 0 for other losses.

        Without it, a residual's loss is unchanged up to the cutoff, and constant beyond twice that.
        """
        if not self._huber_objectives:
            return 0.0
        at_cutoff, at_double_cutoff = self._huber_objectives
        slope_ratio = self._objective.net.huber_delta / at_cutoff.net.huber_delta
        return slope_ratio * (at_double_cutoff.cost(theta) - at_cutoff.cost(theta))


def _replace_huber_delta(objective: Objective, huber_delta: float) -> Objective:
    """Return an objective without a penalty that shares the data of `objective`."""
    net = objective.net
    copy = objective._replace(l2=0.0, dtype=objective.dtype, backend=objective.backend)
    copy.net = Network(net.sizes, net.activation, net.loss, huber_delta=huber_delta)
    copy._backend = copy._make_backend()
    return copy


def _count_weighted_residuals(objective: Objective) -> int:
    """Count the targets and known derivatives of positive weight."""
    data = objective._data
    has_weight = np.broadcast_to(
        True if data.weights is None else data.weights > 0, objective.n_rows
    )
    target_weights = data.broadcast_target_weights()
    if target_weights is None:
        count = int(np.count_nonzero(has_weight)) * objective.net.sizes[-1]
    else:
        count = sum(
            int(np.count_nonzero(rows[has_weight[start : start + len(rows)]]))
            for start, rows in iterate_row_chunks(target_weights)
        )
    if data.y_jacobian is not None and data.jacobian_weights is not None:
        for start, rows in iterate_row_chunks(data.y_jacobian):
            is_known = ~np.isnan(rows[has_weight[start : start + len(rows)]])
            count += int(np.count_nonzero(is_known & (data.jacobian_weights.ravel() > 0)))
    return count
