"""A validated .npz file: numeric arrays, and a JSON header that names its kind and version.

Nothing is pickled or compressed, so reading executes no code and uses memory in proportion to the
file's actual size, whatever sizes it declares.
"""

import contextlib
import io
import json
import math
import os
import stat
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from cbp._util._arrays import Array
from cbp._util._atomic import StrPath, atomic_write

__all__ = [
    "MAX_HEADER_BYTES",
    "ZIP_SIGNATURE",
    "open_for_reading",
    "read_npz",
    "report_corruption",
    "write_archive",
    "write_npz",
]

MAX_HEADER_BYTES = 1 << 26
ZIP_SIGNATURE = b"PK"


def write_npz(
    path: StrPath,
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
    *,
    kind: str,
    version: int,
) -> None:
    """Call `write_archive` on a file that atomically replaces `path`."""
    with atomic_write(path) as file:
        write_archive(file, header, arrays, kind=kind, version=version)


def write_archive(
    file: BinaryIO,
    header: Mapping[str, Any],
    arrays: Mapping[str, Array],
    *,
    kind: str,
    version: int,
) -> None:
    """Write `header` and `arrays` to `file`. Equal contents give identical bytes.

    The header fields "format", "version" and "arrays", and the array name "header", are reserved.
    """
    envelope = {"format": f"cbp {kind}", "version": version, "arrays": list(arrays)}
    text = json.dumps({**envelope, **header}, allow_nan=False).encode()
    _check_header_size(len(text))
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in {"header": np.array(text), **arrays}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


@contextlib.contextmanager
def open_for_reading(path: StrPath | BinaryIO) -> Iterator[BinaryIO]:
    """Open a file, and convert errors about its contents to a ValueError that names it."""
    if not isinstance(path, str | os.PathLike) and not isinstance(
        getattr(path, "read", str)(0), bytes
    ):
        raise TypeError(
            f"path must name a file, or be one in binary mode, but is a {type(path).__name__}"
        )
    name = (
        os.fspath(path)
        if isinstance(path, str | os.PathLike)
        else getattr(path, "name", "the file")
    )
    try:
        if not isinstance(path, str | os.PathLike):
            yield io.BytesIO(path.read())
            return
        mode = os.stat(path).st_mode
        if not (
            stat.S_ISREG(mode) or stat.S_ISDIR(mode)
        ):  # `open` raises the error for a directory
            raise ValueError("it is a pipe or a device, not a file")
        with open(path, "rb") as file:
            yield file
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"cannot load {name}: {error}") from None


def read_npz(file: BinaryIO, *, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the read-only arrays that were written, in any version to `version`.

    Call this inside `reading`, and validate the contents there.
    """
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(2) != ZIP_SIGNATURE:
        raise ValueError(f"it is not a cbp {kind} file" if file_size else "the file is empty")
    with report_corruption():
        archive = zipfile.ZipFile(file)
    with archive:
        if "header.npy" not in archive.namelist():
            raise ValueError(f"it has no header, so it is not a cbp {kind} file")
        header = _read_header(archive, file_size)
        stored_format = header.pop("format", None)
        if stored_format != f"cbp {kind}":
            hint = f", but a {stored_format:.40} file" if isinstance(stored_format, str) else ""
            raise ValueError(f"it is not a cbp {kind} file{hint}")
        stored_version = header.pop("version", None)
        if type(stored_version) is not int or stored_version < 1:
            raise ValueError("its header has no valid version")
        if stored_version > version:
            raise ValueError(
                f"it is in the newer format version {stored_version}, and this cbp reads up to "
                f"version {version}: upgrade cbp"
            )
        # The ZIP directory has no checksum, so a missing array would otherwise be undetected.
        names = header.pop("arrays", None)
        if not isinstance(names, list) or sorted(archive.namelist()) != sorted(
            f"{name}.npy" for name in {"header", *names}
        ):
            raise ValueError("it is corrupt: its arrays are not those that its header lists")
        if sum(member.compress_size for member in archive.infolist()) > file_size:
            raise ValueError("it is corrupt: its arrays declare more bytes than it has")
        return header, {name: _read_array(archive, name, file_size, "biuf") for name in set(names)}


@contextlib.contextmanager
def report_corruption() -> Iterator[None]:
    """Convert the many exception types of third-party parsers to a ValueError."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"it is truncated or corrupt ({error!s:.200})") from None


def _check_header_size(byte_count: int) -> None:
    if byte_count > MAX_HEADER_BYTES:
        raise ValueError(
            f"a header of {byte_count:,} bytes exceeds the limit of {MAX_HEADER_BYTES:,}"
        )


def _read_header(archive: zipfile.ZipFile, file_size: int) -> dict[str, Any]:
    text = _read_array(archive, "header", file_size, "S")
    _check_header_size(text.nbytes)
    with report_corruption():
        header = json.loads(text.tobytes())
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object")
    return header


def _read_array(archive: zipfile.ZipFile, name: str, file_size: int, dtype_kinds: str) -> Array:
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed, which it never is in cbp's files")
    if not member.file_size == member.compress_size <= file_size:
        raise ValueError(f"it is corrupt: {name} declares {member.file_size:,} bytes")
    with report_corruption():
        content = archive.read(member)  # this verifies the checksum
        stream = io.BytesIO(content)
        npy.read_magic(stream)
        shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in dtype_kinds:
        raise ValueError(f"{name} holds values of the wrong type, {dtype}")
    byte_count = len(content) - stream.tell()
    if math.prod(shape) * dtype.itemsize != byte_count:
        raise ValueError(
            f"it is corrupt: {name} declares shape {shape} but has {byte_count:,} bytes"
        )
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if fortran_order else "C")
