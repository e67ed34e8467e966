"""Print the directory of cbp.h, for a C compiler's -I option."""

import argparse

from cbp._info import get_include

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(args: argparse.Namespace) -> None:
    print(get_include())
