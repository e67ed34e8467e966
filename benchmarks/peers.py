"""Each benchmark job in each peer library, as a list of candidates of which the fastest counts.

PyTorch and JAX keep the data, the weights and the gradient in their own arrays of the problem's
dtype. Unlike cbp's, their times exclude validation and conversion, and JAX's exclude compilation.
A function that takes a `reference` checks its result against it.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special
from peer_models import (
    XLA_SETTINGS,
    JaxModel,
    TorchModel,
    flatten_layers,
    make_torch_candidates,
    split_layers,
)

import cbp
from cbp._bench import Candidate, Problem, check_agreement, list_thread_counts, make_blas_candidates

CostAndGradient = tuple[float, np.ndarray]
RATE, BETA_1, BETA_2, EPSILON = 1e-3, 0.9, 0.999, 1e-8  # scikit-learn's defaults for Adam


def make_numpy_objective(problem: Problem, reference: CostAndGradient) -> list[Candidate]:
    call = partial(problem.make_objective(backend="numpy"), problem.theta)
    check_agreement("NumPy", call(), reference, problem.X.dtype)
    return make_blas_candidates(call)


def make_torch_objective(problem: Problem, reference: CostAndGradient) -> list[Candidate]:
    import torch

    model, y = TorchModel(problem), problem.y
    layers = model.make_layers()
    leaves = [leaf for layer in layers for leaf in layer]
    penalty = problem.l2 / len(y)
    offset = (scipy.special.xlogy(y, y) - y).sum() / len(y) if problem.net.loss == "poisson" else 0

    def call() -> tuple[float, Any]:
        data_cost = model.loss(model.compute_logits(layers), model.y) / len(y)
        grads = torch.autograd.grad(data_cost, leaves)
        cost = data_cost.item() + offset
        with torch.no_grad():  # the penalty is cheaper outside the graph
            for W, grad in zip(leaves[::2], grads[::2], strict=True):
                cost += penalty / 2 * torch.dot(W.view(-1), W.view(-1)).item()
                grad.add_(W, alpha=penalty)
        return cost, zip(grads[::2], grads[1::2], strict=True)

    cost, grads = call()
    check_agreement("PyTorch", (cost, flatten_layers(grads)), reference, problem.X.dtype)
    return make_torch_candidates(call)


def make_jit_candidates(function: Callable[..., Any], *arguments: Any) -> list[Candidate]:
    """`function` returns a tuple. One executable computes all of it, so one wait suffices."""
    import jax

    def call(compiled: Any) -> Any:
        result = compiled(*arguments)
        result[0].block_until_ready()
        return result

    compiled = [jax.jit(function, compiler_options=each) for each in XLA_SETTINGS]
    return [Candidate(partial(call, each)) for each in compiled]


def make_jax_objective(problem: Problem, reference: CostAndGradient) -> list[Candidate]:
    import jax

    model = JaxModel(problem)
    function = jax.value_and_grad(partial(model.compute_cost, problem.l2))
    candidates = make_jit_candidates(function, model.layers, model.X, model.y)
    for candidate in candidates:
        cost, grads = candidate.call()
        check_agreement("JAX", (float(cost), flatten_layers(grads)), reference, problem.X.dtype)
    return candidates


def make_jax_cost_function(problem: Problem) -> Callable[[np.ndarray], CostAndGradient]:
    """Return theta -> (cost, gradient), for SciPy's optimizers."""
    import jax

    model = JaxModel(problem)

    def compute_cost(theta: Any, X: Any, y: Any) -> Any:
        ends = np.cumsum([units * columns for units, columns in problem.net.shapes])
        parts = jax.numpy.split(theta.astype(problem.X.dtype), ends[:-1])
        stacked = [p.reshape(s[::-1]) for p, s in zip(parts, problem.net.shapes, strict=True)]
        return model.compute_cost(problem.l2, [(each[1:], each[0]) for each in stacked], X, y)

    compiled = jax.jit(jax.value_and_grad(compute_cost))

    def call(theta: np.ndarray) -> CostAndGradient:
        cost, gradient = compiled(theta, model.X, model.y)
        return float(cost), np.array(gradient)

    call(problem.theta)
    return call


def make_torch_adam(problem: Problem, batch_size: int, epochs: int) -> list[Candidate]:
    """Shuffled epochs of fused Adam, with scikit-learn's penalty. A fit returns its layers."""
    import torch

    model = TorchModel(problem)

    def fit() -> Any:
        torch.manual_seed(0)
        weights, biases = zip(*(layers := model.make_layers()), strict=True)
        # Adam's weight_decay is the gradient of the penalty, inside the fused update.
        groups = [{"params": weights, "weight_decay": problem.l2 / batch_size}, {"params": biases}]
        optimizer = torch.optim.Adam(groups, RATE, (BETA_1, BETA_2), EPSILON, fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(len(problem.y)).split(batch_size):
                optimizer.zero_grad()
                loss = model.loss(model.compute_logits(layers, rows), model.y.index_select(0, rows))
                (loss / len(rows)).backward()
                optimizer.step()
        return [[part.detach() for part in layer] for layer in layers]

    return make_torch_candidates(fit)


def make_jax_adam(problem: Problem, batch_size: int, epochs: int) -> list[Candidate]:
    """Like `make_torch_adam`, with each epoch in one jitted scan."""
    import jax
    import jax.numpy as jnp

    model, n_rows = JaxModel(problem), len(problem.y)
    batched_rows = n_rows // batch_size * batch_size

    def take_step(data: Any, state: Any, rows: Any) -> Any:
        layers, m, v, t = state
        batch = jax.tree.map(lambda array: array[rows], data)
        grad = jax.grad(partial(model.compute_cost, problem.l2))(layers, *batch)
        m = jax.tree.map(lambda m, g: BETA_1 * m + (1 - BETA_1) * g, m, grad)
        v = jax.tree.map(lambda v, g: BETA_2 * v + (1 - BETA_2) * g * g, v, grad)
        rate = (RATE * jnp.sqrt(1 - BETA_2**t) / (1 - BETA_1**t)).astype(problem.X.dtype)
        layers = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), layers, m, v)
        return (layers, m, v, t + 1), None

    def run_epoch(state: Any, data: Any, order: Any) -> Any:
        state, _ = jax.lax.scan(
            partial(take_step, data), state, order[:batched_rows].reshape(-1, batch_size)
        )
        return take_step(data, state, order[batched_rows:])[0] if batched_rows < n_rows else state

    @jax.jit
    def init_state(layers: Any) -> Any:
        m, v = (jax.tree.map(jnp.zeros_like, layers) for _ in range(2))
        return jax.tree.map(jnp.copy, layers), m, v, jnp.float64(1)

    def fit(compiled_epoch: Any) -> Any:
        rng = np.random.default_rng(0)  # NumPy shuffles faster than XLA's sort
        state = init_state(model.layers)
        for _ in range(epochs):
            state = compiled_epoch(state, (model.X, model.y), rng.permutation(n_rows))
        return jax.block_until_ready(state[0])

    compiled = [
        jax.jit(run_epoch, donate_argnums=0, compiler_options=each) for each in XLA_SETTINGS
    ]
    return [Candidate(partial(fit, each)) for each in compiled]


def _check_outputs(actual: Any, reference: np.ndarray) -> None:
    np.testing.assert_allclose(actual, reference, rtol=1e-3, atol=1e-4 * np.abs(reference).max())


def make_jax_predict(problem: Problem, reference: np.ndarray) -> list[Candidate]:
    model = JaxModel(problem)
    candidates = make_jit_candidates(
        lambda *data: (model.output(model.compute_logits(*data)),), model.layers, model.X
    )
    for candidate in candidates:
        _check_outputs(candidate.call()[0], reference)
    return candidates


def make_numpy_predict(problem: Problem, reference: np.ndarray) -> list[Candidate]:
    layers, net = split_layers(problem), problem.net
    functions = {
        "sigmoid": lambda z: np.reciprocal(np.exp(np.negative(z, z), z) + 1, z),
        "tanh": lambda z: np.tanh(z, z),
        "relu": lambda z: np.maximum(z, 0, out=z),
        "leaky_relu": lambda z: np.maximum(z, 0.01 * z, out=z),
        "elu": lambda z: np.maximum(z, np.expm1(np.minimum(z, 0)), out=z),
        "softplus": lambda z: np.log1p(np.exp(z, z), z),
        "gelu": lambda z: np.multiply(z, scipy.special.ndtr(z), z),
        "silu": lambda z: np.multiply(z, scipy.special.expit(z), z),
        "softmax": partial(scipy.special.softmax, axis=1),
        "poisson": lambda z: np.exp(z, z),
    }
    names = (*net.activation, "sigmoid" if net.loss == "logistic" else net.loss)
    steps = [(*layer, functions.get(name)) for layer, name in zip(layers, names, strict=True)]

    def call() -> np.ndarray:
        a = problem.X
        for W, b, function in steps:
            a = a @ W
            a += b
            a = function(a) if function else a
        return a

    _check_outputs(call(), reference)
    return make_blas_candidates(call)


def make_onnxruntime_predict(problem: Problem, reference: np.ndarray) -> list[Candidate]:
    """Each thread count, with a plain call and with buffers bound in advance. Dense X only."""
    import onnx
    import onnxruntime

    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "model.onnx")
        cbp.Model(problem.net, problem.theta, dtype=problem.X.dtype).export(path)
        exported = onnx.load(path)
    # Without a classifier's labels, which the other candidates do not compute either.
    names = [output.name for output in exported.graph.output]
    output = "probabilities" if "probabilities" in names else names[0]
    graph = onnx.utils.Extractor(exported).extract_model(["X"], [output]).SerializeToString()
    X, candidates = np.ascontiguousarray(problem.X), []
    for n_threads in list_thread_counts():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = n_threads
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        plain = partial(session.run, [output], {"X": X})
        binding = session.io_binding()
        binding.bind_cpu_input("X", X)
        binding.bind_output(output)
        bound = partial(session.run_with_iobinding, binding)
        bound()
        for actual in (plain()[0], binding.copy_outputs_to_cpu()[0]):
            _check_outputs(actual.reshape(len(X), -1)[:, -reference.shape[1] :], reference)
        candidates += [Candidate(plain), Candidate(bound)]
    return candidates


# By the name of the distribution.
OBJECTIVES = {
    "numpy": make_numpy_objective,
    "torch": make_torch_objective,
    "jax": make_jax_objective,
}
ADAMS = {"torch": make_torch_adam, "jax": make_jax_adam}
