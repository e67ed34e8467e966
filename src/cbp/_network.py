"""A network's architecture, its flat parameter vector, and prediction."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, NoReturn

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, DTypeLike

from cbp import _core
from cbp._core import MAX_LAYERS, MAX_PARAMS, MAX_WIDTH
from cbp._functions import (
    ACTIVATION_TABLE,
    IDENTITY_OUTPUT,
    LOSS_TABLE,
    SOFTMAX_OUTPUT,
    get_default_loss,
)
from cbp._util import _arrays
from cbp._util._arrays import FLOAT64, Array, Examples, Vector
from cbp._util._pickling import split_version

# The names, in the order of cbp.h's enumerations.
ACTIVATIONS = tuple(ACTIVATION_TABLE)
LOSSES = tuple(LOSS_TABLE)
CLASS_LOSSES = tuple(name for name, loss in LOSS_TABLE.items() if loss.is_classification)

_PICKLE_VERSION = 1
_VJP_OPERATIONS = {"theta": _core.VJP_THETA, "x": _core.VJP_X, "both": _core.VJP_BOTH}
_MAX_RESULT_SIZE = 2**31  # values in a parameter Jacobian or in the inputs' Hessians


def _check_sizes(sizes: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(sizes, Iterable):
        raise TypeError(f"sizes must list the layers' sizes, such as [400, 25, 10], not {sizes!r}")
    limited_sizes = itertools.islice(sizes, MAX_LAYERS + 1)  # the iterable may be infinite
    checked = tuple(
        _arrays.check_integer(size, f"sizes[{i}]") for i, size in enumerate(limited_sizes)
    )
    if len(checked) < 2:
        raise ValueError(f"sizes must list at least the input and output layers, not {checked}")
    if len(checked) > MAX_LAYERS:
        raise ValueError(f"sizes lists more than the limit of {MAX_LAYERS:,} layers")
    if max(checked) > MAX_WIDTH:
        raise ValueError(f"a layer of {max(checked):,} units exceeds the limit of {MAX_WIDTH:,}")
    return checked


def _check_rows(values: ArrayLike, name: str, X: Any, column_count: int) -> Array:
    """Return `values` as a matrix with one row for each of X's."""
    array, shape = _arrays.as_numeric_array(values, name), (X.shape[0], column_count)
    if array.shape == shape:
        return array
    if column_count == 1 and array.shape == shape[:1]:
        return array[:, None]
    raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}")


def _check_result_shape(*shape: int) -> tuple[int, ...]:
    if math.prod(shape) > _MAX_RESULT_SIZE:
        raise ValueError(
            f"a result of shape {shape} exceeds the limit of {_MAX_RESULT_SIZE:,} values; "
            "pass fewer rows of X in each call"
        )
    return shape


def _raise_nonfinite(X: Any, dtype: np.dtype[Any], arguments: dict[str, Array]) -> NoReturn:
    """Name the cause of a result that is not finite."""
    for name, values in arguments.items():
        _arrays.require_finite(values, name, dtype)
    _arrays.require_finite_examples(X)
    names = " or ".join(["X", *arguments])
    raise OverflowError(f"the network's values overflow {dtype}: {names} is too large")


@dataclass(init=False, repr=False, unsafe_hash=True)
class Network:
    """The architecture of a multilayer perceptron.

    A network is immutable and hashable, and can be pickled. It stores no weights: they are one flat
    vector, `theta`, in the order of Octave's `[Theta1(:); Theta2(:); ...]`. Methods also accept
    `theta` as a column or a row.

    Parameters
    ----------
    sizes : iterable of int
        The number of units in each layer, from the inputs to the outputs, without bias units. Two
        sizes give logistic or linear regression.
    activation : str or iterable of str, default="sigmoid"
        One name for all hidden layers, or one per hidden layer, such as "sigmoid", "tanh" or
        "relu". The manual's page on the mathematics lists them all.
    loss : str, default="logistic"
        Such as "logistic", "softmax" or "squared_error"; the same page lists them all. The loss
        also determines the output function.
    huber_delta : float, default=1.0
        The error at which the "huber" loss changes from quadratic to linear.
    quantile : float, default=0.5
        The quantile that the "quantile" loss estimates, strictly between 0 and 1.

    Attributes
    ----------
    sizes : tuple of int
        The number of units in each layer.
    activation : tuple of str
        The activation of each hidden layer.
    loss : str
        The name of the loss.
    huber_delta, quantile : float
        The losses' parameters.
    shapes : tuple of (int, int)
        The shape of each layer's `Theta`, (units, inputs + 1). Its first column is the bias.
    n_params : int
        The length of `theta`.

    Raises
    ------
    TypeError
        If `sizes` is not an iterable of integers, or a loss parameter is not a number.
    ValueError
        If a name is unknown, a value is out of range, or the network exceeds a size limit.
    """

    __module__ = "cbp"  # the name in pickles

    sizes: tuple[int, ...]
    activation: tuple[str, ...]
    loss: str
    huber_delta: float
    quantile: float

    def __init__(
        self,
        sizes: Iterable[int],
        activation: str | Iterable[str] = "sigmoid",
        loss: str = "logistic",
        *,
        huber_delta: float = 1.0,
        quantile: float = 0.5,
    ) -> None:
        self.sizes = _check_sizes(sizes)
        hidden_count = len(self.sizes) - 2
        is_single_name = isinstance(activation, str) or not isinstance(activation, Iterable)
        names = tuple(
            _arrays.check_choice(
                "sigmoid" if name == "logistic" else name, "activation", ACTIVATIONS
            )
            for name in ([activation] if is_single_name else activation)
        )
        if not is_single_name and len(names) != hidden_count:
            raise ValueError(
                f"activation must be one name or {hidden_count}, one per hidden layer, "
                f"not {len(names)}"
            )
        self.activation = names * hidden_count if is_single_name else names
        self.loss = _arrays.check_choice(loss, "loss", LOSSES)
        self._loss_record = LOSS_TABLE[loss]
        if self._loss_record.output_function is SOFTMAX_OUTPUT and self.sizes[-1] == 1:
            raise ValueError('softmax of one output is always 1: use two, or loss="logistic"')
        self.huber_delta = _arrays.check_number(huber_delta, "huber_delta", open_low=True)
        self.quantile = _arrays.check_number(quantile, "quantile", 0, 1, open_low=True)
        parameter_name = self._loss_record.parameter_name
        # A loss without a parameter ignores this value.
        self._loss_parameter: float = getattr(self, parameter_name) if parameter_name else 1.0

        self.shapes = tuple((units, inputs + 1) for inputs, units in itertools.pairwise(self.sizes))
        self.n_params = sum(units * columns for units, columns in self.shapes)
        if self.n_params > MAX_PARAMS:
            raise ValueError(f"{self.n_params:,} parameters exceed the limit of {MAX_PARAMS:,}")
        # This assignment is the last, since it freezes the network.
        self._compiled = _core.Net(
            self.sizes,
            [ACTIVATIONS.index(name) for name in self.activation],
            LOSSES.index(loss),
            self._loss_parameter,
        )

    def __setattr__(self, name: str, value: object) -> None:
        if "_compiled" in self.__dict__:
            raise AttributeError(f"cannot set {name}: make a new Network instead")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, **asdict(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, arguments = split_version(state, "Network", _PICKLE_VERSION)
        Network.__init__(self, **arguments)

    def __repr__(self) -> str:
        text = f"Network({list(self.sizes)}"
        if self.activation:
            is_uniform = len(set(self.activation)) == 1
            text += f", activation={self.activation[0] if is_uniform else list(self.activation)!r}"
        text += f", loss={self.loss!r}"
        if name := self._loss_record.parameter_name:
            text += f", {name}={self._loss_parameter}"
        return text + ")"

    def init(
        self, seed: int | np.random.Generator | None = None, epsilon: float | None = None
    ) -> Vector:
        """Draw initial weights from a uniform distribution.

        Parameters
        ----------
        seed : int or numpy.random.Generator, optional
            The source of random numbers. The default is a new seed from the operating system.
        epsilon : float, optional
            All weights are drawn between `-epsilon` and `epsilon`. By default each layer's bound
            preserves the variance of its activations. For a rectifier, such as "relu", "elu" or
            "softplus", it is `sqrt(6 / inputs)`, and `sqrt(1 / inputs)` for the biases. For other
            layers it is `sqrt(6 / (inputs + units))`.

        Returns
        -------
        ndarray of shape (n_params,)
            A new float64 `theta`.

        Raises
        ------
        ValueError
            If `epsilon` is not positive and finite.
        """
        if epsilon is not None:
            epsilon = _arrays.check_number(epsilon, "epsilon", open_low=True)
        theta = np.random.default_rng(seed).uniform(-1, 1, self.n_params)
        rectifiers = [*(ACTIVATION_TABLE[name].is_rectifier for name in self.activation), False]
        for Theta, is_rectifier in zip(self.reshape(theta), rectifiers, strict=True):
            units, inputs = Theta.shape[0], Theta.shape[1] - 1
            Theta *= epsilon or math.sqrt(6 / (inputs if is_rectifier else inputs + units))
            if epsilon is None and is_rectifier:
                Theta[:, 0] /= math.sqrt(6)  # large biases would start with dead units
        return theta

    def reshape(self, theta: ArrayLike) -> list[Array]:
        """Split `theta` into one matrix per layer.

        Parameters
        ----------
        theta : array_like of shape (n_params,)
            The flat weights.

        Returns
        -------
        list of ndarray
            Each layer's `Theta`, of shape (units, inputs + 1), as a view of `theta`.

        Raises
        ------
        ValueError
            If `theta` does not have `n_params` elements.
        """
        flat = self._flatten_theta(theta)
        ends = itertools.accumulate(units * columns for units, columns in self.shapes)
        return [
            flat[end - math.prod(shape) : end].reshape(shape, order="F")
            for shape, end in zip(self.shapes, ends, strict=True)
        ]

    def unroll(self, matrices: Iterable[ArrayLike]) -> Vector:
        """Join the layers' matrices into a flat vector. This is the inverse of `reshape`.

        Parameters
        ----------
        matrices : iterable of array_like
            Each layer's `Theta`, of shape (units, inputs + 1), in any memory order.

        Returns
        -------
        ndarray of shape (n_params,)
            A new float64 `theta`: Octave's `[Theta1(:); Theta2(:); ...]`.

        Raises
        ------
        ValueError
            If the matrices' count or shapes differ from `shapes`.
        """
        matrices = list(matrices)
        if len(matrices) != len(self.shapes):
            raise ValueError(f"expected {len(self.shapes)} Theta matrices, not {len(matrices)}")
        theta = np.empty(self.n_params)
        for layer, (view, values) in enumerate(zip(self.reshape(theta), matrices, strict=True), 1):
            matrix = _arrays.as_numeric_array(values, f"Theta{layer}")
            if matrix.shape != view.shape:
                hint = "; is it transposed?" if matrix.T.shape == view.shape else ""
                raise ValueError(
                    f"Theta{layer} must have shape {view.shape}, one row per unit with the bias "
                    f"first, but has shape {matrix.shape}{hint}"
                )
            view[...] = matrix
        return theta

    def forward(
        self,
        theta: ArrayLike,
        X: Examples,
        *,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
    ) -> Array:
        """Compute the network's outputs.

        Parameters
        ----------
        theta : array_like of shape (n_params,)
            The flat weights.
        X : array_like or sparse matrix of shape (rows, inputs)
            One row per example.
        x_mean, x_scale, dtype, n_threads : optional
            As for `Objective`.

        Returns
        -------
        ndarray of shape (rows, outputs)
            The outputs `h`, after the loss's output function.

        Raises
        ------
        ValueError
            If an argument has the wrong shape, or a value that is not finite.
        OverflowError
            If the network's values overflow `dtype`.
        """
        scaling = None
        if x_mean is not None or x_scale is not None:  # a call is 5% of the time for one row
            scaling = _arrays.make_scaling_table(x_mean, x_scale, self.sizes[0])
        return self._predict(theta, X, scaling, dtype, n_threads)

    def activations(
        self,
        theta: ArrayLike,
        X: Examples,
        *,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
    ) -> list[Array]:
        """Compute every layer's output.

        Parameters
        ----------
        theta, X, x_mean, x_scale, dtype, n_threads
            As for `forward`.

        Returns
        -------
        list of ndarray
            One matrix of shape (rows, units) per layer, without bias units. The first is the scaled
            inputs, which are sparse if `X` is, and the last is `h`.

        Raises
        ------
        ValueError
            If an argument has the wrong shape, or a value that is not finite.
        OverflowError
            If the network's values overflow `dtype`.
        """
        inputs = _arrays.check_examples(X, self.sizes[0])
        scaling = _arrays.make_scaling_table(x_mean, x_scale, self.sizes[0])
        concatenated = self._predict(theta, inputs, scaling, dtype, n_threads, _core.ACTIVATIONS)
        layers = np.split(concatenated, np.cumsum(self.sizes[1:-1], dtype=int), axis=1)
        return [_arrays.apply_scaling(inputs, scaling, concatenated.dtype), *layers]

    def jacobian(
        self,
        theta: ArrayLike,
        X: Examples,
        *,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
    ) -> Array:
        """Compute the outputs' derivatives with respect to the inputs.

        Parameters
        ----------
        theta, X, x_mean, x_scale, dtype, n_threads
            As for `forward`.

        Returns
        -------
        ndarray of shape (rows, outputs, inputs)
            `dh/dx`, where `x` is in its own units, before any scaling.

        Raises
        ------
        ValueError
            If an argument has the wrong shape, or a value that is not finite.
        OverflowError
            If the network's values overflow `dtype`.
        """
        scaling = _arrays.make_scaling_table(x_mean, x_scale, self.sizes[0])
        jacobian = self._predict(theta, X, scaling, dtype, n_threads, _core.JACOBIAN)
        return jacobian.reshape(-1, self.sizes[-1], self.sizes[0])

    def compute_hessian(
        self,
        theta: ArrayLike,
        X: Examples,
        *,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
    ) -> Array:
        """Compute the outputs' second derivatives with respect to the inputs.

        Parameters
        ----------
        theta, X, x_mean, x_scale, dtype, n_threads
            As for `forward`, which also lists the errors.

        Returns
        -------
        ndarray of shape (rows, outputs, inputs, inputs)
            One symmetric matrix for each row and output, in the units of `X`. It is limited to
            2**31 values.
        """
        scaling = _arrays.make_scaling_table(x_mean, x_scale, self.sizes[0])
        return self._compute_hessian(theta, X, scaling, dtype, n_threads)

    def compute_parameter_jacobian(
        self,
        theta: ArrayLike,
        X: Examples,
        *,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
    ) -> Array:
        """Compute the outputs' derivatives with respect to the weights.

        Parameters
        ----------
        theta, X, x_mean, x_scale, dtype, n_threads
            As for `forward`, which also lists the errors.

        Returns
        -------
        ndarray of shape (rows, outputs, n_params)
            `dh/dtheta`. It is limited to 2**31 values; `compute_vjp` and `compute_jvp` multiply by
            it without forming it.
        """
        scaling = _arrays.make_scaling_table(x_mean, x_scale, self.sizes[0])
        inputs = _arrays.check_examples(X, self.sizes[0])
        shape = _check_result_shape(inputs.shape[0], self.sizes[-1], self.n_params)
        if _arrays.is_sparse(inputs):  # the result is larger than the dense X
            _arrays.require_finite_examples(inputs)
            inputs = inputs.toarray()
        operation = _core.PARAMETER_JACOBIAN
        return self._predict(theta, inputs, scaling, dtype, n_threads, operation).reshape(shape)

    def compute_vjp(
        self,
        theta: ArrayLike,
        X: Examples,
        cotangent: ArrayLike,
        wrt: Literal["theta", "x", "both"] = "theta",
        *,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
    ) -> Any:
        """Compute a vector-Jacobian product: the gradient of `sum(cotangent * h)`.

        Parameters
        ----------
        theta, X, x_mean, x_scale, dtype, n_threads
            As for `forward`, which also lists the errors.
        cotangent : array_like of shape (rows, outputs)
            The derivative of a scalar with respect to `h`. It may be a vector for one output.
        wrt : {"theta", "x", "both"}, default="theta"
            The variable with respect to which to differentiate.

        Returns
        -------
        ndarray of shape (n_params,) or (rows, inputs), or a pair of those
            For "theta", a float64 sum over the rows. For "x", each row's gradient, in the units of
            `X`. For "both", those two, from one pass.
        """
        operation = _VJP_OPERATIONS[_arrays.check_choice(wrt, "wrt", tuple(_VJP_OPERATIONS))]
        inputs = _arrays.check_examples(X, self.sizes[0])
        vectors = {"cotangent": _check_rows(cotangent, "cotangent", inputs, self.sizes[-1])}
        scaling = _arrays.make_scaling_table(x_mean, x_scale, self.sizes[0])
        products = self._multiply_jacobian(
            theta, inputs, scaling, dtype, n_threads, operation, vectors
        )
        return tuple(products) if wrt == "both" else products[0]

    def compute_jvp(
        self,
        theta: ArrayLike,
        X: Examples,
        theta_tangent: ArrayLike | None = None,
        x_tangent: ArrayLike | None = None,
        *,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
    ) -> Array:
        """Compute a Jacobian-vector product: the derivative of `h` along a direction.

        Parameters
        ----------
        theta, X, x_mean, x_scale, dtype, n_threads
            As for `forward`, which also lists the errors.
        theta_tangent : array_like of shape (n_params,), optional
            The direction in the weights.
        x_tangent : array_like of shape (rows, inputs), optional
            Each row's direction in the inputs, in the units of `X`. At least one of the two
            tangents is required.

        Returns
        -------
        ndarray of shape (rows, outputs)
            `dh/dtheta @ theta_tangent + dh/dx @ x_tangent` for each row.
        """
        inputs = _arrays.check_examples(X, self.sizes[0])
        vectors = {}
        if theta_tangent is not None:
            vectors["theta_tangent"] = self._flatten_theta(theta_tangent, "theta_tangent")
        if x_tangent is not None:
            vectors["x_tangent"] = _check_rows(x_tangent, "x_tangent", inputs, self.sizes[0])
        if not vectors:
            raise TypeError("compute_jvp needs theta_tangent, x_tangent or both")
        scaling = _arrays.make_scaling_table(x_mean, x_scale, self.sizes[0])
        return self._multiply_jacobian(
            theta, inputs, scaling, dtype, n_threads, _core.JVP, vectors
        )[0]

    @functools.cached_property
    def _logit_network(self) -> Network:
        """The same layers without the output function, whose rounding can tie unequal logits."""
        return Network(self.sizes, self.activation, get_default_loss(IDENTITY_OUTPUT.name).name)

    def _flatten_theta(self, theta: ArrayLike, name: str = "theta") -> Array:
        """Return `theta` as a vector, without a copy."""
        array = _arrays.as_numeric_array(theta, name)
        if array.shape == (self.n_params,):
            return array
        if array.shape in ((self.n_params, 1), (1, self.n_params)):
            return array.reshape(self.n_params)
        raise ValueError(
            f"{name} must be a vector of this network's {self.n_params} parameters, "
            f"but has shape {array.shape}; net.unroll makes one from matrices"
        )

    def _convert_theta(self, theta: ArrayLike, dtype: np.dtype[Any] = FLOAT64) -> Array:
        """Return `theta` for `_core`: contiguous, and float64 unless it already has `dtype`."""
        if type(theta) is not ndarray or theta.shape != (self.n_params,):
            theta = self._flatten_theta(theta)
        return _arrays.as_contiguous(theta, dtype if theta.dtype == dtype else FLOAT64)

    def _predict(
        self,
        theta: ArrayLike,
        X: Examples,
        scaling: Vector | None,
        dtype: DTypeLike | None,
        n_threads: int | None,
        operation: int = _core.OUTPUTS,
    ) -> Array:
        # `_core` accepts most arrays as they are, which saves the validation below.
        is_native = type(X) is ndarray or (scaling is None and _arrays.is_sparse(X))
        if is_native and type(theta) is ndarray:
            try:
                result = _core.predict(
                    self._compiled, theta, scaling, dtype, X, operation, n_threads
                )
                if result is not None:
                    return result
            except _core.ArgumentError:
                pass  # the checks below convert the argument, or raise a specific error
        inputs = _arrays.check_examples(X, self.sizes[0])
        _arrays.require_zero_mean_if_sparse(inputs, scaling)
        compute_dtype = _arrays.resolve_dtype(inputs, dtype)
        parameters = self._convert_theta(theta, compute_dtype)
        n_threads = _arrays.check_thread_count(n_threads)
        result = _core.predict(
            self._compiled, parameters, scaling, compute_dtype, inputs, operation, n_threads
        )
        if result is None:
            _raise_nonfinite(inputs, compute_dtype, {"theta": parameters})
        return result

    def _compute_hessian(
        self,
        theta: ArrayLike,
        X: Examples,
        scaling: Vector | None,
        dtype: DTypeLike | None,
        n_threads: int | None,
    ) -> Array:
        input_count = self.sizes[0]
        inputs = _arrays.check_examples(X, input_count)
        shape = _check_result_shape(inputs.shape[0], self.sizes[-1], input_count, input_count)
        operation = _core.INPUT_HESSIAN
        return self._predict(theta, inputs, scaling, dtype, n_threads, operation).reshape(shape)

    def _multiply_jacobian(
        self,
        theta: ArrayLike,
        X: Any,
        scaling: Vector | None,
        dtype: DTypeLike | None,
        n_threads: int | None,
        operation: int,
        vectors: Mapping[str, Array],
    ) -> list[Array]:
        """Return one array, or two for `VJP_BOTH`. `X` and the shapes of `vectors` are valid."""
        _arrays.require_zero_mean_if_sparse(X, scaling)
        compute_dtype = _arrays.resolve_dtype(X, dtype)
        sums_rows = operation in (_core.VJP_THETA, _core.VJP_BOTH)
        parameters = self._convert_theta(theta, FLOAT64 if sums_rows else compute_dtype)
        n_threads = _arrays.check_thread_count(n_threads)
        if X.shape[0] == 0:
            column_count = self.sizes[-1 if operation == _core.JVP else 0]
            empty = np.empty((0, column_count), compute_dtype)
            sums = [np.zeros(self.n_params)] if sums_rows else []
            return sums if operation == _core.VJP_THETA else [*sums, empty]
        if (tangent := vectors.get("theta_tangent")) is not None:
            _arrays.require_finite(tangent, "theta_tangent", compute_dtype)
            vectors = {**vectors, "theta_tangent": _arrays.as_contiguous(tangent, compute_dtype)}
        is_float32 = compute_dtype != FLOAT64
        result = _core.multiply_jacobian(
            self._compiled, parameters, scaling, is_float32, X, operation, n_threads, **vectors
        )
        if result is None:
            _raise_nonfinite(X, compute_dtype, {"theta": parameters, **vectors})
        return result


def require_network(net: object) -> None:
    if not isinstance(net, Network):
        raise TypeError(f"net must be a cbp.Network, not {type(net).__name__}")
