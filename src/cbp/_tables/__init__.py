"""Reading tables, inferring their schema, and converting by it. Needs the [tables] extra.

Reading: `_source` detects the format, and `_delimited` or a module of `_formats` returns a `Table`.
Inference, in training only: `_target` and `_features`, which calls `_infer` for each column.
Conversion of any later table: `_match` finds the model's columns, `_convert` applies their stored
types, and `_inputs` has the entry points.
"""

from cbp._util._extras import import_extra

import_extra("pyarrow", "tables")

from cbp._tables._inputs import InputSpec, convert_to_inputs, read_input_blocks  # noqa: E402
from cbp._tables._options import ReadOptions  # noqa: E402

__all__ = ["InputSpec", "ReadOptions", "convert_to_inputs", "read_input_blocks"]
