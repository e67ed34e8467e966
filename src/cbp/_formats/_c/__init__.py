"""A model as C source: a header for cbp.h, or a standalone file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from cbp._formats._c._header import generate_header
from cbp._formats._c._standalone import generate_standalone
from cbp._formats._file_format import ExportOptions, FileFormat
from cbp._formats._record import ModelRecord

__all__ = ["HEADER_FORMAT", "SOURCE_FORMAT", "choose_prefix"]


def choose_prefix(prefix: str | None, file_stem: str) -> str:
    """Validate `prefix`, or derive one from `file_stem` if it is None."""
    if file_stem.lower() == "cbp":
        raise ValueError(
            "cbp.h and cbp.c are the names of the library, so the file needs another name"
        )
    pattern = re.compile(r"(?!cbp(_|$))[a-z][a-z0-9_]*", re.ASCII | re.IGNORECASE)
    if prefix is None:
        name = "_".join(re.findall(r"[A-Za-z0-9]+", file_stem))
        return name if pattern.fullmatch(name) else f"model_{name}".rstrip("_")
    if not isinstance(prefix, str) or not pattern.fullmatch(prefix):
        raise ValueError(
            "prefix must be an ASCII letter followed by letters, digits or underscores, and not "
            f"cbp's own cbp_; not {prefix!r}"
        )
    return prefix


def _check_header_options(path: Path, options: ExportOptions) -> dict[str, Any]:
    return {"prefix": choose_prefix(options.prefix, path.stem), "standalone": options.standalone}


def _write_header(model: ModelRecord, file: BinaryIO, prefix: str, standalone: bool) -> None:
    if standalone:
        _write_ascii(file, generate_standalone(model, prefix, is_linkable=False))
    else:
        _write_ascii(file, generate_header(model, prefix))


def _write_source(model: ModelRecord, file: BinaryIO, prefix: str) -> None:
    _write_ascii(file, generate_standalone(model, prefix, is_linkable=True))


def _write_ascii(file: BinaryIO, texts: Iterable[str]) -> None:
    file.writelines(text.encode("ascii") for text in texts)


HEADER_FORMAT = FileFormat(".h", write=_write_header, check_options=_check_header_options)
SOURCE_FORMAT = FileFormat(
    ".c",
    write=_write_source,
    check_options=lambda path, options: {"prefix": choose_prefix(options.prefix, path.stem)},
)
