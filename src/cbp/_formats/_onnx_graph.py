"""A builder of ONNX graphs, which implements `cbp._functions.GraphBuilder`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cbp._core import VERSION
from cbp._util._arrays import FLOAT32
from cbp._util._extras import import_extra

__all__ = ["OnnxGraph"]

# Old enough for any runtime in use. By default onnx would write its newest versions.
_OPSET, _IR_VERSION = 17, 8
# erf(x) rounds to 1 in float64 above _ERF_MAX_ARGUMENT. Below it, erfcx(x) is within rounding error
# of a polynomial of this degree in t = (x - _ERF_PIVOT) / (x + _ERF_PIVOT).
_ERF_MAX_ARGUMENT, _ERF_PIVOT, _ERF_DEGREE = 6.0, 3.0, 18


class OnnxGraph:
    """A graph whose layers compute in `dtype`. Tensors are identified by their names."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._dtype = dtype
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    @property
    def is_float32(self) -> bool:
        return self._dtype == FLOAT32

    def add_constant(self, values: ArrayLike, name: str = "") -> str:
        name = name or f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(values), name))
        return name

    def add_scalar(self, value: float) -> str:
        return self.add_constant(np.array(value, self._dtype))

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_cast(self, tensor: str, dtype: np.dtype[Any]) -> str:
        return self.add_node("Cast", tensor, to=self._onnx.helper.np_dtype_to_tensor_dtype(dtype))

    def add_erf(self, x: str) -> str:
        """In float64, expand to sign(x) (1 - exp(-x^2) erfcx(|x|)), with an error below 1e-14."""
        node, scalar = self.add_node, self.add_scalar
        if self.is_float32:
            return node("Erf", x)
        magnitude = node("Min", node("Abs", x), scalar(_ERF_MAX_ARGUMENT))
        pivot = scalar(_ERF_PIVOT)
        t = node("Div", node("Sub", magnitude, pivot), node("Add", magnitude, pivot))
        leading, *remaining = map(scalar, _fit_erfcx_polynomial()[::-1])
        erfcx = leading
        for coefficient in remaining:
            erfcx = node("Add", node("Mul", erfcx, t), coefficient)
        erfc = node("Mul", node("Exp", node("Neg", node("Mul", magnitude, magnitude))), erfcx)
        return node("Mul", node("Sign", x), node("Sub", scalar(1), erfc))

    def add_input(
        self, name: str, dtype: np.dtype[Any], row_shape: list[int], description: str
    ) -> str:
        self._inputs.append(self._declare_tensor(name, dtype, row_shape, description))
        return name

    def add_output(
        self, name: str, tensor: str, dtype: np.dtype[Any], row_shape: list[int], description: str
    ) -> None:
        self._nodes.append(self._onnx.helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(self._declare_tensor(name, dtype, row_shape, description))

    def serialize(self, metadata: dict[str, str]) -> bytes:
        helper = self._onnx.helper
        model = helper.make_model(
            helper.make_graph(self._nodes, "cbp", self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="cbp",
            producer_version=VERSION,
        )
        helper.set_model_props(model, metadata)
        content: bytes = model.SerializeToString()
        return content

    def _declare_tensor(
        self, name: str, dtype: np.dtype[Any], row_shape: list[int], description: str
    ) -> Any:
        helper = self._onnx.helper
        element_type = helper.np_dtype_to_tensor_dtype(dtype)
        return helper.make_tensor_value_info(name, element_type, ["rows", *row_shape], description)


def _fit_erfcx_polynomial() -> list[float]:
    """Return the coefficients in t, lowest degree first, by Chebyshev interpolation."""
    from scipy.special import erfcx

    max_t = (_ERF_MAX_ARGUMENT - _ERF_PIVOT) / (_ERF_MAX_ARGUMENT + _ERF_PIVOT)
    series = np.polynomial.Chebyshev.interpolate(
        lambda t: erfcx(_ERF_PIVOT * (1 + t) / (1 - t)), _ERF_DEGREE, domain=(-1, max_t)
    )
    return [float(value) for value in series.convert(kind=np.polynomial.Polynomial).coef]
