"""The layers of the C core, and the test programs of those below the API."""

import os
import shutil

import pytest
from c_support import INCLUDE, ROOT, compile_c, run

# Each layer may use only those before it.
LAYERS = ["base", "simd", "gemm", "plan", "nn", "ops", "runtime", "api"]
SOURCES = ROOT / "tests" / "c"


def has_include_guard(path):
    name = f"CBP_{path.parent.name}_{path.stem}_H".upper()
    return f"#ifndef {name}\n" in path.read_text()


def test_every_header_is_in_a_layer():
    assert {path.name for path in (INCLUDE / "cbp").iterdir()} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_compiles_without_those_above_it(layer, tmp_path):
    shutil.copy(INCLUDE / "cbp.h", tmp_path)
    for name in LAYERS[: LAYERS.index(layer) + 1]:
        shutil.copytree(INCLUDE / "cbp" / name, tmp_path / "cbp" / name)
    headers = [path for path in sorted(tmp_path.glob("cbp/*/*.h")) if has_include_guard(path)]
    lines = [f'#include "{path}"' for path in headers]
    template = tmp_path / "cbp" / layer / "template.h"
    if template.exists() and layer != "runtime":  # which dispatch.h instantiates
        lines += [f'#define CBP_TEMPLATE "{template}"', '#include "cbp/simd/instantiate.h"']
    source = tmp_path / "layer.c"
    source.write_text("\n".join([*lines, ""]))
    options = ["-fsyntax-only", "-Wno-unused-const-variable", "-DCBP_ONE_LANE"]
    compile_c(*options, source, include_directory=tmp_path)


def test_each_guarded_header_includes_what_it_needs():
    headers = [path for path in INCLUDE.glob("cbp/*/*.h") if has_include_guard(path)]
    assert len(headers) > len(LAYERS)
    for path in headers:
        compile_c("-fsyntax-only", "-DCBP_ONE_LANE", "-include", path, "-xc", os.devnull)


@pytest.mark.parametrize("name", ["gemm", "runtime"])
def test_the_test_program_of_a_layer_passes(name, tmp_path):
    program = tmp_path / name
    compile_c(f"-I{SOURCES}", SOURCES / f"{name}.c", "-pthread", "-lm", "-o", program)
    assert b" 0 failed" in run(program)


def test_switches_leave_code_out(tmp_path):
    source, program = tmp_path / "small.c", tmp_path / "small"
    source.write_text("""
        #define CBP_IMPLEMENTATION
        #include "cbp.h"
        int main(void)
        {
            static char workspace[1 << 17];
            const int sizes[] = {1, 1};
            const cbp_net net = {2, sizes, NULL, CBP_SQUARED_ERROR, 0};
            const float theta[] = {1, 2}, x = 3;
            const size_t size = cbp_workspace_size(&net, 1, 1);
            float h;
            if (size > sizeof workspace) return 1;
            return cbp_forward_f32(&net, theta, &x, 1, 1, &h, workspace, size, 1) || h != 7;
        }
    """)
    switches = [f"-DCBP_NO_{name}" for name in ("AVX512", "AVX2", "F64", "TRAINING")]
    compile_c(*switches, source, "-lm", "-o", program)
    run(program, env={})
    symbols = run("nm", program).decode()
    assert "cbp_run_item_base_32" in symbols
    assert not any(name in symbols for name in ("_avx", "cbp_run_item_base_64", "gradient"))
