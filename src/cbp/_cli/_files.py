"""Arguments and checks shared by the subcommands that read and write files."""

import argparse
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cbp._util._atomic import require_writable

__all__ = ["add_read_arguments", "add_threads_argument", "check_outputs", "get_read_options"]

_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}


def add_read_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("file format (detected unless it is ambiguous)").add_argument
    add(
        "--missing",
        action="append",
        default=[],
        metavar="VALUE",
        help="a marker of a missing value, such as --missing=-999; repeatable",
    )
    add("--delimiter", metavar="CHARACTER", help="one character, or the word tab or space")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    add("--encoding", default="utf-8", help="the text encoding (default: %(default)s)")
    add("--date-order", choices=("dmy", "mdy"), help="the order of dates such as 01/02/2024")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or by position from 1")
    add("--variables", default="", metavar="X,Y", help="the inputs and targets in a .mat or .npz")
    add("--index-base", type=int, choices=(0, 1), help="the first index of a LIBSVM file")


def add_threads_argument(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--threads",
        dest="n_threads",
        type=int,
        metavar="N",
        help="the number of threads (default: all CPUs)",
    )


def get_read_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("decimal", "header", "encoding", "date_order", "sheet", "index_base")
    return {name: getattr(args, name) for name in names} | {
        "delimiter": _DELIMITER_ALIASES.get(args.delimiter, args.delimiter),
        "missing": [value.strip() for value in args.missing],
        "variables": args.variables.replace(",", " ").split(),
    }


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Raise `ValueError` for an output that cannot be written or would replace an input."""
    input_paths = [path for path in inputs if path is not None]
    output_paths = [path for path in outputs if path is not None]
    real_paths = [Path(os.path.realpath(path)) for path in output_paths]
    for path, real_path in zip(output_paths, real_paths, strict=True):
        if real_paths.count(real_path) > 1:
            raise ValueError(f"two outputs would be written to {path}")
        if real_path.is_file() and any(_is_same_file(real_path, other) for other in input_paths):
            raise ValueError(f"{path} is an input, so it cannot be an output: choose another name")
        try:
            require_writable(path)
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError) and not real_path.parent.is_dir()
            cause = "its directory does not exist" if is_missing else error.strerror
            raise ValueError(f"cannot write {path}: {cause}") from None


def _is_same_file(output: Path, source: str) -> bool:
    try:
        status = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
    except OSError:  # the reader reports it
        return False
    return os.path.samestat(output.stat(), status)
