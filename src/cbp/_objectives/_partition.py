"""The part of `cbp.distributed` that runs on the workers."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cbp._network import Network
from cbp._objectives._loss_function import NanLossError
from cbp._objectives._objective import Objective
from cbp._objectives._statistics import Sample
from cbp._util import _arrays
from cbp._util._arrays import Array, Vector
from cbp._util._extras import import_extra

__all__ = ["Partition", "TreeSum", "compute_cost_term", "compute_product_term", "sum_partitions"]


class Partition:
    """One block of rows. `weight` is their total weight; a block with 0 is never evaluated."""

    def __init__(
        self, net: Network, options: Mapping[str, Any], first_row: int, X: Any, y: Any, weights: Any
    ) -> None:
        self._first_row = first_row
        try:
            has_weight = weights is None or _arrays.as_numeric_array(weights, "sample_weight").any()
            self.objective = Objective(
                net, X, y, sample_weight=weights if has_weight else None, **options
            )
        except ValueError as error:
            raise ValueError(self.describe_error(error)) from None
        self.weight: float = self.objective._total_weight if has_weight else 0.0
        self._byte_count = sum(map(import_extra("dask.sizeof", "dask").sizeof, (X, y, weights)))

    def __sizeof__(self) -> int:
        """Return the size that Dask uses to schedule tasks and to spill data to disk."""
        return int(self._byte_count)

    def describe_error(self, error: Exception) -> str:
        return f"{error} (counting rows from the partition that starts at row {self._first_row})"

    def get_weight_and_size(self) -> tuple[float, int]:
        return self.weight, self.__sizeof__()

    def draw_sample(self, size: int) -> Sample:
        return self.objective._draw_sample(size)

    def sum_deviations(self, center: Vector) -> Array:
        return self.objective._sum_deviations(center)

    def hash_data(self) -> str:
        return f"{self.objective._hash_data()}:{self.weight!r}"

    def get_objective(self, n_threads: int) -> Objective:
        """Return the objective for the current worker, which may not be the one that built it."""
        if self.objective.n_threads != n_threads:
            self.objective.n_threads = n_threads
            self.objective = copy.copy(self.objective)  # rebuilds the backend, and shares the data
        return self.objective


class TreeSum:
    """A sum of indexed vectors that is bitwise independent of their order and grouping.

    The vectors are the leaves of a binary tree, and two nodes are added only if they are siblings.
    """

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], Vector] = {}  # by (height, index at that height)

    def add(self, height: int, index: int, vector: Vector) -> None:
        while (sibling := self.nodes.pop((height, index ^ 1), None)) is not None:
            height, index, vector = height + 1, index // 2, vector + sibling
        self.nodes[height, index] = vector

    def compute_total(self) -> Vector:
        return functools.reduce(np.add, (self.nodes[key] for key in sorted(self.nodes)))


@functools.cache
def _get_worker_lock(worker_address: str) -> threading.Lock:
    """Return the lock that serializes a worker's tasks, each of which uses all of its threads."""
    return threading.Lock()


def compute_cost_term(theta: Vector, with_gradient: bool, objective: Objective) -> Vector:
    """Return a partition's mean loss, followed by its gradient if `with_gradient`."""
    return np.hstack(objective(theta) if with_gradient else [objective.cost(theta)])


def compute_product_term(
    theta: Vector, vector: Vector, is_exact: bool, objective: Objective
) -> Vector:
    """Return the curvature product of a partition's mean loss."""
    return objective._multiply_curvature(theta, vector, is_exact)


def sum_partitions(
    compute_term: Callable[[Objective], Vector],
    total_weight: float,
    n_threads: int | None,
    indices: Sequence[int],
    *partitions: Partition,
) -> TreeSum | Exception:
    """Sum the partitions' terms, each weighted by its fraction of `total_weight`.

    Two exceptions from a `loss_function` are returned for the client to raise. Dask would log each
    `NanLossError` of a line search as a failure, and its coroutines cannot carry `StopIteration`.
    """
    worker = import_extra("distributed", "dask").get_worker()
    n_threads = min(worker.state.nthreads, n_threads or worker.state.nthreads)
    tree = TreeSum()
    with _get_worker_lock(worker.address), np.errstate(all="ignore"):  # a trial step may overflow
        for index, partition in zip(indices, partitions, strict=True):
            try:
                term = compute_term(partition.get_objective(n_threads))
            except NanLossError as error:
                return NanLossError(partition.describe_error(error))
            except StopIteration as error:
                return error
            term *= partition.weight / total_weight
            tree.add(0, index, term)
    return tree
