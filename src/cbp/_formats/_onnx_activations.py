"""Recognition of the ONNX subgraphs that compute an activation."""

import functools
import math
from typing import Any

import numpy as np

from cbp._formats._onnx_graph import OnnxGraph
from cbp._formats._onnx_nodes import INPUT, Node, Operand, link_graph, make_node
from cbp._functions import ACTIVATION_TABLE
from cbp._util._arrays import FLOAT32, FLOAT64
from cbp._util._extras import import_extra

__all__ = ["match_activation"]

# The only supported value of each attribute, which is also ONNX's default.
_DEFAULT_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "LeakyRelu": {"alpha": float(np.float32(0.01))},
    "Elu": {"alpha": 1.0},
    "Swish": {"alpha": 1.0},
    "Gelu": {"approximate": b"none"},
}


def match_activation(node: Node) -> tuple[str, Node] | None:
    """Return the name of the activation whose output is `node`, and the activation's input."""
    for name, pattern in _build_patterns():
        bindings: dict[Node, Node] = {}
        if _match_pattern(pattern, node, bindings):
            return name, next(value for key, value in bindings.items() if key.operator == INPUT)
    return None


@functools.cache
def _build_patterns() -> list[tuple[str, Node]]:
    """Return the subgraphs that cbp and PyTorch export, with the deepest first."""
    z, node = Node(INPUT), make_node
    half = np.array(0.5)
    doubled_cdf = node("Add", node("Erf", node("Div", z, np.array(math.sqrt(2)))), np.array(1.0))
    patterns = [
        ("gelu", node("Gelu", z)),
        ("gelu", node("Mul", node("Mul", z, doubled_cdf), half)),
        ("gelu", node("Mul", node("Mul", half, doubled_cdf), z)),
        ("gelu", node("Mul", node("Mul", half, z), doubled_cdf)),
        ("silu", node("Swish", z)),
        ("softplus", node("Where", node("Greater", z, np.array(20.0)), z, node("Softplus", z))),
    ]
    for name, activation in ACTIVATION_TABLE.items():
        for dtype in (FLOAT32, FLOAT64):
            graph = OnnxGraph(dtype)
            output = activation.add_to_graph(graph, graph.add_input("z", dtype, [], ""))
            graph.add_output("a", output, dtype, [], "")
            proto = import_extra("onnx", "onnx").ModelProto.FromString(graph.serialize({}))
            (pattern,) = link_graph(proto.graph, None)
            if pattern.operator != INPUT:
                patterns.append((name, pattern))
    return sorted(patterns, key=lambda entry: -entry[1].depth)


def _match_pattern(pattern: Operand, operand: Operand, bindings: dict[Node, Node]) -> bool:
    """Compare two subgraphs, and record in `bindings` the node that each pattern node matches."""
    if not isinstance(pattern, Node):
        # PyTorch rounds some constants to float32 even in a float64 graph.
        return (
            not isinstance(operand, Node)
            and operand.shape in ((), (1,))
            and operand.dtype.kind == "f"
            and math.isclose(operand.item(), pattern.item(), rel_tol=1e-7, abs_tol=1e-13)
        )
    if not isinstance(operand, Node):
        return False
    if pattern in bindings:
        return bindings[pattern] is operand
    bindings[pattern] = operand
    if pattern.operator == INPUT:
        return True
    if operand.operator != pattern.operator or len(operand.inputs) != len(pattern.inputs):
        return False
    defaults = _DEFAULT_ATTRIBUTES.get(operand.operator, {})
    return all(
        name in defaults and np.array_equal(value, defaults[name])
        for name, value in operand.attributes.items()
    ) and all(
        _match_pattern(*pair, bindings) for pair in zip(pattern.inputs, operand.inputs, strict=True)
    )
