"""Constant arrays in C source. User-supplied text appears only in string literals."""

import re
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from cbp._util._arrays import Array
from cbp._util._text import encode_utf8

__all__ = ["format_array", "format_include_guard", "format_numbers", "format_strings", "get_c_type"]

_INDENTED_NEWLINE = "\n    "
# Bytes other than printable ASCII, and those that could end a literal or start a trigraph.
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\?]')


def get_c_type(dtype: np.dtype[np.floating]) -> str:
    return "float" if dtype.itemsize == 4 else "double"


def format_include_guard(prefix: str, contents: Iterable[str]) -> str:
    """Open a guard with a checksum, so that different models with one prefix fail to compile."""
    checksum = 0
    for text in contents:
        checksum = zlib.crc32(text.encode(), checksum)
    guard = f"CBP_MODEL_{prefix}_{checksum:08X}"
    return f"#ifndef {guard}\n#define {guard}\n"


def format_strings(name: str, texts: Iterable[str]) -> Iterator[str]:
    encoded = [encode_utf8(text) for text in texts]
    # An octal escape ends after three digits, whereas a hexadecimal one has no length limit.
    escaped = (_NEEDS_ESCAPE.sub(lambda byte: b"\\%03o" % ord(byte[0]), text) for text in encoded)
    yield format_array(
        f"char *const {name}s", (f'"{text.decode()}"' for text in escaped), per_line=1
    )
    yield format_array(f"size_t {name}_lengths", (str(len(text)) for text in encoded))


def format_numbers(declaration: str, values: Array) -> str:
    """Use decimal literals that round-trip, since hexadecimal floats need C++17."""
    literal = "{:.8e}f" if values.itemsize == 4 else "{!r}"
    return format_array(declaration, map(literal.format, map(float, values)), per_line=4)


def format_array(declaration: str, items: Iterable[str], *, per_line: int = 16) -> str:
    body = "".join(
        f"{' ' if i % per_line else _INDENTED_NEWLINE}{item}," for i, item in enumerate(items)
    )
    return f"static const {declaration}[] = {{{body}\n}};\n"
