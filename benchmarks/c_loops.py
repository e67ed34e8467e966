"""A float32 regressor as the plain C loops that one would write: a baseline for standalone code."""

import numpy as np

import cbp

PROTOTYPE = "int net_predict_row(const float *x, float *y)"
FORMULAS = {"tanh": "tanhf({0})", "relu": "({0} > 0 ? {0} : 0)"}


def format_array(name: str, values: np.ndarray) -> str:
    return f"static const float {name}[] = {{{', '.join(f'{v:.8e}f' for v in values.flat)}}};\n"


def format_loops(model: cbp.Model, *, is_input_major: bool) -> str:
    """Return the source of `PROTOTYPE`. Compilers vectorize the input-major loops."""
    constants, body, source = "#include <math.h>\n", "", "x"
    for index, Theta in enumerate(model.net.reshape(model.theta)):
        units, inputs = len(Theta), Theta.shape[1] - 1
        weights = Theta[:, 1:].T if is_input_major else Theta[:, 1:]
        constants += format_array(f"w{index}", weights) + format_array(f"b{index}", Theta[:, 0])
        each_unit = f"for (int k = 0; k < {units}; k++)"
        each_input = f"for (int j = 0; j < {inputs}; j++)"
        loops = f"{each_input} {each_unit}" if is_input_major else f"{each_unit} {each_input}"
        offset = f"j * {units} + k" if is_input_major else f"k * {inputs} + j"
        unit = f"a{index}[k]"
        body += f"float a{index}[{units}]; {each_unit} {unit} = b{index}[k];\n"
        body += f"{loops} {unit} += w{index}[{offset}] * {source}[j];\n"
        if index < len(model.net.activation):
            body += f"{each_unit} {unit} = {FORMULAS[model.net.activation[index]].format(unit)};\n"
        else:
            body += f"{each_unit} y[k] = {unit};\n"
        source = f"a{index}"
    return f"{constants}{PROTOTYPE} {{\n{body}return 0;\n}}\n"
