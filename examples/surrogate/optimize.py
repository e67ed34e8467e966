"""Fits a surrogate to a few samples with gradients, and minimizes it under constraints."""

from collections.abc import Callable

import numpy as np
import scipy.optimize
from numpy.typing import NDArray

import cbp

type Array = NDArray[np.float64]

SAMPLE_COUNT = 20


def simulate(X: Array) -> tuple[Array, Array]:
    """Return each row's value and gradient, as a simulation with an adjoint solver would."""
    u, v = X.T
    values = np.sin(3 * u) * np.cos(2 * v) + (u + 1) ** 2 + (v - 1) ** 2
    by_u = 3 * np.cos(3 * u) * np.cos(2 * v) + 2 * (u + 1)
    by_v = -2 * np.sin(3 * u) * np.sin(2 * v) + 2 * (v - 1)
    return values, np.column_stack([by_u, by_v])


def fit_surrogate(X: Array, y: Array, y_jacobian: Array | None = None) -> cbp.Model:
    net = cbp.Network([2, 16, 1], "tanh", "squared_error")
    y_mean, y_scale = y.mean(), y.std()
    objective = cbp.Objective(
        net, X, y, l2=1e-5, y_jacobian=y_jacobian, y_mean=y_mean, y_scale=y_scale
    )
    result = cbp.minimize(objective, net.init(seed=0), method="lbfgs", max_iter=3000)
    return cbp.Model(net, result.x, y_mean=y_mean, y_scale=y_scale)


def minimize_in_disk(
    function: Callable[[Array], float],
    gradient: Callable[[Array], Array],
    hessian: Callable[[Array], Array] | None = None,
) -> Array:
    """Minimize `function` subject to |x| <= 0.5."""
    disk = scipy.optimize.NonlinearConstraint(lambda x: x @ x, -np.inf, 0.25, jac=lambda x: 2 * x)
    result = scipy.optimize.minimize(
        function, np.zeros(2), method="trust-constr", jac=gradient, hess=hessian, constraints=disk
    )
    if not result.success:
        raise RuntimeError(f"trust-constr did not converge: {result.message}")
    return result.x


def main() -> None:
    rng = np.random.default_rng(0)
    X, X_test = rng.uniform(-1, 1, (SAMPLE_COUNT, 2)), rng.uniform(-1, 1, (1000, 2))
    y, gradients = simulate(X)
    y_test, _ = simulate(X_test)

    baseline, surrogate = fit_surrogate(X, y), fit_surrogate(X, y, gradients)
    for name, model in {"without gradients": baseline, "with gradients": surrogate}.items():
        print(f"RMS error {name}: {np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2)):.4f}")

    # A model takes a matrix of rows, so x[None] is one row. [0, 0] selects its only output.
    optimum = minimize_in_disk(
        lambda x: surrogate.predict(x[None])[0],
        lambda x: surrogate.jacobian(x[None])[0, 0],
        lambda x: surrogate.compute_hessian(x[None])[0, 0],
    )
    true_optimum = minimize_in_disk(
        lambda x: simulate(x[None])[0][0], lambda x: simulate(x[None])[1][0]
    )
    print(f"Surrogate optimum: {optimum[0]:.4f} {optimum[1]:.4f}")
    print(f"True optimum: {true_optimum[0]:.4f} {true_optimum[1]:.4f}")


if __name__ == "__main__":
    main()
