"""The default fit of a table against the defaults of CatBoost and LightGBM.

The tables are those of $CBP_DATA_DIR/suite. Each is sampled down to --max-rows and split 75/25. The
error is the log loss or the RMSE on the test rows. The time is that of `fit` on a data frame.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import cbp
from cbp import _bench

COVERAGE = 0.9


class Split(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    is_classification: bool


def list_tables() -> pd.DataFrame:
    """Return the index by name. Every third table had no part in choosing cbp's defaults."""
    index = pd.read_csv(Path(os.environ["CBP_DATA_DIR"], "suite", "INDEX.csv"), index_col="name")
    index = index.sort_index()
    return index.assign(is_held_out=np.arange(len(index)) % 3 == 1)


def load_split(name: str, task: str, max_rows: int) -> Split:
    frame = pd.read_csv(Path(os.environ["CBP_DATA_DIR"], "suite", f"{name}.csv.gz"))
    frame = frame.sample(min(len(frame), max_rows), random_state=0, ignore_index=True)
    X, y, end = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy(), len(frame) * 3 // 4
    if task == "classification":
        y = np.unique(y, return_inverse=True)[1]
    return Split(X[:end], y[:end], X[end:], y[end:], task == "classification")


def compute_error(split: Split, predictions: np.ndarray) -> float:
    if not split.is_classification:
        return float(np.sqrt(np.mean((predictions - split.y_test) ** 2)))
    probabilities = predictions[np.arange(len(predictions)), split.y_test]
    return float(-np.log(np.maximum(probabilities, 1e-15)).mean())


def list_text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


#: Returns an estimator, and a function that converts a data frame for it.
type Factory = Callable[[Split], tuple[Any, Callable[[pd.DataFrame], pd.DataFrame]]]


def make_cbp(split: Split) -> tuple[Any, Any]:
    estimator = cbp.TabularClassifier() if split.is_classification else cbp.TabularRegressor()
    return estimator, lambda X: X


def make_catboost(split: Split) -> tuple[Any, Any]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    names = list_text_columns(split.X)
    estimator_type = CatBoostClassifier if split.is_classification else CatBoostRegressor
    estimator = estimator_type(cat_features=names, verbose=False, allow_writing_files=False)
    return estimator, lambda X: X.fillna(dict.fromkeys(names, "missing"))


def make_lightgbm(split: Split) -> tuple[Any, Any]:
    from lightgbm import LGBMClassifier, LGBMRegressor

    dtypes = dict.fromkeys(list_text_columns(split.X), "category")
    estimator = (LGBMClassifier if split.is_classification else LGBMRegressor)(verbose=-1)
    return estimator, lambda X: X.astype(dtypes).set_axis(range(X.shape[1]), axis=1)


FACTORIES: dict[str, Factory] = {
    "cbp": make_cbp,
    "catboost": make_catboost,
    "lightgbm": make_lightgbm,
}


def measure_fit(factory: Factory, split: Split) -> tuple[float, float, Any]:
    """Return the test error, the seconds of the fit, and the estimator."""
    estimator, convert = factory(split)
    X, X_test = convert(split.X), convert(split.X_test)
    time.sleep(_bench.PAUSE_SECONDS)
    start = time.perf_counter()
    estimator.fit(X, split.y)
    seconds = time.perf_counter() - start
    predict = estimator.predict_proba if split.is_classification else estimator.predict
    return compute_error(split, predict(X_test)), seconds, estimator


def compare_table(split: Split) -> dict[str, float]:
    results = {name: measure_fit(factory, split) for name, factory in FACTORIES.items()}
    (error, seconds, estimator), (catboost_error, catboost_seconds, _), lightgbm = results.values()
    row = {
        "Error": error,
        "Over CatBoost's": error / catboost_error,
        "LightGBM's over it": lightgbm[0] / error,
        "Seconds": seconds,
        "Over CatBoost's time": seconds / catboost_seconds,
        "Coverage": np.nan,
    }
    if not split.is_classification:
        lower, upper = estimator.predict_interval(split.X_test, COVERAGE)
        row["Coverage"] = np.mean((lower <= split.y_test) & (split.y_test <= upper))
    return row


def print_row(title: str, values: Any) -> None:
    cells = ("" if np.isnan(value) else f"{value:.3g}" for value in values)
    print(_bench.format_table_row([title, *cells]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="(default: all)")
    parser.add_argument("--max-rows", type=int, default=8000)
    args = parser.parse_args()
    tables = list_tables().loc[args.names or slice(None)]
    for factory in FACTORIES.values():  # imports are not part of a fit
        measure_fit(factory, load_split(tables.index[0], tables.task.iloc[0], 200))
    print(_bench.describe_machine())
    rows = {}
    for name, table in tables.iterrows():
        rows[name] = compare_table(load_split(str(name), table.task, args.max_rows))
        if len(rows) == 1:
            print(_bench.format_table_header(["Table", *rows[name]]))
        print_row(f"{name}{' *' * table.is_held_out}", rows[name].values())
    results = pd.DataFrame(rows).T.assign(Error=np.nan)
    groups = {
        "All": results,
        "Tuning": results[~tables.is_held_out],
        "Held out *": results[tables.is_held_out],
    }
    for title, group in groups.items():
        if len(group):
            means = [statistics.geometric_mean(group[name]) for name in group.columns[1:-1]]
            print_row(title, [np.nan, *means, group["Coverage"].mean()])


if __name__ == "__main__":
    main()
