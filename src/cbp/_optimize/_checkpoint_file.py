"""The checkpoint file format: its JSON header and its arrays."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from cbp._network import Network
from cbp._optimize._solvers._registry import SOLVERS
from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import Vector, check_integer, require_finite
from cbp._util._atomic import StrPath
from cbp._util._npz import open_for_reading, read_npz, write_npz

__all__ = ["Checkpoint", "FitSpec", "read_checkpoint", "write_checkpoint"]

VERSION = 1


class FitSpec(NamedTuple):
    """The specification of a fit: enough to distinguish one call of `minimize` from another."""

    network: Network | None
    n_rows: int | None
    max_iter: int
    #: The arguments that were given and that affect the result, each as JSON text.
    arguments: dict[str, str]
    start: Vector
    #: At `start`: the cost, the gradient's largest magnitude, and the validation cost or NaN.
    fingerprint: Vector
    #: Content hashes by "training" and "validation", if the objective exposes its data.
    hashes: dict[str, str]


class Checkpoint(NamedTuple):
    spec: FitSpec
    state: Mapping[str, Any]  # a result's `state`
    stop_reason: StopReason | None  # None while the fit runs


def write_checkpoint(path: StrPath, checkpoint: Checkpoint) -> None:
    """Replace `path` atomically. The state's scalars go in the header."""
    spec, state, stop_reason = checkpoint
    arrays = {name: value for name, value in state.items() if np.ndim(value)}
    header = {
        "network": None if spec.network is None else asdict(spec.network),
        "n_rows": spec.n_rows,
        "max_iter": spec.max_iter,
        "arguments": spec.arguments,
        "hashes": spec.hashes,
        "stop": None if stop_reason is None else stop_reason.name.lower(),
        "state": {name: np.asarray(state[name]).item() for name in state if name not in arrays},
    }
    arrays |= {"start": spec.start, "fingerprint": spec.fingerprint}
    write_npz(path, header, arrays, kind="checkpoint", version=VERSION)


def read_checkpoint(path: StrPath) -> Checkpoint:
    """Read `path`. Raises ValueError if it is corrupt, of another type or of a newer version."""
    with open_for_reading(path) as file:
        header, arrays = read_npz(file, kind="checkpoint", version=VERSION)
        header.setdefault("hashes", {})
        match header:
            case {
                "network": dict() | None as network,
                "n_rows": int() | None as n_rows,
                "max_iter": max_iter,
                "arguments": dict(arguments),
                "hashes": dict(hashes),
                "stop": str() | None as stop,
                "state": dict(scalars),
            } if stop is None or stop.upper() in StopReason.__members__:
                net = None if network is None else Network(**network)
                state = scalars | arrays
                _check_contents(state, net)
                start, fingerprint = state.pop("start"), state.pop("fingerprint")
                max_iter = check_integer(max_iter, "max_iter")
                spec = FitSpec(net, n_rows, max_iter, arguments, start, fingerprint, hashes)
                return Checkpoint(spec, state, None if stop is None else StopReason[stop.upper()])
        raise ValueError("it is corrupt: its header does not describe a fit")


def _check_contents(state: Mapping[str, Any], net: Network | None) -> None:
    """Check that `state` has the entries, shapes and types that its solver requires."""
    method = state.get("method")
    if not isinstance(method, str) or method not in SOLVERS:
        raise ValueError(f"its method, {method!r:.40}, is unknown to this version of cbp")
    n = np.size(state.get("x", ())) if net is None else net.n_params
    nit = np.size(state.get("history", ())) // 2
    # Each entry's shape or type.
    expected: dict[str, Any] = {"x": (n,), "start": (n,), "fingerprint": (3,), "history": (nit, 2)}
    if net is not None:
        expected["sizes"] = (len(net.sizes),)
    if "best_x" in state:
        expected |= {"best_x": (n,), "best_fun": float, "best_iteration": int}
    if "best_jac" in state:
        expected["best_jac"] = (n,)
    expected |= SOLVERS[method].get_state_schema(n)
    for name, kind in expected.items():
        if name not in state:
            raise ValueError(f"it is corrupt: it lacks {name}")
        value = state[name]
        if isinstance(kind, tuple):
            if not isinstance(value, np.ndarray) or value.shape != kind:
                raise ValueError(f"it is corrupt: {name} must be an array of shape {kind}")
            if name in ("x", "start", "best_x", "theta"):
                require_finite(value, name)
        elif not isinstance(value, kind) or (kind is int and not 0 <= value < 2**63):
            raise ValueError(f"it is corrupt: {name} is {value!r:.40}")
