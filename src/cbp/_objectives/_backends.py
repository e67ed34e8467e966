"""The implementations of the cost and gradient, behind one protocol."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from cbp import _core
from cbp._network import Network
from cbp._objectives._dataset import Dataset
from cbp._objectives._loss_function import LossAdapter
from cbp._util import _arrays
from cbp._util._arrays import FLOAT32, Vector

__all__ = ["BACKENDS", "Backend", "make_fused_backend"]


class Backend(Protocol):
    """A network bound to a `Dataset`. Several threads may call it concurrently."""

    def evaluate(
        self, theta: Vector, loss_scale: float, penalty: float, with_gradient: bool, /
    ) -> tuple[float, Vector | None]:
        """Return the cost and, if `with_gradient`, its gradient as a new float64 vector.

        cost = loss_scale * sum_i weights_i loss_i + penalty / 2 * sum(non-bias weights ** 2)

        `theta` is contiguous float64. Overflow gives a cost that is not finite, and no exception.
        """

    def multiply_curvature(
        self, theta: Vector, vector: Vector, loss_scale: float, penalty: float, is_exact: bool, /
    ) -> Vector:
        """Return the cost's Hessian, or else its Gauss-Newton matrix, times `vector`.

        The rows and columns of frozen weights are 0. The arguments are contiguous float64, and the
        data has neither `loss_function` nor `y_jacobian`. Overflow gives NaN or infinity.
        """


def make_fused_backend(
    net: Network, data: Dataset, dtype: np.dtype[Any], n_threads: int | None, **options: Any
) -> Backend:
    arguments = (
        net._compiled,
        data.X,
        data.scaling,
        data.y if data.loss_function is None else None,
        data.y_is_labels,
        None if data.weights is None else data.weights[:, None],
        dtype == FLOAT32,
        n_threads,
    )
    options |= data.get_options()
    if not options:
        return _core.Problem(*arguments)
    if data.target_weights is not None:
        options["target_weights"] = data.broadcast_target_weights()
    if data.loss_function is not None:
        options["loss_function"] = LossAdapter(data, dtype)
        if data.y_jacobian is None:  # the adapter scales y, and the kernel only y_jacobian
            options.pop("y_scaling", None)
    return _core.Problem(*arguments, **options)


def _make_numpy_backend(
    net: Network, data: Dataset, dtype: np.dtype[Any], n_threads: int | None
) -> Backend:
    from cbp._objectives._numpy_backend import JacobianTargets, NumpyBackend

    targets: Any
    if data.loss_function is not None:
        targets = LossAdapter(data, dtype)
    else:
        targets = data.y == np.arange(net.sizes[-1]) if data.y_is_labels else data.y
        targets = _arrays.apply_scaling(targets, data.y_scaling, dtype)
    jacobian_targets = None
    if data.y_jacobian is not None and data.jacobian_weights is not None:
        values = data.y_jacobian.reshape(-1, *data.jacobian_weights.shape)
        if data.y_scaling is not None:
            values = values * data.y_scaling[1][:, None]
        jacobian_targets = JacobianTargets(
            values.astype(dtype, copy=False),
            data.jacobian_weights.astype(dtype),
            np.ones(net.sizes[0], dtype) if data.scaling is None else data.scaling[1].astype(dtype),
        )
    return NumpyBackend(
        net,
        _arrays.apply_scaling(data.X, data.scaling, dtype),
        targets,
        None if data.weights is None else data.weights.astype(dtype),
        dtype,
        target_weights=data.broadcast_target_weights(),
        jacobian_targets=jacobian_targets,
        frozen=data.frozen,
    )


# The keys are the values of `Objective`'s `backend` argument.
BACKENDS: Mapping[str, Callable[[Network, Dataset, np.dtype[Any], int | None], Backend]] = {
    "fused": make_fused_backend,
    "numpy": _make_numpy_backend,
}
