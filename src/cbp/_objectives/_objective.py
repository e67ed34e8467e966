"""The cost and gradient of a network on a data set, as a function of its flat parameters."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cbp._encoding import Encoding
from cbp._network import Network, require_network
from cbp._objectives import _options, _statistics
from cbp._objectives._backends import BACKENDS, Backend, make_fused_backend
from cbp._objectives._base import BaseObjective
from cbp._objectives._dataset import Dataset
from cbp._objectives._frozen import check_frozen
from cbp._objectives._loss_function import LossFunction, check_loss_function, check_loss_targets
from cbp._objectives._targets import check_sample_weight, check_targets
from cbp._util import _arrays
from cbp._util._arrays import FLOAT64, Array, Examples, Vector
from cbp._util._pickling import split_version

# Version 2 adds the optional fields of `Dataset`. An objective without them is stored as version 1.
_PICKLE_VERSION = 2


class Objective(BaseObjective):
    """The function `theta -> (cost, gradient)`, for `cbp.minimize` and SciPy's optimizers.

    The cost is the weighted mean of the rows' losses, plus the L2 penalty. Several threads may call
    one objective concurrently. Pickling an objective stores its data.

    `X`, real-valued targets, `y_jacobian` and a `target_weight` per row are referenced rather than
    copied where possible, so later calls may read changes to their values, without validation.
    Class labels and the other arrays are copied.

    Parameters
    ----------
    net : Network
        The architecture and the loss.
    X : array_like or sparse matrix of shape (rows, inputs)
        One row per example, of any real dtype and memory layout. A sparse matrix is never
        converted to a dense one, except with `y_jacobian`.
    y : array_like of shape (rows,) or (rows, outputs)
        One column per output, or a vector for a single output. For a classification loss with
        K >= 2 outputs, a vector or column holds class indices from 0 to K - 1.
    l2 : float or "auto", default=0.0
        The course's lambda. The penalty is `l2 / (2 * m)` times the sum of the squared weights,
        excluding the biases, where `m` is the number of rows. With "auto", `minimize` chooses it
        by MacKay's evidence rule, with the method "lm".
    sample_weight : array_like of shape (rows,), optional
        One non-negative weight per row. `m` is then their sum, so a weight of 2 is equivalent to a
        repeated row.
    x_mean, x_scale : float or array_like of shape (inputs,), optional
        The network's inputs are `(X - x_mean) / x_scale`, computed in float64 as rows are read.
        `x_mean` must be 0 for a sparse `X`.
    y_mean, y_scale : float or array_like of shape (outputs,), optional
        The network fits `(y - y_mean) / y_scale`, as `Model` assumes. A classification loss takes
        neither, and "poisson" only a `y_mean` of 0, unless there is a `loss_function`.
    target_weight : array_like of shape (outputs,) or (rows, outputs), optional
        A non-negative factor on each output's loss, which does not change `m`. A weight of 0 marks
        a missing target, for which `y` may be NaN. It cannot be combined with `loss_function`.
    loss_function : callable, optional
        A function `(h, y) -> (losses, derivatives)` that replaces the network's loss, but not its
        output function. For a block of n rows, it returns each row's loss, of shape (n,), and that
        loss's derivative with respect to `h`, of shape (n, outputs). `y` is read-only. It may have
        any dtype and trailing shape, and a vector becomes a column if the network has one output.
    y_jacobian : array_like of shape (rows, outputs, inputs), optional
        Targets for `dy/dx`, in the units of `X` and `y`, with NaN where unknown. For one output the
        shape may be (rows, inputs). Each row's loss gains half the sum of
        `jacobian_weight * (dh/dx - y_jacobian / y_scale) ** 2`.
    jacobian_weight : float or array_like, default=1
        Non-negative weights that broadcast to (outputs, inputs). With `x_scale ** 2`, the term does
        not depend on the units of the inputs.
    frozen : int, sequence of int, or boolean array of shape (n_params,), optional
        The weights that training leaves unchanged: a mask over `theta`, or layer indices, where 0
        is Theta1 and -1 the last layer. Their gradient is 0, and the cost is not affected.
    dtype : {"float32", "float64"}, optional
        The precision of the arithmetic. The default is float32 for a float32 `X`, and otherwise
        float64.
    n_threads : int, optional
        The maximum number of threads. None or -1 selects the number of available CPUs. The result
        is bitwise identical for any number.
    backend : {"fused", "numpy"}, default="fused"
        The compiled implementation, or the reference implementation in NumPy.

    Attributes
    ----------
    net : Network
        The network.
    n_rows : int
        The number of rows in `X`.
    dtype : numpy.dtype
        The precision of the arithmetic.
    n_threads : int or None
        The maximum number of threads, or None for the default.
    backend : str
        The name of the implementation.

    Raises
    ------
    TypeError
        If `net` is not a `Network`, `loss_function` is not callable, or an array does not hold
        real numbers.
    ValueError
        If an argument has the wrong shape, or has NaN, infinity, a masked value or a value out of
        range, or if two arguments cannot be combined. The message names the argument and the index.
    """

    __module__ = "cbp"  # the name in pickles

    def __init__(
        self,
        net: Network,
        X: Examples,
        y: ArrayLike,
        l2: float | Literal["auto"] = 0.0,
        *,
        sample_weight: ArrayLike | None = None,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        y_mean: ArrayLike | None = None,
        y_scale: ArrayLike | None = None,
        target_weight: ArrayLike | None = None,
        loss_function: LossFunction | None = None,
        y_jacobian: ArrayLike | None = None,
        jacobian_weight: ArrayLike | None = None,
        frozen: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
        backend: Literal["fused", "numpy"] = "fused",
    ) -> None:
        require_network(net)
        if not isinstance(backend, str) or backend not in BACKENDS:
            names = " or ".join(f'"{name}"' for name in BACKENDS)
            raise ValueError(f"backend must be {names}, not {backend!r}")
        self.net = net
        self.l2 = l2
        self.backend = backend
        self.n_threads = _arrays.check_thread_count(n_threads)
        inputs = _arrays.check_examples(X, net.sizes[0])
        self.n_rows: int = inputs.shape[0]
        if self.n_rows == 0:
            raise ValueError("X must have at least one row, but has none")
        self.dtype = _arrays.resolve_dtype(inputs, dtype)
        scaling = _arrays.make_scaling_table(x_mean, x_scale, net.sizes[0])
        _arrays.require_finite_examples(inputs, self.dtype if scaling is None else FLOAT64)
        if y_jacobian is not None and _arrays.is_sparse(inputs):
            inputs = inputs.toarray()  # no larger than y_jacobian
        _arrays.require_zero_mean_if_sparse(inputs, scaling)

        y_scaling = target_weights = jacobian = jacobian_weights = None
        if loss_function is not None:
            check_loss_function(loss_function, target_weight)
        if y_mean is not None or y_scale is not None:
            y_scaling = _options.check_y_scaling(net, y_mean, y_scale, loss_function is not None)
        y_dtype = self.dtype if y_scaling is None else FLOAT64  # the range that y must fit in
        if y_jacobian is not None or jacobian_weight is not None:
            jacobian_weights = _options.check_jacobian_weight(
                net, jacobian_weight, self.dtype, y_jacobian is not None
            )
            jacobian = _options.check_y_jacobian(net, y_jacobian, self.n_rows, y_dtype)
        if target_weight is not None:
            target_weights = _options.check_target_weight(
                net, target_weight, self.n_rows, self.dtype, y_jacobian is not None
            )
        if loss_function is None:
            targets, y_is_labels = check_targets(net, y, self.n_rows, y_dtype, target_weights)
        else:
            targets = check_loss_targets(net, y, self.n_rows, y_scaling is not None)
            y_is_labels = False
        weights, self._total_weight = None, float(self.n_rows)
        if sample_weight is not None:
            weights, self._total_weight = check_sample_weight(sample_weight, self.n_rows)
        mask = None if frozen is None else check_frozen(net, frozen)
        self._data = Dataset(
            inputs,
            scaling,
            targets,
            y_is_labels,
            weights,
            y_scaling,
            target_weights,
            jacobian,
            jacobian_weights,
            mask,
            loss_function,
        )
        self._backend = self._make_backend()

    def on(
        self,
        X: Examples,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        target_weight: ArrayLike | None = None,
        y_jacobian: ArrayLike | None = None,
    ) -> Objective:
        """Create an objective without the penalty on other rows, such as a validation set.

        Parameters
        ----------
        X, y, sample_weight
            As for the constructor.
        target_weight : array_like, optional
            As for the constructor. The default is this objective's, if that has one weight per
            output. If it has weights per row, the default is 0 where `y` is NaN and 1 elsewhere.
        y_jacobian : array_like, optional
            As for the constructor. Without it, the cost has no term for the derivatives.

        Returns
        -------
        Objective
            The mean loss on these rows, with this objective's network, scaling of `X` and `y`,
            `loss_function`, `jacobian_weight`, `frozen`, `dtype`, `n_threads` and `backend`.

        Raises
        ------
        TypeError, ValueError
            As for the constructor.
        """
        data = self._data
        if target_weight is None and data.target_weights is not None:
            target_weight = _options.inherit_target_weight(data.target_weights, y)
        x_mean, x_scale = _options.split_scaling_table(data.scaling)
        y_mean, y_scale = _options.split_scaling_table(data.y_scaling)
        return Objective(
            self.net,
            X,
            y,
            sample_weight=sample_weight,
            x_mean=x_mean,
            x_scale=x_scale,
            y_mean=y_mean,
            y_scale=y_scale,
            target_weight=target_weight,
            loss_function=data.loss_function,
            y_jacobian=y_jacobian,
            jacobian_weight=None if y_jacobian is None else data.jacobian_weights,
            frozen=data.frozen,
            dtype=self.dtype,
            n_threads=self.n_threads,
            backend=self.backend,
        )

    def __repr__(self) -> str:
        l2 = "auto" if self.l2 == "auto" else f"{self._l2:g}"
        return (
            f"<Objective of {self.net} on {self.n_rows} rows, l2={l2}, "
            f"{self._describe_options()}{self.dtype}, {self.backend}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        del attributes["_backend"]
        options = attributes.pop("_data").get_options()
        data = {
            name: value
            for name, value in self._data._asdict().items()
            if name in options or name not in Dataset._field_defaults
        }
        if _arrays.is_sparse(X := data["X"]):
            data["X"] = {"csr": (X.data, X.indices, X.indptr), "shape": X.shape}
        return {
            "version": _PICKLE_VERSION if options or self.l2 == "auto" else 1,
            "data": data,
            "l2": attributes.pop("_l2"),
            "total_weight": attributes.pop("_total_weight"),
            "dtype": attributes.pop("dtype").name,
            "attributes": attributes,  # the other public ones, and any that a subclass adds
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        version, fields = split_version(state, "Objective", _PICKLE_VERSION)
        if version == 0:
            fields = _migrate_state(fields)
        data = Dataset(**fields["data"])
        if isinstance(data.X, dict):
            from scipy.sparse import csr_array

            matrix = csr_array(data.X["csr"], data.X["shape"])
            data = data._replace(X=_arrays.check_examples(matrix, matrix.shape[1]))
        vars(self).update(fields["attributes"])
        self._l2, self._total_weight = fields["l2"], fields["total_weight"]
        self.dtype, self._data = np.dtype(fields["dtype"]), data
        self._backend = self._make_backend()

    @property
    def _frozen(self) -> Array | None:
        return self._data.frozen

    @property
    def _option_names(self) -> list[str]:
        return self._data.list_option_names()

    def _replace(self, *, l2: float, dtype: np.dtype[Any], backend: Any) -> Objective:
        """Return a plain `Objective` that shares this one's data."""
        copy = Objective.__new__(Objective)
        vars(copy).update(vars(self), _l2=l2, dtype=dtype, backend=backend)
        copy._backend = copy._make_backend()
        return copy

    def _encode(self, net: Network, encoding: Encoding) -> Objective:
        """Return the cost of `net` on the encoded rows, for evaluations and epochs on one thread.

        `X` must be row-major, unscaled and of the objective's dtype.
        """
        copy = Objective.__new__(Objective)
        vars(copy).update(vars(self), net=net)
        copy._backend = make_fused_backend(
            net, self._data, self.dtype, 1, encoding=encoding, is_serial=True
        )
        return copy

    def _check_penalty(self, value: object) -> float:
        """The value "auto" is stored as NaN, so that a plain evaluation needs no test for it."""
        return (
            math.nan
            if isinstance(value, str) and value == "auto"
            else super()._check_penalty(value)
        )

    def _require_fixed_penalty(self) -> None:
        if math.isnan(self._l2):
            raise ValueError(
                'an objective with l2="auto" has no cost until cbp.minimize(method="lm") chooses '
                "the penalty; after that fit, set objective.l2 = result.l2"
            )

    def _draw_sample(self, size: int) -> _statistics.Sample:
        data = self._data
        rows = _statistics.choose_rows(self.n_rows, data.weights, size)
        X = _arrays.apply_scaling(data.X[rows], data.scaling, FLOAT64)
        if data.loss_function is not None:
            return _statistics.Sample(X, None)
        y = data.y[rows]
        if data.y_scaling is not None:
            y = _arrays.apply_scaling(y, data.y_scaling, FLOAT64)
        weights = data.broadcast_target_weights()
        return _statistics.Sample(X, y, None if weights is None else weights[rows].astype(FLOAT64))

    def _sum_deviations(self, center: Vector) -> Array:
        data = self._data
        return _statistics.sum_deviations(data.X, data.scaling, data.weights, center)

    def _hash_data(self) -> str:
        return self._data.compute_hash()

    def _make_backend(self) -> Backend:
        return BACKENDS[self.backend](self.net, self._data, self.dtype, self.n_threads)

    def _evaluate(self, theta: ArrayLike, with_gradient: bool) -> tuple[float, Any]:
        parameters = self.net._convert_theta(theta)
        result = self._backend.evaluate(
            parameters, 1 / self.n_rows, self._l2 / self._total_weight, with_gradient
        )
        if math.isfinite(result[0]) and self.backend == "fused":
            return result  # the fused pass propagates NaN or infinity in theta to the cost
        self._require_fixed_penalty()
        _arrays.require_finite(parameters, "theta")
        # NaN rather than infinity, which L-BFGS-B would interpret as convergence.
        return result if math.isfinite(result[0]) else (math.nan, result[1])

    def _multiply_curvature(self, theta: Vector, vector: Vector, is_exact: bool) -> Vector:
        self._require_fixed_penalty()
        return self._backend.multiply_curvature(
            theta, vector, 1 / self.n_rows, self._l2 / self._total_weight, is_exact
        )


def _migrate_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert version 0 of the pickled state, which is the instance's `__dict__`, to version 1."""
    names = ("X", "scaling", "y", "y_is_labels", "weights")
    return {
        "data": {name: attributes.pop(f"_{name}") for name in names},
        "l2": attributes.pop("_l2"),
        "total_weight": attributes.pop("_total_weight"),
        "dtype": attributes.pop("dtype"),
        "attributes": attributes,
    }
