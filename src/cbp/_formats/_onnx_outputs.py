"""Conversion of an ONNX graph to a model, from its outputs of values, probabilities and labels."""

from typing import Any

import numpy as np

from cbp._formats._layer_folding import Function, count_outputs, fold_steps
from cbp._formats._onnx_nodes import Node, Operand
from cbp._formats._onnx_steps import list_steps, reject_node
from cbp._formats._onnx_tensors import get_numeric_dtype
from cbp._formats._record import ModelRecord
from cbp._util._arrays import Array

__all__ = ["convert_outputs", "defines_labels"]

_LOOKUP_OPERATORS = ("Gather", "ai.onnx.ml.ArrayFeatureExtractor")
_LABEL_OPERATORS = (*_LOOKUP_OPERATORS, "ArgMax", "Greater", "ai.onnx.ml.Binarizer")
_MAX_PADDED_CHARACTERS = 1 << 24


def convert_outputs(outputs: list[Node]) -> ModelRecord:
    """Return the model that computes `outputs`: one of values, and at most one of labels."""
    labels = [node for node in outputs if _computes_labels(_skip_conversions(node))]
    values = [node for node in outputs if node not in labels]
    if len(values) != 1 or len(labels) > 1:
        raise ValueError(
            "its graph must have one output of values or probabilities, and at most one of labels, "
            f"but its outputs are {', '.join(node.source for node in outputs):.300}"
        )
    scores, classes = _unwrap_output(values[0])
    model = _convert_scores(scores, has_labels=bool(labels))
    if labels:
        return _apply_labels(model, labels[0], scores)
    return model if classes is None else model._replace(classes=classes, multilabel=False)


def defines_labels(outputs: list[Node]) -> bool:
    """Whether the graph determines the labels of the model that `convert_outputs` returns."""
    return len(outputs) > 1 or _unwrap_output(outputs[0])[1] is not None


def _computes_labels(node: Node) -> bool:
    match node:
        case Node("Gather", [Node(), *_]):  # selects a column, whereas a lookup indexes a constant
            return False
    return node.operator in _LABEL_OPERATORS


def _unwrap_output(node: Node) -> tuple[Node, Array | None]:
    """Skip a last operator that only changes the layout, and return the labels of a ZipMap."""
    match node:
        case Node("ai.onnx.ml.ZipMap", [Node() as scores], {"classlabels_int64s": labels}):
            return scores, np.array(labels)
        case Node("ai.onnx.ml.ZipMap", [Node() as scores], {"classlabels_strings": labels}):
            return scores, _pack_strings([bytes.decode(label) for label in labels])
        # skl2onnx reshapes a regressor's values to one column, even if there are several outputs.
        case Node("Reshape", [Node() as scores, np.ndarray() as shape]):
            if shape.tolist() in ([-1], [-1, 1]):
                return scores, None
    return node, None


def _convert_scores(scores: Node, has_labels: bool) -> ModelRecord:
    match scores:
        # A binary classifier's two columns, as skl2onnx and cbp compute them.
        case Node(
            "Concat",
            [Node("Sub", [np.ndarray() as one, complement]), Node("Sigmoid") as sigmoid],
            {"axis": 1 | -1},
        ) if complement is sigmoid and one.ravel().tolist() == [1]:
            steps, concatenation = list_steps(sigmoid), scores
        case Node(
            "Sigmoid",
            [
                Node(
                    "Concat", [Node("Neg", [negated]), Node() as z], {"axis": 1 | -1}
                ) as concatenation
            ],
        ) if negated is z:
            steps = [*list_steps(z), Function(scores.source, "sigmoid")]
        case _:
            steps = list_steps(scores, allows_vector=True)
            if has_labels and scores.operator == "Softmax" and count_outputs(steps) == 1:
                # cbp's classifier of a single class
                steps[-1] = Function(scores.source, "sigmoid")
                return fold_steps(steps)._replace(classes=[0])
            return fold_steps(steps, keep_y_scaling=True)
    model = fold_steps(steps)
    if model.net.sizes[-1] != 1:
        reject_node(concatenation)
    return model


def _skip_conversions(node: Node) -> Node:
    while node.operator in ("Cast", "Reshape") and node.inputs:
        if not isinstance(operand := node.inputs[0], Node):
            break
        node = operand
    return node


def _apply_labels(model: ModelRecord, output: Node, scores: Node) -> ModelRecord:
    """Return `model` with the labels of `output`, which must be the decision for `scores`."""
    node = _skip_conversions(output)
    if model.classes is None:
        reject_node(node)
    logits = scores.inputs[0] if scores.operator in ("Sigmoid", "Softmax") else None
    if scores.operator == "Sigmoid" and _is_threshold(node, scores, logits):
        if len(model.classes) == 2 and isinstance(logits, Node) and logits.operator == "Concat":
            reject_node(node)
        return model._replace(multilabel=True, classes=None)

    classes: Array = np.arange(len(model.classes))
    match node:
        case Node(operator, [np.ndarray(ndim=1) as classes, Node() as index]) if (
            operator in _LOOKUP_OPERATORS
        ):
            node = index
    # The argmax of a single sigmoid column would always be 0.
    is_single_column = model.net.sizes[-1] == 1 and not any(
        isinstance(operand, Node) and operand.operator == "Concat" for operand in (scores, logits)
    )
    match node:
        case Node("ArgMax", [operand], {"axis": 1 | -1, **attributes}) if (
            (operand is scores or operand is logits)
            and not attributes.get("select_last_index")
            and len(classes) == len(model.classes)
            and (len(classes) == 1 or not is_single_column)
        ):
            return model._replace(classes=_cast_classes(classes, output), multilabel=False)
    reject_node(node)


def _is_threshold(node: Node, probabilities: Node, logits: Operand | None) -> bool:
    """Whether `node` is 1 where `probabilities` exceeds 0.5, and otherwise 0."""
    match node:
        case Node("Greater", [operand, np.ndarray(size=1) as bound]):
            threshold = bound.item()
        case Node("ai.onnx.ml.Binarizer", [operand], attributes):
            threshold = attributes.get("threshold", 0)
        case _:
            return False
    return bool(
        threshold == 0.5 if operand is probabilities else operand is logits and not threshold
    )


def _cast_classes(classes: Array, output: Node) -> Array:
    """Apply the casts between the lookup and `output`, none of which may change a label."""
    if classes.dtype == object:
        classes = _pack_strings(classes.tolist())
    node: Any = output
    dtypes = []
    while node.operator in ("Cast", "Reshape"):
        if node.operator == "Cast":
            dtypes.append(dtype := get_numeric_dtype(node.attributes.get("to", 0)))
            if classes.astype(object if dtype is None else dtype).tolist() != classes.tolist() or (
                dtype is None and classes.dtype.kind not in "UO"
            ):
                reject_node(node)
        node = node.inputs[0]
    return classes.astype(dtypes[0]) if dtypes and dtypes[0] is not None else classes


def _pack_strings(labels: list[str]) -> Array:
    """Return a string array, unless its padding would be too large or would drop a trailing NUL."""
    if max(map(len, labels), default=0) * len(labels) <= _MAX_PADDED_CHARACTERS:
        packed = np.array(labels)
        if packed.tolist() == labels:
            return packed
    return np.array(labels, object)
