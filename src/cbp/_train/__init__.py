"""`cbp.train`: the default fit of a table, and its report. Needs the [tables] extra."""

from cbp._util._extras import import_extra

import_extra("pyarrow", "tables")

from cbp._train._fit import train  # noqa: E402
from cbp._train._report import Report  # noqa: E402

__all__ = ["Report", "train"]
