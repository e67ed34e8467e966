"""Train a model on a data file, and score it on held-out rows."""

import argparse
import json
import sys
from pathlib import Path

import cbp
from cbp._cli._files import (
    add_read_arguments,
    add_threads_argument,
    check_outputs,
    get_read_options,
)
from cbp._functions import ACTIVATION_TABLE, LOSS_TABLE
from cbp._util._atomic import atomic_write
from cbp._util._extras import import_extra

__all__ = ["add_arguments", "run"]

# Flags that are passed to `cbp.train` under the same name, if they are given.
_OPTIONS = (
    *("target", "task", "ignore", "categorical", "numeric", "weight", "test", "holdout"),
    *("members", "hidden", "activation", "loss", "quantile", "l2"),
    *("solver", "max_iter", "batch_size", "learning_rate", "seed", "n_threads", "checkpoint"),
)
_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
_MODEL_SUFFIXES = ".npz, .h, .c, .cbp, .onnx or .mat"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".gz", ".parquet", ".xlsx")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="delimited text, a workbook, Parquet, ARFF, .npz, .mat or LIBSVM; - is stdin")
    add("-o", "--output", metavar="MODEL", help=f"the model file to write: {_MODEL_SUFFIXES}")
    add("--json", action="store_true", help="print the report as one JSON object")
    add(
        "--plot",
        nargs="?",
        const="",
        metavar="FILE",
        help="plot the fit in a .png, .svg or .pdf file (default: the model's name with .png)",
    )
    _add_data_arguments(parser)
    _add_network_arguments(parser)
    _add_solver_arguments(parser)
    add_read_arguments(parser)


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add(
        "--target",
        action="append",
        metavar="COLUMN",
        help="the column to predict, by name or position from 1; repeatable (default: the last)",
    )
    add(
        "--task",
        choices=("classification", "regression"),
        help="the type of model (default: inferred from the target)",
    )
    add("--ignore", action="append", metavar="A,B", help="columns to exclude")
    add("--categorical", action="append", metavar="A,B", help="columns to read as categories")
    add("--numeric", action="append", metavar="A,B", help="columns to read as numbers")
    add("--weight", metavar="COLUMN", help="a column of row weights for the fit and the scores")
    add("--test", metavar="FILE", help="score on this file instead of holding out rows")
    add(
        "--holdout",
        type=float,
        metavar="FRACTION",
        help="the rows to score on, or 0 to train on every row (default: 0.2)",
    )


def _add_network_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("network").add_argument
    add(
        "--members",
        type=int,
        metavar="N",
        help="the networks in the ensemble, or 1 for one plain network (default: an ensemble, "
        "unless a flag sets the layers, activation, penalty, solver options or checkpoint)",
    )
    add(
        "--layers",
        "--hidden",
        dest="hidden",
        type=_parse_sizes,
        metavar="N,N",
        help="the sizes of the hidden layers, or 0 for none (a plain network's default: 100)",
    )
    add(
        "--activation",
        choices=list(ACTIVATION_TABLE),
        metavar="NAME",
        help="the hidden activation: %(choices)s (a plain network's default: relu)",
    )
    add(
        "--loss",
        choices=list(LOSS_TABLE),
        metavar="NAME",
        help="the loss: %(choices)s (default: softmax or squared_error)",
    )
    add("--quantile", type=float, help="the quantile of the quantile loss (default: 0.5)")
    add(
        "--l2",
        "--penalty",
        type=_parse_penalty,
        help="the weight penalty, or auto for the evidence rule of lm (default: cross-validated)",
    )


def _add_solver_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fit")
    add = group.add_argument
    add("--solver", help="lbfgs, lm, ssbfgs, adam, sgd or a SciPy method (default: by row count)")
    add("--max-iter", type=int, metavar="N", help="the maximum number of iterations or epochs")
    add("--batch-size", type=int, metavar="N", help="the rows per batch of adam and sgd")
    add("--learning-rate", type=float, metavar="RATE", help="the learning rate of adam and sgd")
    add("--seed", type=int, help="the seed of the split, the weights and the batches (default: 0)")
    add_threads_argument(group)
    add("--checkpoint", metavar="FILE", help="save progress here; the same command resumes the fit")


def run(args: argparse.Namespace) -> None:
    from cbp._formats._export import EXPORT_SUFFIXES, check_export, get_suffix
    from cbp._formats._file_format import ExportOptions

    figure_path = args.plot
    if figure_path == "":
        figure_path = str(Path(args.output or "model").with_suffix(".png"))
    output_suffix = get_suffix(args.output or "")
    check_outputs([args.output, figure_path, args.checkpoint], [args.data, args.test])
    if output_suffix in (*_TABLE_SUFFIXES, *_FIGURE_SUFFIXES):
        raise ValueError(f"-o names the model: choose {_MODEL_SUFFIXES}, not {args.output}")
    if args.quantile is not None and args.loss != "quantile":
        raise ValueError("--quantile needs --loss quantile")
    if figure_path is not None:
        if get_suffix(figure_path) not in _FIGURE_SUFFIXES:
            raise ValueError(f"--plot writes {', '.join(_FIGURE_SUFFIXES)}, not {figure_path}")
        import_extra("matplotlib", "plot")
    is_export = output_suffix in EXPORT_SUFFIXES
    if is_export:
        check_export(args.output, ExportOptions())

    options = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    model, report = cbp.train(
        args.data, progress=sys.stderr.isatty(), **options, **get_read_options(args)
    )
    if args.output is None:
        print("The model is not saved: give -o model.npz to save it.", file=sys.stderr)
    else:
        write_model = model.export if is_export else model.save
        write_model(args.output)
        description = "the best model so far" if report.interrupted else "the model"
        print(f"Saved {description} as {args.output}", file=sys.stderr)
    print(json.dumps(report.as_dict()) if args.json else report, flush=True)
    if figure_path is not None:
        with atomic_write(figure_path) as file:
            report.figure().savefig(file, format=get_suffix(figure_path).removeprefix("."))
        print(f"Saved the figure as {figure_path}", file=sys.stderr)
    if report.interrupted:
        raise KeyboardInterrupt


def _parse_sizes(text: str) -> list[int]:
    sizes = text.replace(",", " ").split()
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"give sizes such as 64,32, not {text!r}")
    return [] if text == "0" else [int(size) for size in sizes]


def _parse_penalty(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number or auto, not {text!r}") from None
