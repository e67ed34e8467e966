"""The C API through ctypes, on NumPy arrays."""

import ctypes
import re
from ctypes import POINTER, byref, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np

import cbp

HEADER = Path(cbp.get_include(), "cbp.h")


def parse_enumerators(name):
    """Return the members of the enumeration `name` in cbp.h, in order."""
    body = re.search(rf"typedef enum {name} {{(.*?)}}", HEADER.read_text(), re.DOTALL)[1]
    return re.findall(r"CBP_\w+", re.sub(r"/\*.*?\*/", "", body))


ACTIVATIONS, LOSSES, OPTIMIZERS, STATUSES = (
    parse_enumerators(f"cbp_{name}") for name in ("activation", "loss", "optimizer", "status")
)


class Net(ctypes.Structure):
    _fields_ = (
        ("n_layers", c_int),
        ("sizes", POINTER(c_int)),
        ("activations", POINTER(c_int)),
        ("loss", c_int),
        ("loss_parameter", c_double),
    )


class TrainSettings(ctypes.Structure):
    _fields_ = (
        ("optimizer", c_int),
        ("seed", c_uint64),
        ("batch_size", c_size_t),
        ("shuffle", c_int),
        *((name, c_double) for name in ("learning_rate", "l2", "weight_decay")),
        ("dropout", POINTER(c_double)),
        ("momentum", c_double),
        ("nesterov", c_int),
        *((name, c_double) for name in ("beta_1", "beta_2", "epsilon")),
    )


class TrainState(ctypes.Structure):
    _fields_ = (("n_epochs", c_int64), ("n_steps", c_int64), ("cost", c_double))


class Strings(ctypes.Structure):
    _fields_ = (("count", c_int), ("private_pointers", 3 * c_void_p))


class Model(ctypes.Structure):
    _fields_ = (
        ("net", Net),
        *((name, c_int) for name in ("float_bits", "n_members", "n_inputs", "n_outputs")),
        ("is_multilabel", c_int),
        ("arrays", 7 * c_void_p),
        *((name, Strings) for name in ("input_names", "target_names", "labels")),
    )


class StatusError(Exception):
    """A function returned an error. The message is the enumerator's name."""


def convert_net(net):
    activations = [ACTIVATIONS.index(f"CBP_{name.upper()}") for name in net.activation]
    return Net(
        len(net.sizes),
        (c_int * len(net.sizes))(*net.sizes),
        (c_int * len(activations))(*activations),
        LOSSES.index(f"CBP_{net.loss.upper()}"),
        net.quantile if net.loss == "quantile" else net.huber_delta,
    )


def convert_argument(value):
    if isinstance(value, np.ndarray):
        return value.ctypes
    return byref(value) if isinstance(value, ctypes.Structure) else value


class Library:
    def __init__(self, path):
        self.cdll = ctypes.CDLL(str(path))
        self.cdll.cbp_get_string.restype = c_void_p

    def call_checked(self, name, *arguments):
        if status := getattr(self.cdll, f"cbp_{name}")(*map(convert_argument, arguments)):
            raise StatusError(STATUSES[status])

    def allocate_workspace(self, size_function, structure, *counts, n_threads):
        """Return the last three arguments of a function. The workspace reads as NaN."""
        function = getattr(self.cdll, f"cbp_{size_function}")
        function.restype = c_size_t
        size = function(byref(structure), *map(c_size_t, counts), n_threads)
        return np.full(size, 0xFF, np.uint8), c_size_t(size), n_threads

    def call_function(self, name, net, theta, X, *arguments):
        c_net = convert_net(net)
        workspace = self.allocate_workspace("workspace_size", c_net, len(X), n_threads=2)
        inputs = c_net, theta.astype(X.dtype), X, *map(c_size_t, X.shape)
        self.call_checked(f"{name}_f{8 * X.itemsize}", *inputs, *arguments, *workspace)

    def compute_cost_grad(self, net, theta, X, *, labels=None, targets=None, weights=None, l2):
        cost, grad = np.empty(1), np.empty(net.n_params, X.dtype)
        self.call_function(
            "cost_grad", net, theta, X, labels, targets, weights, c_double(l2), cost, grad
        )
        return cost[0], grad

    def init_params(self, net, seed, dtype):
        theta = np.empty(net.n_params, dtype)
        name = f"init_params_f{8 * theta.itemsize}"
        self.call_checked(name, convert_net(net), c_uint64(seed), theta)
        return theta

    def make_settings(self, method, **changes):
        settings = TrainSettings()
        optimizer = OPTIMIZERS.index(f"CBP_OPTIMIZER_{method.upper()}")
        self.call_checked("init_train_settings", settings, optimizer)
        for name, value in changes.items():
            setattr(settings, name, (c_double * len(value))(*value) if name == "dropout" else value)
        return settings

    def train(self, net, X, y, settings, learning_rates, *, weights=None, n_threads=1):
        """Run an epoch per rate from the weights of `settings.seed`. Return theta and the costs."""
        c_net, state, costs = convert_net(net), TrainState(), []
        theta = self.init_params(net, settings.seed, X.dtype)
        moments = np.full(2 * net.n_params, np.nan, X.dtype)
        targets = (y, None) if y.dtype == np.int32 else (None, y)
        arguments = c_net, theta, X, *map(c_size_t, X.shape), *targets, weights, settings, state
        workspace = self.allocate_workspace(
            "train_workspace_size", c_net, len(X), settings.batch_size, n_threads=n_threads
        )
        for settings.learning_rate in learning_rates:
            self.call_checked(f"train_epoch_f{8 * X.itemsize}", *arguments, moments, *workspace)
            costs.append(state.cost)
        return theta, costs

    def load_model(self, content):
        model = Model()
        model.buffer = np.frombuffer(content, np.uint8).copy()
        self.call_checked("load_model", model, model.buffer, c_size_t(len(content)))
        return model

    def predict(self, model, X, n_threads=1):
        outputs = np.empty((len(X), model.n_outputs))
        workspace = self.allocate_workspace(
            "predict_workspace_size", model, len(X), n_threads=n_threads
        )
        shape = c_size_t(len(X)), c_size_t(X.strides[0] // 8)
        self.call_checked("predict", model, X, *shape, outputs, *workspace)
        return outputs

    def list_strings(self, strings):
        length, texts = c_size_t(), []
        while address := self.cdll.cbp_get_string(byref(strings), len(texts), byref(length)):
            texts.append(ctypes.string_at(address, length.value).decode())
        return texts
