"""Imports of optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that names the `extra` that provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, which comes with cbp's [{extra}] extra: "
            f'run pip install ".[{extra}]" in a clone of cbp',
            name=error.name,
        ) from error
