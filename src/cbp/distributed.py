"""The cost and gradient over Dask arrays, whose partitions stay on a cluster's workers."""

import contextlib
import functools
import itertools
import math
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, DTypeLike

from cbp._network import Network, require_network
from cbp._objectives import _objective, _options
from cbp._objectives._base import BaseObjective
from cbp._objectives._frozen import check_frozen
from cbp._objectives._loss_function import LossFunction, check_loss_function
from cbp._objectives._partition import (
    Partition,
    TreeSum,
    compute_cost_term,
    compute_product_term,
    sum_partitions,
)
from cbp._objectives._statistics import Sample
from cbp._objectives._targets import require_positive_total
from cbp._util import _arrays
from cbp._util._arrays import Array, Vector
from cbp._util._extras import import_extra

__all__ = ["Objective"]

# A task's partitions must all be in memory at once, and move together if their worker fails.
_MAX_TASK_BYTES = 1 << 28
_LARGE_ARGUMENT_BYTES = 1 << 20


class Objective(BaseObjective):
    """The function `theta -> (cost, gradient)` on a Dask cluster. It needs the `[dask]` extra.

    Use it with `cbp.minimize`'s full-batch methods or with SciPy's optimizers. The constructor
    loads and validates the data, which the workers then hold until this object is deleted. An
    evaluation sends them only the weights. The result does not depend on the partitions' placement.
    After the client is closed, an evaluation raises `RuntimeError`.

    Parameters
    ----------
    net : Network
        The architecture and the loss.
    X : Dask array or data frame of shape (rows, inputs)
        One row per example. Its blocks of rows are the partitions.
    y : Dask or NumPy array
        The targets, as for `cbp.Objective`. They are rechunked to match `X`.
    l2 : float, default=0.0
        As for `cbp.Objective`.
    sample_weight : Dask or NumPy array of shape (rows,), optional
        As for `cbp.Objective`. The weights are rechunked to match `X`.
    x_mean, x_scale, y_mean, y_scale : optional
        As for `cbp.Objective`. They may be Dask arrays.
    target_weight : array_like of shape (outputs,), optional
        As for `cbp.Objective`, but only one weight per output.
    loss_function, frozen, dtype : optional
        As for `cbp.Objective`. `loss_function` runs on the workers, and `y` must be a numeric
        vector or matrix.
    n_threads : int, optional
        The maximum number of threads on each worker. The default, and the upper limit, is the
        worker's thread count.
    client : dask.distributed.Client, optional
        A synchronous client. The default is the current one.

    Attributes
    ----------
    net : Network
        The network.
    n_rows : int
        The number of rows in `X`.
    dtype : numpy.dtype
        The precision of the arithmetic.
    n_threads : int or None
        The maximum number of threads on each worker, or None for the default.
    client : dask.distributed.Client
        The client.

    Raises
    ------
    TypeError
        If `net` is not a `Network`, `X` is not a Dask collection, or `client` is not a client.
    ValueError
        If there is no synchronous client, or the data is invalid as for `cbp.Objective`.
    """

    backend = "dask"

    def __init__(
        self,
        net: Network,
        X: Any,
        y: Any,
        l2: float = 0.0,
        *,
        sample_weight: Any = None,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        y_mean: ArrayLike | None = None,
        y_scale: ArrayLike | None = None,
        target_weight: ArrayLike | None = None,
        loss_function: LossFunction | None = None,
        frozen: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
        client: Any = None,
    ) -> None:
        require_network(net)
        self.net = net
        self.l2 = l2
        self.n_threads = _arrays.check_thread_count(n_threads)
        self.client = _check_client(client)
        if not _is_dask_collection(X):
            raise TypeError(
                f"X must be a Dask array, not {type(X).__name__}; "
                "for data on this machine, use cbp.Objective"
            )
        with (
            self.client.as_current(),
            import_extra("dask", "dask").config.set(scheduler=self.client),
        ):
            X, y, sample_weight = _persist_together(X, y, sample_weight)
            X = _resolve_chunks(X)
            if X.ndim != 2 or X.shape[1] != net.sizes[0]:
                _arrays.check_examples(
                    np.broadcast_to(0.0, X.shape), net.sizes[0]
                )  # raises an error
            self.n_rows: int = X.shape[0]
            if self.n_rows == 0:
                raise ValueError("X must have at least one row, but has none")
            self.dtype = _arrays.resolve_dtype(X, dtype)
            options = {
                "x_mean": x_mean,
                "x_scale": x_scale,
                "y_mean": y_mean,
                "y_scale": y_scale,
                "target_weight": target_weight,
                "frozen": frozen,
                "loss_function": loss_function,
            }
            self._options = _check_options(net, options, self.dtype)
            partitions = self._load_partitions(X, y, sample_weight)

        summaries = self.client.gather(self.client.map(Partition.get_weight_and_size, partitions))
        self._total_weight = sum(weight for weight, _ in summaries)
        require_positive_total(self._total_weight)
        # The future and the size in bytes of each partition with a positive weight.
        self._partitions = [
            (future, byte_count)
            for future, (weight, byte_count) in zip(partitions, summaries, strict=True)
            if weight
        ]
        self._weights = [weight for weight, _ in summaries if weight]
        self._task_name = f"cbp-evaluate-{uuid.uuid4().hex}"
        self._group_by_worker()
        self._previous_tasks: list[Any] = []

    def on(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        target_weight: ArrayLike | None = None,
    ) -> Objective | _objective.Objective:
        """Create an objective without the penalty on other rows, such as a validation set.

        Parameters
        ----------
        X, y, sample_weight
            As for the constructor, except that `X` may also be a local array.
        target_weight : array_like, optional
            Replaces this objective's `target_weight`.

        Returns
        -------
        cbp.distributed.Objective or cbp.Objective
            The mean loss on these rows, with this objective's network, scaling, options and
            `dtype`. It runs on the cluster if `X` is a Dask collection, and otherwise locally.

        Raises
        ------
        TypeError, ValueError
            As for the constructor.
        """
        options: dict[str, Any] = {"sample_weight": sample_weight, "n_threads": self.n_threads}
        options |= self._options
        if target_weight is not None:
            options["target_weight"] = target_weight
        if _is_dask_collection(X):
            return Objective(self.net, X, y, client=self.client, **options)
        return _objective.Objective(self.net, X, y, **options)

    def __repr__(self) -> str:
        return (
            f"<distributed.Objective of {self.net} on {self.n_rows} rows in "
            f"{len(self._partitions)} partitions, l2={self.l2:g}, "
            f"{self._describe_options()}{self.dtype}>"
        )

    @property
    def _frozen(self) -> Array | None:
        return self._options.get("frozen")

    @property
    def _option_names(self) -> list[str]:
        names = ("y_mean", "y_scale", "target_weight", "frozen", "loss_function")
        return [name for name in names if name in self._options]

    def _draw_sample(self, size: int) -> Sample:
        sample_sizes = [math.ceil(size * weight / self._total_weight) for weight in self._weights]
        samples = self._map_partitions(Partition.draw_sample, sample_sizes)
        X, *others = zip(*samples, strict=True)
        stack: Any = scipy.sparse.vstack if _arrays.is_sparse(X[0]) else np.vstack
        y, target_weights = (None if parts[0] is None else np.vstack(parts) for parts in others)
        return Sample(stack(X), y, target_weights)

    def _sum_deviations(self, center: Vector) -> Array:
        means = self._map_partitions(functools.partial(Partition.sum_deviations, center=center))
        return np.asarray(np.average(means, axis=0, weights=self._weights))

    def _hash_data(self) -> str:
        return f"{zlib.crc32(' '.join(self._map_partitions(Partition.hash_data)).encode()):08x}"

    def _map_partitions(self, function: Callable[..., Any], *arguments: list[Any]) -> list[Any]:
        self._require_open_client()
        futures = [future for future, _ in self._partitions]
        return list(self.client.gather(self.client.map(function, futures, *arguments, pure=False)))

    def _require_open_client(self) -> None:
        if self.client.status == "closed":
            raise RuntimeError("the Dask client is closed, and this Objective's data was released")

    def _load_partitions(self, X: Any, y: Any, sample_weight: Any) -> list[Any]:
        """Return a future `Partition` per non-empty block. Dask can recompute a lost one."""
        lengths = X.chunks[0]
        columns = [_split_blocks(X, "X", lengths), _split_blocks(y, "y", lengths)]
        if sample_weight is None:
            columns.append([None] * len(lengths))
        else:
            columns.append(_split_blocks(sample_weight, "sample_weight", lengths))
        delayed = import_extra("dask", "dask").delayed
        build = functools.partial(Partition, self.net, self._options)
        first_rows = itertools.accumulate(lengths, initial=0)
        tasks = [
            delayed(build, name="cbp-partition", pure=False)(first_row, *blocks)
            for length, first_row, *blocks in zip(lengths, first_rows, *columns, strict=False)
            if length
        ]
        return list(self.client.compute(tasks))

    def _group_by_worker(self) -> None:
        """Group the partitions by worker into few tasks, since Dask's overhead is per task."""
        workers_by_key = self.client.who_has([future for future, _ in self._partitions])
        bytes_by_worker: defaultdict[str, int] = defaultdict(int)
        groups: defaultdict[object, list[int]] = defaultdict(list)
        for index, (future, byte_count) in enumerate(self._partitions):
            if workers := workers_by_key.get(future.key):
                worker = min(sorted(workers), key=bytes_by_worker.__getitem__)
                groups[worker, bytes_by_worker[worker] // _MAX_TASK_BYTES].append(index)
                bytes_by_worker[worker] += byte_count
            else:  # lost, and Dask is recomputing it on any worker
                groups[index].append(index)
        self._groups, self._workers = list(groups.values()), list(bytes_by_worker)

    def _evaluate(self, theta: ArrayLike, with_gradient: bool) -> tuple[float, Vector]:
        parameters = self.net._convert_theta(theta)
        _arrays.require_finite(parameters, "theta")
        compute_term = functools.partial(compute_cost_term, parameters, with_gradient)
        total = self._sum_terms(compute_term, parameters.nbytes)
        cost, gradient = float(total[0]), total[1:].copy()
        if self._l2:
            with np.errstate(all="ignore"):  # a trial step may overflow
                weights = self._zero_biases(parameters)
                cost += self._l2 / self._total_weight / 2 * float(np.square(weights).sum())
                if with_gradient:
                    self._add_penalty_gradient(gradient, weights)
        # NaN rather than infinity, which L-BFGS-B would interpret as convergence.
        return cost if math.isfinite(cost) else math.nan, gradient

    def _multiply_curvature(self, theta: Vector, vector: Vector, is_exact: bool) -> Vector:
        compute_term = functools.partial(compute_product_term, theta, vector, is_exact)
        product = self._sum_terms(compute_term, 2 * theta.nbytes).copy()
        if self._l2:
            with np.errstate(all="ignore"):
                self._add_penalty_gradient(product, self._zero_biases(vector))
        return product

    def _zero_biases(self, theta: Vector) -> Vector:
        weights = theta.copy()
        for Theta in self.net.reshape(weights):
            Theta[:, 0] = 0
        return weights

    def _add_penalty_gradient(self, gradient: Vector, weights: Vector) -> None:
        gradient += self._l2 / self._total_weight * weights
        if self._frozen is not None:
            gradient[self._frozen] = 0

    def _sum_terms(self, compute_term: Callable[..., Vector], argument_bytes: int) -> Vector:
        """Return the weighted mean of `compute_term` over the partitions' objectives."""
        self._require_open_client()
        tasks = self._submit_tasks(compute_term, argument_bytes)
        # Dask waits after each message that it sends. Releasing the previous tasks and querying
        # the partitions' locations only now overlaps both with the workers' computation.
        self._previous_tasks = tasks
        self._group_by_worker()

        tree = TreeSum()
        with np.errstate(all="ignore"):  # a trial step may overflow
            for part in self.client.gather(tasks):
                if isinstance(part, Exception):
                    raise part
                for (height, index), vector in part.nodes.items():
                    tree.add(height, index, vector)
            return tree.compute_total()

    def _submit_tasks(self, compute_term: Callable[..., Vector], argument_bytes: int) -> list[Any]:
        """Submit one graph that embeds the arguments: scattered data is lost with its worker."""
        # The scheduler never frees its record of a task name, so all evaluations share one. Naming
        # the workers stops it from classifying the tasks as root tasks, which it places anywhere.
        placement = {"workers": self._workers, "allow_other_workers": bool(self._workers)}
        call_id = uuid.uuid4().hex
        shared_arguments = compute_term, self._total_weight, self.n_threads
        graph = {
            (self._task_name, call_id, group_index): (
                functools.partial(sum_partitions, *shared_arguments, group),
                *(self._partitions[index][0] for index in group),
            )
            for group_index, group in enumerate(self._groups)
        }
        with contextlib.ExitStack() as stack:
            if argument_bytes > _LARGE_ARGUMENT_BYTES:  # Dask would warn about a large graph
                threshold = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
                stack.enter_context(import_extra("dask", "dask").config.set(threshold))
            return list(self.client.get(graph, list(graph), sync=False, **placement))


def _check_options(net: Network, given: dict[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Validate the arguments that all partitions share, and return local copies of those given."""
    options = {name: value for name, value in given.items() if value is not None}
    for prefix, column_count in (("x", net.sizes[0]), ("y", net.sizes[-1])):
        for name in (f"{prefix}_mean", f"{prefix}_scale"):
            if name in options:
                options[name] = _arrays.check_per_column(options[name], name, column_count)
    _arrays.make_scaling_table(options.get("x_mean"), options.get("x_scale"), net.sizes[0])
    has_loss_function = "loss_function" in options
    if has_loss_function:
        check_loss_function(options["loss_function"], given["target_weight"])
    if "y_mean" in options or "y_scale" in options:
        y_mean, y_scale = options.get("y_mean"), options.get("y_scale")
        _options.check_y_scaling(net, y_mean, y_scale, has_loss_function)
    if (weights := given["target_weight"]) is not None:
        if np.shape(weights) not in ((), (net.sizes[-1],), (1, net.sizes[-1])):
            raise ValueError(
                f"target_weight must have shape ({net.sizes[-1]},) on a cluster, one weight per "
                f"output, but has shape {np.shape(weights)}"
            )
        options["target_weight"] = _options.check_target_weight(net, weights, 1, dtype, False)
    if "frozen" in options and (mask := check_frozen(net, options.pop("frozen"))) is not None:
        options["frozen"] = mask
    return options | {"dtype": dtype}


def _check_client(client: Any) -> Any:
    distributed = import_extra("distributed", "dask")
    if client is None:
        try:
            client = distributed.Client.current()
        except ValueError:
            raise ValueError(
                "there is no Dask client: make a dask.distributed.Client first, or pass client="
            ) from None
    if not isinstance(client, distributed.Client):
        raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    if client.asynchronous:
        raise ValueError("client must not be asynchronous: an optimizer waits for each evaluation")
    return client


def _is_dask_collection(values: object) -> bool:
    return isinstance(values, import_extra("dask.array", "dask").Array) or hasattr(
        values, "to_dask_array"
    )


def _persist_together(*collections: Any) -> list[Any]:
    """Persist the Dask collections in one graph, so that a shared shuffle or filter runs once."""
    persisted = iter(
        import_extra("dask", "dask").persist(*filter(_is_dask_collection, collections))
    )
    return [next(persisted) if _is_dask_collection(item) else item for item in collections]


def _resolve_chunks(values: Any) -> Any:
    """Return a Dask array with known chunk sizes, which a filter or a data frame lacks."""
    array = values.to_dask_array() if hasattr(values, "to_dask_array") else values
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def _split_blocks(values: Any, name: str, lengths: tuple[int, ...]) -> list[Any]:
    """Split `values` into delayed blocks of whole rows, with the row counts in `lengths`."""
    array = (
        _resolve_chunks(values)
        if _is_dask_collection(values)
        else _arrays.as_numeric_array(values, name)
    )
    if array.ndim not in (1, 2) or array.shape[0] != sum(lengths):
        raise ValueError(
            f"{name} must have one row for each of X's {sum(lengths)} rows, "
            f"but has shape {array.shape}"
        )
    chunks = (lengths, *((width,) for width in array.shape[1:]))
    if isinstance(array, np.ndarray):
        array = import_extra("dask.array", "dask").from_array(array, chunks, name=False)
    return list(array.rechunk(chunks).to_delayed().ravel())
