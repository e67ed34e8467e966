"""Atomic file writes: a file has either all of its new contents or all of its old ones."""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

__all__ = ["StrPath", "atomic_write", "require_writable"]

type StrPath = str | os.PathLike[str]

_TEMPORARY_PREFIX = ".cbp-"


@contextlib.contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block exits without an exception.

    As with `open`, symbolic links are followed, a read-only file is an error, and the owner, group,
    permissions and extended attributes are preserved. If a new file cannot have those, or the old
    one has other hard links, the complete contents are copied over the old ones instead. A pipe or
    a device is written directly.
    """
    if _is_special_file(path):
        with open(path, "wb") as stream:
            yield stream
        return
    with _report_errors_as(path), _open_replacement(path) as (target, replacement):
        if replacement is None:
            with tempfile.TemporaryFile() as staging_file:
                yield staging_file
                _overwrite(target, staging_file)
        else:
            yield replacement
            replacement.flush()
            os.fsync(replacement.fileno())
            replacement.close()
            os.replace(replacement.name, target)


def require_writable(path: StrPath) -> None:
    """Raise the `OSError` that `atomic_write` would raise on opening `path`, without writing."""
    if os.path.isdir(path):
        raise _make_error(errno.EISDIR, path)
    if not _is_special_file(path):
        with _report_errors_as(path), _open_replacement(path):
            pass
    elif not os.access(path, os.W_OK):  # opening a pipe would wait for its reader
        raise _make_error(errno.EACCES, path)


def _is_special_file(path: StrPath) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _make_error(code: int, path: StrPath) -> OSError:
    return OSError(code, os.strerror(code), os.fspath(path))


@contextlib.contextmanager
def _report_errors_as(path: StrPath) -> Iterator[None]:
    """Report an error in a temporary file, or in a link's target, under the caller's `path`."""
    try:
        yield
    except OSError as error:
        name = str(error.filename or _TEMPORARY_PREFIX)
        if error.errno is None or not (_TEMPORARY_PREFIX in name or name == os.path.realpath(path)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def _open_replacement(path: StrPath) -> Iterator[tuple[Path, BinaryIO | None]]:
    """Yield the real path, and a sibling file with the same access rights or else None."""
    if not os.path.basename(path):
        raise _make_error(errno.EISDIR if os.fspath(path) else errno.ENOENT, path)
    target = Path(os.path.realpath(path))
    status = None
    with (
        contextlib.suppress(FileNotFoundError),
        open(os.open(target, os.O_WRONLY), "wb") as old_file,
    ):
        status = os.fstat(old_file.fileno())
    temporary_path = target.with_name(f"{_TEMPORARY_PREFIX}{os.urandom(8).hex()}.tmp")
    mode = 0o666 if status is None else 0o600  # private until it has the old file's permissions
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_present, temporary_path)
        replacement: BinaryIO | None = None
        try:
            if status is None or status.st_nlink == 1:
                replacement = stack.enter_context(
                    open(
                        temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
                    )
                )
            if status is not None and replacement is not None:
                _copy_access_rights(target, status, temporary_path)
        except OSError as error:
            if status is None or error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            replacement = None
        yield target, replacement


def _remove_if_present(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _copy_access_rights(source: Path, status: os.stat_result, destination: Path) -> None:
    """Copy the access rights that differ. Some file systems cannot set owners or permissions."""
    new_status = destination.stat()
    if (new_status.st_uid, new_status.st_gid) != (status.st_uid, status.st_gid):
        os.chown(destination, status.st_uid, status.st_gid)
    attributes, inherited = _read_attributes(source), _read_attributes(destination)
    for name in inherited.keys() - attributes.keys():  # such as the directory's default ACL
        os.removexattr(destination, name)
    for name, value in attributes.items() - inherited.items():
        os.setxattr(destination, name, value)
    if destination.stat().st_mode != status.st_mode:
        destination.chmod(stat.S_IMODE(status.st_mode))


def _read_attributes(path: Path) -> dict[str, bytes]:
    """Read Linux's extended attributes, which include the ACL."""
    try:
        names = os.listxattr(path) if hasattr(os, "listxattr") else []
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    return {name: os.getxattr(path, name) for name in names}


def _overwrite(target: Path, staging_file: BinaryIO) -> None:
    size = staging_file.seek(0, os.SEEK_END)
    with open(os.open(target, os.O_WRONLY | getattr(os, "O_BINARY", 0)), "wb", 0) as file:
        # The file is extended first, so that a full disk leaves the old contents intact.
        old_size = file.seek(0, os.SEEK_END)
        staging_file.seek(old_size)
        try:
            _copy_all(staging_file, file.fileno())
        except OSError:
            file.truncate(old_size)
            raise
        staging_file.seek(0)
        file.seek(0)
        _copy_all(staging_file, file.fileno())
        file.truncate(size)
        os.fsync(file.fileno())


def _copy_all(source: BinaryIO, descriptor: int) -> None:
    with open(descriptor, "wb", closefd=False) as destination:
        shutil.copyfileobj(source, destination)
