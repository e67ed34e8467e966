"""One damped Gauss-Newton step, with geodesic acceleration and its higher orders.

With the Jacobian J of the origin, the step s solves

    J' r(origin + s) + damping * s = 0

for the nonlinear residuals r, by Newton's iteration with the one factored matrix. The first iterate
is the Levenberg-Marquardt step. The second adds half of Transtrum and Sethna's geodesic
acceleration, with the second derivative of r as a finite difference. Later ones follow a curved
valley further. Each costs about one gradient, far less than a new J, and Anderson's method
accelerates them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cbp._util._arrays import Vector

__all__ = ["Trial", "correct_step"]

_MAX_EVALUATIONS = 20
_SUFFICIENT_RATIO = 0.9  # of the predicted reduction, beyond which there is little to gain
_MIN_GAIN = 0.02  # of the reduction so far, for the iteration to continue
_MAX_INCREASES = 2  # of the cost, after the second iterate


class Trial(NamedTuple):
    step: Vector
    cost: float


def correct_step(
    evaluate: Callable[[Vector], tuple[float, Vector]],
    solve: Callable[[Vector], Vector],
    velocity: Vector,
    cost: float,
    predicted_reduction: float,
) -> Trial:
    """Return the iterate of lowest cost, starting from the step `velocity`.

    `evaluate` maps a step to its cost and to the left side of the equation. `solve` multiplies by
    the inverse of the damped matrix. `cost` is that of the origin.
    """
    best, step, previous_cost, increase_count = Trial(velocity, math.inf), velocity, math.inf, 0
    # For each iterate: Newton's next iterate, its correction, and the equation's residual.
    history = np.empty((3, _MAX_EVALUATIONS, velocity.size))
    for index in range(_MAX_EVALUATIONS):
        trial_cost, residual = evaluate(step)
        gain = best.cost - trial_cost
        if gain > 0:
            best = Trial(step, trial_cost)
        increase_count += index >= 2 and trial_cost > previous_cost
        reduction, previous_cost = cost - best.cost, trial_cost
        if (
            not math.isfinite(trial_cost + residual @ residual)
            or reduction >= _SUFFICIENT_RATIO * predicted_reduction
            or increase_count == _MAX_INCREASES
            or (index >= 2 and 0 < gain < _MIN_GAIN * reduction)
            or index + 1 == _MAX_EVALUATIONS
        ):
            break
        correction = solve(residual)
        history[:, index] = step - correction, correction, residual
        step = _mix_iterates(*history[:, : index + 1])
    return best


def _mix_iterates(iterates: Vector, corrections: Vector, residuals: Vector) -> Vector:
    """Return the affine combination whose residual is least in the damped matrix's inverse norm."""
    from scipy.linalg.lapack import dposv

    gram = corrections @ residuals.T
    gram.reshape(-1)[:: len(gram) + 1] *= 1 + 1e-10
    _, weights, status = dposv(gram, np.ones((len(gram), 1)))
    mixed: Vector = weights[:, 0] @ iterates / weights.sum()
    return mixed if status == 0 and np.isfinite(mixed).all() else iterates[-1].copy()
