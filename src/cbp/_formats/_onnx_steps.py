"""Conversion of the chain of ONNX nodes between the input and an output to a list of steps."""

import math
from typing import Any, NoReturn

import numpy as np

from cbp._encoding import Encoding
from cbp._formats._layer_folding import (
    Encode,
    Function,
    Linear,
    Mean,
    Scale,
    Shift,
    Step,
    count_outputs,
    expand_batch_norm,
)
from cbp._formats._onnx_activations import match_activation
from cbp._formats._onnx_nodes import INPUT, Node, Operand
from cbp._util._arrays import FLOAT32, FLOAT64, Array

__all__ = ["list_steps", "reject_node"]

# The attributes that `list_steps` interprets or can ignore, for each operator that it converts.
_ATTRIBUTES: dict[str, set[str]] = {
    **{operator: set() for operator in ("MatMul", "Add", "Sub", "Mul", "Div", "Exp")},
    "Gemm": {"alpha", "beta", "transA", "transB"},
    "BatchNormalization": {"epsilon", "momentum", "training_mode"},
    "ai.onnx.ml.Scaler": {"offset", "scale"},
    "Softmax": {"axis"},
    "Flatten": {"axis"},
    "Reshape": {"allowzero"},
    "Squeeze": {"axes"},
    "Gather": {"axis"},
}
_ELEMENTWISE_OPERATORS = ("Add", "Sub", "Mul", "Div", "Exp")


def reject_node(node: Node) -> NoReturn:
    """Raise the error for an unsupported operator, or unsupported operands or attributes."""
    settings = [
        f"{name}={value:g}"
        if isinstance(value, float)
        else f"{name}={value!r}".replace("=b'", "='")
        for name, value in node.attributes.items()
        if isinstance(value, int | float | bytes)
    ]
    message = node.source + (f" with {', '.join(settings):.200}" if settings else "")
    if sum(isinstance(operand, Node) for operand in node.inputs) > 1:
        raise ValueError(
            f"{message} is not supported: it combines computed tensors, as in a skip connection "
            "or an unknown activation"
        )
    raise ValueError(f"{message} is not supported at this position in a multilayer perceptron")


def list_steps(output: Node, *, is_member: bool = False, allows_vector: bool = False) -> list[Step]:
    """Return the steps that compute each row of `output` from that row of the graph's input.

    `output` is a matrix or, if `allows_vector`, possibly a single column without its axis.
    """
    chain: list[tuple[Node, str | None]] = []  # each node with its activation's name, in reverse
    steps: list[Step] = []
    node = output
    while node.operator != INPUT:
        if not is_member and (steps := _convert_mean(node)):
            break
        activation, operand = match_activation(node) or (None, _get_data_operand(node))
        chain.append((node, activation))
        node = operand

    shape: Any = [None, count_outputs(steps)] if steps else node.attributes["shape"]
    row_count = shape[0] if len(shape) > 1 else 1
    dimensions = shape[1:] or shape or [None]
    width = None if None in dimensions else math.prod(dimensions)
    is_flat, is_vector = len(shape) <= 2, False
    for node, activation in reversed(chain):
        if is_vector and not activation and node.operator not in _ELEMENTWISE_OPERATORS:
            reject_node(node)
        if allows_vector and is_flat and width == 1 and _drops_column_axis(node, row_count):
            is_vector = True
        elif node.operator in ("Flatten", "Reshape"):
            if len(shape) == 1 or not _preserves_rows(node, row_count, width):
                reject_node(node)
            is_flat = True
        elif not is_flat:
            raise ValueError(f"{node.source} needs a matrix, but its input has shape {shape}")
        elif activation:
            steps.append(Function(node.source, activation))
        elif node.operator == "Min":
            steps.append(encode := _convert_encoding(node, width if len(shape) > 1 else None))
            width = len(encode.encoding.columns)
        else:
            steps += (converted := _convert_node(node))
            if isinstance(layer := converted[0], Linear):
                if width not in (None, layer.weights.shape[1]):
                    raise ValueError(
                        f"{node.source} takes {layer.weights.shape[1]} inputs, but gets {width}"
                    )
                width = len(layer.weights)
    return steps


def _convert_mean(node: Node) -> list[Step]:
    """Return the steps of a Sum that is divided by a scalar, or no steps for any other node."""
    match node:
        case Node("Div", [Node("Sum") as total, np.ndarray(shape=() | (1,)) as divisor]):
            members = [
                list_steps(operand, is_member=True) if isinstance(operand, Node) else []
                for operand in total.inputs
            ]
            if not members or not all(map(count_outputs, members)) or divisor.dtype.kind != "f":
                reject_node(total)
            factor = len(members) / _convert_to_row(divisor)
            mean = Mean(total.source, members)
            return [mean] if factor == 1 else [mean, Scale(node.source, factor)]
    return []


def _split_encoding(output: Node) -> tuple[Node, Node, list[Array]]:
    """Return the input, the Gather and the constants of the encoding that ends at `output`."""
    node, constants = output, []
    for operator in ("Min", "Max", "Mul", "Sub", "Gather"):
        match node.inputs:
            case [Node() as operand, np.ndarray() as constant] if node.operator == operator:
                constants.append(constant)
                gather, node = node, operand
            case _:
                raise ValueError(
                    f"{output.source} is supported only in an encoding, which is Gather, Sub, Mul, "
                    f"Max and Min with constants, but {node.source} is not such a {operator}"
                )
    return node, gather, constants[::-1]


def _convert_encoding(output: Node, input_count: int | None) -> Encode:
    _, gather, (columns, *parameters) = _split_encoding(output)
    if input_count is None or gather.attributes.get("axis") not in (1, -1):
        reject_node(gather)
    try:
        encoding = Encoding(input_count, columns, *map(_convert_to_row, parameters))
    except ValueError as error:
        raise ValueError(
            f"the encoding from {gather.source} to {output.source} is not supported: {error}"
        ) from None
    return Encode(f"the encoding at {gather.source}", encoding)


def _get_data_operand(node: Node) -> Node:
    """Return the operand that depends on the graph's input, if the operator is supported."""
    if node.operator == "Min":
        return _split_encoding(node)[0]
    operands = node.inputs[:1] if node.operator == "Reshape" else node.inputs
    computed = [operand for operand in operands if isinstance(operand, Node)]
    attributes = _ATTRIBUTES.get(node.operator)
    if attributes is None or len(computed) != 1 or not node.attributes.keys() <= attributes:
        reject_node(node)
    return computed[0]


def _preserves_rows(node: Node, row_count: int | None, width: int | None) -> bool:
    """Whether a Flatten or Reshape has one output row per example. None is an unknown size."""
    match node.operator, node.inputs[1:]:
        case "Flatten", []:
            return bool(node.attributes.get("axis", 1) == 1)
        case "Reshape", [np.ndarray(shape=(2,)) as shape]:
            rows, columns = shape.tolist()
            return bool(columns == width or (columns == -1 and rows in (0, row_count)))
        case "Reshape", [Node("Concat", [rows, np.ndarray(shape=(1,)) as columns])]:
            return columns.item() in (width, -1) and _is_row_count(rows)
    return False


def _drops_column_axis(node: Node, row_count: int | None) -> bool:
    """Whether `node` converts a matrix with one column to a vector."""
    match node.operator, node.inputs[1:]:
        case "Squeeze", []:
            return node.attributes.get("axes", [1]) in ([1], [-1])
        case "Squeeze", [np.ndarray() as axes]:
            return axes.tolist() in ([1], [-1])
        case "Gather", [np.ndarray(shape=()) as index]:
            return node.attributes.get("axis") in (1, -1) and index.item() in (0, -1)
        case "Reshape", [np.ndarray() as shape]:
            return shape.tolist() in ([-1], [row_count])
        # PyTorch's TorchScript exporter writes flatten() as a reshape to shape[0:0] + [-1].
        case "Reshape", [
            Node("Concat", [Node("Slice", [Node("Shape"), *bounds]), np.ndarray() as size])
        ] if bounds:
            return size.tolist() == [-1] and all(
                isinstance(bound, np.ndarray) and bound.tolist() == [0] for bound in bounds
            )
    return False


def _is_row_count(operand: Operand) -> bool:
    """Whether `operand` is the first dimension of the graph's input."""
    while isinstance(operand, Node) and operand.operator in ("Reshape", "Squeeze", "Unsqueeze"):
        operand = operand.inputs[0] if operand.inputs else np.zeros(())
    match operand:
        case Node("Shape", [Node(operator)], attributes):
            return operator == INPUT and {"start": 0} | attributes == {"start": 0, "end": 1}
        case Node("Gather", [Node("Shape", [Node(operator)], attributes), np.ndarray() as index]):
            return operator == INPUT and not attributes.get("start") and index.tolist() in (0, [0])
    return False


def _convert_node(node: Node) -> list[Step]:
    source, get_attribute = node.source, node.attributes.get
    if node.operator in ("Squeeze", "Gather") or not isinstance(node.inputs[0], Node):
        reject_node(node)
    constants = [operand for operand in node.inputs if not isinstance(operand, Node)]
    for constant in constants:
        if constant.dtype not in (FLOAT32, FLOAT64):
            raise ValueError(f"{source} has {constant.dtype} parameters, not float32 or float64")
    match node.operator, constants:
        case "MatMul", [weights] if weights.ndim == 2:
            return [Linear(source, weights.T)]
        case "Gemm", [weights, *biases] if weights.ndim == 2 and not get_attribute("transA"):
            steps: list[Step] = [Linear(source, weights if get_attribute("transB") else weights.T)]
            if (alpha := float(get_attribute("alpha", 1))) != 1:
                steps.append(Scale(source, np.array(alpha)))
            beta = float(get_attribute("beta", 1))
            return steps + [Shift(source, beta * _convert_to_row(bias)) for bias in biases]
        case "Add", [values]:
            return [Shift(source, _convert_to_row(values))]
        case "Sub", [values]:
            return [Shift(source, -_convert_to_row(values))]
        case "Mul", [values]:
            return [Scale(source, _convert_to_row(values))]
        case "Div", [values]:
            return [Scale(source, 1 / _convert_to_row(values))]
        case "ai.onnx.ml.Scaler", []:
            offset, scale = (
                np.array(get_attribute("offset", 0)),
                np.array(get_attribute("scale", 1)),
            )
            return [Shift(source, -_convert_to_row(offset)), Scale(source, _convert_to_row(scale))]
        case "BatchNormalization", [gain, bias, mean, variance] if not get_attribute(
            "training_mode"
        ):
            epsilon = float(get_attribute("epsilon", 1e-5))
            return expand_batch_norm(source, mean, variance, epsilon, gain, bias)
        case "Softmax", [] if get_attribute("axis", -1) in (1, -1):
            return [Function(source, "softmax")]
        case "Exp", []:
            return [Function(source, "exp")]
    reject_node(node)


def _convert_to_row(values: Array) -> Array:
    """Return `values` in float64, without the leading axes of length 1 that broadcast over rows."""
    if values.ndim == 2 and len(values) == 1:
        values = values[0]
    return (values.reshape(()) if values.shape == (1,) else values).astype(np.float64)
