"""Normalization and lookup of column and sheet names."""

import collections
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from cbp._tables._limits import check_column_count
from cbp._tables._messages import format_list


def fold_text(text: str) -> str:
    """Return a key that ignores case, runs of white space and the Unicode normalization form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def make_name_finder(names: Iterable[str]) -> Callable[[str], str | None]:
    """Return a function that finds a name in `names`: exactly, or else by its `fold_text` key."""
    exact_names = dict.fromkeys(names)
    names_by_key = collections.defaultdict(list)
    for name in exact_names:
        names_by_key[fold_text(name)].append(name)

    def find_name(name: str) -> str | None:
        matches = [name] if name in exact_names else names_by_key.get(fold_text(name), [])
        if len(matches) > 1:
            raise ValueError(f"the name {name!r} is ambiguous: it matches {format_list(matches)}")
        return matches[0] if matches else None

    return find_name


def make_default_name(position: int) -> str:
    """Return the name of an unnamed column. `position` counts from 1."""
    return f"column{position}"


def make_column_names(header: Sequence[object]) -> list[str]:
    """Return trimmed, unique names. Duplicates are numbered as by pandas: a, a.1, a.2."""
    check_column_count(len(header))
    names: dict[str, None] = {}
    duplicate_counts: collections.Counter[str] = collections.Counter()
    for position, cell in enumerate(header, 1):
        stem = unicodedata.normalize("NFC", str(cell)).strip() or make_default_name(position)
        name = stem
        while name in names:
            duplicate_counts[stem] += 1
            name = f"{stem}.{duplicate_counts[stem]}"
        names[name] = None
    return list(names)
