"""A model as a C header for cbp.h.

User-supplied text appears only in string literals, never in a comment or an identifier. In the
templates, {p} is the prefix of the header's identifiers.
"""

from collections.abc import Iterator

from cbp._core import VERSION
from cbp._encoding import TABLE_ROW_NAMES
from cbp._formats._c._description import (
    describe_inputs,
    describe_outputs,
    format_paragraphs,
    generate_name_arrays,
)
from cbp._formats._c._literals import format_array, format_include_guard, format_numbers, get_c_type
from cbp._formats._record import ModelRecord

__all__ = ["generate_header"]

_PREAMBLE = """\
/* A trained network, exported by cbp {version}: layers {layers}, {loss} loss, {real} arithmetic.
 *
 * Any source file may include this header. Exactly one must define CBP_IMPLEMENTATION before it
 * includes cbp.h or this header. Link with -lm.
 *
 *   size_t size = {p}_workspace_size();
 *   void *workspace = malloc(size);
 *   cbp_status status = {p}_predict(x, rows, outputs, workspace, size);
 *
{interface}
 *
 * A workspace can be reused for any number of rows and calls; each thread needs its own. No
 * function allocates memory. NaN or infinity in x returns CBP_ERROR_NOT_FINITE. Strings are UTF-8
 * and may contain NUL, so each array of strings has an array of lengths in bytes. */
{guard}
#include "cbp.h"

enum {{ {p}_n_inputs = {n_inputs}, {p}_n_outputs = {n_outputs}, {p}_n_members = {n_members} }};

"""

_FUNCTIONS = """
static inline size_t {p}_workspace_size(void)
{{
    return cbp_predict_workspace_size(&{p}_model, SIZE_MAX, 1);
}}

static inline cbp_status {p}_predict(const double *x, size_t rows, double *outputs,
    void *workspace, size_t workspace_size)
{{
    return cbp_predict(&{p}_model, x, rows, {p}_n_inputs, outputs, workspace, workspace_size, 1);
}}
"""

_CLASS_FUNCTION = """
/* The predicted class, as an index into {p}_labels, from one row of outputs. */
static inline int {p}_class(const double *outputs)
{{
    return cbp_choose_class(&{p}_model, outputs);
}}
"""


def generate_header(model: ModelRecord, p: str) -> Iterator[str]:
    real = get_c_type(model.dtype)
    constants = [*_generate_arrays(model, p, real), *_generate_structs(model, p)]
    yield _PREAMBLE.format(
        p=p,
        version=VERSION,
        layers="-".join(map(str, model.net.sizes)),
        loss=model.net.loss,
        real=real,
        interface=_describe_interface(model, p),
        guard=format_include_guard(p, constants),
        n_inputs=model.input_count,
        n_outputs=model._output_count,
        n_members=model.member_count,
    )
    yield from constants
    yield _FUNCTIONS.format(p=p)
    if model._predicts_one_class:
        yield _CLASS_FUNCTION.format(p=p)
    yield "\n#endif\n"


def _describe_interface(model: ModelRecord, p: str) -> str:
    """Return the lines of the opening comment that specify `x` and `outputs`."""
    paragraphs = [
        *describe_inputs(model, p, f"rows x {model.input_count} values, row by row"),
        f"outputs receives rows x {model._output_count} values, row by row: "
        f"{describe_outputs(model, p)}.",
    ]
    if model._predicts_one_class:
        paragraphs.append(f"{p}_class returns the class index of one row of outputs.")
    if model.encoding is not None:
        paragraphs.append(
            f"{p}_predict encodes each row of x as the network's {model.net.sizes[0]} inputs."
        )
    if model.member_count > 1:
        paragraphs.append(
            f"The logits are the mean over {model.member_count} networks, whose weights are "
            f"consecutive in {p}_theta."
        )
    return format_paragraphs(paragraphs)


def _generate_arrays(model: ModelRecord, p: str, real: str) -> Iterator[str]:
    net = model.net
    yield from generate_name_arrays(model, p)
    yield format_array(f"int {p}_sizes", map(str, net.sizes))
    if net.activation:
        names = (f"CBP_{name.upper()}" for name in net.activation)
        yield format_array(f"cbp_activation {p}_activations", names, per_line=5)
    if model._scaling is not None:
        yield format_numbers(f"double {p}_x_mean", model._scaling[0])
        yield format_numbers(f"double {p}_x_factor", model._scaling[1])
    if model.y_mean is not None and model.y_scale is not None:
        yield format_numbers(f"double {p}_y_mean", model.y_mean)
        yield format_numbers(f"double {p}_y_scale", model.y_scale)
    if (encoding := model.encoding) is not None:
        table = f"{p}_encoding_table"
        yield format_array(f"int32_t {p}_encoding_columns", map(str, encoding.columns))
        yield format_numbers(f"{real} {table}", encoding._table.astype(model.dtype).ravel())
        for row, name in enumerate(TABLE_ROW_NAMES):
            start = row * net.sizes[0]
            yield f"static const {real} *const {p}_encoding_{name} = {table} + {start};\n"
    yield format_numbers(f"{real} {p}_theta", model.theta.ravel())


def _generate_structs(model: ModelRecord, p: str) -> Iterator[str]:
    """Yield the `cbp_net` and the `cbp_model`. C++11 has no designated initializers."""

    def format_pointers(is_present: bool, *names: str) -> str:
        return ", ".join(f"{p}_{name}" if is_present else "NULL" for name in names)

    def format_string_list(name: str, count: int) -> str:
        return f"{{{count}, {format_pointers(count > 0, f'{name}s', f'{name}_lengths')}, NULL}}"

    net = model.net
    net_fields = (
        f"{len(net.sizes)}, {p}_sizes, {format_pointers(bool(net.activation), 'activations')}, "
        f"CBP_{net.loss.upper()}, {net._loss_parameter!r}"
    )
    model_fields = [
        f"{{{net_fields}}}",
        f"{8 * model.dtype.itemsize}, {p}_n_members, {p}_n_inputs, {p}_n_outputs",
        f"{model.multilabel:d}, {p}_theta",
        format_pointers(model.x_mean is not None, "x_mean", "x_factor"),
        format_pointers(model.y_mean is not None, "y_mean", "y_scale"),
        format_pointers(model.encoding is not None, "encoding_columns", "encoding_table"),
        format_string_list("input_name", len(model.feature_names or ())),
        format_string_list("target_name", len(model.target_names)),
        format_string_list("label", 0 if model.classes is None else len(model.classes)),
    ]
    yield f"static const cbp_net {p}_net = {{\n    {net_fields}\n}};\n"
    yield f"static const cbp_model {p}_model = {{\n    {',\n    '.join(model_fields)}\n}};\n"
