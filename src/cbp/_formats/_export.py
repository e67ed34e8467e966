"""Writing a model atomically, in the native format or in the one that a suffix selects."""

from pathlib import Path
from typing import Any

from cbp._formats._file_format import ExportOptions
from cbp._formats._record import ModelRecord
from cbp._formats._registry import FORMATS, NATIVE_FORMAT
from cbp._util._atomic import StrPath, atomic_write

__all__ = ["EXPORT_SUFFIXES", "check_export", "export_model", "get_suffix", "save_model"]

EXPORT_SUFFIXES = tuple(suffix for suffix in FORMATS if suffix != NATIVE_FORMAT.suffix)


def get_suffix(path: StrPath) -> str:
    return Path(path).suffix.lower()


def check_export(path: StrPath, options: ExportOptions) -> dict[str, Any]:
    """Return the writer's keyword arguments, or raise if no model could be exported to `path`."""
    if get_suffix(path) not in EXPORT_SUFFIXES:
        raise ValueError(
            f"cannot export to {path}: the name must end in {', '.join(EXPORT_SUFFIXES[:-1])} or "
            f"{EXPORT_SUFFIXES[-1]} (save writes a {NATIVE_FORMAT.suffix} file)"
        )
    return FORMATS[get_suffix(path)].check_options(Path(path), options)


def export_model(model: ModelRecord, path: StrPath, options: ExportOptions) -> None:
    arguments = check_export(path, options)
    with atomic_write(path) as file:
        FORMATS[get_suffix(path)].write(model, file, **arguments)


def save_model(model: ModelRecord, path: StrPath) -> None:
    if get_suffix(path) in EXPORT_SUFFIXES:
        raise ValueError(f"save writes a {NATIVE_FORMAT.suffix} file: use export for {path}")
    with atomic_write(path) as file:
        NATIVE_FORMAT.write(model, file)
