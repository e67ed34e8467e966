"""The options for reading a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cbp._util._arrays import check_choice

_DELIMITER = re.compile(r'[^"\r\n\0\x80-\U0010ffff]')


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. An option that is None is detected, if the file is unambiguous."""

    # The user's options, which `cbp.train` documents.
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    date_order: str | None = None
    missing: Sequence[str] = ()
    sheet: str | int | None = None
    variables: Sequence[str] = ()
    index_base: int | None = None
    n_threads: int | None = None

    #: Column names that the caller will look up. A first row that contains one is a header.
    expected_names: Sequence[str] = ()
    #: A trained model's categories. A first row of only these and values is not a header.
    known_categories: frozenset[str] | None = None
    #: Whether numbers must stay text, because they may be labels or categories.
    keep_text: bool = False
    #: Whether to prefer variables such as `Xtest` in a .mat or .npz file.
    is_test_set: bool = False

    def __post_init__(self) -> None:
        if self.delimiter is not None and not _DELIMITER.fullmatch(self.delimiter):
            raise ValueError(f"delimiter must be one ASCII character, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.date_order is not None:
            check_choice(self.date_order, "date_order", ("dmy", "mdy"))
        if self.index_base not in (None, 0, 1):
            raise ValueError(f"index_base must be 0 or 1, not {self.index_base!r}")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"{self.encoding!r} is not a known encoding") from None
