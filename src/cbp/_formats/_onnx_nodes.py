"""An ONNX graph as linked nodes, with constants evaluated and identity operators removed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cbp._formats._onnx_tensors import get_numeric_dtype, read_tensor
from cbp._util._arrays import FLOAT32, FLOAT64, Array
from cbp._util._extras import import_extra

__all__ = ["INPUT", "Node", "Operand", "link_graph", "make_node"]

INPUT = "graph input"  # the operator of the node that stands for the graph's input


@dataclass(eq=False, repr=False)
class Node:
    """A tensor that depends on the graph's input. `depth` is its longest path from that input."""

    operator: str
    inputs: list[Operand] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    depth: int = 1

    @property
    def source(self) -> str:
        """The node's description in error messages."""
        return f"operator {self.operator:.60} ({self.name!r:.60})"


type Operand = Node | Array


def make_node(operator: str, *inputs: Operand) -> Node:
    """Return a node. A commutative operator gets its deepest operand first and constants last."""
    operands = list(inputs)
    if operator in ("Add", "Mul", "Max", "Min"):
        operands.sort(key=_get_depth, reverse=True)
    return Node(operator, operands, depth=1 + max(map(_get_depth, operands), default=0))


def link_graph(graph: Any, directory: Path | None) -> list[Node]:
    """Return the outputs of a `GraphProto`. The `INPUT` node's attribute `shape` is declared."""
    tensors: dict[str, Operand] = {
        tensor.name: read_tensor(tensor, directory) for tensor in graph.initializer
    }
    inputs = [value for value in graph.input if value.name not in tensors]
    if len(inputs) != 1:
        raise ValueError(f"its graph must have one input, but has {len(inputs)}")
    shape = [dim.dim_value or None for dim in inputs[0].type.tensor_type.shape.dim]
    tensors[inputs[0].name] = Node(INPUT, attributes={"shape": shape}, name=inputs[0].name)

    def get_tensor(name: str) -> Operand:
        if name not in tensors:
            raise ValueError(f"its graph uses the tensor {name!r:.60}, which is not defined")
        return tensors[name]

    for proto in graph.node:
        domain = "" if proto.domain in ("", "ai.onnx") else f"{proto.domain}."
        # An empty name is an omitted optional input.
        operands = [get_tensor(name) if name else np.zeros(()) for name in proto.input]
        node = make_node(f"{domain}{proto.op_type}", *operands)
        node.name = proto.name or "".join(proto.output[:1])
        node.attributes = {item.name: _read_attribute(item, directory) for item in proto.attribute}
        for index, name in enumerate(proto.output):
            if name in tensors:
                raise ValueError(f"its graph defines the tensor {name!r:.60} twice")
            if name and index:
                tensors[name] = Node(f"{node.operator} output {index}", name=name)
            elif name:
                tensors[name] = _simplify_node(node)
    outputs = [get_tensor(value.name) for value in graph.output]
    nodes = [output for output in outputs if isinstance(output, Node)]
    if not nodes or len(nodes) < len(outputs):
        raise ValueError("its graph has no output, or a constant one")
    return nodes


def _get_depth(operand: Operand) -> int:
    return operand.depth if isinstance(operand, Node) else 0


def _read_attribute(attribute: Any, directory: Path | None) -> Any:
    if attribute.type == attribute.TENSOR:
        return read_tensor(attribute.t, directory)
    return import_extra("onnx", "onnx").helper.get_attribute_value(attribute)


def _simplify_node(node: Node) -> Operand:
    """Return the node's constant value, its operand if it is the identity, or else the node."""
    match node.operator, node.inputs, node.attributes:
        case "Constant", [], {"value": np.ndarray() as value}:
            return value
        case "Constant", [], {"value_float": value} | {"value_floats": value}:
            return np.array(value, np.float32)
        case "Constant", [], {"value_int": value} | {"value_ints": value}:
            return np.array(value, np.int64)
        case ("Identity", [operand], _) | ("Dropout", [operand] | [operand, _], _):
            return operand
        case "Dropout", [operand, _, np.ndarray() as is_training], _ if not is_training.any():
            return operand
        case "Transpose", [np.ndarray() as value], attributes:
            return value.transpose(attributes.get("perm"))
        case "Cast", [operand], {"to": int(data_type)}:
            dtype = get_numeric_dtype(data_type)
            if dtype is not None and dtype in (FLOAT32, FLOAT64):
                return operand if isinstance(operand, Node) else operand.astype(dtype)
    return node
