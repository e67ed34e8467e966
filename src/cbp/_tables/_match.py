"""Matching a new table's columns to those of the training table, by name or by position."""

from collections.abc import Sequence

import numpy as np

from cbp._schema import Preparation
from cbp._tables._formats.libsvm import densify_features, find_index_base, take_features
from cbp._tables._messages import format_count, format_list
from cbp._tables._names import make_name_finder
from cbp._tables._table import Table


def match_columns(
    table: Table,
    preparation: Preparation,
    target_names: Sequence[str],
    input_count: int,
    weight_name: str | None = None,
) -> None:
    """Rename the table's columns to their names in training. Only features are required."""
    layout = preparation["layout"]
    required_names = [column["name"] for column in preparation["columns"]]
    feature_names = [name for name in layout if name not in target_names]
    if table.sparse is not None:
        feature_count = len(feature_names) if required_names else input_count
        base = find_index_base(table, preparation["first_index"], feature_count)
        indices = base + np.array(preparation.get("indices", range(feature_count)))
        if not required_names:
            table.sparse = take_features(table, indices)
            return
        densify_features(table, indices)
    elif not required_names:
        raise ValueError(
            f"the model takes sparse rows, so {table.source_name} must be a LIBSVM file"
        )

    if _can_match_by_name(table, preparation, required_names):
        weight_names = [] if weight_name is None else [weight_name]
        _match_by_name(table, required_names, [*target_names, *weight_names])
        return
    if table.target_names is None:
        orders = [layout, feature_names, required_names]
    else:  # the format puts its targets last
        if len(table.target_names) != len(target_names):
            target_names = [f"\0{name}" for name in table.target_names]  # matches no real name
        orders = [[*feature_names, *target_names], [*required_names, *target_names]]
    if not _try_match_by_position(table, orders):
        raise ValueError(
            f"{table.source_name} has {format_count(len(table.columns), 'column')}, which cannot "
            f"be matched by name; the model takes {len(feature_names)}, or {len(layout)} with the "
            "target"
        )


def _can_match_by_name(table: Table, preparation: Preparation, required_names: list[str]) -> bool:
    if table.has_header and preparation["named"]:
        return True
    # A data frame's labels identify its columns even if they are integers.
    is_frame = table.find_line is None and table.target_names is None
    return (table.has_header or is_frame) and set(required_names) <= set(table.columns)


def _match_by_name(table: Table, required_names: list[str], optional_names: Sequence[str]) -> None:
    find_name = make_name_finder(table.columns)
    matches = {name: find_name(name) for name in (*required_names, *optional_names)}
    if absent_names := [name for name in required_names if matches[name] is None]:
        raise ValueError(
            f"{table.source_name} lacks the model's columns {format_list(absent_names)}"
        )
    table.columns = {
        name: table.columns[match] for name, match in matches.items() if match is not None
    }


def _try_match_by_position(table: Table, orders: Sequence[list[str]]) -> bool:
    """Apply the first list of names that has the table's width, with or without empty columns."""
    for width in (len(table.columns), len(table.list_used_columns())):
        for names in orders:
            if len(names) == width:
                table.columns = dict(zip(names, table.columns.values(), strict=False))
                return True
    return False
