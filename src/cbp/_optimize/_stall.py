"""Distinguishing a minimum from a stall, using only evaluations of the objective.

An optimizer also stops when a step overflows, or when the gradient is wrong. One safeguarded
step identifies the cause. A plain function exposes no data, so its scales are measured.
"""

import math

import numpy as np

from cbp._objectives._cost_function import Point, Probe
from cbp._optimize._preconditioner import Preconditioner
from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import Vector

__all__ = ["measure_preconditioner", "take_descent_step"]

_MAX_ROUNDS = 8  # each halves the error in the logarithm of a scale
_MAX_SHRINKS = 40
_MAX_STEPS = 60
_MAX_BISECTIONS = 30
_MAX_GROWTH = 1e15


def measure_preconditioner(
    probe: Probe, origin: Point, cost_unit: float, *, allow_growth: bool
) -> Preconditioner:
    """Measure the step in each weight at which curvature changes the cost by about `cost_unit`.

    This is Ruiz's equilibration of the Hessian, whose row norms are estimated from the change in
    the gradient over random steps. No scale exceeds max(1, |weight|), since the cost may be flat
    only locally. `allow_growth` lifts that limit, as the weight of a very small feature requires.
    """
    rng = np.random.default_rng(0)
    scales = max_scales = np.maximum(1.0, np.abs(origin.x))
    if allow_growth:
        max_scales = np.where(origin.grad == 0, max_scales, _MAX_GROWTH * max_scales)
    step = 0.1 / math.sqrt(max(origin.x.size, 100))
    round_count = shrink_count = 0
    while round_count < _MAX_ROUNDS and shrink_count < _MAX_SHRINKS:
        samples = [
            probe(origin.x + step * scales * rng.standard_normal(origin.x.size)) for _ in range(2)
        ]
        changes = [
            p.grad - origin.grad for p in samples if p and abs(p.cost - origin.cost) <= cost_unit
        ]
        if len(changes) < 2:
            scales = scales / 30
            shrink_count += 1
            continue
        row_norms = np.hypot(changes[0], changes[1]) * scales / (math.sqrt(2) * step * cost_unit)
        previous_scales = scales
        scales = np.minimum(max_scales, scales / np.sqrt(np.maximum(row_norms, 1e-6)))
        round_count += 1
        if np.abs(np.log(scales / previous_scales)).max() < math.log(3):
            break
    return Preconditioner(scales, cost_unit)


def take_descent_step(
    probe: Probe, origin: Point, preconditioner: Preconditioner, min_reduction: float
) -> Point | StopReason:
    """Search along the preconditioned gradient for a point that costs `min_reduction` less.

    Returns that point, or the reason that there is none.
    """
    gradient = preconditioner.to_gradient(origin.grad)
    if not gradient.any():
        return StopReason.CONVERGED
    direction = preconditioner.to_step(-gradient / np.abs(gradient).max())
    # If the cost is convex along `direction`, no shorter step can reduce it enough.
    step_length = min(min_reduction / abs(origin.grad @ direction), 0.01)
    best, increase_count = origin, 0
    reason = StopReason.CONVERGED
    finite_length = 0.0
    for _ in range(_MAX_STEPS):
        point = probe(origin.x + step_length * direction)
        if point is None and best.cost >= origin.cost - min_reduction:
            point = _bisect_step(
                probe, origin, direction, finite_length, step_length, min_reduction
            )
            if point is not None:
                best = min(best, point, key=lambda point: point.cost)
                break
        if point is None:
            reason = StopReason.OVERFLOW
            break
        if point.cost < best.cost:
            best = point
        if point.grad @ direction >= 0 or step_length > 100:
            break
        # Rounding error can cause one increase, but not several at growing step lengths.
        increase_count = increase_count + 1 if point.cost > origin.cost + min_reduction else 0
        if increase_count == 3:
            reason = StopReason.BAD_GRADIENT
            break
        finite_length, step_length = step_length, 4 * step_length
    return best if best.cost < origin.cost - min_reduction else reason


def _bisect_step(
    probe: Probe, origin: Point, direction: Vector, low: float, high: float, min_reduction: float
) -> Point | None:
    """Search between a step length with a finite cost, `low`, and one without, `high`.

    Returns a point that costs `min_reduction` less or is past the minimum. Returns None if the cost
    falls all the way to the boundary of its domain.
    """
    for _ in range(_MAX_BISECTIONS):
        middle = (low + high) / 2
        point = probe(origin.x + middle * direction)
        if point is None:
            high = middle
        elif point.cost < origin.cost - min_reduction or point.grad @ direction >= 0:
            return point
        else:
            low = middle
    return None
