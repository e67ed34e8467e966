"""Print the directory of cbp.pc, for the PKG_CONFIG_PATH environment variable."""

import argparse

from cbp._info import get_pkgconfig_directory

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no arguments."""


def run(args: argparse.Namespace) -> None:
    print(get_pkgconfig_directory())
