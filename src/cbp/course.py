"""The functions of the course's exercise 4, with its argument order and its labels 1..K.

The digit 0 has the label 10, and output unit k stands for the label k. A single output has the
labels 0 and 1. The rest of cbp indexes classes from 0.

Vectors are returned flat. Vector arguments may be flat, columns or rows.
"""

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cbp._model import choose_classes
from cbp._network import Network
from cbp._objectives._cost_function import CostFunction, evaluate_objective
from cbp._objectives._gradient_check import compare_gradient
from cbp._objectives._objective import Objective
from cbp._optimize._minimize import minimize
from cbp._util._arrays import (
    Vector,
    as_numeric_array,
    check_integer,
    check_number,
    require_unmasked,
)
from cbp._util._atomic import StrPath
from cbp._util._npz import open_for_reading
from cbp.datasets import load_digits
from cbp.plot import images

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "check_nn_gradients",
    "display_data",
    "fmincg",
    "load_data",
    "nn_cost_function",
    "predict",
    "rand_initialize_weights",
    "reshape",
    "sigmoid",
    "sigmoid_gradient",
    "unroll",
]

Matrix = NDArray[np.float64]


def load_data(path: StrPath | BinaryIO | None = None) -> tuple[Matrix, NDArray[np.int64]]:
    """Load the exercise's digits.

    Parameters
    ----------
    path : str, path-like or binary file, optional
        A .mat file with the variables `X` and `y`, such as `ex4data1.mat`. The default is cbp's
        copy of the digits.

    Returns
    -------
    X : ndarray of shape (rows, inputs)
        One example per row. The digits have shape (5000, 400).
    y : ndarray of shape (rows,)
        The labels. The digits have the labels 1 to 10.

    Raises
    ------
    ValueError
        If the file is not a readable .mat file, lacks `X` or `y`, or has an invalid label.
    OSError
        If the file cannot be opened.
    """
    if path is None:
        X, digits = load_digits()
        return X, np.where(digits == 0, 10, digits)

    from cbp._formats._mat import read_variables

    with open_for_reading(path) as file:
        variables = read_variables(file)
        if "X" not in variables or "y" not in variables:
            raise ValueError(
                f"it must hold the variables X and y, but holds: {', '.join(variables)}"
            )
        X, y = variables["X"].read_numbers(), variables["y"].read_numbers()
        return X, _check_labels(y, int(np.max(y, initial=1, where=np.isfinite(y))))


def sigmoid(z: ArrayLike) -> Matrix:
    """Compute `1 / (1 + exp(-z))` element-wise.

    Parameters
    ----------
    z : array_like
        Values of any shape.

    Returns
    -------
    ndarray
        The float64 results, in the shape of `z`.
    """
    import scipy.special

    return scipy.special.expit(np.asarray(z, dtype=np.float64))


def sigmoid_gradient(z: ArrayLike) -> Matrix:
    """Compute the sigmoid's derivative element-wise.

    Parameters
    ----------
    z : array_like
        Values of any shape.

    Returns
    -------
    ndarray
        `sigmoid(z) * (1 - sigmoid(z))`, in the shape of `z`.
    """
    return sigmoid(z) * sigmoid(-np.asarray(z, dtype=np.float64))


def rand_initialize_weights(
    l_in: int, l_out: int, *, seed: int | None = None, epsilon: float = 0.12
) -> Matrix:
    """Draw one layer's initial weights from a uniform distribution.

    Parameters
    ----------
    l_in, l_out : int
        The layer's numbers of inputs and of units.
    seed : int, optional
        The random seed. The default is a new seed from the operating system.
    epsilon : float, default=0.12
        The weights are between `-epsilon` and `epsilon`.

    Returns
    -------
    ndarray of shape (l_out, l_in + 1)
        The layer's `Theta`, whose first column is the bias.

    Raises
    ------
    ValueError
        If a size or `epsilon` is not positive.
    """
    net = _get_network(l_in, l_out)
    return net.reshape(net.init(seed=seed, epsilon=epsilon))[0]


def unroll(*matrices: ArrayLike) -> Vector:
    """Concatenate matrices in column-major order, as Octave's `[Theta1(:); Theta2(:)]` does.

    Parameters
    ----------
    *matrices : array_like
        The matrices, as separate arguments or as one list.

    Returns
    -------
    ndarray
        A new float64 vector.
    """
    single_argument = matrices[0] if len(matrices) == 1 else None
    if isinstance(single_argument, list | tuple) and all(
        np.ndim(item) == 2 for item in single_argument
    ):
        matrices = tuple(single_argument)  # unroll([Theta1, Theta2])
    return np.concatenate(
        [as_numeric_array(matrix, "a Theta").ravel(order="F") for matrix in matrices],
        dtype=np.float64,
    )


def reshape(
    nn_params: ArrayLike, input_layer_size: int, hidden_layer_size: int, num_labels: int
) -> tuple[Matrix, Matrix]:
    """Split a flat weight vector into its two matrices. This is the inverse of `unroll`.

    Parameters
    ----------
    nn_params : array_like
        The flat weights.
    input_layer_size, hidden_layer_size, num_labels : int
        The number of units in each layer, without bias units.

    Returns
    -------
    Theta1 : ndarray of shape (hidden_layer_size, input_layer_size + 1)
        A view of `nn_params`.
    Theta2 : ndarray of shape (num_labels, hidden_layer_size + 1)
        A view of `nn_params`.

    Raises
    ------
    ValueError
        If the length of `nn_params` does not match the sizes.
    """
    Theta1, Theta2 = _get_network(input_layer_size, hidden_layer_size, num_labels).reshape(
        nn_params
    )
    return Theta1, Theta2


def nn_cost_function(
    nn_params: ArrayLike,
    input_layer_size: int,
    hidden_layer_size: int,
    num_labels: int,
    X: ArrayLike,
    y: ArrayLike,
    lambda_: float = 0.0,
) -> tuple[float, Vector]:
    """Compute the regularized cost and its gradient.

    Each call validates `X` and `y` again. A `cbp.Objective` validates them once.

    Parameters
    ----------
    nn_params : array_like
        The flat weights.
    input_layer_size, hidden_layer_size, num_labels : int
        The number of units in each layer, without bias units.
    X : array_like of shape (rows, input_layer_size)
        One example per row, without a column of ones.
    y : array_like of shape (rows,)
        Labels from 1 to `num_labels`, or 0 and 1 for a single output.
    lambda_ : float, default=0.0
        The regularization strength. Biases are not penalized.

    Returns
    -------
    J : float
        The cost.
    grad : ndarray
        The gradient, in the order of `nn_params`.

    Raises
    ------
    ValueError
        If a shape does not match the sizes, a value is not finite, or a label is out of range.
    """
    net = _get_network(input_layer_size, hidden_layer_size, num_labels)
    labels = _check_labels(y, num_labels)
    return Objective(net, X, labels - 1 if num_labels > 1 else labels, l2=lambda_)(nn_params)


def check_nn_gradients(
    lambda_: float = 0.0, cost_function: Callable[..., tuple[Any, ArrayLike]] = nn_cost_function
) -> float:
    """Check a cost function's gradient on the course's small 3-5-3 network.

    Parameters
    ----------
    lambda_ : float, default=0.0
        The regularization strength.
    cost_function : callable, default=nn_cost_function
        The function to check, with the seven arguments of `nn_cost_function`.

    Returns
    -------
    float
        The gradient's relative error, which is below 1e-9 if it is correct.

    Raises
    ------
    TypeError
        If `lambda_` is not a number, or `cost_function` does not return a pair.
    ValueError
        If the cost or the gradient has the wrong shape or is not finite.

    Warns
    -----
    UserWarning
        If the gradient is wrong, or the cost differs from the course's. The message names the wrong
        blocks and the likely cause.
    """
    if callable(lambda_):
        raise TypeError("lambda_ comes first: call check_nn_gradients(lambda_, cost_function)")
    lambda_ = check_number(lambda_, "lambda_")

    def make_debug_weights(rows: int, columns: int) -> Matrix:
        sines: Vector = np.sin(np.arange(1.0, rows * columns + 1)) / 10
        return sines.reshape(columns, rows).T

    def bind_data(function: Callable[..., Any], penalty: float) -> CostFunction:
        return lambda params: function(params, 3, 5, 3, X.copy(), y.copy(), penalty)

    net, X, y = _get_network(3, 5, 3), make_debug_weights(5, 3), 1 + np.arange(1, 6) % 3
    theta = unroll(make_debug_weights(5, 4), make_debug_weights(3, 6))
    error = compare_gradient(bind_data(cost_function, lambda_), theta, net, len(y), seed=0)
    if error.blocks:
        warnings.warn(error.describe(), stacklevel=2)

    # The gradient check cannot detect a bug that the cost and the gradient share.
    reference = bind_data(nn_cost_function, lambda_)
    cost, expected = (
        evaluate_objective(bind_data(cost_function, lambda_), theta).cost,
        reference(theta)[0],
    )
    if not math.isclose(cost, expected, rel_tol=1e-6):
        loss = bind_data(nn_cost_function, 0)(theta)[0]
        row_major = [Theta.ravel(order="F").reshape(Theta.shape) for Theta in net.reshape(theta)]
        bugs = {
            "a penalised bias": loss + lambda_ * (theta @ theta) / (2 * len(y)),
            "a missing 1/m": len(y) * expected,
            "a missing 1/m in the loss": expected + (len(y) - 1) * loss,
            "a missing 1/m in the penalty": loss + len(y) * (expected - loss),
            "a missing penalty": loss,
            'a transposed block: reshape nn_params with order="F"': reference(unroll(row_major))[0],
        }
        causes = [name for name, value in bugs.items() if math.isclose(cost, value, rel_tol=1e-7)]
        hint = f" Likely cause: {causes[0]}." if causes else ""
        warnings.warn(f"The cost is {cost:.6f}, but should be {expected:.6f}.{hint}", stacklevel=2)
    return error


def fmincg(
    cost_function: CostFunction,
    initial_nn_params: ArrayLike,
    options: Mapping[str, int] | None = None,
    *,
    max_iter: int | None = None,
) -> tuple[Vector, Vector]:
    """Minimize a cost with SciPy's Polak-Ribiere conjugate gradient method.

    Parameters
    ----------
    cost_function : callable
        A function `nn_params -> (J, grad)`.
    initial_nn_params : array_like
        The initial weights.
    options : dict, optional
        The course's options, such as `{"MaxIter": 50}`. `"GradObj"` is ignored.
    max_iter : int, optional
        The iteration limit, as an alternative to `options`. The default is 100.

    Returns
    -------
    nn_params : ndarray
        The final weights.
    costs : ndarray
        The cost after each iteration.

    Raises
    ------
    TypeError
        If `options` is not a dict.
    ValueError
        If `options` has an unknown key, or the limit is given twice.

    Warns
    -----
    RuntimeWarning
        If the optimizer stops before the limit without converging.
    """
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f'options must be a dict, such as {{"MaxIter": 50}}, not {options!r}')
    settings = dict(options or {})
    settings.pop("GradObj", None)  # the course sets it for fminunc, and fmincg ignores it
    if max_iter is not None and "MaxIter" in settings:
        raise ValueError('give max_iter or options["MaxIter"], not both')
    iteration_limit = settings.pop("MaxIter", 100 if max_iter is None else max_iter)
    if settings:
        raise ValueError(f'fmincg\'s only option is "MaxIter", not {", ".join(settings)}')
    result = minimize(cost_function, initial_nn_params, method="CG", max_iter=iteration_limit)
    # The returned pair cannot represent these outcomes.
    if result["interrupted"]:
        raise KeyboardInterrupt
    if not result.success and result.nit < iteration_limit:
        warnings.warn(f"fmincg stopped early. {result.message}", RuntimeWarning, stacklevel=2)
    return result.x, result["history"]["cost"]


def predict(Theta1: ArrayLike, Theta2: ArrayLike, X: ArrayLike) -> NDArray[np.intp]:
    """Predict the label of each row of `X`.

    Parameters
    ----------
    Theta1 : array_like of shape (hidden, inputs + 1)
        The hidden layer's weights.
    Theta2 : array_like of shape (labels, hidden + 1)
        The output layer's weights.
    X : array_like of shape (rows, inputs) or (inputs,)
        One example per row, or a single example.

    Returns
    -------
    ndarray of shape (rows,)
        Labels from 1 to K, or 0 and 1 for a single output.

    Raises
    ------
    ValueError
        If the shapes do not match, or a value is not finite.
    """
    shape1, shape2 = np.shape(Theta1), np.shape(Theta2)
    if len(shape1) != 2 or len(shape2) != 2 or shape2[1] != shape1[0] + 1:
        raise ValueError(
            "Theta1 must be hidden x (inputs + 1) and Theta2 labels x (hidden + 1), "
            f"not {shape1} and {shape2}"
        )
    net = _get_network(shape1[1] - 1, shape1[0], shape2[0])
    rows = X if np.ndim(X) == 2 else np.atleast_2d(X)
    z = net._logit_network.forward(net.unroll([Theta1, Theta2]), rows)
    labels: NDArray[np.intp] = choose_classes(z, multilabel=False) + (shape2[0] > 1)
    return labels


def display_data(
    X: ArrayLike, example_width: int | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the rows of `X` as a grid of images, as `cbp.plot.images` does.

    Parameters
    ----------
    X : array_like of shape (rows, pixels) or (pixels,)
        One column-major image per row, or a single image.
    example_width : int, optional
        An image's width in pixels. The default gives square images.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If the rows cannot be reshaped to images of this width.
    """
    if example_width is None:
        return images(X, ax=ax)
    width = check_integer(example_width, "example_width")
    return images(X, shape=(np.shape(X)[-1] // width, width), ax=ax)


@functools.lru_cache(maxsize=16, typed=True)
def _get_network(*sizes: int) -> Network:
    return Network(sizes)


def _check_labels(y: ArrayLike, num_labels: int) -> NDArray[np.int64]:
    """Return `y` as a flat vector of labels 1..K or, for a single output, 0 and 1."""
    require_unmasked(y, "y")
    labels, min_label = np.asarray(y), int(num_labels > 1)
    if labels.dtype.kind not in "biuf" or labels.ndim > 2 or labels.size not in labels.shape:
        raise ValueError(
            f"y must be a vector of labels {min_label}..{num_labels}, "
            f"not {labels.dtype} of shape {labels.shape}"
        )
    labels = labels.ravel()
    is_valid = (labels >= min_label) & (labels <= num_labels)
    if labels.dtype.kind == "f":
        is_valid &= labels == np.floor(labels)
    if not is_valid.all():
        row = is_valid.argmin()
        expected = (
            f"1..{num_labels} (the digit 0 is 10); cbp.Objective takes labels from 0"
            if min_label
            else "0 and 1 for a single output"
        )
        raise ValueError(
            f"y has the label {labels[row]} in row {row}, but cbp.course takes labels {expected}"
        )
    return labels.astype(np.int64)
