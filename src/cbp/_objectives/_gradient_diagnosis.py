"""Diagnosis of a wrong gradient, from numerical derivatives along a few random directions."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from cbp._network import Network
from cbp._objectives._cost_function import Point
from cbp._util._arrays import Array, Vector

__all__ = ["find_cause"]

_DIRECTION_COUNT = 8


def find_cause(
    measure_derivative: Callable[[Vector], float],
    point: Point,
    indices: Array,
    net: Network | None,
    row_count: int | None,
    tolerance: float,
) -> str | None:
    """Name a bug that explains the error in `point.grad[indices]` to within `tolerance`."""
    if not point.grad[indices].any():
        return "the gradient is 0 there, so it was never filled in"
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((_DIRECTION_COUNT, indices.size))
    numerical = np.empty(_DIRECTION_COUNT)
    for index, values in enumerate(directions):
        direction = np.zeros(point.x.size)
        direction[indices] = values
        numerical[index] = measure_derivative(direction)
    analytical = directions @ point.grad[indices]
    max_residual = tolerance * np.linalg.norm(analytical - numerical)
    if not math.isfinite(max_residual):
        return None

    for cause, gradient in _list_unrolling_errors(point.grad, net) if net else ():
        if np.linalg.norm(directions @ gradient[indices] - numerical) < max_residual:
            return cause

    # The other bugs make the gradient a linear combination of the true one and the weights.
    is_bias = np.zeros(point.x.size, bool)
    for Theta in net.reshape(is_bias) if net else ():
        Theta[:, 0] = True
    terms = {
        "factor": numerical,
        "biases": directions @ (point.x * is_bias)[indices],
        "weights": directions @ (point.x * ~is_bias)[indices],
    }
    for names in (["factor"], ["biases"], ["weights"], ["factor", "weights"], list(terms)):
        if len(names) >= indices.size:  # then any error would fit
            break
        design = np.column_stack([terms[name] for name in names])
        coefficients = np.linalg.lstsq(design, analytical - numerical)[0]
        if np.linalg.norm(design @ coefficients - (analytical - numerical)) < max_residual:
            return _describe_term(names[0], float(coefficients[0]), row_count)
    return None


def _list_unrolling_errors(gradient: Vector, net: Network) -> Iterator[tuple[str, Vector]]:
    """Yield each possible bug in unrolling, with the gradient corrected for it."""
    matrices = net.reshape(gradient)
    yield (
        "a transposed block: it was unrolled row by row, as ravel() does, and not column by column",
        net.unroll(Theta.ravel(order="F").reshape(Theta.shape) for Theta in matrices),
    )
    transposed = [Theta.copy() for Theta in matrices]
    for Theta in transposed:
        if Theta.shape[0] == Theta.shape[1] - 1:
            Theta[:, 1:] = Theta[:, 1:].T.copy()
    yield "a transposed block: its rows are inputs, and must be units", net.unroll(transposed)
    ends = np.cumsum([Theta.size for Theta in reversed(matrices)])
    yield (
        "the Thetas were unrolled in reverse order",
        np.concatenate(np.split(gradient, ends[:-1])[::-1]),
    )


def _describe_term(name: str, coefficient: float, row_count: int | None) -> str:
    if name == "biases":
        location = (
            "the gradient but not in the cost"
            if coefficient > 0
            else "the cost but not the gradient"
        )
        return f"a penalised bias, in {location}; the penalty leaves out the bias column"
    if name == "weights":
        if coefficient < 0:
            return "the gradient lacks the penalty's term, or the cost's penalty is too large"
        return "the gradient's penalty is too large, as without its 1/m, or the cost lacks it"
    factor = 1 + coefficient
    if math.isclose(factor, -1, rel_tol=0.01):
        return "the gradient has the wrong sign"
    cause = f"the gradient is {factor:.3g} times the true one"
    for ratio, part in ((factor, "gradient"), (1 / (factor or math.inf), "cost")):
        if row_count and math.isclose(ratio, row_count, rel_tol=0.01):
            return f"a missing 1/m in the {part}: {cause}, and m is {row_count}"
        if not row_count and ratio > 2.5 and math.isclose(ratio, round(ratio), rel_tol=1e-3):
            return f"{cause}, which is a missing 1/m in the {part} if m is {round(ratio)}"
    return cause
