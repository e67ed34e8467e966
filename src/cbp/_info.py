"""What this installation runs on, and where its files for C builds are."""

import os
from typing import TypedDict

from cbp import _core


class Info(TypedDict):
    isa: str
    isas: list[str]
    openmp: bool
    threads: int
    version: str


def info() -> Info:
    """Describe this installation.

    Returns
    -------
    dict
        `isa` is the instruction set in use, and `isas` lists those that the CPU supports, widest
        first. `openmp` says whether the build uses OpenMP, `threads` is the default thread count,
        and `version` is cbp's.
    """
    return {
        "isa": _core.get_isa(),
        "isas": list(_core.ISAS),
        "openmp": _core.OPENMP,
        "threads": _core.get_default_thread_count(),
        "version": _core.VERSION,
    }


def _find_directory(name: str, file_name: str) -> str:
    """Return the path of the installed directory `name`, which must contain `file_name`."""
    from pathlib import Path  # slow to import, and NumPy may not have done so

    package = Path(__file__).resolve().parent
    # An editable install runs from src/cbp, and its headers stay where they are in the clone.
    for directory in (package / name, package.parent.parent / name):
        if (directory / file_name).is_file():
            return str(directory)
    raise FileNotFoundError(f"{file_name} is missing from {package / name}: reinstall cbp-mlp")


def get_include() -> str:
    """Return the directory that contains `cbp.h`, for a C compiler's `-I` option."""
    return _find_directory("include", "cbp.h")


def get_cmake_directory() -> str:
    return _find_directory("cmake", "cbp-config.cmake")


def get_pkgconfig_directory() -> str:
    return _find_directory("pkgconfig", "cbp.pc")


def apply_isa_setting() -> None:
    """Select the instruction set that the environment variable CBP_ISA names."""
    if name := os.environ.get("CBP_ISA"):
        try:
            _core.set_isa(name.strip().lower())
        except ValueError as error:
            raise ImportError(f"CBP_ISA: {error}") from None
