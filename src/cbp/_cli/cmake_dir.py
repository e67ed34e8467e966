"""Print the directory of the CMake package, for CMake's cbp_DIR variable."""

import argparse

from cbp._info import get_cmake_directory

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(args: argparse.Namespace) -> None:
    print(get_cmake_directory())
