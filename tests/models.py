"""Models of every kind, for the tests of saving and exporting."""

import numpy as np

from cbp import Encoding, Model, Network
from cbp._network import ACTIVATIONS, LOSSES

SPECIAL_STRINGS = [
    'say "hi" \\',
    "*/ #error /*",
    "what??/",
    "nul\0" + "1\0",
    "two\nlines\r",
    "Adélie 企鹅 🐧",
    "%s {p} $(x)",
    "",
]
MEAN, SCALE = np.array([1.7e9, -3, 0]), np.array([7, 0.1, 3])

# Two bins and a clipped value of input 0, nothing of input 1, and two functions of input 2.
ENCODING = Encoding(
    3,
    columns=[0, 0, 0, 2, 2],
    offset=[-1.1, 0.1, 0, 0.3, 0],
    factor=[1 / 1.2, 0.7, 1, -2, 0.5],
    low=[0, 0, -1.7, -1, -9],
    high=[1, 1, 1.7, 1.3, 9],
)


def make_model(sizes, activation="tanh", loss="softmax", **options):
    net = Network(sizes, activation, loss, huber_delta=0.3, quantile=0.9)
    return Model(net, 1.5 * net.init(seed=0), **options)


def make_ensemble(sizes, activation="tanh", loss="softmax", member_count=3, **options):
    net = Network(sizes, activation, loss)
    return Model(net, [1.5 * net.init(seed) for seed in range(member_count)], **options)


def make_indicator_model():
    """Return a table model whose inputs are a number and its missing-value indicator."""
    column = {"name": "age", "type": "number", "fill": 40.0, "indicator": True}
    preparation = {"columns": [column], "layout": ["age"], "named": True, "first_index": None}
    return make_model([2, 2], preparation=preparation)


def make_version_3_models(dtype):
    """Return named models with members, an encoding or residuals, for every output function."""
    encoded = {"encoding": ENCODING, "dtype": dtype}
    scaling = {"x_mean": MEAN, "x_scale": SCALE, "dtype": dtype}
    both = encoded | scaling
    residuals = np.random.default_rng(2).exponential(size=(19, 2))
    return {
        "ensemble_softmax": make_ensemble([5, 6, 4, 3], feature_names=list("abc"), **both),
        "ensemble_binary": make_ensemble([5, 4, 1], "silu", "logistic", classes=["n", "y"], **both),
        "ensemble_multilabel": make_ensemble([5, 2], loss="logistic", multilabel=True, **encoded),
        "ensemble_poisson": make_ensemble(
            [5, 4, 2], loss="poisson", y_scale=[3, 4], residuals=residuals, **both
        ),
        "members_only": make_ensemble([3, 4, 2], "gelu", member_count=2, **scaling),
        "encoding_only": make_model([5, 4, 1], loss="squared_error", y_mean=1.7e9, **both),
        "residuals_only": make_model([3, 1], loss="huber", residuals=residuals[:, 0], dtype=dtype),
    }


def make_all_models(dtype):
    """Return named models that cover every activation, loss, label type and form of output."""
    scaling = {"x_mean": MEAN, "x_scale": SCALE, "dtype": dtype}
    models = {name: make_model([3, 5, 4], name, dtype=dtype) for name in ACTIVATIONS}
    models |= {loss: make_model([3, 6, 5, 2], ["elu", "relu"], loss, **scaling) for loss in LOSSES}
    models |= make_version_3_models(dtype)
    return models | {
        "linear": make_model([3, 1], loss="huber", y_mean=1.7e9, y_scale=3, **scaling),
        "targets": make_model([3, 2], loss="poisson", y_mean=[1, 2], y_scale=[3, 4], dtype=dtype),
        "binary": make_model([3, 4, 1], loss="logistic", classes=[True, False], **scaling),
        "single": make_model([3, 1], loss="logistic", classes=[2.5], dtype=dtype),
        "multilabel": make_model([3, 4], loss="logistic", multilabel=True, dtype=dtype),
        "special_strings": make_model(
            [8, 8], classes=SPECIAL_STRINGS, feature_names=SPECIAL_STRINGS[::-1], dtype=dtype
        ),
    }


def make_inputs(model, row_count=300):
    X = np.random.default_rng(1).normal(size=(row_count, model.input_count))
    return X if model.x_mean is None else X * model.x_scale + model.x_mean


def predict_outputs(model, X):
    """Return a classifier's probabilities or a regressor's values, as a matrix."""
    return model.predict(X).reshape(len(X), -1) if model.classes is None else model.predict_proba(X)


def assert_same_model(actual, expected):
    assert actual.net == expected.net
    for name, value in expected._get_arguments().items():
        if isinstance(value, np.ndarray):
            assert getattr(actual, name).dtype == value.dtype
            assert getattr(actual, name).tolist() == value.tolist()
        else:
            assert getattr(actual, name) == value


def make_saturated_models():
    """Return models that predict class index 1, whose probability ties with another's."""
    cases = {
        "ones_32": ("float32", "logistic", [18, 30, 0]),
        "ones_64": ("float64", "logistic", [38, 50, 0]),
        "zeros_32": ("float32", "logistic", [-200, -120, -300]),
        "zeros_64": ("float64", "logistic", [-900, -800, -1000]),
        "softmax": ("float32", "softmax", [1e-9, 2e-9, -5]),
        "binary_32": ("float32", "logistic", [1e-9]),
        "binary_64": ("float64", "logistic", [1e-18]),
    }
    models = {
        name: Model(Network([1, len(z)], loss=loss), np.array([*z, *np.zeros(len(z))], dtype))
        for name, (dtype, loss, z) in cases.items()
    }
    return models | {
        f"{name}_members": models[name]._replace(theta=[models[name].theta] * 2)
        for name in ("ones_32", "zeros_64", "softmax", "binary_32")
    }
