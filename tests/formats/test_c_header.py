"""Exported C headers, compiled and run."""

import sys

import numpy as np
import pytest
from c_support import INCLUDE, ROOT, SCALAR_ONLY, compile_c, run
from models import (
    SPECIAL_STRINGS,
    make_all_models,
    make_indicator_model,
    make_inputs,
    make_model,
    make_saturated_models,
    make_version_3_models,
    predict_outputs,
)
from numpy.testing import assert_allclose, assert_array_equal

from cbp._formats._c import choose_prefix

COMPILERS = ["gcc", "clang", "g++", "clang++"]
PRELUDE = r"""
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#define PUT(values, count) fwrite(values, sizeof *(values), count, stdout)
"""
# The workspace is deliberately misaligned.
PREDICT = """{{
    static double x[300 * {p}_n_inputs], outputs[300 * {p}_n_outputs];
    size_t size = {p}_workspace_size();
    char *workspace = (char *)malloc(size + 1);
    assert(fread(x, sizeof x, 1, stdin) == 1);
    assert({p}_predict(x, 300, outputs, workspace + 1, size) == CBP_OK);
    PUT({p}_theta, sizeof {p}_theta / sizeof *{p}_theta);
    PUT(outputs, 300 * {p}_n_outputs);
    for (int i = 0; i < 300; i++) putchar({class_expression});
    free(workspace);
}}"""


@pytest.fixture(scope="module")
def cbp_object(tmp_path_factory):
    """The library without OpenMP, compiled once. Link it with -lm."""
    path = tmp_path_factory.mktemp("c") / "cbp.o"
    compile_c(SCALAR_ONLY, "-DCBP_IMPLEMENTATION", "-c", "-x", "c", INCLUDE / "cbp.h", "-o", path)
    return path


@pytest.fixture
def run_main(tmp_path, cbp_object):
    """Builds and runs a `main` that has included every header in tmp_path twice."""

    def run_main(body, compiler="cc", stdin=b""):
        includes = "".join(f'#include "{path.name}"\n' for path in tmp_path.glob("*.h"))
        source = tmp_path / ("main.cpp" if compiler.endswith("++") else "main.c")
        source.write_text(f"{PRELUDE}{2 * includes}int main(void) {{\n{body}\n}}\n")
        program = tmp_path / "main"
        compile_c("-pedantic", source, cbp_object, "-lm", "-o", program, compiler=compiler)
        return run(program, input=stdin)

    return run_main


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_models_in_one_program_match_python(tmp_path, run_main, compiler, dtype):
    models, body = make_all_models(dtype), ""
    models["wide"] = make_model([700, 9, 3], dtype=dtype)
    single_label_names = [
        name for name, m in models.items() if m.classes is not None and not m.multilabel
    ]
    for name, model in models.items():
        model.export(tmp_path / f"{name}.h")
        class_expression = (
            f"{name}_class(outputs + i * {name}_n_outputs)" if name in single_label_names else "0"
        )
        body += PREDICT.format(p=name, class_expression=class_expression)
    output = run_main(body, compiler, b"".join(make_inputs(m).tobytes() for m in models.values()))

    for name, model in models.items():
        X = make_inputs(model)
        expected = predict_outputs(model, X)
        layout = [("theta", dtype, model.theta.shape), ("outputs", float, expected.shape)]
        actual = np.frombuffer(output, [*layout, ("class_index", np.uint8, 300)], 1)[0]
        output = output[actual.nbytes :]
        assert_array_equal(actual["theta"], model.theta)
        # Compilers may fuse multiplications and additions differently.
        offset, tolerance = 0 if model.y_mean is None else model.y_mean, 100 * np.finfo(dtype).eps
        assert_allclose(actual["outputs"] - offset, expected - offset, tolerance, tolerance)
        if name in single_label_names:
            assert_array_equal(model.classes[actual["class_index"]], model.predict(X))


@pytest.mark.parametrize("compiler", COMPILERS)
def test_any_text_and_any_weight_round_trip(tmp_path, run_main, compiler):
    names = [*SPECIAL_STRINGS, "".join(map(chr, range(256)))]
    body, expected = "", b""
    for dtype in ("float32", "float64"):
        model = make_model([9, 9], classes=names, feature_names=names, dtype=dtype)
        limits = np.finfo(dtype)
        model.theta[:4] = limits.max, -0.0, limits.smallest_subnormal, limits.tiny
        model.export(tmp_path / f"{dtype}.h", prefix=f"my_{dtype}")
        body += f"PUT(my_{dtype}_theta, 90);"
        for array_name in (f"my_{dtype}_label", f"my_{dtype}_input_name"):
            body += (
                f"\nfor (int i = 0; i < 9; i++) PUT({array_name}s[i], {array_name}_lengths[i]);\n"
            )
        expected += model.theta.tobytes() + 2 * "".join(names).encode()
    assert run_main(body, compiler) == expected


def test_invalid_arguments_return_an_error_status(tmp_path, run_main):
    make_model([2, 3, 2]).export(tmp_path / "m.h", dtype="float32")
    output = run_main("""
        double x[] = {1, 2, NAN, 0, 1e300, 0}, h[2];
        size_t size = m_workspace_size();
        void *workspace = malloc(size);
        assert(m_predict(NULL, 0, NULL, NULL, 0) == CBP_OK);
        assert(m_predict(x, 1, h, NULL, size) == CBP_ERROR_NULL);
        assert(m_predict(x, 1, h, workspace, 8) == CBP_ERROR_WORKSPACE);
        assert(m_predict(x, 1, h, workspace, 1000) == CBP_ERROR_WORKSPACE);
        assert(m_predict(x + 2, 1, h, workspace, size) == CBP_ERROR_NOT_FINITE);
        assert(m_predict(x + 4, 1, h, workspace, size) == CBP_ERROR_NOT_FINITE);
        printf("%d", (int)sizeof *m_theta);
        free(workspace);
    """)
    assert output == b"4"


def test_ensemble_returns_an_error_status_for_values_that_clipping_would_hide(tmp_path, run_main):
    model = make_version_3_models("float32")["ensemble_poisson"]
    model.export(tmp_path / "m.h")
    model.theta[:, -10:] = 100
    model.theta[:, -8:] = 0
    model.export(tmp_path / "overflow.h")
    output = run_main("""
        static char workspace[1 << 21];
        const double invalid[] = {NAN, INFINITY, -INFINITY, 1e300}, valid[3] = {0};
        double h[4];
        for (int i = 0; i < 12; i++) {
            double x[6] = {0};
            x[3 + i % 3] = invalid[i / 3];
            putchar(m_predict(x, 2, h, workspace, sizeof workspace) == CBP_ERROR_NOT_FINITE);
        }
        putchar(m_predict(valid, 1, h, workspace, sizeof workspace) == CBP_OK);
        putchar(m_predict(valid, 1, h, workspace, 1000) == CBP_ERROR_WORKSPACE);
        putchar(overflow_predict(valid, 1, h, workspace, sizeof workspace) == CBP_ERROR_NOT_FINITE);
    """)
    assert list(output) == [1] * 15


def test_the_model_struct_and_the_encoding_arrays(tmp_path, run_main):
    model = make_version_3_models("float64")["ensemble_softmax"]
    model.export(tmp_path / "m.h")
    output = run_main("""
        assert(cbp_check_model(&m_model) == CBP_OK && cbp_check_net(&m_net) == CBP_OK);
        assert(!cbp_get_string(&m_model.target_names, 0, NULL));
        printf("%s %s %d %d %g %g %g %g", cbp_get_string(&m_model.input_names, 1, NULL),
            cbp_get_string(&m_model.labels, 2, NULL), m_n_members, (int)m_encoding_columns[3],
            m_encoding_offset[3], m_encoding_factor[3], m_encoding_low[3], m_encoding_high[3]);
    """)
    assert output == b"b 2 3 2 0.3 -2 -1 1.3"


def test_missing_value_indicator_is_described(tmp_path, run_main):
    make_indicator_model().export(tmp_path / "m.h")
    body = 'for (int j = 0; j < 2; j++) printf("%s %g ", m_input_kinds[j], m_input_fills[j]);'
    assert run_main(body) == b"number 40 missing 1 "
    assert '"missing"' in (tmp_path / "m.h").read_text().partition("#ifndef")[0]


def test_two_models_with_one_prefix_fail_to_compile(tmp_path, run_main):
    for size in (2, 3):
        make_model([2, size]).export(tmp_path / f"model{size}.h", prefix="same")
    with pytest.raises(AssertionError, match="same_theta"):
        run_main("")


@pytest.mark.parametrize(
    ("stem", "prefix"),
    [("my-model.v2", "my_model_v2"), ("2024", "model_2024"), ("企鹅", "model")],
)
def test_the_default_prefix(stem, prefix):
    assert choose_prefix(None, stem) == prefix


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.h", {"prefix": "a;b"}, "prefix must be"),
        ("a.h", {"prefix": "a\n"}, "prefix must be"),
        ("a.h", {"prefix": "cbp"}, "prefix must be"),
        ("cbp.h", {}, "another name"),
        ("a.mat", {"prefix": "a"}, "C header"),
        ("a.h", {"dtype": "float16"}, "float32 or float64"),
        ("a.txt", {}, r"\.cbp, \.onnx or \.mat"),
    ],
)
def test_invalid_export_options_are_rejected(tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        make_model([2, 2]).export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_example(tmp_path, cbp_object):
    example, program = ROOT / "examples" / "predict", tmp_path / "predict"
    run(sys.executable, example / "train.py", cwd=tmp_path)
    compile_c(f"-I{tmp_path}", example / "predict.c", cbp_object, "-lm", "-o", program)
    output = run(program, input=(tmp_path / "images.txt").read_bytes())
    assert output.split()[::2] == [b"3", b"1", b"4"]


def test_class_is_the_argmax_of_the_logits(tmp_path, run_main):
    models = make_saturated_models()
    models["multilabel"] = models["binary_32"]._replace(multilabel=True, classes=None)
    body = "static char workspace[1 << 21]; double x[2] = {1, 2}, outputs[6];"
    for name, model in models.items():
        model.export(tmp_path / f"{name}.h")
        class_expression = f"{name}_class(outputs + {name}_n_outputs)"
        body += f"""
            assert({name}_predict(x, 2, outputs, workspace, sizeof workspace) == CBP_OK);
            putchar({"outputs[1] > 0.5" if model.multilabel else class_expression});"""
    assert list(run_main(body)) == [1] * len(models)
