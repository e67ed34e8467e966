"""Limits on the number of columns and on the decompressed size of a file."""

import zipfile
from pathlib import Path

from cbp._util._npz import report_corruption

MAX_COLUMNS = 200_000
_ALWAYS_ALLOWED_BYTES = 1 << 30
_MAX_COMPRESSION_RATIO = 200


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise ValueError(f"{column_count:,} columns exceed the limit of {MAX_COLUMNS:,}")


def get_max_decompressed_size(path: Path) -> int:
    return max(_ALWAYS_ALLOWED_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size)


def check_decompressed_size(path: Path, byte_count: int) -> None:
    if byte_count > get_max_decompressed_size(path):
        raise ValueError(
            f"its decompressed size exceeds the limit of {_ALWAYS_ALLOWED_BYTES:,} bytes and "
            f"{_MAX_COMPRESSION_RATIO} times the file size; save it without compression"
        )


def check_archive(path: Path) -> list[str]:
    """Check the decompressed size of a ZIP archive, and return the names of its members."""
    with report_corruption(), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    check_decompressed_size(path, sum(member.file_size for member in members))
    return [member.filename for member in members]
