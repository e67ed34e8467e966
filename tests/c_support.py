"""Helpers that build C programs against cbp.h."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INCLUDE = ROOT / "include"
# The vector kernels take most of the compile time, and test_c_api.py tests them.
SCALAR_ONLY = "-DCBP_ONE_LANE"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def run(*command, **options):
    """Run `command`, assert that its exit status is 0, and return its standard output."""
    process = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert process.returncode == 0, process.stderr.decode(errors="replace")
    return process.stdout


def compile_c(*arguments, compiler="cc", include_directory=INCLUDE):
    """Run a compiler, with warnings as errors, or skip the test if it is not installed."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    standard = "-std=c++11" if compiler.endswith("++") else "-std=c11"
    run(compiler, standard, "-O1", *WARNINGS, f"-I{include_directory}", *arguments)
