"""Any `cbp.Network` in PyTorch and in JAX, in each library's idiomatic, fast form."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from cbp._bench import Candidate, Problem, list_thread_counts

# XLA's pool has a fixed size, but a program can be compiled not to use it.
XLA_SETTINGS = [{"xla_cpu_multi_thread_eigen": threaded} for threaded in (True, False)]


def split_layers(problem: Problem) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each layer's weights (inputs, units) and biases, in the problem's dtype."""
    to_contiguous = partial(np.ascontiguousarray, dtype=problem.X.dtype)
    return [
        (to_contiguous(Theta[:, 1:].T), to_contiguous(Theta[:, 0]))
        for Theta in problem.net.reshape(problem.theta)
    ]


def flatten_layers(layers: Any) -> np.ndarray:
    """Concatenate such layers, or their gradients, in the order of theta."""
    return np.concatenate([np.asarray(part).ravel() for W, b in layers for part in (b, W)])


@contextmanager
def _limit_torch_threads(count: int) -> Iterator[None]:
    """Also flushes subnormals, which Adam's moments for dead units would otherwise become."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous_count)


def make_torch_candidates(call: Callable[[], object]) -> list[Candidate]:
    return [Candidate(call, partial(_limit_torch_threads, n)) for n in list_thread_counts()]


class TorchModel:
    def __init__(self, problem: Problem) -> None:
        import torch
        import torch.nn.functional as F

        self.problem, net = problem, problem.net
        self.is_sparse = scipy.sparse.issparse(problem.X)
        self.X = None if self.is_sparse else torch.tensor(np.ascontiguousarray(problem.X))
        self.y = torch.tensor(problem.y.argmax(axis=1) if net.loss == "softmax" else problem.y)
        functions = {
            "sigmoid": torch.sigmoid_,
            "tanh": torch.tanh_,
            "relu": torch.relu_,
            "leaky_relu": F.leaky_relu_,
            "elu": F.elu_,
            "softplus": F.softplus,
            "gelu": F.gelu,
            "silu": F.silu,
            "identity": lambda z: z,
        }
        self.activations = [functions[name] for name in net.activation]
        #: Summed over the rows. Poisson's lacks the terms that depend on y alone.
        self.loss = {
            "logistic": partial(F.binary_cross_entropy_with_logits, reduction="sum"),
            "softmax": partial(F.cross_entropy, reduction="sum"),
            "squared_error": lambda z, y: F.mse_loss(z, y, reduction="sum") / 2,
            "absolute_error": partial(F.l1_loss, reduction="sum"),
            "huber": partial(F.huber_loss, reduction="sum", delta=net.huber_delta),
            "quantile": lambda z, y: (F.relu(r := z - y) - net.quantile * r).sum(),
            "poisson": partial(F.poisson_nll_loss, reduction="sum"),
        }[net.loss]

    def make_layers(self) -> list[list[Any]]:
        import torch

        layers = split_layers(self.problem)
        return [[torch.tensor(part, requires_grad=True) for part in layer] for layer in layers]

    def compute_logits(self, layers: Any, rows: Any = None) -> Any:
        import torch

        W, b = layers[0]
        if self.is_sparse:
            X = self.problem.X if rows is None else self.problem.X[rows.numpy()]
            columns, offsets, values = map(torch.from_numpy, (X.indices, X.indptr, X.data))
            z = b + torch.nn.functional.embedding_bag(
                columns, W, offsets[:-1], mode="sum", per_sample_weights=values
            )
        else:
            z = torch.addmm(b, self.X if rows is None else self.X.index_select(0, rows), W)
        for activation, (W, b) in zip(self.activations, layers[1:], strict=True):
            z = torch.addmm(b, activation(z), W)
        return z


class JaxModel:
    def __init__(self, problem: Problem) -> None:
        import jax
        import jax.numpy as jnp
        from jax.scipy.special import xlogy

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # avoids a thread switch
        self.net = net = problem.net
        self.is_sparse = scipy.sparse.issparse(problem.X)
        X = _pad_rows(problem.X) if self.is_sparse else problem.X
        self.layers, self.X, self.y = jax.device_put((split_layers(problem), X, problem.y))

        def compute_huber(z: Any, y: Any) -> Any:
            size = jnp.abs(z - y)
            inner = jnp.minimum(size, net.huber_delta)
            return inner * (size - inner / 2)

        self.loss = {
            "logistic": lambda z, y: jax.nn.softplus(z) - y * z,
            "softmax": lambda z, y: -y * jax.nn.log_softmax(z),
            "squared_error": lambda z, y: (z - y) ** 2 / 2,
            "absolute_error": lambda z, y: jnp.abs(z - y),
            "huber": compute_huber,
            "quantile": lambda z, y: jax.nn.relu(z - y) - net.quantile * (z - y),
            "poisson": lambda z, y: jnp.exp(z) - y * z + xlogy(y, y) - y,
        }[net.loss]
        outputs = {"logistic": jax.nn.sigmoid, "softmax": jax.nn.softmax, "poisson": jnp.exp}
        self.output = outputs.get(net.loss, jax.nn.identity)

    def compute_logits(self, layers: Any, X: Any) -> Any:
        import jax

        W, b = layers[0]
        z = b + (jax.numpy.einsum("rk,rku->ru", X[1], W[X[0]]) if self.is_sparse else X @ W)
        for name, (W, b) in zip(self.net.activation, layers[1:], strict=True):
            a = jax.nn.gelu(z, approximate=False) if name == "gelu" else getattr(jax.nn, name)(z)
            z = a @ W + b
        return z

    def compute_cost(self, l2: float, layers: Any, X: Any, y: Any) -> Any:
        squares = sum((W * W).sum() for W, _ in layers)
        return (self.loss(self.compute_logits(layers, X), y).sum() + l2 / 2 * squares) / len(y)


def _pad_rows(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a CSR matrix as (columns, values), padded to the longest row for JAX."""
    lengths = np.diff(X.indptr)
    stored = np.arange(lengths.max()) < lengths[:, None]
    columns, values = np.zeros(stored.shape, np.int32), np.zeros(stored.shape, X.dtype)
    columns[stored], values[stored] = X.indices, X.data
    return columns, values
