# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True, auto_pickle=False
"""L-BFGS and dense BFGS, after Nocedal and Wright's Numerical Optimization, chapters 3 and 7."""

from cython cimport final
from libc.float cimport DBL_EPSILON
from libc.math cimport copysign, fabs, isfinite, sqrt

import numpy as np

from cbp._core import SymmetricMatrix

include "_line_search.pxi"


cdef class InverseHessian:
    """An approximation H that has been learnt from `count` steps."""

    cdef Py_ssize_t count

    cdef void clear(self) noexcept:
        self.count = 0

    cdef int add(self, direction, double length, gradient, previous_gradient) except -1:
        """Learn from the step `length * direction`, or forget all if its curvature is invalid."""
        raise NotImplementedError

    cdef compute_direction(self, gradient):
        """Return -H gradient, for the last `gradient` passed to `add`."""
        raise NotImplementedError


cdef inline bint is_valid_curvature(double sy, double yy) noexcept:
    return sy > 0 and yy > 0 and isfinite(sy / yy + yy / sy)


@final
cdef class CorrectionHistory(InverseHessian):
    """The latest steps s and gradient changes y, which approximate the inverse Hessian.

    The two-loop recursion runs on their inner products rather than on the vectors, so an iteration
    reads the vectors twice, in two matrix products. The standard form reads them 4 times, in one
    small product per vector.
    """

    cdef Py_ssize_t capacity, newest
    cdef object vectors  # rows 2 i and 2 i + 1 are the s and y of slot i
    cdef object coefficients
    cdef double[::1] gradient_dots, weights, alpha
    cdef double[:, ::1] sy, yy  # sy[i, j] = s_i . y_j, needed only where i is no newer than j

    def __cinit__(self, Py_ssize_t capacity, Py_ssize_t n):
        self.capacity = capacity
        self.vectors = np.empty((2 * capacity, n))
        self.weights = self.coefficients = np.zeros(2 * capacity)
        self.gradient_dots, self.alpha = np.zeros(2 * capacity), np.zeros(capacity)
        self.sy, self.yy = np.zeros((2, capacity, capacity))
        self.clear()

    cdef void clear(self) noexcept:
        self.count, self.newest = 0, -1

    cdef inline Py_ssize_t get_slot(self, Py_ssize_t age) noexcept:
        return (self.newest - age + self.capacity) % self.capacity

    cdef int add(self, direction, double length, gradient, previous_gradient) except -1:
        cdef Py_ssize_t i, new = (self.newest + 1) % self.capacity
        s = np.multiply(direction, length, self.vectors[2 * new])
        y = np.subtract(gradient, previous_gradient, self.vectors[2 * new + 1])
        cdef double curvature = s.dot(y), y_norm_squared = y.dot(y)
        if not is_valid_curvature(curvature, y_norm_squared):
            self.clear()
            return 0
        self.newest, self.count = new, min(self.count + 1, self.capacity)
        cdef double[::1] products = self.vectors[: 2 * self.count].dot(gradient)
        for i in range(self.count):
            self.sy[i, new] = products[2 * i] - self.gradient_dots[2 * i]
            self.yy[i, new] = self.yy[new, i] = products[2 * i + 1] - self.gradient_dots[2 * i + 1]
        self.sy[new, new], self.yy[new, new] = curvature, y_norm_squared
        self.gradient_dots[: 2 * self.count] = products
        return 0

    cdef compute_direction(self, gradient):
        cdef Py_ssize_t age, other, i, j
        cdef double total
        cdef double scale = self.sy[self.newest, self.newest] / self.yy[self.newest, self.newest]
        for age in range(self.count):
            i = self.get_slot(age)
            total = self.gradient_dots[2 * i]
            for other in range(age):
                j = self.get_slot(other)
                total -= self.alpha[j] * self.sy[i, j]
            self.alpha[i] = total / self.sy[i, i]
            self.weights[2 * i + 1] = scale * self.alpha[i]
        for age in range(self.count - 1, -1, -1):
            i = self.get_slot(age)
            total = scale * self.gradient_dots[2 * i + 1]
            for other in range(self.count):
                j = self.get_slot(other)
                total -= self.weights[2 * j + 1] * self.yy[i, j]
                if other > age:
                    total -= self.weights[2 * j] * self.sy[j, i]
            self.weights[2 * i] = total / self.sy[i, i] - self.alpha[i]
        result = self.coefficients[: 2 * self.count].dot(self.vectors[: 2 * self.count])
        result -= scale * gradient
        return result


@final
cdef class SelfScaledInverse(InverseHessian):
    """Dense BFGS, with the scaling of Oren and Luenberger limited as by Al-Baali.

    Each update waits for the next product, so that both share one pass over the matrix. That
    product is H times the new gradient, from which H y and the next direction both follow.
    """

    cdef Py_ssize_t size
    cdef object matrix, direction
    cdef double scale  # of the pending update

    def __cinit__(self, Py_ssize_t n):
        self.size = n

    cdef int add(self, direction, double length, gradient, previous_gradient) except -1:
        s, y = length * direction, gradient - previous_gradient
        cdef double sy = s.dot(y), yy = y.dot(y)
        if not is_valid_curvature(sy, yy):
            self.clear()
            return 0
        if self.count == 0:
            self.matrix = None  # so that two never exist at once
            self.matrix, self.scale = SymmetricMatrix(self.size), 1
        vectors = self.matrix.vectors
        vectors[4] = gradient
        self.matrix.update_and_multiply(self.scale)
        product = vectors[5]
        t = product + direction  # H y, since direction is -H previous_gradient
        cdef double yt = y.dot(t)
        # s' inv(H) s over s' y is above 1 if H is too small for this step.
        cdef double ratio = -length * s.dot(previous_gradient) / sy
        cdef double scale = max(ratio, 1) if self.count else sy / yy
        if not is_valid_curvature(sy, scale * yt):
            self.clear()
            return 0

        # H becomes scale H + p s' + q t'.
        q = (-scale / sy) * s
        p = ((1 + scale * yt / sy) / sy) * s - (scale / sy) * t
        vectors[0], vectors[1], vectors[2], vectors[3] = s, t, p, q
        self.direction = -scale * product - s.dot(gradient) * p - t.dot(gradient) * q
        self.scale = scale
        self.count += 1
        return 0

    cdef compute_direction(self, gradient):
        return self.direction


@final
cdef class QuasiNewtonState:
    """The minimization of `function` from `x`, one iteration per call of `step`.

    `function` maps x to the cost and a new gradient array. `gtol` is the tolerance for the
    gradient's largest magnitude; 0 disables it.
    """

    cdef readonly bint has_converged
    cdef InverseHessian inverse
    cdef object function, x, gradient
    cdef double cost, gtol
    # The last step. The next call adds it to `inverse`, so that the final step is never added.
    cdef object direction, previous_gradient
    cdef double length

    def __cinit__(self, function, x, InverseHessian inverse not None, double gtol):
        self.inverse = inverse
        self.function, self.x, self.gtol = function, x, gtol
        self.cost, self.gradient = function(x)

    def step(self):
        """Run one iteration and return True, or return False if there is none to run.

        After False, `has_converged` is True if the gradient meets `gtol` or is zero, and False if
        the line search failed along the steepest descent direction.
        """
        cdef InverseHessian inverse = self.inverse
        cdef double slope, length
        gradient = self.gradient
        if self.direction is not None:
            inverse.add(self.direction, self.length, gradient, self.previous_gradient)
            self.direction = None
        if self.gtol > 0 and np.abs(gradient).max() <= self.gtol:
            self.has_converged = True
            return False
        while True:
            direction = inverse.compute_direction(gradient) if inverse.count else -gradient
            slope = gradient.dot(direction)
            length = 1 if inverse.count else 1 / sqrt(-slope)
            if slope < 0:
                result = search_line(self.function, self.x, self.cost, slope, direction, length)
                if result is not None:
                    self.length, self.x, self.cost, self.gradient = result
                    self.direction, self.previous_gradient = direction, gradient
                    return True
            if inverse.count == 0:
                self.has_converged = not gradient.any()
                return False
            inverse.clear()
