"""The level 5 MAT format, which save -v6 and -v7 write.

SciPy reads and writes numbers. This module handles text, because SciPy writes UTF-8 with a length
in characters, which Octave reads as a length in bytes, and does not validate cell arrays.
"""

import functools
import io
import math
import re
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from cbp._formats._mat._variable import TEXT_KINDS, Variable
from cbp._util._arrays import is_sparse
from cbp._util._npz import MAX_HEADER_BYTES, report_corruption

__all__ = ["PREAMBLE_BYTES", "has_preamble", "read_variables", "write_variables"]

PREAMBLE_BYTES = 128
# The format's codes for types of element, and for classes of array.
_INT8, _INT32, _UINT32, _MATRIX, _COMPRESSED, _UTF16, _UTF32 = 1, 5, 6, 14, 15, 17, 18
_PRIMITIVE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_ENCODINGS = {1: "utf-8", 2: "utf-8", 16: "utf-8", 4: "utf-16", _UTF16: "utf-16", _UTF32: "utf-32"}
_CELL_CLASS, _CHAR_CLASS = 1, 4


def has_preamble(first_bytes: bytes) -> bool:
    return len(first_bytes) == PREAMBLE_BYTES and first_bytes[-4:] in (b"\0\1IM", b"\1\0MI")


def read_variables(file: BinaryIO) -> dict[str, Variable]:
    from scipy.io.matlab import varmats_from_mat

    file.seek(0)
    with report_corruption():
        try:
            streams = dict(varmats_from_mat(file))  # each variable as a file of its own
        except MemoryError:
            raise ValueError("a variable declares more bytes than memory holds") from None
    return {name: _describe_variable(name, stream) for name, stream in streams.items()}


def _describe_variable(name: str, stream: io.BytesIO) -> Variable:
    import scipy.io

    kind: str
    with report_corruption():
        try:
            ((_, shape, kind),) = scipy.io.whosmat(stream, chars_as_strings=False)
        except TypeError:  # one of MATLAB's objects, such as a table
            shape, kind = (), "object"
    if re.fullmatch(r"double|single|u?int\d+", kind):
        kind = "numeric"
    if kind in TEXT_KINDS:
        return Variable(name, kind, shape, functools.partial(_load_texts, stream))
    min_bytes = math.prod(shape) if kind == "numeric" else 0
    load = functools.partial(_load_numbers, name, stream, min_bytes, 16 * math.prod(shape) + 1024)
    return Variable(name, kind, shape, load)


def _open_matrix(stream: io.BytesIO, max_bytes: int) -> tuple[memoryview, str]:
    """Return the elements of the single variable in `stream`, and their byte order."""
    content = stream.getvalue()
    order = "<" if content[PREAMBLE_BYTES - 2 : PREAMBLE_BYTES] == b"IM" else ">"
    body = memoryview(content)[PREAMBLE_BYTES:]
    if struct.unpack_from(f"{order}I", body)[0] == _COMPRESSED:
        decompressor = zlib.decompressobj()
        body = memoryview(decompressor.decompress(body[8:], max_bytes))
        if not decompressor.eof:
            raise ValueError("a variable does not have the size that it declares")
    return body[8:], order


def _split_elements(body: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield each element's type code and bytes."""
    position = 0
    while position < len(body):
        code, length = struct.unpack_from(f"{order}II", body, position)
        start = position + 8
        if code >> 16:  # up to four bytes, stored within the tag
            code, length, start = code & 0xFFFF, code >> 16, position + 4
        if start + length > len(body) or (start == position + 4 and length > 4):
            raise ValueError("a variable has an element of impossible type or length")
        yield code, body[start : start + length]
        position = max(position + 8, start + length + -(start + length) % 8)


def _load_numbers(name: str, stream: io.BytesIO, min_bytes: int, max_bytes: int) -> Any:
    import scipy.io

    with report_corruption():
        # SciPy does not validate a variable's type codes and lengths, and crashes on a bad code.
        body, order = _open_matrix(stream, max_bytes)
        if len(body) < min_bytes:
            raise ValueError("a variable declares more values than it has bytes")
        if any(code not in _PRIMITIVE_TYPES for code, _ in _split_elements(body[16:], order)):
            raise ValueError("a variable has an element of impossible type or length")
        del body
        value: Any = scipy.io.loadmat(stream, spmatrix=False)[name]
        if is_sparse(value):
            value.check_format(full_check=True)
            if (value.indptr[1:] < value.indptr[:-1]).any():  # SciPy skips this if the last is 0
                raise ValueError("a sparse matrix has its columns out of order")
    return value


def _load_texts(stream: io.BytesIO) -> list[str] | None:
    with report_corruption():
        return _decode_texts(*_open_matrix(stream, 4 * MAX_HEADER_BYTES), in_cell=False)


def _decode_texts(body: memoryview, order: str, *, in_cell: bool) -> list[str] | None:
    """Return the strings of a character matrix or a cell array of strings, or else None."""
    if not body:
        return [""]
    (_, flags), (_, shape), _, *contents = _split_elements(body, order)
    array_class = struct.unpack_from(f"{order}I", flags)[0] & 0xFF
    if array_class == _CELL_CLASS and not in_cell:
        cells = [_decode_texts(cell, order, in_cell=True) for _, cell in contents]
        texts = [cell[0] for cell in cells if cell and len(cell) == 1]
        return texts if len(texts) == len(cells) else None
    if array_class != _CHAR_CLASS:
        return None
    ((code, data),) = contents
    byte_order = "" if _ENCODINGS[code] == "utf-8" else "-le" if order == "<" else "-be"
    text = str(data, _ENCODINGS[code] + byte_order, "replace")
    row_count, length = struct.unpack_from(f"{order}ii", shape)
    if 1 < row_count <= len(data) == row_count * length:  # Octave's columns are bytes of UTF-8
        return [bytes(data[i::row_count]).decode().rstrip(" ") for i in range(row_count)]
    row_count = min(row_count, len(text))
    return [text] if row_count < 2 else [text[i::row_count].rstrip(" ") for i in range(row_count)]


def write_variables(file: BinaryIO, variables: Mapping[str, Any], *, columns: bool = False) -> None:
    """Write numbers, strings and lists of strings, which become cell arrays.

    Vectors are rows unless `columns` is true. Compression gives each variable a checksum.
    """
    import scipy.io

    def encode_numbers(numbers: dict[str, Any]) -> bytes:
        buffer = io.BytesIO()
        scipy.io.savemat(
            buffer, numbers, do_compression=True, oned_as="column" if columns else "row"
        )
        return buffer.getvalue()

    file.write(encode_numbers({}))
    for name, value in variables.items():
        if isinstance(value, str):
            matrix = _encode_string(name, value)
        elif isinstance(value, list):
            shape = (len(value), 1) if columns else (1, len(value))
            cells = map(functools.cache(functools.partial(_encode_string, "")), value)
            matrix = _encode_matrix(name, _CELL_CLASS, shape, b"".join(cells))
        else:
            file.write(encode_numbers({name: value})[PREAMBLE_BYTES:])
            continue
        compressed = zlib.compress(matrix)
        file.write(struct.pack("=II", _COMPRESSED, len(compressed)) + compressed)


def _encode_string(name: str, text: str) -> bytes:
    """Use one code unit per character, so that all readers agree on the length."""
    code_points = np.frombuffer(
        text.encode(errors="backslashreplace").decode().encode("utf-32-le"), "<u4"
    )
    code, dtype = (
        (_UTF16, np.uint16) if code_points.max(initial=0) <= 0xFFFF else (_UTF32, np.uint32)
    )
    data = _encode_element(code, code_points.astype(dtype).tobytes())
    return _encode_matrix(name, _CHAR_CLASS, (min(1, len(code_points)), len(code_points)), data)


def _encode_matrix(name: str, array_class: int, shape: Sequence[int], contents: bytes) -> bytes:
    flags = _encode_element(_UINT32, struct.pack("=II", array_class, 0))
    dimensions = _encode_element(_INT32, struct.pack("=ii", *shape))
    return _encode_element(
        _MATRIX, flags + dimensions + _encode_element(_INT8, name.encode()) + contents
    )


def _encode_element(code: int, data: bytes) -> bytes:
    return struct.pack("=II", code, len(data)) + data + bytes(-len(data) % 8)
