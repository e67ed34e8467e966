"""The CMake package and cbp.pc, each used by a project outside the source tree."""

import importlib.resources
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from c_support import INCLUDE, ROOT, run

import cbp
from cbp._cli import main

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["cmake", "pkg-config", "cc", "c++"])),
    reason="cmake, pkg-config or a compiler is not installed",
)

SWITCHES = ["-DCBP_ONE_LANE=ON", "-DCBP_NO_F32=ON", "-DCBP_NO_TRAINING=ON"]
# These halve the compile time.
FAST_COMPILE_OPTIONS = ["-Og", "-fno-inline", "-Dalways_inline=unused"]
# C and C++. The result is sigmoid(1 + 2 * 3).
PROGRAM = r"""
#include <stdio.h>
#include <cbp.h>
int main(void)
{
    static char workspace[1 << 17];
    const int sizes[] = {1, 1};
    const cbp_net net = {2, sizes, NULL, CBP_LOGISTIC, 0};
    const double theta[] = {1, 2}, x = 3;
    double h;
    if (cbp_forward_f64(&net, theta, &x, 1, 1, &h, workspace, sizeof workspace, 2)) return 1;
    printf("%s %s %.6f", CBP_VERSION, cbp_instruction_set(), h);
    return 0;
}
"""
EXPECTED_OUTPUT = f"{cbp.__version__} scalar 0.999089".encode()
# It references no kernel, so the compiler only parses them.
HEADER_ONLY_PROGRAM = r"""
#define CBP_STATIC
#define CBP_IMPLEMENTATION
#include <cbp.h>
#include <stdio.h>
int main(void) { return printf("%s %s", CBP_VERSION, cbp_instruction_set()) < 0; }
"""
HEADER_ONLY_OUTPUT = f"{cbp.__version__} scalar".encode()


def configure_project(directory: Path, languages: str, commands: str, *options: str) -> Path:
    """Write and configure a project with PROGRAM as main.c and main.cpp. Return its build tree."""
    directory.mkdir(exist_ok=True)
    for name in ("main.c", "main.cpp"):
        (directory / name).write_text(PROGRAM)
    (directory / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(consumer {languages})\n{commands}\n"
    )
    build_directory = directory / "build"
    common_options = [
        "-Werror=dev",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        f"-DCBP_COMPILE_OPTIONS={';'.join(FAST_COMPILE_OPTIONS)}",
        *SWITCHES,
    ]
    run("cmake", "-S", directory, "-B", build_directory, *common_options, *options)
    return build_directory


def build_and_run(build_directory: Path) -> bytes:
    run("cmake", "--build", build_directory)
    return run(build_directory / "program")


def get_compile_arguments(build_directory: Path, source_name: str) -> list[str]:
    entries = json.loads((build_directory / "compile_commands.json").read_text())
    (command,) = (entry["command"] for entry in entries if Path(entry["file"]).name == source_name)
    return shlex.split(command)


def get_command_output(command: str, capsys: pytest.CaptureFixture[str]) -> str:
    assert main([command]) == 0
    return capsys.readouterr().out.strip()


def query_pkgconfig(directory: Path | str, *options: str) -> list[str]:
    environment = os.environ | {"PKG_CONFIG_PATH": str(directory)}
    return shlex.split(run("pkg-config", *options, "cbp", env=environment).decode())


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An installation with a nonstandard include directory, which has since been moved."""
    directory = tmp_path_factory.mktemp("installation")
    options = ["-Werror=dev", "-DCMAKE_INSTALL_INCLUDEDIR=headers/mlp"]
    run("cmake", "-S", ROOT, "-B", directory / "build", *options)
    run("cmake", "--install", directory / "build", "--prefix", directory / "original")
    return (directory / "original").rename(directory / "moved prefix")


def test_python_package_serves_a_c90_project_with_fast_math(tmp_path, capsys):
    build_directory = configure_project(
        tmp_path,
        "C",
        f"""
        add_compile_options(-O2 -O0 -ffast-math -Wconversion -Wfloat-equal -Werror)
        find_package(cbp {cbp.__version__} EXACT CONFIG REQUIRED)
        find_package(cbp CONFIG REQUIRED)
        add_executable(program main.c)
        target_link_libraries(program PRIVATE cbp::cbp)
        """,
        f"-Dcbp_DIR={get_command_output('cmake-dir', capsys)}",
        "-DCMAKE_C_STANDARD=90",
        "-DCMAKE_C_FLAGS=-Ofast",
    )
    assert build_and_run(build_directory) == EXPECTED_OUTPUT
    arguments = get_compile_arguments(build_directory, "cbp.c")
    levels = [argument for argument in arguments if argument.startswith("-O")]
    assert levels[-3:] == ["-O0", "-O2", "-Og"]  # the project's, cbp's, CBP_COMPILE_OPTIONS
    assert "-fno-fast-math" not in get_compile_arguments(build_directory, "main.c")
    symbols = run("nm", build_directory / "program")
    assert b"base_64" in symbols
    assert not any(name in symbols for name in (b"run_item_base_32", b"gradient", b"omp_"))


def test_fetch_content_serves_a_cpp_project_with_openmp(tmp_path):
    build_directory = configure_project(
        tmp_path,
        "CXX",
        f"""
        include(FetchContent)
        FetchContent_Declare(cbp SOURCE_DIR "{ROOT.as_posix()}")
        set(CBP_OPENMP ON)
        FetchContent_MakeAvailable(cbp)
        add_executable(program main.cpp)
        target_link_libraries(program PRIVATE cbp::cbp)
        """,
    )
    assert build_and_run(build_directory) == EXPECTED_OUTPUT
    assert b"omp_get_thread_num" in run("nm", build_directory / "program")
    assert "CMAKE_C_COMPILER:" not in (build_directory / "CMakeCache.txt").read_text()
    run("cmake", "--install", build_directory, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_add_subdirectory_serves_the_headers_alone(tmp_path):
    (tmp_path / "header_only.c").write_text(HEADER_ONLY_PROGRAM)
    build_directory = configure_project(
        tmp_path,
        "C",
        f"""
        add_subdirectory("{ROOT.as_posix()}" cbp)
        add_executable(program header_only.c)
        target_compile_options(program PRIVATE -O1)
        target_link_libraries(program PRIVATE cbp::headers)
        """,
    )
    assert build_and_run(build_directory) == HEADER_ONLY_OUTPUT
    assert not list(build_directory.rglob("*.a"))


def test_installation_serves_an_exported_shared_library(prefix, tmp_path):
    build_directory = configure_project(
        tmp_path,
        "C",
        """
        find_package(cbp CONFIG REQUIRED)
        add_library(library SHARED main.c)
        target_link_libraries(library PUBLIC cbp::cbp)
        install(TARGETS library EXPORT targets)
        install(EXPORT targets DESTINATION cmake)
        add_executable(program main.c)
        target_link_libraries(program PRIVATE library)
        """,
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    assert build_and_run(build_directory) == EXPECTED_OUTPUT
    arguments = get_compile_arguments(build_directory, "cbp.c")
    assert {str(prefix / "headers" / "mlp"), "-fPIC"} <= set(arguments)


def test_version_check_reads_the_header(tmp_path):
    accepted_requests = {
        "0.4.2": ["", "0", "0.4", "0.4.2", "0.4.2 EXACT", "0.3...0.4.2", "0.1...<2"],
        "2.4.2": ["2", "2.1", "2.4.2", "1...3"],
    }
    rejected_requests = {
        "0.4.2": ["0.3", "0.4.3", "0.5", "1", "0.4.1 EXACT", "0.3...<0.4.2", "0.5...1"],
        "2.4.2": ["0.4", "1", "1.9", "2.5", "3"],
    }
    commands = []
    for version in accepted_requests:
        package = tmp_path / version
        shutil.copytree(ROOT / "cmake", package / "cmake")
        (package / "cmake" / "cbp-config.cmake").write_text("")  # the targets need a compiler
        (package / "include").mkdir()
        (package / "include" / "cbp.h").write_text(f'#define CBP_VERSION "{version}"\n')
        commands += [
            f"""
            unset(cbp_DIR CACHE)
            find_package(cbp {request} CONFIG QUIET PATHS "{package.as_posix()}" NO_DEFAULT_PATH)
            if(cbp_FOUND)
                file(APPEND "${{PROJECT_BINARY_DIR}}/found" "${{cbp_VERSION}}:{request}\\n")
            endif()
            """
            for request in accepted_requests[version] + rejected_requests[version]
        ]
    build_directory = configure_project(tmp_path, "NONE", "".join(commands))
    assert (build_directory / "found").read_text().splitlines() == [
        f"{version}:{request}"
        for version, requests in accepted_requests.items()
        for request in requests
    ]


def test_every_switch_is_a_cmake_option():
    pattern = r"\bCBP_NO_[A-Z0-9_]+"
    switches = set(re.findall(pattern, (INCLUDE / "cbp" / "base" / "switches.h").read_text()))
    assert switches == set(re.findall(pattern, (ROOT / "cmake" / "cbp-config.cmake").read_text()))


def test_in_source_build_is_rejected(tmp_path):
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    process = subprocess.run(["cmake", "."], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode != 0
    assert "in-source" in process.stderr
    assert not (tmp_path / "Makefile").exists()


def test_pkgconfig_file_of_an_installation_builds_a_program(prefix, tmp_path):
    directory = prefix / "share" / "pkgconfig"
    assert query_pkgconfig(directory, "--modversion") == [cbp.__version__]
    source, program = tmp_path / "main.c", tmp_path / "program"
    source.write_text(HEADER_ONLY_PROGRAM)
    flags = query_pkgconfig(directory, "--cflags", "--libs")
    run("cc", "-O1", *SWITCHES, source, *flags, "-o", program)
    assert run(program) == HEADER_ONLY_OUTPUT


def test_pkgconfig_file_of_the_python_package_names_its_headers(capsys):
    directory = get_command_output("pkgconfig-dir", capsys)
    assert query_pkgconfig(directory, "--modversion") == [cbp.__version__]
    include_flag, library_flag = query_pkgconfig(directory, "--cflags", "--libs")
    assert Path(include_flag.removeprefix("-I")).samefile(cbp.get_include())
    assert library_flag == "-lm"


def test_entry_points_name_the_directories(capsys):
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    cmake_prefix = importlib.resources.files(groups["cmake.prefix"]["cbp"])
    assert Path(str(cmake_prefix / "cmake")).samefile(get_command_output("cmake-dir", capsys))
    pkgconfig_file = importlib.resources.files(groups["pkg_config"]["cbp"]) / "cbp.pc"
    assert Path(str(pkgconfig_file)).parent.samefile(get_command_output("pkgconfig-dir", capsys))
