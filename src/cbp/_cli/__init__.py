"""The `cbp` command.

A subcommand is a module with `add_arguments(parser)` and `run(args)`. Its docstring is the help
text. It reports a user error by raising one of `_USER_ERRORS`.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from cbp._cli import (
    bench,
    cmake_dir,
    demo,
    export,
    include_dir,
    info,
    pkgconfig_dir,
    predict,
    train,
)
from cbp._core import VERSION

__all__ = ["main"]

_COMMANDS = {
    "train": train,
    "predict": predict,
    "export": export,
    "demo": demo,
    "bench": bench,
    "info": info,
    "include-dir": include_dir,
    "cmake-dir": cmake_dir,
    "pkgconfig-dir": pkgconfig_dir,
}
_USER_ERRORS = (
    ValueError,
    OSError,
    ModuleNotFoundError,
    MemoryError,
    FloatingPointError,
    OverflowError,
)


class _Parser(argparse.ArgumentParser):
    """Reports an invalid argument in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = _Parser(prog="cbp", description="Train multilayer perceptrons on a CPU.")
    parser.add_argument("--version", action="version", version=f"cbp {VERSION}")
    subparsers = parser.add_subparsers(dest="command", title="commands")
    for name, module in _COMMANDS.items():
        description = module.__doc__ or ""
        module.add_arguments(
            subparsers.add_parser(
                name, help=description.partition("\n")[0], description=description
            )
        )
    args, unknown_arguments = parser.parse_known_args(argv)
    if unknown_arguments:  # parse_args would refer to the help of cbp, not that of the command
        command_parser = subparsers.choices.get(args.command, parser)
        command_parser.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
    if args.command is None:
        parser.print_help()
        return 0

    def print_warning(message: Warning | str, *location: object, **options: object) -> None:
        print(f"cbp {args.command}: warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = print_warning
            _COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print(f"cbp {args.command}: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `cbp demo | head`; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _USER_ERRORS as error:
        cause = " ".join(str(error).splitlines()) or type(error).__name__
        if isinstance(error, OSError) and error.filename and error.strerror:
            cause = f"{error.filename}: {error.strerror}"
        print(f"cbp {args.command}: error: {cause}", file=sys.stderr)
        return 1
    return 0
