"""Formatting of lists and counts in notes and error messages."""

from collections.abc import Sequence


def format_list(values: Sequence[object], max_count: int = 5) -> str:
    """Return the representations of the first `max_count` values, and the number omitted."""
    text = ", ".join(f"{value!r:.60}" for value in values[:max_count])
    omitted_count = len(values) - max_count
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_count(value: int, noun: str) -> str:
    """Return text such as "1 row" or "2,000 rows"."""
    return f"{value:,} {noun}{'' if value == 1 else 's'}"
