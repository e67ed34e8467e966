"""The .cbp file, which `cbp_load_model` uses in place. docs/file-formats.md specifies it."""

import json
import os
import struct
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cbp._formats._file_format import FileFormat
from cbp._formats._model_file import ENCODING_NAMES, decode_model, encode_header
from cbp._formats._record import ModelRecord
from cbp._network import ACTIVATIONS, LOSSES
from cbp._util._arrays import Array
from cbp._util._npz import MAX_HEADER_BYTES, report_corruption
from cbp._util._text import encode_utf8, format_labels

__all__ = ["FORMAT"]

_SIGNATURE = b"\x89CBP\r\n\x1a\n"
_VERSION = 1
_ALIGNMENT = 8
_MAX_STRING_BYTES = 2**32 - 1
_PREFIX = struct.Struct("<8sIIQ")  # signature, checksum, version, size
_CHECKSUM_START = 12
_SHAPE = struct.Struct("<d8i")
_SECTION_SIZE = struct.Struct("<Q")
_STRING_SECTIONS = ("input_names", "target_names", "labels")
# In the order of the file. C reads as far as the labels.
_SECTIONS = (
    *("sizes", "activations", "short_activations", "theta", "x_scaling", "y_scaling"),
    *("encoding_columns", "encoding_table", *_STRING_SECTIONS),
    *("x_scale", "exact_encoding_table", "residuals", "json"),
)


class _Shape(NamedTuple):
    """The fields of the header that follow its prefix."""

    loss_parameter: float
    loss: int
    float_bits: int
    layer_count: int
    member_count: int
    input_count: int
    output_count: int
    is_multilabel: int
    reserved: int = 0


def write_model(model: ModelRecord, file: BinaryIO) -> None:
    text = json.dumps(encode_header(model), allow_nan=False).encode()
    _check_json_size(len(text))
    labels = () if model.classes is None else format_labels(model.classes)
    sections = _encode_arrays(model) | {
        "input_names": _encode_strings(model.feature_names or (), "feature_names"),
        "target_names": _encode_strings(model.target_names, "target_name"),
        "labels": _encode_strings(labels, "classes"),
        "json": text,
    }
    parts = [_SHAPE.pack(*_get_shape(model))]
    for name in _SECTIONS:
        data = sections[name]
        parts += [_SECTION_SIZE.pack(len(data)), data, bytes(-len(data) % _ALIGNMENT)]
    size = _PREFIX.size + sum(map(len, parts))
    checksum = zlib.crc32(_PREFIX.pack(_SIGNATURE, 0, _VERSION, size)[_CHECKSUM_START:])
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    file.writelines([_PREFIX.pack(_SIGNATURE, checksum, _VERSION, size), *parts])


def read_model(file: BinaryIO) -> ModelRecord:
    shape, sections = _split_sections(_read_verified_content(file))
    _check_json_size(len(sections["json"]))
    with report_corruption():
        header = json.loads(bytes(sections["json"]))
    if not isinstance(header, dict):
        raise ValueError("its JSON section is not an object")
    model = decode_model(header, _decode_arrays(shape, sections))
    # Some values are stored for C and again for Python, and both must predict the same.
    if shape != _get_shape(model):
        raise ValueError("it is corrupt: its header does not match its JSON section")
    for name, data in _encode_arrays(model).items():
        if data != sections[name]:
            raise ValueError(f"it is corrupt: its {name} section does not match the others")
    return model


FORMAT = FileFormat(
    ".cbp",
    write=write_model,
    read=read_model,
    has_signature=lambda first_bytes: first_bytes.startswith(_SIGNATURE),
)


def _get_shape(model: ModelRecord) -> _Shape:
    return _Shape(
        loss_parameter=model.net._loss_parameter,
        loss=LOSSES.index(model.net.loss),
        float_bits=8 * model.dtype.itemsize,
        layer_count=len(model.net.sizes),
        member_count=model.member_count,
        input_count=model.input_count,
        output_count=model._output_count,
        is_multilabel=model.multilabel,
    )


def _encode_arrays(model: ModelRecord) -> dict[str, bytes]:
    """Return the numeric sections. That of an array which the model lacks is empty."""
    real, encoding = f"<f{model.dtype.itemsize}", model.encoding
    activations = [ACTIVATIONS.index(name) for name in model.net.activation]
    table = None if encoding is None else encoding._table
    arrays: dict[str, tuple[Any, str]] = {
        "sizes": (model.net.sizes, "<i4"),
        "activations": (activations, "<i4"),
        "short_activations": (activations, "u1"),
        "theta": (model.theta, real),
        "x_scaling": (model._scaling, "<f8"),
        "y_scaling": (None if model.y_mean is None else (model.y_mean, model.y_scale), "<f8"),
        "encoding_columns": (None if encoding is None else encoding.columns, "<i4"),
        "encoding_table": (table, real),
        "x_scale": (model.x_scale, "<f8"),
        "exact_encoding_table": (table, "<f8"),
        "residuals": (model.residuals, "<f8"),
    }
    return {
        name: b"" if values is None else np.asarray(values, dtype).tobytes()
        for name, (values, dtype) in arrays.items()
    }


def _encode_strings(texts: Iterable[str], name: str) -> bytes:
    """Return each text's offset and that of the end, followed by the NUL-terminated texts."""
    encoded = [encode_utf8(text) + b"\0" for text in texts]
    if not encoded:
        return b""
    offsets = np.cumsum([4 * (len(encoded) + 1), *map(len, encoded)], dtype=np.int64)
    if offsets[-1] > _MAX_STRING_BYTES:
        raise ValueError(
            f"{name} needs {offsets[-1]:,} bytes, and a .cbp file holds {_MAX_STRING_BYTES:,}"
        )
    return b"".join([offsets.astype("<u4").tobytes(), *encoded])


def _check_json_size(byte_count: int) -> None:
    if byte_count > MAX_HEADER_BYTES:
        raise ValueError(
            f"the names, labels and table schema need {byte_count:,} bytes of JSON, and a .cbp "
            f"file holds {MAX_HEADER_BYTES:,}"
        )


def _read_verified_content(file: BinaryIO) -> memoryview:
    """Return the bytes that the checksum covers after the prefix, and ignore any that follow."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    prefix = file.read(_PREFIX.size)
    if not prefix:
        raise ValueError("the file is empty")
    if not _SIGNATURE.startswith(prefix[: len(_SIGNATURE)]):
        raise ValueError("it is not a .cbp file")
    if len(prefix) < _PREFIX.size:
        raise ValueError("it is truncated inside its header")
    _, checksum, version, size = _PREFIX.unpack(prefix)
    if size > file_size:
        raise ValueError(f"it is truncated: it has {file_size:,} of {size:,} bytes")
    content = file.read(max(size - _PREFIX.size, 0))
    if checksum != zlib.crc32(content, zlib.crc32(prefix[_CHECKSUM_START:])):
        raise ValueError("it is corrupt: its checksum does not match")
    if version > _VERSION:
        raise ValueError(
            f"it is in the newer format version {version}, and this cbp reads up to "
            f"version {_VERSION}: upgrade cbp"
        )
    if version < 1 or len(content) < _SHAPE.size or size % _ALIGNMENT:
        raise ValueError("it is corrupt: its header has no valid version or size")
    return memoryview(content)


def _split_sections(content: memoryview) -> tuple[_Shape, dict[str, memoryview]]:
    sections, offset = {}, _SHAPE.size
    for name in _SECTIONS:
        if offset == len(content):
            raise ValueError(f"it is corrupt: it lacks the {name} section")
        (size,) = _SECTION_SIZE.unpack_from(content, offset)
        offset += _SECTION_SIZE.size
        if size > len(content) - offset:
            raise ValueError(f"it is corrupt: its {name} section declares {size:,} bytes")
        sections[name] = content[offset : offset + size]
        offset += size + -size % _ALIGNMENT
    if offset < len(content):
        raise ValueError("it holds a section that needs a newer cbp")
    return _Shape(*_SHAPE.unpack_from(content)), sections


def _decode_arrays(shape: _Shape, sections: Mapping[str, memoryview]) -> dict[str, Array]:
    """Return the arrays that a .npz file of the model would hold."""

    def read_rows(name: str, row_count: int, dtype: str = "<f8") -> Array:
        data = sections[name]
        if row_count < 1 or not data or len(data) % (row_count * np.dtype(dtype).itemsize):
            raise ValueError(f"it is corrupt: its {name} section has {len(data):,} bytes")
        return np.frombuffer(data, dtype).reshape(row_count, -1)

    theta = read_rows("theta", shape.member_count, "<f4" if shape.float_bits == 32 else "<f8")
    arrays = {"theta": theta}
    if sections["x_scaling"]:
        arrays["x_mean"] = read_rows("x_scaling", 2)[0]
        arrays["x_scale"] = read_rows("x_scale", 1)[0]
    if sections["y_scaling"]:
        arrays["y_mean"], arrays["y_scale"] = read_rows("y_scaling", 2)
    if sections["encoding_columns"]:
        columns = read_rows("encoding_columns", 1, "<i4")[0]
        vectors = np.array(shape.input_count), columns, *read_rows("exact_encoding_table", 4)
        arrays.update(zip(ENCODING_NAMES, vectors, strict=True))
    if sections["residuals"]:
        column_count = shape.output_count
        arrays["residuals"] = read_rows("residuals", column_count).reshape(-1, column_count)
    return arrays
