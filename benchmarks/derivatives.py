"""Derivative products, derivative training and a NumPy loss, against jitted JAX in float64.

Each cell is cbp's time and its speedup. The script fails unless the values agree to 1e-10.
"""

import argparse
import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from peer_models import JaxModel, flatten_layers, split_layers
from peers import make_jit_candidates

import cbp
from cbp import _bench
from cbp._bench import Problem, Shape
from cbp._network import ACTIVATIONS, LOSSES

TOLERANCE = 1e-10
MAX_FLOPS = 3e9  # of one gradient for each slice of the Jacobian
SHAPES = ["10000:8-32-32-2", "1000:3-16-16-1", "5000:20-100-50-5"]

#: cbp's call, and JAX's function with its arguments. The function returns a tuple of arrays whose
#: last item corresponds to cbp's result.
type Job = tuple[Callable[[], np.ndarray], Callable[..., Any], tuple[Any, ...]]


def draw_problem(seed: int, number: int) -> tuple[Shape, Problem]:
    """Sizes are log-uniform."""
    rng = np.random.default_rng([seed, number])

    def draw_size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    loss = LOSSES[number % len(LOSSES)]
    while True:
        hidden = [draw_size(4, 512) for _ in range(rng.integers(1, 5))]
        sizes = (draw_size(1, 200), *hidden, draw_size(1 + (loss == "softmax"), 20))
        shape = Shape(draw_size(30, 100_000), sizes)
        if shape.flops * min(sizes[0], sizes[-1]) <= MAX_FLOPS:
            activation = str(rng.choice(ACTIVATIONS))
            return shape, _bench.make_problem(shape, activation=activation, loss=loss, seed=number)


def compute_pseudo_huber(xp: Any, h: Any, y: Any) -> tuple[Any, Any]:
    """A loss that cbp lacks, in NumPy or JAX: each row's loss and its derivative."""
    error = h - y
    root = xp.sqrt(1 + error * error)
    return (root - 1).sum(axis=1), error / root


def make_jobs(problem: Problem) -> dict[str, Job]:
    import jax
    import jax.numpy as jnp

    net, X, y, theta = problem.net, problem.X, problem.y, problem.theta
    model, rng = JaxModel(problem), np.random.default_rng(0)
    cotangent, tangent = rng.standard_normal(y.shape), rng.standard_normal(net.n_params)
    y_jacobian = rng.standard_normal((*y.shape, net.sizes[0]))
    layer_tangents = split_layers(Problem(net, X, y, tangent))
    compute_cost, differentiate = partial(model.compute_cost, problem.l2), jax.value_and_grad

    def compute_outputs(layers: Any, X: Any) -> Any:
        return model.output(model.compute_logits(layers, X))

    def as_tuple(layers: Any) -> tuple[Any, Any]:
        return layers[0][0], layers

    def compute_vjp(layers: Any, X: Any, cotangent: Any) -> Any:
        return as_tuple(jax.vjp(lambda each: compute_outputs(each, X), layers)[1](cotangent)[0])

    def compute_jvp(layers: Any, X: Any, tangents: Any) -> Any:
        return jax.jvp(lambda each: compute_outputs(each, X), (layers,), (tangents,))[1:]

    def multiply_hessian(layers: Any, X: Any, y: Any, tangents: Any) -> Any:
        gradient = jax.grad(lambda each: compute_cost(each, X, y))
        return as_tuple(jax.jvp(gradient, (layers,), (tangents,))[1])

    def compute_derivative_cost(layers: Any, X: Any, y: Any, y_jacobian: Any) -> Any:
        mode = jax.jacrev if net.sizes[-1] <= net.sizes[0] else jax.jacfwd
        jacobian = jax.vmap(mode(partial(compute_outputs, layers)))(X)
        return compute_cost(layers, X, y) + ((jacobian - y_jacobian) ** 2).sum() / (2 * len(y))

    def compute_custom_cost(layers: Any, X: Any, y: Any) -> Any:
        return compute_pseudo_huber(jnp, compute_outputs(layers, X), y)[0].mean()

    def make_gradient_call(objective: cbp.Objective) -> Callable[[], np.ndarray]:
        return lambda: objective(theta)[1]

    objective = problem.make_objective()
    custom = cbp.Objective(net, X, y, loss_function=partial(compute_pseudo_huber, np))
    jobs: dict[str, Job] = {
        "gradient": (make_gradient_call(objective), differentiate(compute_cost), (y,)),
        "y_jacobian": (
            make_gradient_call(problem.make_objective(y_jacobian=y_jacobian)),
            differentiate(compute_derivative_cost),
            (y, y_jacobian),
        ),
        "vjp": (partial(net.compute_vjp, theta, X, cotangent), compute_vjp, (cotangent,)),
        "jvp": (partial(net.compute_jvp, theta, X, tangent), compute_jvp, (layer_tangents,)),
        "hessian": (
            partial(objective.multiply_hessian, theta, tangent),
            multiply_hessian,
            (y, layer_tangents),
        ),
        "loss_function": (make_gradient_call(custom), differentiate(compute_custom_cost), (y,)),
    }
    return {
        name: (call, function, (model.layers, model.X, *jax.device_put(arguments)))
        for name, (call, function, arguments) in jobs.items()
    }


def compare_job(name: str, job: Job, seconds: float) -> tuple[float, float]:
    """Return cbp's time and its speedup."""
    call, function, arguments = job
    candidates = make_jit_candidates(function, *arguments)
    result = call()
    for candidate in candidates:
        expected = candidate.call()[-1]
        expected = flatten_layers(expected) if isinstance(expected, list) else np.asarray(expected)
        error = np.abs(result - expected).max()
        if not error <= TOLERANCE * np.abs(expected).max():
            raise SystemExit(f"{name}: cbp and JAX differ by {error:.3g}")
    times = _bench.time_calls(
        {"cbp": call, "jax": candidates}, seconds=seconds, rounds=2, pause=0.1
    )
    return times["cbp"], times["jax"] / times["cbp"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="ROWS:LAYERS, with tanh units")
    parser.add_argument("--random", type=int, metavar="COUNT", help="use random problems instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each candidate")
    args = parser.parse_args()
    if args.random:
        problems = (draw_problem(args.seed, number) for number in range(args.random))
    else:
        make_problem = partial(_bench.make_problem, activation="tanh", loss="squared_error")
        problems = ((shape, make_problem(shape)) for shape in map(Shape.parse, args.shapes))
    print(f"{_bench.describe_machine()}\nMedian ms.\n")
    ratios: dict[str, list[float]] = {}
    for shape, problem in problems:
        jobs, cells = make_jobs(problem), []
        if not ratios:
            print(_bench.format_table_header(["Problem", *jobs]))
        for name, job in jobs.items():
            seconds, ratio = compare_job(name, job, args.seconds)
            ratios.setdefault(name, []).append(ratio)
            cells.append(f"{_bench.format_milliseconds(seconds)} ({ratio:.1f}x)")
        title = " ".join([str(shape), *problem.net.activation[:1], problem.net.loss])
        print(_bench.format_table_row([title, *cells]), flush=True)
    for title, summarize in (("Geometric mean", statistics.geometric_mean), ("Lowest", min)):
        print(_bench.format_table_row([title, *(f"{summarize(r):.2f}x" for r in ratios.values())]))


if __name__ == "__main__":
    main()
