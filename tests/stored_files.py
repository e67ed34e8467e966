"""Writes one example of each file that users store, with its expected results.

Run `python tests/stored_files.py` once for each release, and commit the new directory under
`tests/data/releases`. The files of an earlier release are never rewritten.
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import cbp

RELEASES = Path(__file__).parent / "data" / "releases"

# sin(i^2), from a file: a checkpoint needs the exact data, and sin's last bit varies by platform.
X = np.load(RELEASES.parent / "stored_x.npy")
VALUES = X[:, 0] * X[:, 1] + X[:, 2]
CLASS_INDICES = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)
LABELS = np.array(["Adélie", "企鹅", "Gentoo 🐧"])
X_MEAN, X_SCALE = np.array([1.7e9, -3, 0]), np.array([7, 0.1, 3])
RAW_X = X * X_SCALE + X_MEAN

FIT_NET = cbp.Network([3, 6, 3], "tanh", "softmax")
FIT_START = np.cos(np.arange(FIT_NET.n_params) ** 2.0) / 2
FITS = {
    "adam": {"method": "adam", "max_iter": 12, "batch_size": 7, "dropout": 0.1, "shuffle": False},
    "lbfgs": {"method": "lbfgs", "max_iter": 2000},
}
FIT_OPTIONS = {"seed": 0, "validation": (X[:20], CLASS_INDICES[:20]), "patience": 2000}
SAVED_ITERATIONS = 5


def make_fit_objective():
    return cbp.Objective(FIT_NET, X, CLASS_INDICES, l2=0.5)


def make_objectives():
    """Return objectives that cover every part of the pickled state."""
    regression_net = cbp.Network(FIT_NET.sizes, "elu", "huber", huber_delta=0.3)
    options = {"sample_weight": 1 + X[:, 0], "x_scale": X_SCALE}
    return {
        "labels": make_fit_objective(),
        "numpy": cbp.Objective(
            regression_net, RAW_X, X, x_mean=X_MEAN, dtype="float32", backend="numpy", **options
        ),
        "sparse": cbp.Objective(
            FIT_NET, csr_array(X * (X > 0)), CLASS_INDICES, l2=2, n_threads=1, **options
        ),
    }


def make_model(sizes, activation, loss, **options):
    net = cbp.Network(sizes, activation, loss, huber_delta=0.3)
    return cbp.Model(net, np.cos(np.arange(net.n_params) ** 2.0), **options)


def write_models(directory, expected):
    scaling = {"x_mean": X_MEAN, "x_scale": X_SCALE}
    models = {
        "classifier": make_model([3, 5, 3], "tanh", "softmax", classes=LABELS),
        "regressor": make_model(
            [3, 5, 4, 2], ["relu", "elu"], "huber", y_mean=[5, -1], y_scale=3, dtype="float32"
        ),
        "multilabel": make_model([3, 4, 3], "sigmoid", "logistic", multilabel=True),
    }
    for name, model in models.items():
        model = model._replace(feature_names=["a", "b", "ç"], **scaling)
        write_model(directory, name, model)
        expected[name] = model.predict(RAW_X)
        if model.classes is not None:
            expected[f"{name}_probabilities"] = model.predict_proba(RAW_X)


def write_model(directory, name, model):
    model.save(directory / f"{name}.npz")
    model.export(directory / f"{name}.mat")
    (directory / f"{name}.pickle").write_bytes(pickle.dumps(model))


def write_table_models(directory, expected):
    from cbp._cli import main

    lines = ["id,mass,share,island,grade,flag,species"]
    for index, (row, class_index) in enumerate(zip(X, CLASS_INDICES, strict=True)):
        mass = "NA" if index % 11 == 3 else f"{4000 + 500 * row[0]:.1f}"
        island = ("Dream", "Biscoe", "Île", "")[index % 4]
        flag = "TRUE" if row[2] > 0 else "FALSE"
        cells = [f"row-{index}", mass, f"{50 + 40 * row[1]:.0f}%", island, index % 3, flag]
        lines.append(",".join(map(str, [*cells, LABELS[class_index]])))
    (directory / "table.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    lines = [
        f"{value:.4f} {index % 3 + 1}:{row[0]:.4f} 5:{row[2]:.4f}"
        for index, (row, value) in enumerate(zip(X, VALUES, strict=True))
    ]
    (directory / "sparse.libsvm").write_text("\n".join(lines) + "\n")

    for name, options in {"table.csv": {"categorical": ["grade"]}, "sparse.libsvm": {}}.items():
        path = directory / name
        model, _ = cbp.train(path, hidden=[4], l2=1.0, **options)
        write_model(directory, path.stem, model)
        output = directory / "predictions.npz"
        flags = [] if model.classes is None else ["--proba"]
        main(["predict", str(path.with_suffix(".npz")), str(path), "-o", str(output), *flags])
        with np.load(output) as arrays:
            expected[path.stem] = arrays["y"]
            if flags:
                expected[f"{path.stem}_probabilities"] = arrays["probabilities"]
        output.unlink()


def write_checkpoints(directory, expected):
    def stop_fit(state):
        if state.nit == SAVED_ITERATIONS:
            raise StopIteration

    for name, options in FITS.items():
        arguments = (make_fit_objective(), FIT_START)
        path = directory / f"{name}.ckpt"
        cbp.minimize(*arguments, checkpoint=path, callback=stop_fit, **options | FIT_OPTIONS)
        result = cbp.minimize(*arguments, **options | FIT_OPTIONS)
        expected[f"{name}_theta"], expected[f"{name}_costs"] = result.x, result.history["cost"]


def write_estimators(directory, expected):
    options = {"hidden_layer_sizes": (6,), "random_state": 0, "warm_start": True, "max_iter": 6}
    fits = {
        "MLPClassifier": (
            cbp.MLPClassifier(batch_size=16, early_stopping=True, **options),
            LABELS[CLASS_INDICES],
        ),
        "MLPRegressor": (cbp.MLPRegressor(batch_size=16, solver="sgd", **options), VALUES),
        "MLPRegressor_lbfgs": (cbp.MLPRegressor(solver="lbfgs", **options), VALUES),
    }
    for name, (estimator, y) in fits.items():
        (directory / f"{name}.pickle").write_bytes(pickle.dumps(estimator.fit(X, y)))
        expected[name] = estimator.predict(X)
        expected[f"{name}_theta"] = estimator.model_.theta
        expected[f"{name}_losses"] = np.array(estimator.fit(X, y).loss_curve_)


def write_release(directory):
    directory.mkdir(parents=True)
    expected = {}
    network = cbp.Network([3, 5, 4, 2], ["relu", "elu"], "quantile", quantile=0.9)
    (directory / "network.pickle").write_bytes(pickle.dumps(network))
    (directory / "objectives.pickle").write_bytes(pickle.dumps(make_objectives()))
    with warnings.catch_warnings(action="ignore"):  # the short fits do not converge
        for write in (write_models, write_table_models, write_checkpoints, write_estimators):
            write(directory, expected)
    np.savez_compressed(directory / "expected.npz", **expected)


if __name__ == "__main__":
    write_release(RELEASES / cbp.__version__)
