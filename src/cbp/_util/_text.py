"""Conversion of labels and names to text, for files and the terminal."""

from cbp._util._arrays import Array

__all__ = ["encode_utf8", "format_labels"]


def format_labels(classes: Array) -> list[str]:
    """Return each label in `classes` as it is printed."""
    return [str(label) for label in classes]


def encode_utf8(text: str) -> bytes:
    """Encode `text` as valid UTF-8, with a backslash escape for each lone surrogate."""
    return text.encode(errors="backslashreplace")
