"""A model as an ONNX graph of standard operators."""

import contextlib
import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cbp._encoding import Encoding
from cbp._formats._file_format import ExportOptions, FileFormat, reject_c_options
from cbp._formats._model_file import encode_header
from cbp._formats._onnx_graph import OnnxGraph
from cbp._formats._onnx_reader import HEADER_KEY, has_signature, read_onnx
from cbp._formats._record import ModelRecord
from cbp._functions import ACTIVATION_TABLE
from cbp._network import Network
from cbp._util._arrays import FLOAT64, Array
from cbp._util._extras import import_extra
from cbp._util._text import encode_utf8, format_labels

__all__ = ["FORMAT"]

_MAX_WEIGHT_BYTES = 2_000_000_000  # a protocol buffer holds 2 GiB


def check_options(path: Path, export_options: ExportOptions) -> dict[str, Any]:
    options = reject_c_options(path, export_options)
    import_extra("onnx", "onnx")
    return options


def write_onnx(model: ModelRecord, file: BinaryIO) -> None:
    if model.theta.nbytes > _MAX_WEIGHT_BYTES:
        raise ValueError(f"an ONNX file holds at most {_MAX_WEIGHT_BYTES:,} bytes of weights")
    graph = OnnxGraph(model.dtype)
    metadata, input_order = _build_metadata(model)
    # A column such as a Unix time must be centered before it is rounded to float32.
    X = graph.add_input(
        "X",
        model.dtype if model.x_mean is None else FLOAT64,
        [model.input_count],
        f"One row per example, in the data's own units and in the order of {input_order}.",
    )
    z = _add_logits(graph, model, X)
    if model.classes is None:
        _add_regression_outputs(graph, model, z)
    else:
        _add_classification_outputs(graph, model, model.classes, z)
    file.write(graph.serialize(metadata))


FORMAT = FileFormat(
    ".onnx",
    write=write_onnx,
    check_options=check_options,
    read=read_onnx,
    has_signature=has_signature,
)


def _build_metadata(model: ModelRecord) -> tuple[dict[str, str], str]:
    """Return the metadata properties, and a description of the inputs' order."""
    metadata = {}
    input_order = "the training data's columns"
    if model.feature_names is not None:
        metadata["feature_names"] = json.dumps(model.feature_names)
        input_order = "feature_names in the metadata"
    if model.preparation is not None and (columns := model.preparation["columns"]):
        metadata["columns"] = json.dumps(columns)
        input_order += (
            ". Each of its columns gives its number, or its fill if that is missing; or else a 1 "
            "or 0 for each of its categories. A date gives its days since 1970-01-01 UTC, and then "
            "the sine and cosine of each of its cycles"
        )
        if any("indicator" in column for column in columns):
            input_order += (
                ". A column with an indicator gives a last input, which is 1 if its value is "
                "missing, and otherwise 0"
            )
    if model.target_names:
        metadata["target_names"] = json.dumps(model.target_names)
    if model.classes is not None:
        metadata["classes"] = json.dumps(format_labels(model.classes))
    with contextlib.suppress(TypeError):  # a label that JSON cannot store loads as text
        metadata[HEADER_KEY] = json.dumps(encode_header(model))
    return metadata, input_order


def _add_logits(graph: OnnxGraph, model: ModelRecord, tensor: str) -> str:
    """Add the scaling, the encoding and the members, and return the mean of their last z."""
    if model._scaling is not None:
        mean, factor = model._scaling
        tensor = graph.add_node("Sub", tensor, graph.add_constant(mean, "x_mean"))
        tensor = graph.add_node("Mul", tensor, graph.add_constant(factor, "x_factor"))
        tensor = graph.add_cast(tensor, model.dtype)
    if model.encoding is not None:
        tensor = _add_encoding(graph, model.encoding, model.dtype, tensor)
    if model.member_count == 1:
        return _add_layers(graph, model.net, model.theta, tensor, "")
    logits = [
        _add_layers(graph, model.net, theta, tensor, f"member{member}_")
        for member, theta in enumerate(model.theta, 1)
    ]
    return graph.add_node("Div", graph.add_node("Sum", *logits), graph.add_scalar(len(logits)))


def _add_encoding(graph: OnnxGraph, encoding: Encoding, dtype: np.dtype[Any], tensor: str) -> str:
    columns = graph.add_constant(encoding.columns.astype(np.int64), "encoding_columns")
    tensor = graph.add_node("Gather", tensor, columns, axis=1)
    # The bounds of ONNX's Clip are scalars.
    for operator, name in (("Sub", "offset"), ("Mul", "factor"), ("Max", "low"), ("Min", "high")):
        operand = graph.add_constant(getattr(encoding, name).astype(dtype), f"encoding_{name}")
        tensor = graph.add_node(operator, tensor, operand)
    return tensor


def _add_layers(graph: OnnxGraph, net: Network, theta: Array, tensor: str, prefix: str) -> str:
    """Add one member, whose constants' names start with `prefix`, and return its last z."""
    for layer, Theta in enumerate(net.reshape(theta), 1):
        if layer > 1:
            tensor = ACTIVATION_TABLE[net.activation[layer - 2]].add_to_graph(graph, tensor)
        weights = graph.add_constant(Theta[:, 1:].T, f"{prefix}weights{layer}")
        biases = graph.add_constant(Theta[:, 0], f"{prefix}biases{layer}")
        tensor = graph.add_node("Gemm", tensor, weights, biases)
    return tensor


def _add_output_function(graph: OnnxGraph, model: ModelRecord, z: str) -> str:
    operator = model.net._loss_record.output_function.onnx_operator
    return z if operator is None else graph.add_node(operator, z)


def _add_regression_outputs(graph: OnnxGraph, model: ModelRecord, z: str) -> None:
    h, dtype = _add_output_function(graph, model, z), model.dtype
    if model.y_mean is not None and model.y_scale is not None:
        dtype = FLOAT64
        h = graph.add_cast(h, dtype)
        h = graph.add_node("Mul", h, graph.add_constant(model.y_scale, "y_scale"))
        h = graph.add_node("Add", h, graph.add_constant(model.y_mean, "y_mean"))
    graph.add_output("values", h, dtype, [model.net.sizes[-1]], "In the target's own units.")


def _add_classification_outputs(
    graph: OnnxGraph, model: ModelRecord, classes: Array, z: str
) -> None:
    node, class_count = graph.add_node, len(classes)
    if not model._has_output_per_class and class_count == 2:
        z = node("Concat", node("Neg", z), z, axis=1)
    # A model with a single class gives it probability 1, which is the softmax of one logit.
    is_constant = class_count == 1 and not model.multilabel
    h = node("Softmax", z) if is_constant else _add_output_function(graph, model, z)
    description = "One for each of classes in the metadata."
    graph.add_output("probabilities", h, model.dtype, [class_count], description)
    if model.multilabel:
        int64 = np.dtype(np.int64)
        mask = graph.add_cast(node("Greater", z, graph.add_scalar(0)), int64)
        graph.add_output("label", mask, int64, [class_count], "1 for each class that applies.")
        return
    if classes.dtype.kind in "biuf":
        labels = classes.astype(classes.dtype.newbyteorder("="))
    else:
        labels = np.array([encode_utf8(text) for text in format_labels(classes)], object)
    # The argmax is over z, since runtimes round small sigmoids to 0, which would tie.
    class_index = node("ArgMax", z, axis=1, keepdims=0)
    label = node("Gather", graph.add_constant(labels, "classes"), class_index)
    graph.add_output("label", label, labels.dtype, [], "The most probable class.")
