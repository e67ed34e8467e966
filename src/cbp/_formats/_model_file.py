"""The model file's header and arrays. docs/file-formats.md is its specification."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from cbp._encoding import ARGUMENT_NAMES, Encoding
from cbp._formats._file_format import FileFormat
from cbp._formats._record import ModelRecord
from cbp._network import Network
from cbp._util import _arrays
from cbp._util._arrays import Array
from cbp._util._npz import ZIP_SIGNATURE, read_npz, write_archive

__all__ = [
    "ENCODING_NAMES",
    "FORMAT",
    "SCALING_NAMES",
    "VERSION",
    "decode_arrays",
    "decode_model",
    "encode_header",
    "get_scaling_arrays",
    "get_version_3_arrays",
    "read_model",
]

VERSION = 3
SCALING_NAMES = ("x_mean", "x_scale", "y_mean", "y_scale")
ENCODING_NAMES = tuple(f"encoding_{name}" for name in ARGUMENT_NAMES)
# The attributes of ModelRecord that need no conversion to JSON. Each is omitted when it is unset,
# and a reader rejects an unknown one, so this list can grow within a version.
_JSON_FIELDS = ("multilabel", "feature_names", "preparation", "target_name")
_LABEL_TYPES = re.compile(
    r"str|object|bool|u?int(8|16|32|64)|float(16|32|64)|datetime64\[[a-zA-Z]+\]"
)
_JSON_SCALARS = (str, int, float, type(None))
_MAX_PADDED_CHARACTERS = 1 << 24


def write_model(model: ModelRecord, file: BinaryIO) -> None:
    _arrays.require_finite(model.theta, "theta")
    arrays = {"theta": model.theta, **get_scaling_arrays(model), **get_version_3_arrays(model)}
    # A model gets the lowest version that can store it.
    needs_version_2 = model.preparation is not None or len(model.target_names) > 1
    version = 3 if model._needs_version_3 else 2 if needs_version_2 else 1
    write_archive(file, encode_header(model), arrays, kind="model", version=version)


def read_model(file: BinaryIO) -> ModelRecord:
    return decode_model(*read_npz(file, kind="model", version=VERSION))


FORMAT = FileFormat(
    ".npz",
    write=write_model,
    read=read_model,
    has_signature=lambda first_bytes: first_bytes.startswith(ZIP_SIGNATURE),
)


def get_scaling_arrays(model: ModelRecord) -> dict[str, Array]:
    return {name: vector for name in SCALING_NAMES if (vector := getattr(model, name)) is not None}


def get_version_3_arrays(model: ModelRecord) -> dict[str, Array]:
    """Return the encoding and the residuals, if the model has them."""
    arrays = {} if model.residuals is None else {"residuals": model.residuals}
    if model.encoding is not None:
        for name, argument in zip(ENCODING_NAMES, ARGUMENT_NAMES, strict=True):
            arrays[name] = np.asarray(getattr(model.encoding, argument))
    return arrays


def decode_arrays(arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Return the arguments of `ModelRecord` that `arrays` holds."""
    arguments: dict[str, Any] = {
        name: array for name, array in arrays.items() if name not in ENCODING_NAMES
    }
    if len(arguments) == len(arrays):
        return arguments
    if missing := [name for name in ENCODING_NAMES if name not in arrays]:
        raise ValueError(f"its encoding lacks {' and '.join(missing)}")
    input_count, *vectors = (arrays[name] for name in ENCODING_NAMES)
    if input_count.size != 1 or not input_count.item().is_integer():
        raise ValueError("encoding_input_count must be one whole number")
    # Broadcasting a scalar would allocate memory for any input count that the file declares.
    if any(arrays[name].ndim == 0 for name in ("x_mean", "x_scale") if name in arrays):
        raise ValueError("x_mean and x_scale must be vectors")
    return arguments | {"encoding": Encoding(int(input_count.item()), *vectors)}


def encode_header(model: ModelRecord) -> dict[str, Any]:
    """Return everything except the arrays, in JSON's types."""
    header: dict[str, Any] = {"network": dataclasses.asdict(model.net), "dtype": model.dtype.name}
    if model.classes is not None:
        header["classes"] = _encode_labels(model.classes)
    return header | {name: value for name in _JSON_FIELDS if (value := getattr(model, name))}


def decode_model(header: Mapping[str, Any], arrays: Mapping[str, Any]) -> ModelRecord:
    """Build a model from the result of `encode_header`, and the file's `arrays`."""
    unknown = set(header) - {"network", "dtype", "classes", *_JSON_FIELDS}
    if unknown := unknown | set(arrays) - {"theta", "residuals", *SCALING_NAMES, *ENCODING_NAMES}:
        raise ValueError(f"it holds {min(unknown)!r:.60}, which needs a newer cbp")
    if not isinstance(header.get("network"), dict) or "theta" not in arrays:
        raise ValueError("it lacks the network or its weights")
    if header.get("dtype") not in ("float32", "float64"):
        raise ValueError("its dtype must be float32 or float64")
    options = {name: header[name] for name in _JSON_FIELDS if name in header}
    if "classes" in header:
        options["classes"] = _decode_labels(header["classes"])
    net = Network(**header["network"])
    return ModelRecord(net, dtype=header["dtype"], **options, **decode_arrays(arrays))


def _encode_labels(classes: Array) -> dict[str, Any]:
    dtype = {"U": "str", "T": "object"}.get(classes.dtype.kind, classes.dtype.name)
    labels = (classes.astype(str) if classes.dtype.kind == "M" else classes).tolist()
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for label in labels:
        is_finite = not isinstance(label, float) or np.isfinite(label)
        if not (_LABEL_TYPES.fullmatch(dtype) and isinstance(label, _JSON_SCALARS) and is_finite):
            raise TypeError(
                f"cannot store the label {label!r}: use text, finite numbers, booleans or "
                "NumPy dates as classes"
            )
    return {"dtype": dtype, "labels": labels}


def _decode_labels(entry: object) -> Array:
    match entry:
        case {"dtype": str(dtype), "labels": list(labels)} if _LABEL_TYPES.fullmatch(dtype) and all(
            isinstance(label, _JSON_SCALARS) for label in labels
        ):
            # NumPy pads all strings to the longest, so a small file could need a huge array.
            max_length = max((len(str(label)) for label in labels), default=0)
            is_too_large = dtype == "str" and max_length * len(labels) > _MAX_PADDED_CHARACTERS
            return np.array(labels, object if is_too_large else dtype)
    raise ValueError("its classes are not a list of labels with a known dtype")
