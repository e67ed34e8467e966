"""Describe a model or, without one, the version, instruction set and threads in use."""

import argparse
import json
from typing import Any

from cbp._info import info
from cbp._model import Model, load

__all__ = ["add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="a model file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    properties: Any = info() if args.model is None else _describe_model(load(args.model))
    if args.json:
        print(json.dumps(properties, default=str))
        return
    for name, value in properties.items():
        print(f"{name}: {', '.join(map(str, value)) if isinstance(value, list | tuple) else value}")


def _describe_model(model: Model) -> dict[str, Any]:
    columns = model.preparation["columns"] if model.preparation else []
    properties = {
        "task": "regression" if model.classes is None else "classification",
        "target": model.target_name,
        "classes": None if model.classes is None else model.classes.tolist(),
        "members": model.member_count if model.member_count > 1 else None,
        "encoding": model.encoding and f"{model.input_count} inputs as {model.net.sizes[0]}",
        "layers": model.net.sizes,
        "activation": model.net.activation,
        "loss": model.net.loss,
        "parameters": model.theta.size,
        "residuals": None if model.residuals is None else len(model.residuals),
        "dtype": model.dtype.name,
        "columns": [column["name"] for column in columns],
        "types": [column["type"] for column in columns],
        "inputs": model.feature_names,
    }
    return {name: value for name, value in properties.items() if value}
