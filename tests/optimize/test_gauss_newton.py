"""The linear algebra of Levenberg-Marquardt, against matrices that are built independently."""

import numpy as np
import pytest
import scipy.sparse
from problems import ACTIVATIONS, get_seeds, make_random_problem, override_planner

import cbp
from cbp._optimize._gauss_newton._factors import FactorSource
from cbp._optimize._gauss_newton._systems import DualSystem, PrimalSystem, create_system

CURVED_LOSSES = ["squared_error", "logistic", "softmax", "huber", "poisson"]


def compute_normal_matrix(objective, theta, center=None):
    """Return the symmetric J'J / rows, and the indices of its weights."""
    source = FactorSource(objective)
    matrix = np.empty((len(source.weight_indices),) * 2)
    center = np.zeros(objective.net.sizes[0]) if center is None else center
    source.compute_normal_matrix(theta, center, matrix)
    return (np.triu(matrix) + np.triu(matrix, 1).T) / objective.n_rows, source.weight_indices


def draw_objective_arguments(seed, max_rows):
    rng = np.random.default_rng(seed)
    sizes = [round(np.exp(rng.uniform(0, 3))) for _ in range(rng.integers(2, 5))]
    loss = CURVED_LOSSES[seed % 5]
    sizes[-1] = min(sizes[-1], 4) + (loss == "softmax")
    row_count = int(rng.integers(1, max_rows))
    net, X, y, theta = make_random_problem(row_count, sizes, rng.choice(ACTIVATIONS), loss)
    X = [X, np.asfortranarray(X), scipy.sparse.csr_array(X * (X > 0))][rng.integers(3)]
    fractions = net.unroll([np.full(shape, rng.choice([0, 0, 0.5, 1])) for shape in net.shapes])
    options = {
        "sample_weight": np.append(1, rng.integers(0, 3, row_count - 1)),
        "target_weight": rng.integers(1, 4, y.shape) / 2,
        "x_scale": rng.uniform(1, 2, sizes[0]),
        "frozen": np.append(rng.random(net.n_params - 1) < fractions[:-1], False),
    }
    return (net, X, y), theta, {name: options[name] for name in options if rng.random() < 0.5}


def multiply_identity(objective, theta):
    return np.array([objective.multiply_gauss_newton(theta, row) for row in np.eye(theta.size)])


@pytest.mark.parametrize("seed", get_seeds(15))
def test_the_normal_matrix_matches_products_on_any_threads(isa, seed):
    data, theta, options = draw_objective_arguments(seed, 200)
    with override_planner(parallelize=True):
        (one, indices), (several, _) = (
            compute_normal_matrix(cbp.Objective(*data, n_threads=n, **options), theta)
            for n in (1, 5)
        )
    np.testing.assert_array_equal(several, one)
    expected = multiply_identity(cbp.Objective(*data, **options), theta)[np.ix_(indices, indices)]
    is_trained = ~options.get("frozen", np.zeros(theta.size, bool))[indices]
    np.testing.assert_allclose(one * np.outer(is_trained, is_trained), expected, 1e-10, 1e-12)


def test_several_blocks_of_centered_rows_give_the_matrix_of_the_centered_network():
    net, X, y, theta = make_random_problem(40_000, [3, 4, 2], "tanh", "squared_error")
    center = np.array([1e3, -2e3, 5])
    shifted = theta.copy()
    net.reshape(shifted)[0][:, 0] -= net.reshape(theta)[0][:, 1:] @ center
    matrix, _ = compute_normal_matrix(cbp.Objective(net, X + center, y), shifted, center)
    J = net.compute_parameter_jacobian(theta, X).reshape(-1, net.n_params)
    np.testing.assert_allclose(matrix, J.T @ J / len(X), atol=1e-10)


@pytest.mark.parametrize("sizes", [[3, 5, 4, 2], [2, 5, 3], [3, 2]])
@pytest.mark.parametrize("loss", ["squared_error", "softmax"])
def test_derivative_targets_add_their_own_jacobian(sizes, loss):
    net, X, y, theta = make_random_problem(23, sizes, "silu", loss)
    rng = np.random.default_rng(0)
    y_jacobian = rng.standard_normal((*y.shape, sizes[0]))
    y_jacobian[rng.random(y_jacobian.shape) < 0.3] = np.nan
    weight, row_weights, x_scale = (
        rng.random(y_jacobian.shape[1:]),
        rng.random(23),
        1 + rng.random(sizes[0]),
    )
    options = {"x_scale": x_scale, "sample_weight": row_weights}
    plain = cbp.Objective(net, X, y, **options)
    objective = cbp.Objective(net, X, y, y_jacobian=y_jacobian, jacobian_weight=weight, **options)
    roots = np.sqrt(weight * row_weights[:, None, None] / row_weights.sum())

    def compute_residuals(weights):
        return np.nan_to_num(
            roots * (net.jacobian(weights, X, x_scale=x_scale) - y_jacobian)
        ).ravel()

    steps = 1e-6 * np.eye(net.n_params)
    Jt = (
        np.array([compute_residuals(theta + s) - compute_residuals(theta - s) for s in steps])
        / 2e-6
    )
    expected = multiply_identity(plain, theta) + Jt @ Jt.T
    np.testing.assert_allclose(compute_normal_matrix(objective, theta)[0], expected, atol=1e-8)

    trial = theta + 0.1 * rng.standard_normal(net.n_params)
    cost, chord = objective._backend.evaluate_chord(trial, theta, 1 / 23, 0)
    plain_chord = plain._backend.evaluate_chord(trial, theta, 1 / 23, 0)[1]
    assert cost == pytest.approx(objective.cost(trial), rel=1e-13)
    np.testing.assert_allclose(chord, plain_chord + Jt @ compute_residuals(trial), atol=1e-8)


def test_a_chord_has_the_residuals_of_one_point_and_the_jacobian_of_another(isa):
    net, X, y, theta = make_random_problem(150, [3, 9, 5, 2], "gelu", "squared_error")
    trial = theta + 0.1 * np.random.default_rng(0).standard_normal(net.n_params)
    chord = cbp.Objective(net, X, y)._backend.evaluate_chord(trial, theta, 0.5, 0)[1]
    expected = 0.5 * net.compute_vjp(theta, X, net.forward(trial, X) - y)
    np.testing.assert_allclose(chord, expected, 1e-11, 1e-12)


@pytest.mark.parametrize("seed", get_seeds(20))
def test_both_forms_solve_the_same_system(seed):
    data, theta, options = draw_objective_arguments(seed, 12)
    rng, net = np.random.default_rng(seed), data[0]
    if seed % 3 == 0:
        options["y_jacobian"] = np.ones((*data[2].shape, net.sizes[0]))
    objective = cbp.Objective(*data, **options)
    is_trained = ~options.get("frozen", np.zeros(theta.size, bool))
    by_input = net.unroll(
        [np.broadcast_to(0.1 + rng.random(shape[1]), shape) for shape in net.shapes]
    )
    diagonal, b = (
        np.where(is_trained, by_input, np.inf),
        rng.standard_normal(theta.size) * is_trained,
    )
    center, is_weight = rng.random(net.sizes[0]), rng.random(theta.size) < 0.7

    normal_matrix, indices = compute_normal_matrix(objective, theta, center)
    normal_matrix = normal_matrix[np.ix_(is_trained[indices], is_trained[indices])]
    inverse = np.linalg.inv(normal_matrix + np.diag(diagonal[is_trained]))
    shares = np.diag(inverse @ normal_matrix)
    for system in (
        PrimalSystem(FactorSource(objective), objective.n_rows, objective._frozen),
        DualSystem(FactorSource(objective), objective.n_rows),
    ):
        assert system.linearize(theta, center)
        assert system.factor(diagonal)
        x = system.solve(b)
        np.testing.assert_allclose(x[is_trained], inverse @ b[is_trained], 1e-8, 1e-9)
        assert not x[~is_trained].any()
        counts = system.count_effective_weights(is_weight)
        np.testing.assert_allclose(
            counts, [shares.sum(), shares @ is_weight[is_trained]], 1e-8, 1e-9
        )


def test_the_smaller_form_is_chosen():
    for row_count, form in [(10, DualSystem), (30, PrimalSystem)]:
        net, X, y, _ = make_random_problem(row_count, [3, 6, 2])
        assert type(create_system(cbp.Objective(net, X, y))) is form
