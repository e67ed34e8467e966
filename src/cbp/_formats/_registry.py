"""The table of model file formats, and loading from any readable one."""

from pathlib import Path
from typing import BinaryIO

from cbp._formats import _c, _flat_file, _mat_file, _model_file, _onnx_file
from cbp._formats._file_format import SIGNATURE_BYTES
from cbp._formats._record import ModelRecord
from cbp._util._atomic import StrPath
from cbp._util._npz import open_for_reading

__all__ = ["FORMATS", "NATIVE_FORMAT", "load_model"]

NATIVE_FORMAT = _model_file.FORMAT  # written by `Model.save`; `Model.export` writes the others
FORMATS = {
    file_format.suffix: file_format
    for file_format in (
        NATIVE_FORMAT,
        _c.HEADER_FORMAT,
        _c.SOURCE_FORMAT,
        _flat_file.FORMAT,
        _onnx_file.FORMAT,
        _mat_file.FORMAT,
    )
}


def load_model(path: StrPath | BinaryIO) -> ModelRecord:
    """Choose a reader by the file's signature, or else by its suffix, or else the native one."""
    with open_for_reading(path) as file:
        first_bytes = file.read(SIGNATURE_BYTES)
        file.seek(0)
        for file_format in FORMATS.values():
            if file_format.read and file_format.has_signature(first_bytes):
                return file_format.read(file)
        # The reader's error then describes what is wrong with the file.
        file_format = FORMATS.get(Path(str(path)).suffix.lower(), NATIVE_FORMAT)
        return (file_format.read or _model_file.read_model)(file)
