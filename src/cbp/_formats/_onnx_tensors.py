"""Decoding of ONNX tensors, whose data is in the model file or in a file in its directory."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from cbp._util._arrays import Array
from cbp._util._extras import import_extra

__all__ = ["get_numeric_dtype", "read_tensor"]

# By the values of onnx.TensorProto.DataType.
_NUMERIC_DTYPES = {
    **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64"},
    **{9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64"},
}
_STRING = 8


def get_numeric_dtype(data_type: int) -> np.dtype[Any] | None:
    return np.dtype(_NUMERIC_DTYPES[data_type]) if data_type in _NUMERIC_DTYPES else None


def read_tensor(tensor: Any, directory: Path | None) -> Array:
    """Decode a `TensorProto`. `directory` contains the model file, or is None for a stream."""
    source, shape = f"tensor {tensor.name!r:.60}", tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ValueError(f"{source} has a negative dimension")
    if tensor.data_type == _STRING:
        return np.array([text.decode() for text in tensor.string_data], object).reshape(shape)
    if (dtype := get_numeric_dtype(tensor.data_type)) is None:
        raise ValueError(f"{source} has the unsupported data type {tensor.data_type}")
    if tensor.data_location == tensor.EXTERNAL:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        content = _read_external_data(source, fields, math.prod(shape) * dtype.itemsize, directory)
        return np.frombuffer(content, dtype.newbyteorder("<")).astype(dtype).reshape(shape)
    try:
        array: Array = import_extra("onnx", "onnx").numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ValueError(f"{source} is corrupt: {error}") from None
    return array


def _read_external_data(
    source: str, fields: dict[str, str], byte_count: int, directory: Path | None
) -> bytes:
    location = fields.get("location", "")
    prefix = f"{source} is stored in {location!r:.100}"
    if directory is None:
        raise ValueError(f"{prefix}: pass the model's path instead of a file object")
    # The first test is lexical, so that a path outside the directory is not even resolved.
    path = directory / location
    if (
        Path(location).anchor
        or ".." in Path(location).parts
        or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory))
    ):
        raise ValueError(f"{prefix}, which is outside the model's directory")
    if not os.path.isfile(path):
        raise ValueError(f"{prefix}, which is missing or is not a regular file")
    offset, length = int(fields.get("offset", 0)), int(fields.get("length", byte_count))
    with open(path, "rb") as file:
        if length != byte_count or not 0 <= offset <= os.fstat(file.fileno()).st_size - length:
            raise ValueError(f"{prefix}, which is truncated or belongs to another model")
        file.seek(offset)
        return file.read(length)
