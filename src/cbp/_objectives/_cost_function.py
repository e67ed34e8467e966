"""The `theta -> (cost, grad)` interface that the optimizers and the gradient check use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbp._network import Network
from cbp._objectives._base import BaseObjective
from cbp._objectives._objective import Objective
from cbp._util._arrays import Array, Vector, as_numeric_array, require_finite

CostFunction = Callable[[Vector], tuple[Any, ArrayLike]]


class Point(NamedTuple):
    """Weights with their cost and gradient. The arrays must not be modified."""

    x: Vector
    cost: float
    grad: Vector


#: Evaluates an objective, and returns None where the cost or the gradient is not finite.
type Probe = Callable[[Vector], Point | None]


def is_objective(function: object) -> bool:
    """Test for a local or distributed `Objective`, which provides statistics of its data."""
    return hasattr(type(function), "_draw_sample")


def find_override(objective: object) -> str | None:
    """Return the name of a cost method that a subclass of `Objective` overrides, or None."""
    base_class = next((cls for cls in type(objective).__mro__ if "_draw_sample" in vars(cls)), None)
    for name in ("__call__", "cost") if base_class else ():
        if getattr(type(objective), name) is not getattr(base_class, name):
            return f"{type(objective).__name__}.{name}"
    return None


def get_network(objective: CostFunction) -> Network | None:
    """Return the network of an `Objective`, or None for a plain function."""
    net = getattr(objective, "net", None)
    return net if isinstance(net, Network) else None


def get_frozen_mask(objective: object) -> Array | None:
    """Return the mask of an `Objective`'s frozen weights, or None if there are none."""
    return objective._frozen if isinstance(objective, BaseObjective) else None


def has_loss_function(objective: object) -> bool:
    """Test for an `Objective` with a user's loss, whose sign, scale and domain are unknown."""
    return isinstance(objective, BaseObjective) and "loss_function" in objective._option_names


def has_hessian(objective: object) -> bool:
    """Test whether `objective.multiply_hessian` is available, and is that of its cost."""
    return (
        isinstance(objective, BaseObjective)
        and not objective._find_first_order_option()
        and not find_override(objective)
    )


def check_initial_theta(theta: ArrayLike) -> Vector:
    """Return a finite, flat float64 copy of `theta`, which is a vector, column or row."""
    x = as_numeric_array(theta, "theta").astype(np.float64)
    if x.size == 0 or x.shape not in {(x.size,), (x.size, 1), (1, x.size)}:
        raise ValueError(
            f"theta must be a flat vector of weights, not of shape {x.shape}; "
            "net.unroll makes one from matrices"
        )
    require_finite(x, "theta")
    return x.ravel()


def evaluate_objective(objective: CostFunction, x: Vector) -> Point:
    """Call `objective`, which may modify its argument and reuse its gradient's array."""
    if type(objective) is Objective:  # it does neither, so no copies are needed
        return Point(x, *objective(x))
    result = objective(x.copy())
    try:
        cost, grad = result
    except TypeError, ValueError:
        raise TypeError(
            f"the objective must return (cost, grad), not {type(result).__name__}"
        ) from None
    if np.size(cost) != 1:
        raise ValueError(
            "the objective must return (cost, grad) with one number as the cost, "
            f"not an array of shape {np.shape(cost)}"
        )
    grad = np.array(grad, dtype=np.float64)
    if grad.shape != x.shape and grad.shape != (x.size, 1):
        raise ValueError(
            f"the objective returned a gradient of shape {grad.shape} for {x.size} weights"
        )
    return Point(x, float(np.asarray(cost).item()), grad.ravel())
