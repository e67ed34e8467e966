"""A model as the Octave or MATLAB variables Theta1, Theta2 and so on.

Users edit the variables and save them again, so the variables take precedence. `cbp_header` stores
what they cannot represent exactly, such as the labels' types, and supplies any that are missing.
"""

import dataclasses
import json
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from cbp._core import MAX_PARAMS
from cbp._formats._file_format import FileFormat
from cbp._formats._mat import Variable, is_mat_file, read_variables, write_variables
from cbp._formats._model_file import (
    ENCODING_NAMES,
    SCALING_NAMES,
    VERSION,
    decode_arrays,
    decode_model,
    encode_header,
    get_scaling_arrays,
    get_version_3_arrays,
)
from cbp._formats._record import ModelRecord
from cbp._functions import LOSS_TABLE
from cbp._network import CLASS_LOSSES, Network
from cbp._util import _arrays
from cbp._util._arrays import Array
from cbp._util._npz import report_corruption
from cbp._util._text import encode_utf8, format_labels

__all__ = ["FORMAT"]

_HEADER = "cbp_header"
_RESIDUALS = "calibration_residuals"  # a saved workspace may have an unrelated `residuals`
_THETA_NAME = re.compile(r"Theta[1-9][0-9]{0,5}")
_LOSS_PARAMETERS = {
    name: loss.parameter_name for name, loss in LOSS_TABLE.items() if loss.parameter_name
}
_COURSE_SIZES = (400, 25, 10)  # of ex4weights.mat, whose activation and loss are known


def write_mat(model: ModelRecord, file: BinaryIO) -> None:
    """Write the weights as doubles, which Octave expects and which represent any float32."""
    scaling = get_scaling_arrays(model)
    header = encode_header(model) | ({"scaling": list(scaling)} if scaling else {})
    arrays = _encode_version_3_arrays(model)
    if model._needs_version_3:  # an older cbp rejects these fields
        header |= {"version": 3, "arrays": list(arrays)}
    variables = {_HEADER: json.dumps(header), **scaling, **arrays, **_encode_settings(model)}
    # The weights come last, so that a file truncated between variables is detected.
    members = map(model.net.reshape, model._member_thetas.astype(np.float64))
    for j, matrices in enumerate(zip(*members, strict=True), 1):
        variables[f"Theta{j}"] = np.stack(matrices, axis=2) if len(matrices) > 1 else matrices[0]
    write_variables(file, variables)


def _encode_version_3_arrays(model: ModelRecord) -> dict[str, Array]:
    arrays = {
        _RESIDUALS if name == "residuals" else name: array.astype(np.float64)
        for name, array in get_version_3_arrays(model).items()
    }
    if model.encoding is not None:
        arrays["encoding_columns"] += 1  # Octave's indices start at 1
    return arrays


def _encode_settings(model: ModelRecord) -> dict[str, Any]:
    net = model.net
    variables: dict[str, Any] = {"activation": list(net.activation), "loss": net.loss}
    if name := _LOSS_PARAMETERS.get(net.loss):
        variables[name] = getattr(net, name)
    if model.multilabel:
        variables["multilabel"] = True
    if model.feature_names is not None:
        variables["feature_names"] = list(model.feature_names)
    if model.target_names:
        variables["target_names"] = list(model.target_names)
    if model.classes is not None:
        is_numeric = model.classes.dtype.kind in "biuf"
        variables["classes"] = model.classes if is_numeric else format_labels(model.classes)
    return variables


def read_mat(file: BinaryIO) -> ModelRecord:
    """Missing settings default to the course's: sigmoid units and classes 1..K."""
    variables = read_variables(file)
    matrices = _read_matrices(variables)
    default_net = Network([matrices[0].shape[1] - 1, *(len(Theta) for Theta in matrices)])
    arrays = {"theta": _unroll_members(default_net, matrices), **_read_arrays(variables)}
    settings = _read_settings(variables, len(matrices))
    if _HEADER in variables:
        model = _read_header(variables, arrays, default_net)
        stored = _encode_settings(model)
        settings = {
            name: v for name, v in settings.items() if not _is_unchanged(v, stored.get(name))
        }
    else:
        _warn_about_defaults(default_net, settings, arrays)
        output_count = default_net.sizes[-1]
        classes = np.arange(1, output_count + 1) if output_count > 1 else None
        model = ModelRecord(default_net, arrays["theta"], classes=classes)

    if names := settings.pop("target_names", None):
        settings["target_name"] = names[0] if len(names) == 1 else names
    net_arguments = dataclasses.asdict(model.net)
    net = Network(**{name: settings.pop(name, value) for name, value in net_arguments.items()})
    if net.loss not in CLASS_LOSSES or settings.get("multilabel"):
        settings.setdefault("classes", None)
    return model._replace(net=net, **settings, **decode_arrays(arrays))


FORMAT = FileFormat(".mat", write=write_mat, read=read_mat, has_signature=is_mat_file)


def _read_matrices(variables: Mapping[str, Variable]) -> list[Array]:
    theta_count = max(1, sum(map(bool, map(_THETA_NAME.fullmatch, variables))))
    matrices = []
    for name in (f"Theta{j}" for j in range(1, theta_count + 1)):
        if name not in variables:
            raise ValueError(f"it has no {name}; its variables are {', '.join(variables):.200}")
        matrices.append(variables[name].read_numbers(MAX_PARAMS, allow_sparse=False))
        shape, first_shape = matrices[-1].shape, matrices[0].shape
        if len(shape) not in (2, 3):
            raise ValueError(
                f"{name} must be a matrix, or a 3-D array of one per member, but has shape {shape}"
            )
        if shape[2:] != first_shape[2:]:
            raise ValueError(
                f"{name} and Theta1 must have the same number of members, but have shapes {shape} "
                f"and {first_shape}"
            )
    return matrices


def _unroll_members(net: Network, matrices: list[Array]) -> Array:
    if matrices[0].ndim == 2:
        return net.unroll(matrices)
    members = range(matrices[0].shape[2])
    return np.array([net.unroll(Theta[:, :, member] for Theta in matrices) for member in members])


def _read_arrays(variables: Mapping[str, Variable]) -> dict[str, Array]:
    """Return the scaling, the encoding and the residuals, as the model file has them."""

    def read_array(name: str) -> Array:
        return _arrays.as_numeric_array(variables[name].read_numbers(MAX_PARAMS), name)

    names = (*SCALING_NAMES, *ENCODING_NAMES)
    arrays = {name: read_array(name).ravel() for name in names if name in variables}
    if (columns := arrays.get("encoding_columns")) is not None:
        _arrays.require_range(columns, "encoding_columns", 1, MAX_PARAMS, "indices from 1")
        arrays["encoding_columns"] = columns - 1
    if _RESIDUALS in variables:
        arrays["residuals"] = read_array(_RESIDUALS)
    return arrays


def _read_settings(variables: Mapping[str, Variable], theta_count: int) -> dict[str, Any]:
    """Return the values of the variables that `_encode_settings` writes."""
    settings: dict[str, Any] = {}
    for name, variable in variables.items():
        is_text = variable.kind in ("char", "cell")
        if name in (*_LOSS_PARAMETERS.values(), "multilabel"):
            settings[name] = variable.read_numbers(1).item()
        elif name == "loss" and is_text:  # a numeric `loss` is unrelated, such as the final cost
            settings[name] = ", ".join(variable.read_texts())
        elif name in ("activation", "feature_names", "target_names") or (
            name == "classes" and is_text
        ):
            settings[name] = variable.read_texts()
        elif name == "classes":
            labels = variable.read_numbers(MAX_PARAMS).ravel()
            is_exact = labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all()
            settings[name] = labels.astype(int) if is_exact and not (labels % 1).any() else labels
    names = settings.get("activation", ())
    if len(names) >= theta_count:
        raise ValueError(
            f"it has no Theta{theta_count + 1}, but its activation names {len(names)} hidden "
            f"layer{'s' * (len(names) > 1)}: save every Theta"
        )
    if len(names) == 1 and variables["activation"].kind == "char":
        settings["activation"] = names * (theta_count - 1)
    return settings


def _read_header(
    variables: Mapping[str, Variable], arrays: Mapping[str, Array], default_net: Network
) -> ModelRecord:
    texts = variables[_HEADER].read_texts()
    with report_corruption():
        header = dict(json.loads("".join(texts)))
        is_newer = header.pop("version", 1) > VERSION
        exported = {*header.pop("scaling", ()), *header.pop("arrays", ())}
        sizes = tuple(header["network"]["sizes"])
    if is_newer:
        raise ValueError(f"its format version is newer than {VERSION}: upgrade cbp")
    names = (*SCALING_NAMES, *ENCODING_NAMES, _RESIDUALS)
    if missing := [name for name in names if name in exported and name not in variables]:
        raise ValueError(f"it lacks {' and '.join(missing)}, which the model was exported with")
    if sizes != default_net.sizes:
        raise ValueError(
            f"its Thetas have layers {default_net.sizes}, but its {_HEADER} has {sizes}"
        )
    return decode_model(header, arrays)


def _is_unchanged(value: Any, stored: Any) -> bool:
    if not (isinstance(value, list) and isinstance(stored, list)):
        return bool(np.array_equal(value, stored))
    return len(value) == len(stored) and all(
        text in (expected := encode_utf8(original).decode(), _truncate_like_octave(expected))
        for text, original in zip(value, stored, strict=True)
    )


def _truncate_like_octave(text: str) -> str:
    """Return Octave's truncation of a string stored as UTF-8, the encoding that cbp 0.1.0 used."""
    return text.encode()[: len(text)].decode(errors="replace")


def _warn_about_defaults(
    default_net: Network, settings: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    if not settings and default_net.sizes == _COURSE_SIZES:
        return
    loss, output_count = settings.get("loss", "logistic"), default_net.sizes[-1]
    assumed = {
        "activation": "sigmoid units"
        if default_net.activation
        else "that Theta1 is the only layer",
        "loss": "the logistic loss",
    }
    if loss in CLASS_LOSSES:
        assumed["classes"] = f"classes 1 to {output_count}" if output_count > 1 else "classes 0, 1"
    elif name := _LOSS_PARAMETERS.get(loss):
        assumed[name] = f"{name}={getattr(default_net, name)}"
    for mean, scale in (SCALING_NAMES[:2], SCALING_NAMES[2:]):
        if mean in arrays or scale in arrays:
            assumed |= {mean: f"{mean}=0", scale: f"{scale}=1"}
    if assumed := {
        name: text for name, text in assumed.items() if name not in {*settings, *arrays}
    }:
        warnings.warn(
            f"the .mat file has no variable {' or '.join(assumed)}, so cbp assumes "
            f"{', '.join(assumed.values())}; save those variables with the Thetas to override this",
            skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)),),
        )
