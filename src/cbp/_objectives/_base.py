"""The methods that the local and the distributed objective share."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from cbp._network import Network
from cbp._util import _arrays
from cbp._util._arrays import FLOAT64, Array, Vector

__all__ = ["BaseObjective"]


class BaseObjective:
    """A cost with its derivatives. A subclass implements `_evaluate` and `_multiply_curvature`."""

    net: Network

    @property
    def l2(self) -> float | Literal["auto"]:
        """The penalty's lambda. It may be set between calls."""
        return "auto" if math.isnan(self._l2) else self._l2

    @l2.setter
    def l2(self, value: float | Literal["auto"]) -> None:
        self._l2 = self._check_penalty(value)

    def __call__(self, theta: ArrayLike) -> tuple[float, Vector]:
        """Compute the cost and its gradient.

        Parameters
        ----------
        theta : array_like of shape (n_params,)
            The flat weights.

        Returns
        -------
        cost : float
            The cost, or NaN if it overflows.
        gradient : ndarray of shape (n_params,)
            A new float64 vector, with 0 for frozen weights.

        Raises
        ------
        ValueError
            If `theta` has the wrong shape or is not finite, or if `loss_function` returns NaN or
            a wrong shape.
        """
        return self._evaluate(theta, True)

    def cost(self, theta: ArrayLike) -> float:
        """Compute the cost alone, without its gradient.

        Parameters
        ----------
        theta : array_like of shape (n_params,)
            The flat weights.

        Returns
        -------
        float
            The cost, or NaN if it overflows.

        Raises
        ------
        ValueError
            If `theta` has the wrong shape or is not finite, or if `loss_function` returns NaN or
            a wrong shape.
        """
        return self._evaluate(theta, False)[0]

    def multiply_hessian(self, theta: ArrayLike, vector: ArrayLike) -> Vector:
        """Multiply the cost's exact Hessian by a vector. This is SciPy's `hessp`.

        The penalty is included. The rows and columns of frozen weights are 0, and a kink of the
        activation or the loss contributes no curvature.

        Parameters
        ----------
        theta : array_like of shape (n_params,)
            The flat weights.
        vector : array_like of shape (n_params,)
            The vector to multiply.

        Returns
        -------
        ndarray of shape (n_params,)
            A new float64 vector, which holds NaN or infinity if it overflows.

        Raises
        ------
        ValueError
            If an argument has the wrong shape or is not finite, or if the objective has a
            `loss_function` or a `y_jacobian`.
        """
        return self._multiply_curvature(*self._check_product("hessian", theta, vector), True)

    def multiply_gauss_newton(self, theta: ArrayLike, vector: ArrayLike) -> Vector:
        """Multiply the cost's Gauss-Newton matrix, which is positive semidefinite, by a vector.

        The matrix is `J' H J` plus the penalty's Hessian, where `J` is the Jacobian of the last
        layer's `z` with respect to `theta`, and `H` the loss's Hessian with respect to `z`.

        Parameters
        ----------
        theta, vector
            As for `multiply_hessian`.

        Returns
        -------
        ndarray of shape (n_params,)
            A new float64 vector, which holds NaN or infinity if it overflows.

        Raises
        ------
        ValueError
            As for `multiply_hessian`.
        """
        return self._multiply_curvature(*self._check_product("gauss_newton", theta, vector), False)

    @property
    def _frozen(self) -> Array | None:
        """The mask of frozen weights, if there are any."""
        raise NotImplementedError

    @property
    def _option_names(self) -> list[str]:
        """The value of `Dataset.list_option_names`."""
        raise NotImplementedError

    def _check_penalty(self, value: object) -> float:
        return _arrays.check_number(value, "l2")

    def _evaluate(self, theta: ArrayLike, with_gradient: bool) -> tuple[float, Any]:
        raise NotImplementedError

    def _multiply_curvature(self, theta: Vector, vector: Vector, is_exact: bool) -> Vector:
        """Compute a product for arguments that are finite and contiguous."""
        raise NotImplementedError

    def _find_first_order_option(self) -> str | None:
        """Return the name of an option for which there are no curvature products, or None."""
        names = self._option_names
        return next((name for name in ("loss_function", "y_jacobian") if name in names), None)

    def _describe_options(self) -> str:
        """Return the options' part of the repr."""
        frozen_count = 0 if self._frozen is None else np.count_nonzero(self._frozen)
        return "".join(
            f"{frozen_count} frozen weights, " if name == "frozen" else f"{name}, "
            for name in self._option_names
        )

    def _check_product(
        self, matrix_name: str, theta: ArrayLike, vector: ArrayLike
    ) -> tuple[Vector, Vector]:
        if option := self._find_first_order_option():
            raise ValueError(
                f"multiply_{matrix_name} is not available for an objective with {option}; "
                "cbp.minimize approximates the products with differences of the gradient"
            )
        parameters = self.net._convert_theta(theta)
        array, size = _arrays.as_numeric_array(vector, "vector"), self.net.n_params
        if array.shape not in ((size,), (size, 1), (1, size)):
            raise ValueError(
                f"vector must have theta's shape ({size},), but has shape {array.shape}"
            )
        array = _arrays.as_contiguous(array.reshape(size), FLOAT64)
        _arrays.require_finite(parameters, "theta")
        _arrays.require_finite(array, "vector")
        return parameters, array
