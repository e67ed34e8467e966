"""A linear change of variables, under which an optimization problem is well scaled."""

from dataclasses import dataclass

import numpy as np

from cbp._util._arrays import Array, Vector

__all__ = ["Preconditioner"]


@dataclass(frozen=True)
class Preconditioner:
    """The optimizer minimizes `u -> cost(origin + to_step(u)) / cost_unit`.

    Attributes
    ----------
    scales
        The step in each weight for a unit step in its variable.
    cost_unit
        The change in the cost that a unit step causes through curvature.
    center
        The inputs' center. A step in a first-layer weight also moves its unit's bias, so that the
        unit's value at `center` is unchanged.
    whitening
        A symmetric matrix that decorrelates the scaled inputs.
    first_layer_units
        The number of units in the first layer, if there is a `center`.
    """

    scales: Vector
    cost_unit: float
    center: Vector | None = None
    whitening: Array | None = None
    first_layer_units: int = 0

    def to_step(self, u: Vector) -> Vector:
        """Return the step in the weights for a step `u` in the optimizer's variables."""
        if self.center is None:
            return self.scales * u
        step = u.copy()
        biases, weights = self._split_first_layer(step, len(self.center))
        if self.whitening is not None:
            weights[:] = self.whitening @ weights
        step *= self.scales
        biases -= self.center @ weights
        return step

    def to_gradient(self, gradient: Vector) -> Vector:
        """Return the gradient in u: the transpose of `to_step`, divided by `cost_unit`."""
        result = gradient / self.cost_unit
        if self.center is None:
            return self.scales * result
        biases, weights = self._split_first_layer(result, len(self.center))
        weights -= np.outer(self.center, biases)
        result *= self.scales
        if self.whitening is not None:
            weights[:] = self.whitening @ weights
        return result

    def _split_first_layer(self, flat: Vector, input_count: int) -> tuple[Vector, Array]:
        """Return views of the biases, and of the weights as (inputs, units)."""
        block = flat[: (input_count + 1) * self.first_layer_units].reshape(input_count + 1, -1)
        return block[0], block[1:]
