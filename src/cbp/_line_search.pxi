# A line search for the strong Wolfe conditions. Included by _quasi_newton.pyx.

# The strong Wolfe conditions: the sufficient decrease and curvature constants, c1 and c2.
cdef double SUFFICIENT_DECREASE = 1e-4, CURVATURE = 0.9
cdef int MAX_TRIALS = 20


cdef struct Trial:
    double length, cost, slope


cdef double interpolate_cubic(Trial a, Trial b) noexcept:
    """Return the minimizer of the cubic that interpolates two trials, or NaN if it has none."""
    cdef double d1 = a.slope + b.slope - 3 * (a.cost - b.cost) / (a.length - b.length)
    cdef double d2 = copysign(sqrt(d1 * d1 - a.slope * b.slope), b.length - a.length)
    return b.length - (b.length - a.length) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)


cdef tuple search_line(function, x, double cost, double slope, direction, double length):
    """Return (length, x, cost, gradient) that meet the strong Wolfe conditions, or None."""
    cdef Trial trial, low = Trial(0, cost, slope), high = low
    cdef bint bracketed = False
    cdef double fraction
    for _ in range(MAX_TRIALS):
        point = x + direction if length == 1 else x + length * direction
        value, gradient = function(point)
        trial = Trial(length, value, gradient.dot(direction))
        if not trial.cost <= min(cost + SUFFICIENT_DECREASE * length * slope, low.cost):
            high, bracketed = trial, True
        elif fabs(trial.slope) <= -CURVATURE * slope:
            return length, point, value, gradient
        else:
            if trial.slope * (trial.length - low.length) >= 0:
                high, bracketed = low, True
            low = trial
        if bracketed:
            # Safeguard: stay away from both ends, so that the bracket shrinks.
            fraction = (interpolate_cubic(low, high) - low.length) / (high.length - low.length)
            fraction = min(max(fraction, 0.02), 0.9) if isfinite(fraction) else 0.5
            length = low.length + fraction * (high.length - low.length)
            if length == low.length or length == high.length:
                break
            if -slope * length < DBL_EPSILON * fabs(cost):  # a decrease is below rounding error
                break
        else:
            length *= 4
    return None
