"""Octave's text format, which its `save` writes by default."""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from cbp._formats._mat._variable import Variable
from cbp._util._arrays import Array
from cbp._util._npz import report_corruption

__all__ = ["SIGNATURE", "read_variables"]

SIGNATURE = re.compile(rb"(\xef\xbb\xbf)?[#%] (Created by Octave|name: [^\r\n]*\r?\n[#%] type: )")
_BLOCK = re.compile(
    rb"^[#%] name: ([^\n]*)\n[#%] type: (?:global )?([^\n]*)\n((?:[#%] (?!name:)\w+: [^\n]*\n)*)",
    re.M,
)
_NUMERIC = re.compile(
    r"(float |u?int\d+ |bool )?(scalar|matrix)|bool|(double_)?range"
    r"|(float )?diagonal matrix|null_matrix"
)


def read_variables(file: BinaryIO) -> dict[str, Variable]:
    file.seek(0)
    content = file.read().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    starts = list(_BLOCK.finditer(content))
    ends = [match.start() for match in starts[1:]] + [len(content)]
    blocks = ((match, content[match.end() : end]) for match, end in zip(starts, ends, strict=False))
    with report_corruption():
        variables = [_read_block(*block, blocks) for block in blocks]
    return {variable.name: variable for variable in variables}


def _read_block(
    header: re.Match[bytes], body: bytes, next_blocks: Iterator[tuple[re.Match[bytes], bytes]]
) -> Variable:
    """Parse one variable. A cell array or a struct consumes its members from `next_blocks`."""
    name, kind = header[1].decode(), header[2].decode().strip()
    fields = dict(re.findall(r"(\w+): (.*)", header[3].decode(errors="replace")))
    if kind in ("string", "sq_string", "null_string", "null_sq_string"):
        texts = _read_strings(header[3] + body)
        return Variable(name, "char", (len(texts), 1), lambda: texts or [""])
    shape: tuple[int, ...] = (int(fields.get("rows", 1)), int(fields.get("columns", 1)))
    if "ndims" in fields:
        first_line, _, body = body.partition(b"\n")
        shape = tuple(map(int, first_line.split()))
    if kind == "cell" or "struct" in kind:
        count = (
            math.prod(shape)
            if kind == "cell"
            else int(re.findall(rb"length: (\d+)", header[3] + body)[0])
        )
        members = [
            _read_block(*block, next_blocks=next_blocks)
            for block in itertools.islice(next_blocks, count)
        ]
        are_texts = kind == "cell" and all(
            member.kind == "char" and member.shape[0] <= 1 for member in members
        )
        load = (lambda: [member.load()[0] for member in members]) if are_texts else lambda: None
        return Variable(name, kind if kind == "cell" else "struct", shape, load)
    if kind in ("sparse matrix", "sparse bool matrix"):
        return Variable(
            name, "sparse", shape, functools.partial(_load_sparse, body, shape, int(fields["nnz"]))
        )
    if not _NUMERIC.fullmatch(kind):
        return Variable(name, kind, shape, lambda: None)
    if "range" in kind:
        base, limit, step = _parse_numbers(re.sub(rb"[#%].*", b"", body))[:3]
        count = max(0, math.floor((limit - base) / step + 1e-9) + 1)
        return Variable(name, "numeric", (1, count), lambda: base + step * np.arange(count)[None])
    order = "F" if "ndims" in fields else "C"
    load_matrix = functools.partial(_load_matrix, body, shape, kind, order)
    return Variable(name, "logical" if "bool" in kind else "numeric", shape, load_matrix)


def _read_strings(text: bytes) -> list[str]:
    """Parse strings that are prefixed by their length in bytes, and so may contain line feeds."""
    texts, position = [], 0
    while match := re.compile(rb"[#%] length: (\d+)\n").search(text, position):
        position = match.end() + int(match[1])
        texts.append(text[match.end() : position].decode(errors="replace"))
    return [text.rstrip(" ") for text in texts] if len(texts) > 1 else texts


def _parse_numbers(body: bytes) -> Array:
    return np.fromstring(body.replace(b"NA", b"nan"), sep=" ") if body.strip() else np.zeros(0)


def _load_matrix(body: bytes, shape: tuple[int, ...], kind: str, order: Any) -> Array:
    with report_corruption():
        values = _parse_numbers(body)
        if "diagonal" in kind:
            matrix = np.zeros(shape)
            np.fill_diagonal(matrix, values)
            return matrix
        return values.reshape(shape, order=order)


def _load_sparse(body: bytes, shape: Any, count: int) -> Any:
    import scipy.sparse

    with report_corruption():
        rows, columns, values = _parse_numbers(body).reshape(count, 3).T
        return scipy.sparse.coo_array(
            (values, (rows.astype(int) - 1, columns.astype(int) - 1)), shape
        )
