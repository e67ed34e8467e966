"""Opening a table from a data frame, a dict, or a file in any supported format."""

import contextlib
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from xopen import xopen

from cbp._formats._mat import is_mat_file
from cbp._tables._delimited import read_delimited, read_first_lines
from cbp._tables._formats import arff, arrays, frames, libsvm, workbooks
from cbp._tables._limits import check_decompressed_size, get_max_decompressed_size
from cbp._tables._options import ReadOptions
from cbp._tables._table import Table
from cbp._util._npz import report_corruption

_COPY_BLOCK_BYTES = 1 << 20
_PREFIX_BYTES = 1024
_NPY_MAGIC = b"\x93NUMPY"
_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\3\4"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"


@contextlib.contextmanager
def open_table(data: Any, options: ReadOptions) -> Iterator[Table]:
    """Read a data frame, a dict, a path, an open file, or "-" for standard input.

    Temporary files exist until the context exits, so that errors can give a row's line number.
    """
    is_path = isinstance(data, str | os.PathLike)
    if not (is_path or hasattr(type(data), "read") or hasattr(data, "fileno")):
        table = frames.read_frame(data)
        table.source_name, table.options = "the data frame", options
        yield table
        return

    if data == "-":
        source_name, data = "standard input", sys.stdin.buffer
    else:
        source_name = os.fspath(data) if is_path else str(getattr(data, "name", "the file"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            table = _read_file(data, Path(temporary_directory), options)
        except UnicodeError:
            raise ValueError(
                f"{source_name} has NUL bytes or is not {options.encoding} text: save it as UTF-8, "
                "or give its encoding, such as --encoding cp1252 or --encoding utf-16"
            ) from None
        except (ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"cannot read {source_name}: {error}") from None
        table.source_name, table.options = source_name, options
        yield table


def _read_file(data: Any, temporary_directory: Path, options: ReadOptions) -> Table:
    """Detect the format from the contents, and read the table."""
    encoding = options.encoding
    if not isinstance(data, str | os.PathLike):
        if isinstance(data.read(0), str):  # already decoded, and copied as UTF-8
            encoding = "utf-8"
        path = _copy_stream(data, temporary_directory / "input")
    elif not (path := Path(data)).is_file():  # a pipe can be read only once
        with open(path, "rb") as stream:
            path = _copy_stream(stream, temporary_directory / "input")
    path = _decompress_file(path, temporary_directory)

    prefix = _read_prefix(path)
    if prefix.startswith(_NPY_MAGIC):
        raise ValueError("it contains a single array: save X and y with numpy.savez")
    if prefix.startswith(_PARQUET_MAGIC):
        return frames.read_parquet(path)
    if prefix.startswith(_ZIP_MAGIC) and b".npy" in prefix:
        return arrays.read_npz(path, options)
    if prefix.startswith((_ZIP_MAGIC, _XLS_MAGIC)):
        return workbooks.read_workbook(path, options)
    is_version_4_mat = str(data).lower().endswith(".mat") and b"\0" in prefix[:4]  # has no magic
    if is_mat_file(prefix) or is_version_4_mat:
        return arrays.read_mat(path, options)

    if encoding.lower().replace("_", "-") not in ("utf-8", "utf8", "utf-8-sig"):
        with open(path, encoding=encoding, newline="") as text_stream:
            path = _copy_stream(text_stream, temporary_directory / "transcoded")
    return _read_text_file(path, temporary_directory, options)


def _read_text_file(path: Path, temporary_directory: Path, options: ReadOptions) -> Table:
    if options.delimiter is None:
        lines = [line.decode("utf-8-sig").strip() for line in read_first_lines(path)]
        if arff.is_arff(lines):
            return arff.read_arff(path, temporary_directory, options)
        if libsvm.is_libsvm(lines):
            return libsvm.read_libsvm(path)
        if table := arrays.try_read_fann(path, lines):
            return table
    return read_delimited(path, temporary_directory, options)


def _read_prefix(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(_PREFIX_BYTES)


def _decompress_file(path: Path, temporary_directory: Path) -> Path:
    """Return a decompressed copy, or `path` if the file is not compressed."""
    # Given a file without a name, xopen detects the compression from the contents.
    with (
        open(path, "rb") as named_file,
        open(named_file.fileno(), "rb", closefd=False) as file,
        report_corruption(),
        xopen(file, "rb", threads=0) as stream,
    ):
        if (prefix := stream.read(_PREFIX_BYTES)) == _read_prefix(path):
            return path
        output_path = temporary_directory / "decompressed"
        _copy_stream(stream, output_path, prefix, get_max_decompressed_size(path))
    check_decompressed_size(path, output_path.stat().st_size)
    return output_path


def _copy_stream(
    stream: IO[Any], path: Path, prefix: bytes = b"", max_bytes: float = math.inf
) -> Path:
    """Write `prefix` and the stream, with text as UTF-8. Stop once `max_bytes` is exceeded."""
    with open(path, "wb") as file:
        file.write(prefix)
        while file.tell() <= max_bytes and (block := stream.read(_COPY_BLOCK_BYTES)):
            file.write(block.encode() if isinstance(block, str) else block)
    return path
