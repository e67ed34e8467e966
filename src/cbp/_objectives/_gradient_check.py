"""`check_gradient`: comparison of a gradient with central differences of its cost.

A difference along a random direction tests every weight that it perturbs, so a few evaluations
cover a network of any size. Each block of weights is tested separately, so that a large layer does
not mask an error in a bias or a small layer.
"""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbp._network import Network
from cbp._objectives._cost_function import (
    CostFunction,
    Point,
    check_initial_theta,
    evaluate_objective,
    find_override,
    get_frozen_mask,
    get_network,
    has_loss_function,
    is_objective,
)
from cbp._objectives._gradient_diagnosis import find_cause
from cbp._objectives._loss_function import NanLossError
from cbp._util._arrays import Vector

_DIRECTION_COUNT = 2  # per block
_MAX_LAYER_GROUPS = 8
_PERTURBATION = 1e-3


class _Precision(NamedTuple):
    dtype: type[np.floating[Any]]
    steps: tuple[float, ...]  # tried in order: large ones cross kinks, small ones add rounding
    early_exit_error: float  # below this error, no further step is tried
    retry_error: float  # above this error, the check is repeated at a perturbed point
    noise_floor: float  # a gradient below this fraction of the cost is rounding error
    max_error: float  # the largest error of a correct gradient
    diagnosis_tolerance: float  # the fraction of an error that its cause may leave unexplained


_FLOAT64 = _Precision(
    np.float64, (1e-5, 1e-6, 1e-4, 4e-4, 1e-7, 1e-8, 1e-10, 1e-12), 2e-10, 1e-7, 1e-4, 1e-6, 1e-3
)
_FLOAT32 = _Precision(
    np.float32, (1e-3, 3e-4, 1e-4, 3e-3, 1e-2, 3e-5, 1e-5), 1e-4, 1e-3, 1e-2, 1e-2, 3e-2
)


class GradientError(float):
    """The relative error of a gradient, as a float. Its repr describes a failed check.

    Attributes
    ----------
    blocks : tuple of str
        The blocks of weights whose gradient is wrong, largest error first.
    cause : str or None
        The likely cause, if one is identified.
    """

    __module__ = "cbp"

    blocks: tuple[str, ...] = ()
    cause: str | None = None

    def describe(self) -> str:
        """Return a description of a failed check, or an empty string if it passed."""
        if not self.blocks:
            return ""
        cause = f" Likely cause: {self.cause}." if self.cause else ""
        return f"The gradient is wrong in {'; '.join(self.blocks)}.{cause}"

    def __repr__(self) -> str:
        return f"{float(self):.3g}: {self.describe()}" if self.blocks else repr(float(self))


def check_gradient(
    objective: CostFunction, theta: ArrayLike, *, net: Network | None = None, seed: int = 0
) -> GradientError:
    """Compare a gradient with central differences of its cost.

    Each block of weights is tested along random directions, so the number of evaluations is nearly
    independent of the number of weights. An `Objective`'s frozen weights are not tested.

    Parameters
    ----------
    objective : Objective or callable
        Any function `theta -> (cost, grad)`.
    theta : array_like of shape (n_params,)
        The point at which to check.
    net : Network, optional
        For a plain function, the network that defines the layout of `theta`. The blocks are then
        each layer's biases and weights, as for an `Objective`.
    seed : int, default=0
        The seed of the random directions.

    Returns
    -------
    float
        The largest relative error of any block. A correct gradient gives less than about 1e-6 in
        float64 and 1e-2 in float32. One that is wrong throughout a block gives 0.1 to 1. The
        result's `blocks` attribute names the wrong blocks, and its `cause` attribute is the likely
        bug or None.

    Raises
    ------
    ValueError
        If `theta`, the cost or the gradient has the wrong shape or is not finite.
    TypeError
        If `objective` does not return a pair.
    """
    row_count = getattr(objective, "n_rows", None)
    return compare_gradient(objective, theta, net or get_network(objective), row_count, seed)


def compare_gradient(
    objective: Any, theta: ArrayLike, net: Network | None, row_count: int | None, seed: int
) -> GradientError:
    x = check_initial_theta(theta)
    rng = np.random.default_rng(seed)
    precision = _detect_precision(objective, x)
    has_forward_pass = is_objective(objective) and not find_override(objective)

    def cost(x: Vector) -> float:
        try:
            value = objective.cost(x) if has_forward_pass else evaluate_objective(objective, x).cost
        except NanLossError:  # the step left the loss's domain
            return math.nan
        return float(value)

    point = evaluate_objective(objective, x)
    if not (math.isfinite(point.cost) and np.isfinite(point.grad).all()):
        raise ValueError("the cost or its gradient is not finite at theta")
    perturbed_point = None
    blocks = _make_blocks(net, x.size)
    if (frozen := get_frozen_mask(objective)) is not None:
        blocks = {name: b[~frozen[b]] for name, b in blocks.items() if not frozen[b].all()}
    errors = dict.fromkeys(blocks, 0.0)
    for name, block in blocks.items():
        for _ in range(_DIRECTION_COUNT):
            direction = np.zeros(x.size)
            direction[block] = rng.choice([-1, 1], block.size) * rng.uniform(0.5, 1.5, block.size)
            error = _measure_error(cost, point, direction, precision)
            if error > max(precision.retry_error, errors[name]):
                # Exactly on a kink (ReLU at 0) there is no derivative to compare with.
                # An error in the gradient persists at a nearby point.
                with contextlib.suppress(NanLossError):
                    perturbed_point = perturbed_point or evaluate_objective(
                        objective, x + _PERTURBATION * rng.standard_normal(x.size)
                    )
                    error = min(error, _measure_error(cost, perturbed_point, direction, precision))
            errors[name] = max(errors[name], error)

    def measure_derivative(direction: Vector) -> float:
        step = precision.steps[0] * max(1.0, float(np.median(np.abs(x))))
        return float(cost(x + step * direction) - cost(x - step * direction)) / (2 * step)

    result = GradientError(max(errors.values()))
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)
    if wrong_blocks := [name for name in ranked if errors[name] > precision.max_error]:
        result.blocks = tuple(wrong_blocks)
        # One cause may explain all of the blocks, or only the first.
        for names in (wrong_blocks, wrong_blocks[:1]):
            indices = np.concatenate([blocks[name] for name in names])
            result.cause = find_cause(
                measure_derivative, point, indices, net, row_count, precision.diagnosis_tolerance
            )
            if result.cause or len(wrong_blocks) == 1:
                break
        if has_forward_pass and has_loss_function(objective):
            detail = f": {result.cause}" if result.cause else ""
            result.cause = f"loss_function's derivatives do not match its losses{detail}"
    return result


def _detect_precision(objective: CostFunction, x: Vector) -> _Precision:
    if hasattr(objective, "dtype"):
        is_float32 = objective.dtype == np.float32
    else:
        result = objective(x.copy())
        parts = result if isinstance(result, tuple | list) else ()
        is_float32 = any(getattr(part, "dtype", None) == np.float32 for part in parts)
    return _FLOAT32 if is_float32 else _FLOAT64


def _make_blocks(net: Network | None, weight_count: int) -> dict[str, NDArray[np.intp]]:
    """Return named sets of indices that partition theta."""
    if net is None:
        # The vector starts with the first layer's biases and ends with the small output layer,
        # so the blocks are shortest at the two ends.
        lengths = [4**k for k in range(1, 32) if 2 * 4**k < weight_count]
        edges = sorted(
            {0, weight_count // 2, weight_count, *lengths, *(weight_count - k for k in lengths)}
        )
        return {f"theta[{a}:{b}]": np.arange(a, b) for a, b in itertools.pairwise(edges)}
    layers = net.reshape(np.arange(weight_count))
    blocks = {}
    for group in np.array_split(np.arange(len(layers)), min(len(layers), _MAX_LAYER_GROUPS)):
        name = " to ".join(dict.fromkeys(f"Theta{j + 1}" for j in group[[0, -1]]))
        for part, columns in (("bias column", slice(0, 1)), ("weights", slice(1, None))):
            blocks[f"{name}, {part}"] = np.concatenate(
                [layers[j][:, columns].ravel() for j in group]
            )
    return blocks


def _measure_error(
    cost: Callable[[Vector], float], point: Point, direction: Vector, precision: _Precision
) -> float:
    """Return the directional derivative's relative error, minimized over the step sizes."""
    # The magnitude of the derivative along a typical direction in this block.
    noise = precision.noise_floor * abs(point.cost)
    typical_derivative = float(np.linalg.norm(point.grad * direction)) + noise
    direction_scale = max(1.0, float(np.median(np.abs(point.x[direction != 0]))))
    min_error = 1.0
    for relative_step in precision.steps:
        step = relative_step * direction_scale
        # Rounded here as the objective would round them, so that the step is known exactly.
        x_plus = (point.x + step * direction).astype(precision.dtype).astype(np.float64)
        x_minus = (point.x - step * direction).astype(precision.dtype).astype(np.float64)
        cost_plus, cost_minus = cost(x_plus), cost(x_minus)
        if not math.isfinite(cost_plus + cost_minus):
            continue
        numerical, analytical = cost_plus - cost_minus, float(point.grad @ (x_plus - x_minus))
        if numerical == analytical == 0:
            return 0.0 if relative_step == precision.steps[0] else min_error
        magnitude = abs(numerical) + max(abs(analytical), 2 * step * typical_derivative)
        if point.cost == 0:  # a perfect fit has no gradient to compare with, only curvature
            magnitude += abs(cost_plus + cost_minus)
        min_error = min(min_error, abs(numerical - analytical) / magnitude)
        if min_error < precision.early_exit_error:
            break
    return min_error
