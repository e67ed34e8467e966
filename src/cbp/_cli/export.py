"""Export a model as C source, a .cbp file for the C library, an ONNX file or a .mat file."""

import argparse

from cbp._cli._files import check_outputs
from cbp._model import load

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model file")
    add(
        "output",
        help="the file to write, whose suffix selects the format: .h, .c (standalone, for "
        "linking), .cbp, .onnx or .mat",
    )
    add("--standalone", action="store_true", help="write a header that needs no cbp.h or workspace")
    add("--prefix", help="the prefix of the names in C source (default: from the file name)")
    add("--dtype", choices=("float32", "float64"), help="the precision (default: the model's)")


def run(args: argparse.Namespace) -> None:
    check_outputs([args.output], [args.model])
    model = load(args.model)
    model.export(args.output, prefix=args.prefix, dtype=args.dtype, standalone=args.standalone)
