"""Weka's ARFF format: typed attribute declarations, then rows that are rewritten as CSV."""

import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cbp._tables._cells import Cells
from cbp._tables._delimited import rewrite_lines
from cbp._tables._names import make_column_names
from cbp._tables._numbers import check_numbers, parse_numbers
from cbp._tables._options import ReadOptions
from cbp._tables._parser import RowReader
from cbp._tables._table import Table

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)")
_VALUE = re.compile(rf"\s*({_QUOTED}|[^,]*)\s*,?")
_SPACED_VALUE = re.compile(rf"{_QUOTED}|[^\s,'\"]++")
_SPACED_ROW = re.compile(rf"(?:{_SPACED_VALUE.pattern})(?:\s++(?:{_SPACED_VALUE.pattern}))++")
_SPARSE_VALUE = re.compile(rf"(\d+)\s+({_QUOTED}|[^,}}]*)")
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|%.*")
_STRPTIME_FIELDS = {  # by the field of Java's date patterns
    "yyyy": "%Y",
    "MM": "%m",
    "dd": "%d",
    "HH": "%H",
    "mm": "%M",
    "ss": "%S",
    "'T'": "T",
}


class _Attribute(NamedTuple):
    name: str
    declared_type: str
    sparse_default: str  # the value where a sparse row omits the attribute


class _CsvRewriter:
    """Converts an ARFF file line by line, and collects its attributes."""

    def __init__(self) -> None:
        self.attributes: list[_Attribute] = []
        self.is_in_data = False

    def rewrite_line(self, line: str) -> str:
        """Return a data row as CSV, and any other line as a blank one."""
        line = line.strip()
        if not self.is_in_data:
            self._read_declaration(line)
            return ""
        if "%" in line:
            line = _QUOTED_OR_COMMENT.sub(r"\1", line).rstrip()
        delimiter_count = line.count(",")
        if delimiter_count == len(self.attributes):
            line = line.removesuffix(",")

        if line.startswith("{"):
            values = self._expand_sparse_row(line)
        elif "'" in line or '"' in line:
            values = self._split_spaced_row(line) or _VALUE.findall(line)[:-1]
        else:
            is_csv = delimiter_count > 0
            return line if is_csv else ",".join(self._split_spaced_row(line) or [line])
        return ",".join('"' + _unquote(value).replace('"', '""') + '"' for value in values)

    def _read_declaration(self, line: str) -> None:
        if match := _ATTRIBUTE.fullmatch(line):
            name, declared_type = match.groups()
            default = "0"
            if declared_type.startswith("{"):  # the first nominal value
                default = _VALUE.findall(declared_type[1:].rstrip("} "))[0]
            self.attributes.append(_Attribute(_unquote(name), declared_type, default))
        self.is_in_data = line.lower().startswith("@data")

    def _split_spaced_row(self, line: str) -> list[str] | None:
        """Return the values if white space alone separates exactly one for each attribute."""
        values = _SPACED_VALUE.findall(line) if _SPACED_ROW.fullmatch(line) else []
        return values if len(values) == len(self.attributes) else None

    def _expand_sparse_row(self, line: str) -> list[str]:
        values = [attribute.sparse_default for attribute in self.attributes]
        for index, value in _SPARSE_VALUE.findall(line):
            if int(index) >= len(values):
                raise ValueError(
                    f"a sparse row has the index {index}, but there are {len(values)} attributes"
                )
            values[int(index)] = value
        return values


def is_arff(lines: list[str]) -> bool:
    """Return whether these first lines start with @relation, or are all ARFF comments."""
    statements = [line for line in lines if line and line[0] != "%"]
    return statements[0].lower().startswith("@relation") if statements else any(lines)


def read_arff(path: Path, temporary_directory: Path, options: ReadOptions) -> Table:
    rewriter = _CsvRewriter()
    csv_path = rewrite_lines(path, temporary_directory, rewriter.rewrite_line)
    if not (rewriter.attributes and rewriter.is_in_data):
        raise ValueError("it is ARFF, but lacks @attribute or @data")
    names = make_column_names([attribute.name for attribute in rewriter.attributes])
    table = RowReader(csv_path, names, ",", options.n_threads).read_table()
    table.options = ReadOptions(decimal=".")
    for name, attribute in zip(names, rewriter.attributes, strict=True):
        cells = pc.utf8_trim_whitespace(table.columns[name])
        table.columns[name] = pc.if_else(pc.equal(cells, "?"), None, cells)
        table.columns[name] = _cast_column(table, name, attribute.declared_type)
    return Table(columns=table.columns, find_line=table.find_line)


def _cast_column(table: Table, name: str, declared_type: str) -> Cells:
    cells, keyword = table.columns[name], declared_type.lower()
    if keyword.startswith("{"):
        return cells.dictionary_encode()
    if keyword.startswith(("numeric", "real", "integer")):
        numbers = parse_numbers(table, name)
        check_numbers(table, name, numbers, "correct the cell")
        return pa.chunked_array([pa.array(numbers.values, from_pandas=True)])
    if keyword.startswith("date"):
        java_pattern = _unquote(declared_type[len("date") :])
        pattern = re.sub(
            "|".join(_STRPTIME_FIELDS), lambda match: _STRPTIME_FIELDS[match[0]], java_pattern
        )
        dates = pc.strptime(cells, pattern, "s", error_is_null=True)
        return dates if dates.null_count == cells.null_count else cells
    if keyword.startswith("relational"):
        raise ValueError(f"its attribute {name!r} is relational, which cbp does not support")
    return cells


def _unquote(value: str) -> str:
    value = value.strip()
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if re.fullmatch(_QUOTED, value) else value
