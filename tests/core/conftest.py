"""One build of the C library, for all tests of its API."""

import pytest
from c_library import Library
from c_support import ROOT, compile_c

import cbp


@pytest.fixture(scope="session")
def link_arguments(tmp_path_factory):
    """The library's object file, followed by the flags that link it."""
    path = tmp_path_factory.mktemp("c") / "cbp.o"
    openmp = ["-fopenmp"] if cbp.info()["openmp"] else []
    source = ROOT / "tests" / "c" / "implementation.c"
    switches = [] if "avx512" in cbp.info()["isas"] else ["-DCBP_NO_AVX512"]  # for a shorter build
    compile_c("-O2", "-fPIC", *openmp, *switches, "-c", source, "-o", path)
    return [path, *openmp, "-lm"]


@pytest.fixture(scope="session")
def library(link_arguments):
    path = link_arguments[0].with_suffix(".so")
    compile_c("-shared", *link_arguments, "-o", path)
    return Library(path)
