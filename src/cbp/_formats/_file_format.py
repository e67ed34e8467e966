"""The record that describes one model file format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from cbp._formats._record import ModelRecord

__all__ = ["SIGNATURE_BYTES", "ExportOptions", "FileFormat", "reject_c_options"]

SIGNATURE_BYTES = 256


class ExportOptions(NamedTuple):
    """The arguments of `Model.export` that only some formats take."""

    prefix: str | None = None
    standalone: bool = False


def reject_c_options(path: Path, options: ExportOptions) -> dict[str, Any]:
    """Check the export options of a format that takes none."""
    if options.prefix is not None:
        raise ValueError(
            f"prefix is for the names in a C header, and a {path.suffix.lower()} file has none"
        )
    if options.standalone:
        raise ValueError(f"standalone is for a .h or .c file, not a {path.suffix.lower()} file")
    return {}


class FileFormat(NamedTuple):
    """A model file format. Its module imports SciPy and the extras only inside functions.

    Attributes
    ----------
    suffix
        The file name's suffix, in lower case and with its dot.
    write
        Takes a `ModelRecord`, a binary file, and the keyword arguments from `check_options`.
    check_options
        Takes the output path and the `ExportOptions`, before there is a model or a file.
        Raises if the export cannot succeed, and otherwise returns keyword arguments for `write`.
    read
        Reads a seekable binary file from offset 0; None for a format that is only exported. Raises
        ValueError for invalid contents, with a message that follows "cannot load <path>: ".
    has_signature
        Whether the first `SIGNATURE_BYTES` bytes of a file identify this format.
    """

    suffix: str
    write: Callable[..., None]
    check_options: Callable[[Path, ExportOptions], dict[str, Any]] = reject_c_options
    read: Callable[[BinaryIO], ModelRecord] | None = None
    has_signature: Callable[[bytes], bool] = lambda first_bytes: False
