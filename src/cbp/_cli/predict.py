"""Apply a model to a data file: one output row for each input row, in order."""

import argparse
import sys

import numpy as np

from cbp._cli._files import (
    add_read_arguments,
    add_threads_argument,
    check_outputs,
    get_read_options,
)
from cbp._cli._predictions_file import Predictions, choose_output_format, write_predictions
from cbp._model import Model, load
from cbp._util._arrays import check_number, check_thread_count

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model file")
    add("data", help="a file in any format that train reads; - is standard input")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a .csv, .tsv, .json, .npz or .mat file (default: CSV on standard output)",
    )
    add("--proba", action="store_true", help="add each class's probability")
    add(
        "--interval",
        nargs="?",
        const=0.9,
        type=float,
        metavar="COVERAGE",
        help="add the bounds of a regressor's prediction interval (default coverage: 0.9)",
    )
    add("--json", action="store_true", help="write one JSON object, with unescaped labels")
    add_threads_argument(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    output_path = None if args.output == "-" else args.output
    check_outputs([output_path], [args.model, args.data])
    output_format = choose_output_format(output_path, force_json=args.json)
    model = load(args.model)
    _check_flags(model, args)
    write_predictions(output_path, output_format, model, _predict_file(model, args))


def _check_flags(model: Model, args: argparse.Namespace) -> None:
    if args.proba and model.classes is None:
        raise ValueError("--proba needs a classifier, but this model is a regressor")
    if args.interval is None:
        return
    check_number(args.interval, "--interval", 0, 1, open_low=True)
    if model.classes is not None:
        raise ValueError(
            "--interval needs a regressor, but this model is a classifier: use --proba"
        )
    if model.residuals is None:
        raise ValueError(
            "--interval needs calibration residuals, but this model has none: train an ensemble "
            "on at least 20 rows after the holdout, or a plain network with held-out rows"
        )


def _predict_file(model: Model, args: argparse.Namespace) -> Predictions:
    from cbp._tables import InputSpec, ReadOptions, read_input_blocks  # needs the [tables] extra

    n_threads = check_thread_count(args.n_threads)
    options = ReadOptions(**get_read_options(args), n_threads=n_threads)
    spec = InputSpec(model.preparation, model.input_count, model.feature_names, model.target_names)
    allow_sparse = model.x_mean is None and model.encoding is None
    blocks, notes = read_input_blocks(args.data, spec, options, allow_sparse=allow_sparse)
    values, probabilities, bounds = [], [], []
    for X in blocks:
        values.append(model.predict(X, n_threads=n_threads))
        if args.proba:
            probabilities.append(model.predict_proba(X, n_threads=n_threads))
        if args.interval is not None:
            bounds.append(model.predict_interval(X, args.interval, n_threads=n_threads))
    for note in notes:
        print(note, file=sys.stderr)
    return Predictions(
        np.concatenate(values),
        np.concatenate(probabilities) if probabilities else None,
        np.concatenate(bounds, axis=1) if bounds else None,
    )
