"""MATLAB's v7.3 format, which is HDF5 with each array transposed."""

import functools
import math
from typing import Any, BinaryIO

import numpy as np

from cbp._formats._mat._variable import Variable
from cbp._util._extras import import_extra
from cbp._util._npz import MAX_HEADER_BYTES, report_corruption

__all__ = ["read_variables"]

_MAX_CELLS = 1 << 24


def read_variables(file: BinaryIO) -> dict[str, Variable]:
    """Return variables that read from `file` on demand, so it must stay open."""
    try:
        h5py = import_extra("h5py", "hdf5")
    except ModuleNotFoundError as error:
        raise ValueError(
            f"it is in MATLAB's v7.3 format, and {error} (on Python 3.14, since h5py has no build "
            "for 3.15). Or load it in MATLAB, and write it with save -v7"
        ) from None
    with report_corruption():
        root = h5py.File(file, "r")
        # Soft and external links are skipped, since they can refer to other files.
        names = [
            name
            for name in root
            if name[0] != "#" and isinstance(root.get(name, getlink=True), h5py.HardLink)
        ]
        return {name: _describe_variable(name, root[name], root) for name in names}


def _describe_variable(name: str, node: Any, root: Any) -> Variable:
    kind = np.bytes_(node.attrs.get("MATLAB_class", b"double")).decode()
    if "MATLAB_sparse" in node.attrs:
        shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        return Variable(name, "sparse", shape, functools.partial(_load_sparse, node, shape))
    if not hasattr(node, "shape") or node.external or node.is_virtual:
        return Variable(name, "struct", (), lambda: None)
    if node.attrs.get("MATLAB_empty"):
        empty_value = {"char": [""], "cell": []}.get(kind)
        return Variable(
            name, "numeric" if empty_value is None else kind, (0, 0), lambda: empty_value
        )
    if kind in ("char", "cell"):
        return Variable(
            name, kind, node.shape[::-1], functools.partial(_load_texts, node, root, kind)
        )
    is_numeric = node.dtype.kind in "fiu" and "MATLAB_object_decode" not in node.attrs
    kind = kind if kind == "logical" else "numeric" if is_numeric else "object"
    return Variable(name, kind, node.shape[::-1], functools.partial(_load_numbers, node))


def _load_numbers(node: Any) -> Any:
    with report_corruption():
        return node[()].T


def _load_texts(node: Any, root: Any, kind: str) -> list[str] | None:
    if math.prod(node.shape) > (_MAX_CELLS if kind == "cell" else MAX_HEADER_BYTES):
        raise ValueError(f"a {kind} array of shape {node.shape[::-1]} is too large")
    with report_corruption():
        if kind == "char":
            rows = [
                row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in node[()].T
            ]
            return [row.rstrip(" ") for row in rows] if len(rows) > 1 else rows
        members = [_describe_variable("", root[reference], root) for reference in node[()].ravel()]
    are_texts = all(member.kind == "char" and member.shape[0] <= 1 for member in members)
    return [member.load()[0] for member in members] if are_texts else None


def _load_sparse(node: Any, shape: tuple[int, int]) -> Any:
    import scipy.sparse

    with report_corruption():
        values, rows = (
            node[part][()] if part in node else np.zeros(0, int) for part in ("data", "ir")
        )
        columns = np.repeat(np.arange(shape[1]), np.diff(node["jc"][()].astype(np.int64)))
        return scipy.sparse.coo_array((values, (rows.astype(np.int64), columns)), shape)
