"""Builds the extension, with OpenMP if the compiler has it. CBP_OPENMP=0 or 1 overrides that."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CompileError, LinkError, OptionError

OPENMP_PROBE = "#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n"
# One binary serves Python 3.14 and every later one, but for free-threaded builds.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")
VERSION = re.findall(r'#define CBP_VERSION "(.+)"', Path("include/cbp.h").read_text())[0]


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, newline="\n")


def write_pkgconfig_file(package: Path, relative_include_dir: str) -> None:
    text = Path("cmake/cbp.pc.in").read_text().replace("@cbp_VERSION@", VERSION)
    text = text.replace("@relative_include_dir@", relative_include_dir)
    write_file(package / "pkgconfig" / "cbp.pc", text)


class BuildPackage(build_py):
    """Puts the headers, the CMake package and cbp.pc in the package, where cbp._info looks."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:  # these files refer to those of the clone, so edits take effect
            package = Path("src/cbp")
            write_pkgconfig_file(package, "../../../include")
            for name in ("cbp-config.cmake", "cbp-config-version.cmake"):
                text = f'include("${{CMAKE_CURRENT_LIST_DIR}}/../../../cmake/{name}")\n'
                write_file(package / "cmake" / name, text)
        else:
            package = Path(self.build_lib, "cbp")
            self.copy_tree("include", str(package / "include"))
            shutil.copytree(
                "cmake",
                package / "cmake",
                ignore=shutil.ignore_patterns("*.in"),
                dirs_exist_ok=True,
            )
            write_pkgconfig_file(package, "../include")


class BuildExtension(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Python 3.15 prefers a suffix that names the platform, which 3.14 does not import."""
        return re.sub(r"\.abi3-[^.]+\.so$", ".abi3.so", super().get_ext_filename(fullname))

    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type == "msvc":
            # setuptools ignores CC on Windows, and MSVC builds only the scalar kernel.
            if compiler := os.environ.get("CC"):
                if not self.compiler.initialized:
                    self.compiler.initialize()
                self.compiler.cc = compiler
            compile_flags, openmp_compile, openmp_link = ["/O2"], ["/openmp"], []
        else:
            compile_flags, openmp_compile, openmp_link = ["-O2", "-g0"], ["-fopenmp"], ["-fopenmp"]
        ext.extra_compile_args = compile_flags
        if self.should_use_openmp(openmp_compile, openmp_link):
            ext.extra_compile_args += openmp_compile
            ext.extra_link_args = openmp_link
        self.force = True  # a file's date does not show that the flags have changed
        super().build_extension(ext)

    def should_use_openmp(self, compile_flags: list[str], link_flags: list[str]) -> bool:
        choice = os.environ.get("CBP_OPENMP", "")
        if choice not in ("", "0", "1"):
            raise OptionError(f"CBP_OPENMP must be 0 or 1, not {choice!r}")
        # On macOS, a second copy of libomp beside another package's crashes the program.
        if choice == "0" or (not choice and sys.platform == "darwin"):
            return False
        with tempfile.TemporaryDirectory() as directory:
            source = Path(directory, "probe.c")
            source.write_text(OPENMP_PROBE)
            try:
                objects = self.compiler.compile(
                    [str(source)], directory, extra_postargs=compile_flags
                )
                self.compiler.link_executable(
                    objects, "probe", directory, extra_postargs=link_flags
                )
            except (CompileError, LinkError) as error:
                if choice == "1":
                    raise OptionError("CBP_OPENMP=1, but the compiler has no OpenMP") from error
                return False
        return True


def make_extension(name: str, *macros: str) -> Extension:
    stable_abi = [("Py_LIMITED_API", "0x030E0000")] if STABLE_ABI else []
    return Extension(
        f"cbp.{name}",
        [f"src/cbp/{name}.pyx"],
        include_dirs=["include", "src/cbp"],
        define_macros=[*((macro, None) for macro in macros), *stable_abi],
        py_limited_api=STABLE_ABI,
    )


setup(
    version=VERSION,
    ext_modules=cythonize(
        [
            make_extension(
                "_core",
                "CBP_IMPLEMENTATION",
                "CBP_STATIC",
                "CBP_MULTITHREADED",
                "CBP_ALL_OPERATIONS",
            ),
            make_extension("_quasi_newton"),
        ]
    ),
    cmdclass={"build_ext": BuildExtension, "build_py": BuildPackage},
    options={"bdist_wheel": {"py_limited_api": "cp314"}} if STABLE_ABI else {},
)
