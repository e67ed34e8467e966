"""Versioning of pickled state.

A pickled class sets `__module__ = "cbp"`, and its state is a dict of built-in types, NumPy arrays
and other such classes. A pickle therefore names none of cbp's private modules.
"""

from typing import Any

__all__ = ["split_version"]


def split_version(
    state: dict[str, Any], class_name: str, max_version: int
) -> tuple[int, dict[str, Any]]:
    """Return `state["version"]` and the other items. cbp 0.1.0 stored no version, which gives 0."""
    fields = dict(state)
    version = fields.pop("version", 0)
    if version > max_version:
        raise ValueError(
            f"this {class_name} was pickled in the newer version {version}, and this cbp reads up "
            f"to version {max_version}: upgrade cbp"
        )
    return version, fields
