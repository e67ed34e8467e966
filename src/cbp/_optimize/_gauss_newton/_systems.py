"""The damped Gauss-Newton system (J'J / rows + diag(diagonal)) x = b, in its two forms.

All vectors are like theta. `diagonal` is positive, and infinite for a frozen weight, whose x is 0.
LAPACK reads the lower triangle of a column-major matrix, which is the upper one of its transpose.
"""

from abc import ABC, abstractmethod

import numpy as np

from cbp._objectives._objective import Objective
from cbp._optimize._gauss_newton._factors import FactorSource, LayerJacobian
from cbp._util._arrays import Array, Vector

__all__ = ["DampedSystem", "create_system"]

_MAX_SIZE = 6000  # of a matrix: two take 580 MB, and a factorization takes seconds
_MAX_DUAL_VALUES = 1 << 27  # in the factors of all residuals
_CHUNK_VALUES = 1 << 22  # of an explicit J


class DampedSystem(ABC):
    """Call `linearize` for each theta, `factor` for each diagonal, and then the other methods."""

    _cholesky: Array

    def __init__(self, source: FactorSource, row_count: int) -> None:
        self._source, self._row_count = source, row_count

    @abstractmethod
    def linearize(self, theta: Vector, center: Vector) -> bool:
        """Compute J for inputs centered at `center`, and return whether it is finite."""

    @abstractmethod
    def factor(self, diagonal: Vector) -> bool:
        """Return whether the system is numerically positive definite."""

    @abstractmethod
    def solve(self, b: Vector) -> Vector: ...

    @abstractmethod
    def count_effective_weights(self, is_weight: Array) -> tuple[float, float]:
        """Return the trace of inv(system) J'J / rows: in all, and where `is_weight` is True.

        This may destroy the factorization.
        """

    def _factor_in_place(self, matrix: Array) -> bool:
        from scipy.linalg.lapack import dpotrf

        self._cholesky, status = dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)
        return bool(status == 0 and np.isfinite(self._cholesky.diagonal()).all())

    def _solve_factored(self, b: Vector) -> Vector:
        from scipy.linalg.blas import dtrsv

        x: Vector = dtrsv(self._cholesky, dtrsv(self._cholesky, b, lower=1), lower=1, trans=1)
        return x

    def _invert_factor(self) -> Array:
        from scipy.linalg.lapack import dtrtri

        return np.tril(dtrtri(self._cholesky, lower=1, overwrite_c=1)[0])


class PrimalSystem(DampedSystem):
    """The matrix of weights x weights."""

    def __init__(self, source: FactorSource, row_count: int, frozen: Array | None) -> None:
        super().__init__(source, row_count)
        indices = source.weight_indices
        self._is_trained = np.ones(len(indices), bool) if frozen is None else ~frozen[indices]
        self._indices = indices[self._is_trained]
        self._normal_matrix = self._trained_matrix = np.empty((len(indices),) * 2)
        self._damped_matrix = np.empty((len(self._indices),) * 2)

    def linearize(self, theta: Vector, center: Vector) -> bool:
        self._source.compute_normal_matrix(theta, center, self._normal_matrix)
        if not self._is_trained.all():
            self._trained_matrix = self._normal_matrix[np.ix_(self._is_trained, self._is_trained)]
        return bool(np.isfinite(self._trained_matrix.diagonal()).all())

    def factor(self, diagonal: Vector) -> bool:
        matrix, self._diagonal = self._damped_matrix, self._row_count * diagonal[self._indices]
        matrix[...] = self._trained_matrix
        matrix.reshape(-1)[:: len(matrix) + 1] += self._diagonal
        return self._factor_in_place(matrix)

    def solve(self, b: Vector) -> Vector:
        x = np.zeros(b.size)
        x[self._indices] = self._solve_factored(self._row_count * b[self._indices])
        return x

    def count_effective_weights(self, is_weight: Array) -> tuple[float, float]:
        inverse = self._invert_factor()
        shares = 1 - self._diagonal * np.vecdot(inverse, inverse, axis=0)
        return float(shares.sum()), float(shares[is_weight[self._indices]].sum())


class DualSystem(DampedSystem):
    """The matrix of residuals x residuals, rows I + J inv(diagonal) J', by Woodbury's identity."""

    def linearize(self, theta: Vector, center: Vector) -> bool:
        self._layers = self._source.compute_jacobian(theta, center)
        return all(np.isfinite(each.inputs.sum() + each.deltas.sum()) for each in self._layers)

    def factor(self, diagonal: Vector) -> bool:
        self._variances = 1 / diagonal
        matrix = self._compute_kernel(self._variances)
        matrix.reshape(-1)[:: len(matrix) + 1] += self._row_count
        return self._factor_in_place(matrix)

    def solve(self, b: Vector) -> Vector:
        x = self._variances * b
        u = self._solve_factored(np.sum([layer.multiply(x) for layer in self._layers], axis=0))
        for layer in self._layers:
            x[layer.weights] -= self._variances[layer.weights] * layer.multiply_transposed(u)
        return x

    def count_effective_weights(self, is_weight: Array) -> tuple[float, float]:
        inverse = self._invert_factor()
        total = len(inverse) - self._row_count * np.vdot(inverse, inverse)
        kernel = self._compute_kernel(self._variances * is_weight)
        return float(total), float(np.vdot(inverse @ kernel, inverse))

    def _compute_kernel(self, variances: Vector) -> Array:
        """Return J diag(variances) J'."""
        kernel = np.zeros((self._source.residual_count,) * 2)
        for layer in self._layers:
            roots = np.sqrt(variances[layer.weights]).reshape(layer.inputs.shape[2], -1)
            _add_layer_kernel(kernel, layer, roots)
        return kernel


def _add_layer_kernel(kernel: Array, layer: LayerJacobian, roots: Array) -> None:
    """Add B B', where B is the layer's J with its columns multiplied by `roots`."""
    if (roots == roots[:, :1]).all():  # B is made of Kronecker products too
        terms = list(zip(layer.inputs * roots[:, 0], layer.deltas, strict=True))
        for inputs, deltas in terms:
            for other_inputs, other_deltas in terms:
                product = inputs @ other_inputs.T
                product *= deltas @ other_deltas.T
                kernel += product
        return
    step = 1 + _CHUNK_VALUES // (len(kernel) * roots.shape[1])
    for start in range(0, len(roots), step):
        columns = layer.expand(slice(start, start + step)) * roots[start : start + step].ravel()
        kernel += columns @ columns.T


def create_system(objective: Objective) -> DampedSystem:
    """Return the smaller form. Raises ValueError if both are too large."""
    source = FactorSource(objective)
    residual_count, weight_count = source.residual_count, len(source.weight_indices)
    dual_values = residual_count * sum(map(sum, objective.net.shapes))
    if (
        residual_count < weight_count
        and residual_count <= _MAX_SIZE
        and dual_values <= _MAX_DUAL_VALUES
    ):
        return DualSystem(source, objective.n_rows)
    if weight_count <= _MAX_SIZE:
        return PrimalSystem(source, objective.n_rows, objective._frozen)
    raise ValueError(
        f"lm factors a dense matrix, and needs at most {_MAX_SIZE:,} weights, or else at most "
        f"{_MAX_SIZE:,} residuals with {_MAX_DUAL_VALUES:,} activations in all; this fit has "
        f'{weight_count:,} weights and {residual_count:,} residuals. Use method="lbfgs" or "adam", '
        "or a smaller network"
    )
