"""Reading a multilayer perceptron from an ONNX file."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cbp._formats._model_file import decode_model, get_scaling_arrays, get_version_3_arrays
from cbp._formats._onnx_nodes import link_graph
from cbp._formats._onnx_outputs import convert_outputs, defines_labels
from cbp._formats._record import ModelRecord
from cbp._network import Network
from cbp._util._extras import import_extra
from cbp._util._text import encode_utf8, format_labels

__all__ = ["HEADER_KEY", "has_signature", "read_onnx"]

HEADER_KEY = "cbp_header"  # the metadata entry that holds the model file's JSON header
_LABEL_KEYS = ("classes", "multilabel")  # of the header
# The field ir_version, and then the tag of a field from producer_name to graph.
_SIGNATURE = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]")


def has_signature(first_bytes: bytes) -> bool:
    return _SIGNATURE.match(first_bytes) is not None


@np.errstate(all="ignore")  # parameters that are not finite are rejected by name
def read_onnx(file: BinaryIO) -> ModelRecord:
    onnx = import_extra("onnx", "onnx")
    try:
        # Unlike onnx.load, this opens no external data.
        proto = onnx.ModelProto.FromString(file.read())
    except import_extra("google.protobuf.message", "onnx").DecodeError:
        raise ValueError("it is truncated or corrupt, or is not an ONNX file") from None
    # A file that is truncated between two fields still parses.
    imported = {opset.domain or "ai.onnx" for opset in proto.opset_import}
    used = {node.domain or "ai.onnx" for node in proto.graph.node}
    if not proto.HasField("graph") or not used <= imported:
        raise ValueError("it is truncated or corrupt: it lacks an ONNX graph or an opset")
    path = getattr(file, "name", None)
    outputs = link_graph(proto.graph, Path(path).parent if path else None)
    model = convert_outputs(outputs)
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    if HEADER_KEY in metadata:
        header = _decode_entry(metadata, HEADER_KEY, dict)
        try:
            return _apply_header(model, header, defines_labels(outputs))
        except (TypeError, ValueError) as error:
            raise ValueError(f"its metadata entry {HEADER_KEY} is not usable: {error}") from None
    if proto.producer_name != "cbp":
        return model
    changes = {}
    for key, argument in (("feature_names", "feature_names"), ("target_names", "target_name")):
        if key in metadata:
            names = _decode_entry(metadata, key, list)
            changes[argument] = names[0] if key == "target_names" and len(names) == 1 else names
    return model._replace(**changes)


def _decode_entry(metadata: dict[str, str], key: str, expected_type: type) -> Any:
    try:
        value = json.loads(metadata[key])
    except ValueError, RecursionError:
        value = None
    if not isinstance(value, expected_type):
        raise ValueError(f"its metadata entry {key} is corrupt")
    return value


def _apply_header(model: ModelRecord, header: dict[str, Any], has_labels: bool) -> ModelRecord:
    """Add what a graph cannot express: the loss, the labels' type, the names and the schema.

    The graph may have been edited since the export, so it overrides the header.
    """
    net, exported_net = model.net, Network(**header.get("network", {}))
    if _describe_outputs(net) == _describe_outputs(exported_net):
        net = dataclasses.replace(exported_net, sizes=net.sizes, activation=net.activation)
    else:
        header = {key: value for key, value in header.items() if key not in _LABEL_KEYS}
        has_labels = True
    described = decode_model(
        header | {"network": dataclasses.asdict(net), "dtype": model.dtype.name},
        {"theta": model.theta, **get_scaling_arrays(model), **get_version_3_arrays(model)},
    )
    has_same_labels = described.multilabel == model.multilabel and (
        model.multilabel or _encode_classes(described) == _encode_classes(model)
    )
    if has_labels and not has_same_labels:
        return described._replace(classes=model.classes, multilabel=model.multilabel)
    return described


def _describe_outputs(net: Network) -> tuple[object, ...]:
    return net.sizes[-1], net._loss_record.output_function


def _encode_classes(model: ModelRecord) -> list[bytes] | None:
    return None if model.classes is None else list(map(encode_utf8, format_labels(model.classes)))
