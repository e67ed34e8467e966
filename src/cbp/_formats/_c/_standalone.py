"""A model as one C99 file that predicts a row without cbp.h, a heap or a workspace.

The templates are in the notation of the C core's, and {p} is the prefix of the public identifiers.
"""

from collections.abc import Iterator

import numpy as np

from cbp._core import VERSION
from cbp._formats._c._description import (
    describe_inputs,
    describe_outputs,
    format_paragraphs,
    generate_name_arrays,
)
from cbp._formats._c._library_source import collect_definitions, rename_identifiers
from cbp._formats._c._literals import format_include_guard, format_numbers, get_c_type
from cbp._formats._c._standalone_network import StandaloneNetwork, pad_count
from cbp._formats._record import ModelRecord
from cbp._functions import EXP_OUTPUT, IDENTITY_OUTPUT, SIGMOID_OUTPUT, SOFTMAX_OUTPUT
from cbp._util._arrays import require_finite

__all__ = ["generate_standalone"]

MAX_STACK_BYTES = 256 * 1024  # half of the smallest default among desktop threads, that of macOS
_OUTPUT_ENUMERATORS = {
    EXP_OUTPUT: "CBP_OUTPUT_EXP",
    SIGMOID_OUTPUT: "CBP_OUTPUT_SIGMOID",
    SOFTMAX_OUTPUT: "CBP_OUTPUT_SOFTMAX",
}

_COMMENT = """\
/* A trained network, exported by cbp {version}: layers {layers}, {loss} loss, {real} arithmetic.
 *
 * This file is C99 and C++11, and needs no other file, library or heap. {linkage}
 *
{prototypes}
 *
{interface}
 *
 * The functions have no state, so any thread or interrupt handler may call them. They use the
 * vector instructions that the compiler's options enable, as -march=native does. */
"""

_PRELUDE = """
#include <float.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if {mantissa_check}
#error "real is not IEEE 754's CBP_BITS-bit type on this target: export with another dtype"
#endif
#if defined(FLT_EVAL_METHOD) && FLT_EVAL_METHOD == 2
#error "x87 arithmetic would break the exponential function: compile with -msse2 -mfpmath=sse"
#endif

#if defined(__GNUC__) && defined(__x86_64__) && defined(__SSE2__) && !defined(CBP_ONE_LANE)
#include <immintrin.h>
#define CBP_X86
#if defined(__AVX2__) && defined(__FMA__)
#define CBP_VECTOR_BYTES 32
#else
#define CBP_VECTOR_BYTES 16
#endif
#elif defined(__GNUC__) && defined(__aarch64__) && defined(__ARM_NEON) && !defined(CBP_ONE_LANE)
#include <arm_neon.h>
#define CBP_ARM
#define CBP_VECTOR_BYTES 16
#else
#define CBP_VECTOR_BYTES 0
#endif
#define LANES (CBP_VECTOR_BYTES ? CBP_VECTOR_BYTES * 8 / CBP_BITS : 1)

#ifdef __GNUC__
#define CBP_KERNEL_INLINE static inline __attribute__((always_inline, unused))
#define CBP_KERNEL static inline __attribute__((unused))
#define CBP_ALIGNED __attribute__((aligned(32)))
#else
#define CBP_KERNEL_INLINE static inline
#define CBP_KERNEL static inline
#define CBP_ALIGNED
#endif

/* For speed, each layer has its own unrolled copy of a kernel. For size, all share one loop. */
#define CBP_LAYER_COUNT {layer_count}
#if defined(__OPTIMIZE_SIZE__) || !defined(__OPTIMIZE__) || CBP_LAYER_COUNT > 16
#define CBP_SPECIALIZED CBP_KERNEL
#define CBP_ACCUMULATORS 1
#else
#define CBP_SPECIALIZED CBP_KERNEL_INLINE
#define CBP_ACCUMULATORS 8
#endif

/* The exponential function and the checks for NaN need IEEE arithmetic, even under -ffast-math.
 * Clang ignores float_control on some targets, and has no macro for reassociation. */
#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(precise, on, push)
#pragma clang fp reassociate(off)
#elif defined(_MSC_VER)
#pragma float_control(precise, on, push)
#elif defined(__GNUC__) && (defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__)
#define CBP_HAS_OPTIONS
/* pop_options does not restore these macros, which a second model tests. */
#pragma push_macro("__ASSOCIATIVE_MATH__")
#pragma push_macro("__FAST_MATH__")
#pragma push_macro("__FINITE_MATH_ONLY__")
#pragma GCC push_options
#pragma GCC optimize("no-unsafe-math-optimizations", "no-finite-math-only")
#endif

"""

_POSTLUDE = """
#if defined(__clang__)
#pragma float_control(pop)
#pragma clang diagnostic pop
#elif defined(_MSC_VER)
#pragma float_control(pop)
#elif defined(CBP_HAS_OPTIONS)
#pragma GCC pop_options
#pragma pop_macro("__ASSOCIATIVE_MATH__")
#pragma pop_macro("__FAST_MATH__")
#pragma pop_macro("__FINITE_MATH_ONLY__")
#endif
"""

_OUTPUTS = """
/* Computes y, and `jacobian` if it is not NULL. */
CBP_SPECIALIZED int K(evaluate)(const real *x, real *y, real *jacobian)
{{
    real z[{unit_count}], flag = 0;
    K(compute_logits)(x, z, jacobian);
    for (cbp_int k = 0; k < {unit_count}; k++) flag += z[k] * 0;{compute_h}
    for (cbp_int k = 0; k < {output_count}; k++) y[k] = {output};
    for (cbp_int j = 0; jacobian && j < {input_count}; j++) {{
        real column[{buffer_size}];
        for (cbp_int k = 0; k < {unit_count}; k++)
            K(store)(column + k * {spacing}, K(splat)({logit_derivative}));{multiply_jacobian}
        for (cbp_int k = 0; k < {output_count}; k++) jacobian[k * {input_count} + j] = {derivative};
    }}
    for (cbp_int k = 0; k < {output_count}; k++) flag += y[k] * 0;
    for (cbp_int i = 0; jacobian && i < {jacobian_size}; i++) flag += jacobian[i] * 0;
    if (flag == 0) return 0;
    for (cbp_int k = 0; k < {output_count}; k++) y[k] = flag;
    for (cbp_int i = 0; jacobian && i < {jacobian_size}; i++) jacobian[i] = flag;
    return 1;
}}
"""
_COMPUTE_H = """
    real h[{buffer_size}];
    for (cbp_int k = 0; k < {unit_count}; k++) K(store)(h + k * {spacing}, K(splat)(z[k]));
    K(apply_output_function)({function}, h, {vector_count}, LANES);"""
_MULTIPLY_JACOBIAN = """
        K(multiply_output_jacobian)({function}, column, column, h, K(splat)(1), {vector_count},
            LANES);"""

_CLASS_BODY = """real z[{unit_count}], flag = 0;
    int argmax = 0;
    K(compute_logits)(x, z, NULL);
    for (int k = 0; k < {unit_count}; k++) flag += z[k] * 0;
    {find_argmax}
    return flag == 0 ? argmax : -1;"""

_EXTERNAL_LINKAGE = """
#ifdef __cplusplus
#define CBP_PUBLIC extern "C"
#else
#define CBP_PUBLIC
#endif
"""


def generate_standalone(model: ModelRecord, p: str, *, is_linkable: bool) -> Iterator[str]:
    """Yield a header whose functions are static or, if `is_linkable`, a source file."""
    bits = 8 * model.dtype.itemsize
    network = StandaloneNetwork(model)
    _check_stack_size(model, network)
    public_functions = _list_public_functions(model, p)
    constants = "".join([*network.generate_constants(), *_generate_output_constants(model)])
    functions = "".join([*network.generate_functions(), _format_output_function(model)])
    storage = "CBP_PUBLIC" if is_linkable else "CBP_KERNEL"
    for prototype, body in public_functions.items():
        declaration = f"{storage} {prototype};\n" if is_linkable else ""
        functions += f"\n{declaration}{storage} {prototype}\n{{\n    {body}\n}}\n"
    prelude = _PRELUDE.format(
        layer_count=len(model.net.sizes),
        mantissa_check="FLT_MANT_DIG != 24" if bits == 32 else "DBL_MANT_DIG != 53",
    )
    code = prelude + collect_definitions(prelude, functions, bits)
    code += f"\n{constants}{functions}{_POSTLUDE}"
    name_arrays = list(generate_name_arrays(model, p))
    counts = {"n_inputs": model.input_count, "n_outputs": model._output_count}

    yield _format_comment(model, p, list(public_functions), is_linkable)
    if is_linkable:
        yield rename_identifiers(f"#include <stddef.h>\n{_EXTERNAL_LINKAGE}\n", f"{p}_impl", bits)
        name_arrays[:0] = [f"static const int {p}_{name} = {n};\n" for name, n in counts.items()]
        yield from (f"{p}_impl_PUBLIC{text.removeprefix('static')}" for text in name_arrays)
    else:
        yield format_include_guard(p, [*name_arrays, code])
        yield "\n#include <stddef.h>\n\n"
        yield f"enum {{ {', '.join(f'{p}_{name} = {n}' for name, n in counts.items())} }};\n"
        yield from name_arrays
    yield rename_identifiers(code, f"{p}_impl", bits)
    if not is_linkable:
        yield "\n#endif\n"


def _check_stack_size(model: ModelRecord, network: StandaloneNetwork) -> None:
    value_count = network.count_stack_values() + 3 * _count_buffer_values(model)
    if (size := value_count * model.dtype.itemsize) > MAX_STACK_BYTES:
        raise ValueError(
            f"standalone code for this model would need {size // 1024:,} KB of stack, and the "
            f"limit is {MAX_STACK_BYTES // 1024} KB: export a .cbp file, or a header without "
            "standalone"
        )


def _count_buffer_values(model: ModelRecord) -> int:
    """Bound the size of an array to which `K(evaluate)` stores a whole vector for each logit."""
    unit_count, lane_count = model.net.sizes[-1], pad_count(1, model.dtype)
    is_softmax = model.net._loss_record.output_function is SOFTMAX_OUTPUT
    return unit_count * lane_count if is_softmax else unit_count + lane_count


def _generate_output_constants(model: ModelRecord) -> Iterator[str]:
    if model.y_mean is not None and model.y_scale is not None:
        if (smallest := model.y_scale.min()) < np.finfo(model.dtype).tiny:
            raise ValueError(f"y_scale is {smallest:g}, which underflows {model.dtype}")
        for name, values in (("y_mean", model.y_mean), ("y_scale", model.y_scale)):
            require_finite(values, name, model.dtype)
            yield format_numbers(f"real K({name})", values.astype(model.dtype))


def _format_output_function(model: ModelRecord) -> str:
    unit_count, function = model.net.sizes[-1], model.net._loss_record.output_function
    # The library's softmax runs across vectors, so each logit fills one.
    spacing = "LANES" if function is SOFTMAX_OUTPUT else "1"
    fields = {
        "unit_count": unit_count,
        "buffer_size": f"{unit_count - 1} * {spacing} + LANES",
        "spacing": spacing,
        "vector_count": f"({unit_count} * {spacing} + LANES - 1) / LANES",
        "function": _OUTPUT_ENUMERATORS.get(function),
    }
    is_identity = function is IDENTITY_OUTPUT
    output, derivative = "z[k]" if is_identity else f"h[k * {spacing}]", f"column[k * {spacing}]"
    if model.y_scale is not None:
        output += " * K(y_scale)[k] + K(y_mean)[k]"
        derivative += " * K(y_scale)[k]"
    elif model._output_count > unit_count:
        output, derivative = "k ? h[0] : 1 - h[0]", "k ? column[0] : -column[0]"
    elif model.classes is not None and not model._has_output_per_class:  # trained on one class
        output, derivative = "1", "0"
    divisor = f" / {model.member_count}" if model.member_count > 1 else ""
    return _OUTPUTS.format(
        **fields,
        input_count=model.input_count,
        output_count=model._output_count,
        jacobian_size=model._output_count * model.input_count,
        compute_h="" if is_identity else _COMPUTE_H.format(**fields),
        multiply_jacobian="" if is_identity else _MULTIPLY_JACOBIAN.format(**fields),
        logit_derivative=f"jacobian[k * {model.input_count} + j]{divisor}",
        output=output,
        derivative=derivative,
    )


def _list_public_functions(model: ModelRecord, p: str) -> dict[str, str]:
    """Return the body of each prototype."""
    functions = {
        f"int {p}_predict_row(const real *x, real *y)": "return K(evaluate)(x, y, NULL);",
        f"int {p}_compute_jacobian(const real *x, real *y, real *jacobian)": (
            "return K(evaluate)(x, y, jacobian);"
        ),
    }
    if model._predicts_one_class:
        unit_count = model.net.sizes[-1]
        find_argmax = (
            f"for (int k = 1; k < {unit_count}; k++) argmax = z[k] > z[argmax] ? k : argmax;"
            if unit_count > 1
            else f"if (z[0] > 0) argmax = {model._output_count - 1};"
        )
        functions[f"int {p}_predict_class(const real *x)"] = _CLASS_BODY.format(
            unit_count=unit_count, find_argmax=find_argmax
        )
    return functions


def _format_comment(model: ModelRecord, p: str, prototypes: list[str], is_linkable: bool) -> str:
    paragraphs = [
        *describe_inputs(model, p, f"{p}_n_inputs = {model.input_count} values"),
        f"y receives {p}_n_outputs = {model._output_count} values: {describe_outputs(model, p)}. "
        "It may be x itself.",
        f"jacobian[k * {model.input_count} + j] receives the derivative of y[k] by x[j].",
        "The result is 0, or 1 if x is not finite or a value overflows; the outputs are then NaN.",
    ]
    if model._predicts_one_class:
        paragraphs.append(f"{p}_predict_class returns an index into {p}_labels instead, or -1.")
    paragraphs.append(f"The weights take about {model.theta.nbytes:,} bytes.")
    return _COMMENT.format(
        version=VERSION,
        layers="-".join(map(str, model.net.sizes)),
        loss=model.net.loss,
        real=get_c_type(model.dtype),
        linkage="Compile it, and declare:" if is_linkable else "Include it anywhere.",
        prototypes="\n".join(
            f" *   {rename_identifiers(text, p, 8 * model.dtype.itemsize)};" for text in prototypes
        ),
        interface=format_paragraphs(paragraphs),
    )
