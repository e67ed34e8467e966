"""The constants and passes of standalone code: a row's logits, and their Jacobian.

The code is in the notation of the C core's templates, and calls the functions of `row_kernels.h`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cbp._encoding import TABLE_ROW_NAMES
from cbp._formats._c._literals import format_array, format_numbers
from cbp._formats._record import ModelRecord
from cbp._functions import ACTIVATION_TABLE
from cbp._util._arrays import Array, require_finite

__all__ = ["StandaloneNetwork", "pad_count"]

_MAX_VECTOR_BYTES = 32
_MAX_ROW_PADDING = 1 / 8  # aligned rows load faster, but small networks must stay small
# A last layer with at most this many units, and a vector of inputs for each, uses dot products.
_MAX_TRANSPOSED_UNITS = 2

# Adding 0 times z turns an overflow into NaN, which no later layer hides.
_ACTIVATION = """
CBP_SPECIALIZED void K(apply_{name})(real *values, cbp_int count, real *derivatives)
{{
    for (cbp_int i = 0; i < count; i += LANES) {{
        const vec z = K(load)(values + i);
        {formulas}
        K(store)(values + i, a + z * 0);
        if (derivatives) K(store)(derivatives + i, derivative);
    }}
}}
"""
_FROM_OUTPUT = (
    "const vec a = K({name}_forward)(z), derivative = K({name}_backward)(K(splat)(1), a);"
)
_STORED = "vec derivative;\n        const vec a = K({name}_forward)(z, &derivative);"

_CENTER = """
    for (cbp_int j = 0; j < {input_count}; j++) inputs[j] = x[j] - K(x_mean)[j];"""

# The scaling is in double, as in Python, so that the same x falls on the same side of a bin's edge.
_ENCODE = """
    real scaled[{input_count}];
    for (cbp_int j = 0; j < {input_count}; j++) {{
        scaled[j] = {scaled_input};
        flag += scaled[j] * 0;
    }}
    for (cbp_int j = 0; j < {width}; j++) {{
        const real factor = K(factor)[j], low = K(low)[j], high = K(high)[j];
        const real value = (scaled[K(columns)[j]] - K(offset)[j]) * factor;
        const real bounded = value < low ? low : value;
        inputs[j] = bounded > high ? high : bounded;
        if (jacobian) {{
            const int is_inside = factor > 0 ? low <= value && value < high
                                             : low < value && value <= high;
            slopes[j] = is_inside ? {slope} : 0;
        }}
    }}"""

_LOGITS = """
/* Computes the last layer's z. A `jacobian` that is not NULL receives its derivatives by x. */
CBP_SPECIALIZED void K(compute_logits)(const real *x, real *z, real *jacobian)
{{
    real {buffers};
    real flag = 0; /* NaN if an input is not finite */{load_inputs}
    for (cbp_int k = 0; k < {unit_count}; k++) z[k] = flag;
    if (jacobian) memset(jacobian, 0, sizeof(real) * {unit_count} * {input_count});
    for (cbp_int member = 0; member < {member_count}; member++) {{
        const real *weights = K(weights) + member * {member_size};
        {forward}
        for (cbp_int k = 0; k < {unit_count}; k++)
            z[k] += {logit};
        for (cbp_int k = 0; jacobian && k < {unit_count}; k++) {{
            {backward}
        }}
    }}{average}
}}
"""


def pad_count(count: int, dtype: np.dtype[np.floating]) -> int:
    """Round `count` reals up to whole vectors of any instruction set."""
    return count + -count % (_MAX_VECTOR_BYTES // dtype.itemsize)


class _Layer(NamedTuple):
    input_count: int
    unit_count: int
    is_transposed: bool
    stride: int
    offset: int  # in a member's weights
    derivative_offset: int  # of a hidden layer, in the buffer of derivatives


class StandaloneNetwork:
    """Generates `K(compute_logits)` and its constants. Its Jacobian is a sum over the members."""

    def __init__(self, model: ModelRecord) -> None:
        self._model = model
        self._matrices = _fold_scaling(model)
        self._layers: list[_Layer] = []
        offset = derivative_offset = 0
        for index in range(len(self._matrices)):
            input_count, unit_count = model.net.sizes[index : index + 2]
            padded_count = pad_count(unit_count, model.dtype)
            is_transposed = (
                0 < index == len(model.net.activation)
                and unit_count <= _MAX_TRANSPOSED_UNITS
                and input_count >= unit_count * pad_count(1, model.dtype)
            )
            if is_transposed:
                row_count, stride = unit_count, pad_count(input_count, model.dtype)
            else:
                is_padded = padded_count <= unit_count * (1 + _MAX_ROW_PADDING)
                row_count, stride = input_count, padded_count if is_padded else unit_count
            self._layers.append(
                _Layer(input_count, unit_count, is_transposed, stride, offset, derivative_offset)
            )
            offset += pad_count(row_count * stride + padded_count, model.dtype)
            derivative_offset += padded_count
        self._member_size = offset

    def count_stack_values(self) -> int:
        """Return the number of reals in the buffers of `K(compute_logits)`."""
        scaled_count = 0 if self._model.encoding is None else self._model.input_count
        return scaled_count + sum(self._list_buffers().values())

    def generate_constants(self) -> Iterator[str]:
        model = self._model
        if (encoding := model.encoding) is not None:
            if model._scaling is not None:
                yield format_numbers("double K(x_mean)", model._scaling[0])
                yield format_numbers("double K(x_factor)", model._scaling[1])
            yield format_array("int32_t K(columns)", map(str, encoding.columns))
            for name, values in zip(TABLE_ROW_NAMES, encoding._table, strict=True):
                yield format_numbers(f"real K({name})", values.astype(model.dtype))
        elif model.x_mean is not None:
            yield format_numbers("real K(x_mean)", model.x_mean.astype(model.dtype))
        yield format_numbers("CBP_ALIGNED real K(weights)", self._pack_weights().ravel())

    def generate_functions(self) -> Iterator[str]:
        model = self._model
        for name in dict.fromkeys(model.net.activation):
            formulas = _STORED if ACTIVATION_TABLE[name].derivative_needs_z else _FROM_OUTPUT
            yield _ACTIVATION.format(name=name, formulas=formulas.format(name=name))
        average = (
            f"for (cbp_int k = 0; k < {model.net.sizes[-1]}; k++) z[k] /= {model.member_count};"
        )
        yield _LOGITS.format(
            buffers=", ".join(f"{name}[{size}]" for name, size in self._list_buffers().items()),
            load_inputs=self._format_input_loading(),
            input_count=model.input_count,
            unit_count=model.net.sizes[-1],
            member_count=model.member_count,
            member_size=self._member_size,
            forward="\n        ".join(self._generate_forward_pass()),
            logit=self._format_logit(),
            backward="\n            ".join(self._generate_backward_pass()),
            average=f"\n    {average}" if model.member_count > 1 else "",
        )

    def _pack_weights(self) -> Array:
        """Return one row per member, in the layout of `row_kernels.h`."""
        packed = np.zeros((self._model.member_count, self._member_size), self._model.dtype)
        for layer, matrices in zip(self._layers, self._matrices, strict=True):
            for weights, matrix in zip(packed, matrices, strict=True):
                rows = matrix[1:].T if layer.is_transposed else matrix
                end = layer.offset + len(rows) * layer.stride
                weights[layer.offset : end].reshape(-1, layer.stride)[:, : rows.shape[1]] = rows
                if layer.is_transposed:
                    weights[end : end + layer.unit_count] = matrix[0]
        return packed

    def _list_buffers(self) -> dict[str, int]:
        """Return the size of each local array. Layers alternate between `even` and `odd`."""
        model, layers = self._model, self._layers
        sizes = {
            "inputs": layers[0].input_count * self._converts_inputs,
            "slopes": layers[0].input_count * (model.encoding is not None),
            "derivatives": layers[-1].derivative_offset,
        }
        for index, layer in enumerate(layers):
            name, size = _get_buffer_name(index), pad_count(layer.unit_count, model.dtype)
            sizes[name] = max(sizes.get(name, 0), 0 if layer.is_transposed else size)
        return {name: size for name, size in sizes.items() if size}

    @property
    def _converts_inputs(self) -> bool:
        return self._model.encoding is not None or self._model.x_mean is not None

    def _format_input_loading(self) -> str:
        model = self._model
        is_scaled = model.x_mean is not None
        if model.encoding is None:
            return _CENTER.format(input_count=model.input_count) if is_scaled else ""
        scaled_input = "(real)(((double)x[j] - K(x_mean)[j]) * K(x_factor)[j])"
        return _ENCODE.format(
            input_count=model.input_count,
            width=model.net.sizes[0],
            scaled_input=scaled_input if is_scaled else "x[j]",
            slope="factor * (real)K(x_factor)[K(columns)[j]]" if is_scaled else "factor",
        )

    def _generate_forward_pass(self) -> Iterator[str]:
        source = "inputs" if self._converts_inputs else "x"
        for index, layer in enumerate(self._layers):
            if layer.is_transposed:
                break
            result = _get_buffer_name(index)
            yield (
                f"K(multiply_layer)(weights + {layer.offset}, {layer.stride}, {source}, "
                f"{layer.input_count}, {layer.unit_count}, {result});"
            )
            if index < len(self._layers) - 1:
                yield (
                    f"K(apply_{self._model.net.activation[index]})({result}, {layer.unit_count}, "
                    f"jacobian ? derivatives + {layer.derivative_offset} : NULL);"
                )
            source = result

    def _format_logit(self) -> str:
        """Return the expression of a member's logit k, after the forward pass."""
        index, layer = len(self._layers) - 1, self._layers[-1]
        if not layer.is_transposed:
            return f"{_get_buffer_name(index)}[k]"
        return (
            f"weights[{layer.offset + layer.unit_count * layer.stride} + k] + K(multiply_row)("
            f"weights + {layer.offset} + k * {layer.stride}, {_get_buffer_name(index - 1)}, "
            f"{layer.input_count})"
        )

    def _generate_backward_pass(self) -> Iterator[str]:
        """Yield the statements that add the derivatives of logit k to `jacobian`."""
        layers = self._layers
        for index in range(len(layers) - 1, 0, -1):
            layer, result = layers[index], _get_buffer_name(index - 1)
            derivatives = f"derivatives + {layers[index - 1].derivative_offset}"
            if index == len(layers) - 1:
                start_and_stride = (
                    f"{layer.offset} + k * {layer.stride}, 1"
                    if layer.is_transposed
                    else f"{layer.offset + layer.stride} + k, {layer.stride}"
                )
                yield (
                    f"K(start_backward_pass)(weights + {start_and_stride}, {derivatives}, "
                    f"{layer.input_count}, {result});"
                )
            else:
                yield (
                    f"K(backpropagate_layer)(weights + {layer.offset}, {layer.stride}, "
                    f"{_get_buffer_name(index)}, {derivatives}, {layer.input_count}, "
                    f"{layer.unit_count}, {result});"
                )
        first, input_count = layers[0], self._model.input_count
        row = f"weights + (1 + j) * {first.stride}"
        term = (
            f"K(multiply_row)({row}, {_get_buffer_name(0)}, {first.unit_count})"
            if len(layers) > 1
            else f"({row})[k]"
        )
        yield f"for (cbp_int j = 0; j < {first.input_count}; j++)"
        if self._model.encoding is None:
            yield f"    jacobian[k * {input_count} + j] += {term};"
        else:  # most bins are saturated
            yield "    if (slopes[j] != 0)"
            yield f"        jacobian[k * {input_count} + K(columns)[j]] += slopes[j] * {term};"


def _fold_scaling(model: ModelRecord) -> list[Array]:
    """Return each layer's float64 weights, with shape (members, 1 + inputs, units).

    Without an encoding, the first layer's take the centered inputs instead of the scaled ones.
    """
    members = [model.net.reshape(theta) for theta in model._member_thetas]
    matrices = [np.array(layer, np.float64).mT for layer in zip(*members, strict=True)]
    if model.encoding is None and model._scaling is not None and model.x_scale is not None:
        mean, factor = model._scaling
        require_finite(mean, "x_mean", model.dtype)
        require_finite(model.x_scale, "x_scale", model.dtype)
        with np.errstate(all="ignore"):  # checked below
            matrices[0][:, 1:] *= factor[:, None]
            # The biases take the rounding error of x_mean, so no double is needed.
            matrices[0][:, 0] += (mean.astype(model.dtype) - mean) @ matrices[0][:, 1:]
        require_finite(matrices[0], "theta / x_scale", model.dtype)
    return matrices


def _get_buffer_name(layer_index: int) -> str:
    return "odd" if layer_index % 2 else "even"
