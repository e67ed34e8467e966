"""Octave's and MATLAB's .mat files, as named arrays of numbers or of text."""

import io
import re
from collections.abc import Mapping
from typing import Any, BinaryIO

from cbp._formats._mat import _hdf5, _level5, _octave_text
from cbp._formats._mat._level5 import write_variables
from cbp._formats._mat._variable import Variable
from cbp._util._npz import report_corruption

__all__ = ["Variable", "is_mat_file", "read_variables", "write_variables"]

_SAVE_AGAIN = "load it in Octave or MATLAB, and write it with save -v7"
_DOWNLOAD_AGAIN = "download the raw file again"
# The pattern of a file's first bytes, the format's name, and the remedy.
_UNSUPPORTED_FORMATS = (
    (rb"\Z", "empty", _DOWNLOAD_AGAIN),
    (rb"\x89HDF", "in a plain HDF5 format, as from Octave's save -hdf5", _SAVE_AGAIN),
    (rb"Octave-1-", "in Octave's binary format", _SAVE_AGAIN),
    (rb"\x1f\x8b", "compressed with gzip, as by Octave's save -zip", _SAVE_AGAIN),
    (rb"PK", "a ZIP archive or a NumPy .npz file", "extract it, or use scipy.io.savemat"),
    (rb"\x93NUMPY", "a NumPy .npy file", "write its arrays with scipy.io.savemat"),
    (rb"version https://git-lfs", "a Git LFS pointer", _DOWNLOAD_AGAIN),
    (rb"(?i)\s*<(!doctype|html)", "a web page", _DOWNLOAD_AGAIN),
    (rb"[^\0]*\Z", "plain text, as from save -ascii", _SAVE_AGAIN),
)


def is_mat_file(first_bytes: bytes) -> bool:
    """Test whether a file's first bytes identify a format of Octave or MATLAB."""
    is_binary = first_bytes.startswith((b"MATLAB 5.0", b"MATLAB 7.3", b"Octave-1-", b"\x89HDF"))
    return is_binary or bool(_octave_text.SIGNATURE.match(first_bytes))


def read_variables(file: BinaryIO) -> Mapping[str, Variable]:
    """Return the variables by name. Each one's values are parsed on demand."""
    file.seek(0)
    first_bytes = file.read(_level5.PREAMBLE_BYTES)
    if _level5.has_preamble(first_bytes):
        return _level5.read_variables(file)
    if first_bytes.startswith(b"MATLAB 7.3"):
        return _hdf5.read_variables(file)
    if _octave_text.SIGNATURE.match(first_bytes):
        return _octave_text.read_variables(file)
    if first_bytes.startswith(b"MATLAB 5"):
        raise ValueError("it is truncated or corrupt: its MAT header is incomplete")
    for pattern, format_name, remedy in _UNSUPPORTED_FORMATS:
        if re.match(pattern, first_bytes):
            raise ValueError(f"it is {format_name}, which cbp does not read: {remedy}")
    if b"\0" not in first_bytes[:4]:
        raise ValueError(f"it is not a MAT file: {_SAVE_AGAIN}")
    return _read_level4(file)


def _read_level4(file: BinaryIO) -> Mapping[str, Variable]:
    import scipy.io

    file.seek(0)
    with report_corruption():
        values: dict[str, Any] = scipy.io.loadmat(io.BytesIO(file.read()), spmatrix=False)
    return {name: Variable.from_value(name, value) for name, value in values.items()}
