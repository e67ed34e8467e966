"""Checkpointing: which checkpoint a fit continues from, and when it writes the next."""

import json
import math
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from cbp._objectives._cost_function import (
    CostFunction,
    evaluate_objective,
    get_network,
    is_objective,
)
from cbp._objectives._objective import Objective
from cbp._optimize._checkpoint_file import Checkpoint, FitSpec, read_checkpoint, write_checkpoint
from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import FLOAT32, Vector, check_number
from cbp._util._atomic import StrPath

__all__ = ["Checkpointer"]

# The default interval between writes: this many seconds, or this multiple of the last write's time.
_MIN_INTERVAL_SECONDS = 5.0
_INTERVAL_PER_WRITE_TIME = 200
# A fit that ended for any other reason would end again immediately.
_RESUMABLE_REASONS = (None, StopReason.MAX_ITER, StopReason.CALLBACK, StopReason.INTERRUPTED)


class Checkpointer:
    """Reads and writes the checkpoint files of one call of `minimize`.

    Attributes
    ----------
    loaded
        The checkpoint to continue from: that at `resume_path` or, in a rerun, that at `path`.
    is_rerun
        Whether the call has no `resume` argument and `path` holds iterations. The call must then
        be identical to the one that wrote the file.
    """

    def __init__(
        self,
        objective: CostFunction,
        path: StrPath | None,
        interval: float | None,
        resume_path: StrPath | None,
        *,
        has_resume: bool,
        has_theta: bool,
    ) -> None:
        if path is not None and not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a file path, not {type(path).__name__}")
        if path is None and interval is not None:
            raise ValueError("checkpoint_interval needs checkpoint=, the file to write")
        self._objective = objective
        self._given_path = path
        self._path = None if path is None else os.path.realpath(path)  # a callback may chdir
        self._interval = None if interval is None else check_number(interval, "checkpoint_interval")
        #: The specification to write with each checkpoint, or None if none is to be written.
        self.spec: FitSpec | None = None
        self._next_write_time = -math.inf
        self._has_written = False

        # The file is read even if it is not used, so that no other type of file is overwritten.
        existing = None if path is None else _read_if_present(path)
        has_iterations = existing is not None and len(existing.state["history"]) > 0
        self.is_rerun = not has_resume and has_iterations
        self.loaded = existing if self.is_rerun else None
        self._is_loaded_from_path = self.is_rerun
        if resume_path is not None:
            self._is_loaded_from_path = os.path.realpath(resume_path) == self._path
            use_existing = self._is_loaded_from_path and (existing is not None or has_theta)
            self.loaded = existing if use_existing else read_checkpoint(resume_path)
        if self.loaded and (reason := _find_incompatibility(self.loaded.spec, objective)):
            if self.is_rerun:
                raise self._make_conflict_error(reason)
            raise ValueError(f"cannot resume from {resume_path}: {reason}")

    def begin_fit(
        self,
        start: Vector,
        max_iter: int,
        arguments: Mapping[str, Any],
        validation_objective: Any,
    ) -> StopReason | None:
        """Build the call's `spec`. If `loaded` has completed that fit, return why it ended."""
        loaded, objective, stop_reason = self.loaded, self._objective, None
        if loaded is None and self._path is None:
            return None
        encoded = _encode_arguments({"l2": getattr(objective, "l2", None), **arguments})
        if loaded is not None and not self.is_rerun:
            start = loaded.spec.start
            if arguments["method"] == loaded.state["method"]:
                encoded = loaded.spec.arguments | encoded
        fingerprint = _compute_fingerprint(objective, validation_objective, start)
        functions: dict[str, Any] = {"training": objective, "validation": validation_objective}
        hashes = {
            name: function._hash_data()
            for name, function in functions.items()
            if is_objective(function)
        }
        n_rows = getattr(objective, "n_rows", None)
        spec = FitSpec(
            get_network(objective), n_rows, max_iter, encoded, start, fingerprint, hashes
        )
        if loaded is not None:
            difference = _find_difference(loaded.spec, spec, getattr(objective, "dtype", None))
            if difference and self.is_rerun:
                raise self._make_conflict_error(difference)
            iteration_count = len(loaded.state["history"])
            has_ended = loaded.stop_reason not in _RESUMABLE_REASONS
            if not difference and iteration_count <= max_iter and has_ended:
                stop_reason = loaded.stop_reason
            elif not difference and iteration_count == max_iter:
                stop_reason = StopReason.MAX_ITER
        if self._path is not None and not (stop_reason and self._is_loaded_from_path):
            self.spec = spec
        return stop_reason

    def is_due(self) -> bool:
        """Return whether the interval since the last write has elapsed."""
        return time.monotonic() >= self._next_write_time

    def write(self, state: Mapping[str, Any], stop_reason: StopReason | None = None) -> None:
        """Write a checkpoint. A failure of the first write raises; a later one only warns."""
        assert self._path is not None and self.spec is not None
        start_time = time.monotonic()
        try:
            write_checkpoint(self._path, Checkpoint(self.spec, state, stop_reason))
        except OSError as error:
            if not self._has_written:
                raise
            message = f"the checkpoint was not updated, and the previous one remains: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._has_written = True
        now = time.monotonic()
        default = max(_MIN_INTERVAL_SECONDS, _INTERVAL_PER_WRITE_TIME * (now - start_time))
        self._next_write_time = now + (default if self._interval is None else self._interval)

    def _make_conflict_error(self, reason: str) -> FileExistsError:
        return FileExistsError(
            f"{self._given_path} is the checkpoint of another fit: {reason}. "
            "To start a new fit, delete it or give another path"
        )


def _read_if_present(path: StrPath) -> Checkpoint | None:
    """Return None if there is no file, or only an empty one such as `mktemp` creates."""
    if not os.path.exists(path) or (os.path.isfile(path) and os.path.getsize(path) == 0):
        return None
    return read_checkpoint(path)


def _encode_arguments(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return the arguments that are not None as JSON text, which can be stored and compared."""

    def convert_value(value: object) -> object:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return "function" if callable(value) else type(value).__name__

    return {
        name: json.dumps(value, default=convert_value)
        for name, value in arguments.items()
        if value is not None
    }


def _compute_fingerprint(
    objective: CostFunction, validation_objective: Any, start: Vector
) -> Vector:
    """Return numbers that identify the cost function, even if its data cannot be hashed."""
    if isinstance(objective, Objective) and objective.l2 == "auto":
        objective = objective._replace(l2=0.0, dtype=objective.dtype, backend=objective.backend)
    with np.errstate(all="ignore"):
        point = evaluate_objective(objective, start)
    validation_cost = math.nan if validation_objective is None else validation_objective.cost(start)
    return np.array([point.cost, np.abs(point.grad).max(), validation_cost])


def _find_incompatibility(spec: FitSpec, objective: CostFunction) -> str | None:
    """Return why a checkpoint of `spec` cannot be resumed with `objective`, or None if it can."""
    net, n_rows = get_network(objective), getattr(objective, "n_rows", None)
    if net is not None and spec.network not in (None, net):
        return f"it comes from {spec.network}, but this fit's network is {net}"
    if net is not None and spec.start.size != net.n_params:
        return f"it has {spec.start.size:,} weights, but this fit's network has {net.n_params:,}"
    if n_rows is not None and spec.n_rows not in (None, n_rows):
        return f"it comes from a fit of {spec.n_rows:,} rows, but this fit has {n_rows:,}"
    return None


def _find_difference(saved: FitSpec, current: FitSpec, dtype: object) -> str | None:
    """Describe the first difference other than `max_iter`, or return None if there is none."""
    for name in sorted(saved.arguments.keys() | current.arguments.keys()):
        old, new = (spec.arguments.get(name, "the default") for spec in (saved, current))
        if old != new:
            return f"its {name} was {old}, not {new}"
    if not np.array_equal(saved.start, current.start):
        return "it started from other weights"
    # Another CPU may round differently.
    rtol = 1e-5 if dtype == FLOAT32 else 1e-10
    is_close = np.isclose(saved.fingerprint, current.fingerprint, rtol, 0, equal_nan=True)
    changed = {
        name for name, text in current.hashes.items() if saved.hashes.get(name, text) != text
    }
    if "training" in changed or not is_close[:2].all():
        return "it had other data, scaling or penalty"
    return None if is_close[2] and not changed else "it had other validation data"
