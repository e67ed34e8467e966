"""A full-batch fit is independent of the data's units, and `success` means near a minimum."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import cbp
from cbp._objectives._statistics import sum_deviations
from cbp._optimize._data_scales import DataScales

RNG = np.random.default_rng(0)
Z, NOISE = RNG.normal(size=(900, 3)), RNG.normal(size=900)
SIGNAL = Z[:, 0] + Z[:, 1]
LINEAR = cbp.Network([3, 1], loss="squared_error")
# Each has the same span as Z, so a linear model has the same optimum on all of them.
UNITS = {
    "tiny": Z * [1e-9, 1, 1],
    "all tiny": Z * 1e-6,
    "mixed": Z * [1e-7, 1e9, 1e-3],
    "coordinates": Z * [0.05, 0.05, 1] + [47.5, -122.2, 0],
    "years": Z * [3, 1, 1] + [2020, 0, 0],
    "unix time": Z * [1e6, 1, 1] + [1.7e9, 0, 0],
}
FLOAT64_UNITS = {
    "seconds": Z * [2, 1, 1] + [1.7e9, 0, 0],
    "start and end": np.c_[1e7 * Z[:, 1] + 1e3 * Z[:, 0], 1e7 * Z[:, 1], Z[:, 2]] + 1.7e9,
    "collinear": np.c_[Z[:, 1] + 1e-6 * Z[:, 0], Z[:, 1:]],
}
TARGETS = {
    "squared_error": 1e8 * (2 + SIGNAL + NOISE / 10),
    "absolute_error": 1e-5 * (SIGNAL + NOISE / 10),
    "logistic": SIGNAL + NOISE > 0,
    "poisson": RNG.poisson(np.exp(6 + SIGNAL / 2)),
}
every_case = pytest.mark.parametrize(
    ("X", "dtype"),
    [pytest.param(X, "float32", id=f"{name}-float32") for name, X in UNITS.items()]
    + [pytest.param(X, "float64", id=name) for name, X in (UNITS | FLOAT64_UNITS).items()],
)


def compute_optimum(loss, y, weights=1.0):
    """Return the minimum cost, by iteratively reweighted least squares on the well-scaled Z."""
    design = np.c_[np.ones(len(Z)), Z]
    z = np.log(y + 1.0) if loss == "poisson" else np.zeros(len(y))
    for iteration in range(200):
        h = {"poisson": np.exp, "logistic": scipy.special.expit}.get(loss, np.positive)(z)
        curvature = {"poisson": h, "logistic": h * (1 - h)}.get(loss, np.ones(len(y)))
        is_robust = loss == "absolute_error" and iteration > 0
        root = np.sqrt(weights * (1 / (np.abs(y - h) + 1e-9 * y.std()) if is_robust else curvature))
        theta = np.linalg.lstsq(design * root[:, None], (z + (y - h) / curvature) * root)[0]
        z = design @ theta
    net = cbp.Network([3, 1], loss=loss)
    return cbp.Objective(net, Z, y, sample_weight=weights * np.ones(len(y))).cost(theta)


OPTIMA = {loss: compute_optimum(loss, y) for loss, y in TARGETS.items()}


@every_case
@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("method", ["lbfgs", "L-BFGS-B", "CG"])
def test_a_convex_fit_reaches_its_optimum(X, dtype, loss, method):
    net = cbp.Network([3, 1], loss=loss)
    objective = cbp.Objective(net, X.astype(dtype), TARGETS[loss])
    result = cbp.minimize(objective, net.init(seed=0), method=method)
    assert result.success
    assert result.fun == pytest.approx(OPTIMA[loss], rel=5e-3)
    assert result.fun == objective(result.x)[0]
    assert_array_equal(result.jac, objective(result.x)[1])


@pytest.mark.parametrize("name", ["tiny", "unix time"])
@pytest.mark.parametrize("form", ["sparse", "numpy", "x_scale", "weights"])
def test_every_form_of_objective_is_preconditioned(name, form):
    X, y, weights = UNITS[name].copy(), TARGETS["squared_error"], np.ones(len(Z))
    options = {"numpy": {"backend": "numpy"}, "x_scale": {"x_scale": [1e5, 1e-5, 1]}}.get(form, {})
    if form == "weights":  # rows of weight 0 must not count in the statistics
        weights = np.arange(len(Z)) % 3
        X[weights == 0] = 1e30
    X = scipy.sparse.csr_array(X) if form == "sparse" else X
    objective = cbp.Objective(LINEAR, X, y, sample_weight=weights, **options)
    result = cbp.minimize(objective, LINEAR.init(seed=0), method="lbfgs", max_iter=15)
    assert result.fun == pytest.approx(compute_optimum("squared_error", y, weights), rel=1e-6)


@pytest.mark.parametrize("l2", [1e-9, 1, 1e6])
def test_the_penalty_applies_in_the_original_units(l2):
    X, y = UNITS["years"] * [1, 1e-5, 1e4], SIGNAL + NOISE
    centered = X - X.mean(axis=0)
    weights = np.linalg.solve(centered.T @ centered + l2 * np.eye(3), centered.T @ y)
    objective = cbp.Objective(LINEAR, X, y, l2=l2)
    expected = objective.cost([y.mean() - X.mean(axis=0) @ weights, *weights])
    assert cbp.minimize(objective, LINEAR.init(seed=0)).fun == pytest.approx(expected, rel=1e-7)


def test_a_rare_column_that_the_sample_misses_is_fitted():
    X = np.c_[np.tile(Z[:, :2], (30, 1)), np.zeros(27_000)]
    X[[5, 20_001], 2] = 1e-9
    y = X[:, 0] + 1e11 * X[:, 2]
    objective = cbp.Objective(LINEAR, X, y)
    assert DataScales(objective).is_well_scaled()
    for options in ({}, {"gtol": 1e-5}):
        result = cbp.minimize(objective, LINEAR.init(seed=0), options=options)
        assert result.x[3] == pytest.approx(1e11, rel=1e-3)


@pytest.mark.parametrize("name", UNITS)
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1e3), (0, 1e-7)])
def test_hidden_layers_learn_in_any_units(name, activation, offset, scale):
    y = offset + scale * (np.sin(Z[:, 0]) + Z[:, 0] * Z[:, 1] / 2)
    net = cbp.Network([3, 16, 1], activation, "squared_error")
    objective = cbp.Objective(net, UNITS[name], y)
    first = cbp.minimize(objective, net.init(seed=0), method="lbfgs", max_iter=100)
    assert first.fun < 0.02 * y.var() / 2
    # Weights that already fit are not converted in the next call.
    second = cbp.minimize(objective, first.x, method="lbfgs", max_iter=1)
    assert 0.8 * first.fun < second.fun < first.fun


def test_a_first_layer_in_the_data_units_is_not_converted():
    net, scales = cbp.Network([3, 8, 1], "tanh", "squared_error"), np.array([1e-7, 1e9, 1e-3])
    theta = net.init(seed=0)
    net.reshape(theta)[0][:, 1:] /= scales
    result = cbp.minimize(cbp.Objective(net, Z * scales, SIGNAL), theta, max_iter=1)
    assert_allclose(*(net.reshape(x)[0][:, 1:] * scales for x in (result.x, theta)), atol=0.6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("activation", "units"), [("tanh", 4), ("relu", 8), ("identity", 2)])
def test_success_on_noise_free_data_is_near_a_minimum(seed, activation, units):
    net = cbp.Network([3, units, 1], activation, "squared_error")
    teacher = cbp.Network([3, 2, 1], activation, "squared_error")
    objective = cbp.Objective(net, Z[:200], teacher.forward(teacher.init(seed=9), Z[:200]))
    first = cbp.minimize(objective, net.init(seed=seed), method="lbfgs", max_iter=2000)
    second = cbp.minimize(objective, first.x, method="lbfgs", max_iter=2000, tol=0)
    assert not first.success or second.fun > first.fun / 2 or first.fun < 1e-28


@pytest.mark.parametrize("name", FLOAT64_UNITS)
def test_data_that_float32_cannot_resolve_is_not_a_success(name):
    objective = cbp.Objective(LINEAR, FLOAT64_UNITS[name], SIGNAL, dtype="float32")
    result = cbp.minimize(objective, LINEAR.init(seed=0))
    assert (result.success, result.status) == (False, 5)
    assert "x_mean" in result.message


def test_a_stall_above_a_constant_prediction_is_not_a_success():
    net = cbp.Network([3, 2, 1], "relu", "squared_error")
    theta = net.unroll([[[0, 1, 0, 0], [0, 0, 1, 0]], [[0, 1, 1]]])
    result = cbp.minimize(cbp.Objective(net, Z, NOISE), 2 * theta, options={"gtol": 1e9})
    assert (result.success, result.status) == (False, 6)


@pytest.mark.parametrize("scale", [1e-9, 1e-6, 1e6])
def test_a_plain_function_reaches_its_optimum_in_any_scale(scale):
    y = SIGNAL + NOISE / 10
    objective = cbp.Objective(LINEAR, Z * [scale, 1, 1], y)
    result = cbp.minimize(lambda theta: objective(theta), LINEAR.init(seed=0))
    assert result.fun == pytest.approx(compute_optimum("squared_error", y), rel=1e-4)


def test_the_exercise_is_not_preconditioned():
    objective = cbp.Objective(cbp.Network([400, 25, 10]), *cbp.datasets.load_digits())
    assert DataScales(objective).make_robust_preconditioner() is None


def test_the_preconditioned_gradient_is_that_of_the_preconditioned_cost():
    net = cbp.Network([3, 4, 1], "tanh", "squared_error")
    objective = cbp.Objective(net, UNITS["coordinates"], 100 * SIGNAL, l2=3)
    preconditioner = DataScales(objective).make_exact_preconditioner(0)

    def evaluate(u):
        cost, gradient = objective(preconditioner.to_step(u))
        return cost / preconditioner.cost_unit, preconditioner.to_gradient(gradient)

    assert cbp.check_gradient(evaluate, net.init(seed=0), net=net) < 1e-6


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_column_moments_match_numpy(convert):
    X = np.tile(np.c_[Z[:, 0] + 1.7e9, Z[:, 1:] * (Z[:, 1:] > 1)], (40, 1))
    weights, center = np.arange(len(X)) % 3.0, np.array([1.7e9, 0.1, 0])
    expected = [np.average((X - center) ** k, 0, weights) for k in (1, 2)]
    assert_allclose(sum_deviations(convert(X), None, weights, center), expected, rtol=1e-9)


class FrozenObjective(cbp.Objective):
    def __call__(self, theta):
        cost, gradient = super().__call__(theta)
        gradient[:4] = 0
        return cost, gradient


class PenalizedObjective(cbp.Objective):
    def __call__(self, theta):
        cost, gradient = super().__call__(theta)
        return cost + theta @ theta, gradient + 2 * theta


class CountingObjective(cbp.Objective):
    call_count = 0

    def __call__(self, theta):
        self.call_count += 1
        return super().__call__(theta)


def test_an_overridden_call_is_used_or_rejected():
    net = cbp.Network([3, 4, 1], "tanh", "squared_error")
    objective, theta = FrozenObjective(net, 40 + 20 * Z, SIGNAL), net.init(seed=0) / 40
    assert_array_equal(cbp.minimize(objective, theta, max_iter=50).x[:4], theta[:4])
    assert cbp.check_gradient(PenalizedObjective(net, Z, SIGNAL), theta) < 1e-6
    for method in ("adam", "sgd"):
        with pytest.raises(TypeError, match=r"ignore FrozenObjective\.__call__"):
            cbp.minimize(objective, theta, method=method)


def test_a_subclass_with_unchanged_values_is_preconditioned():
    objective = CountingObjective(LINEAR, FLOAT64_UNITS["seconds"], TARGETS["squared_error"])
    result = cbp.minimize(objective, LINEAR.init(seed=0))
    assert result.fun == pytest.approx(OPTIMA["squared_error"])
    assert result.nfev == objective.call_count


@pytest.mark.parametrize("name", UNITS)
def test_the_estimators_converge_in_any_units(name):
    y = 1e-4 * (SIGNAL + NOISE / 10)
    regressor = cbp.MLPRegressor(hidden_layer_sizes=(), solver="lbfgs", alpha=0, random_state=0)
    assert regressor.fit(UNITS[name], y).score(UNITS[name], y) > 0.99


@pytest.mark.parametrize("solver", ["lbfgs", "cg"])
def test_the_estimators_gradient_tolerance_does_not_end_an_ill_conditioned_fit(solver):
    X, y = FLOAT64_UNITS["start and end"], Z[:, 0] > NOISE / 5
    classifier = cbp.MLPClassifier(hidden_layer_sizes=(), solver=solver, random_state=0)
    assert classifier.fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_two_nearly_equal_columns_among_many_are_resolved(convert):
    X = np.random.default_rng(1).normal(size=(900, 200))
    y = X[:, 1] + X[:, 2] + NOISE / 10
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    net = cbp.Network([200, 1], loss="squared_error")
    assert cbp.minimize(cbp.Objective(net, convert(X), y), net.init(seed=0)).fun < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_trained_weights_that_saturate_their_units_are_not_converted(seed):
    net = cbp.Network([3, 8, 1], "tanh")
    objective = cbp.Objective(
        net, 1e3 * Z[:400], (Z[:400, 0] * Z[:400, 1] > 0) ^ (NOISE[:400] > 1.3)
    )
    first = cbp.minimize(objective, net.init(seed=seed), method="lbfgs", max_iter=700)
    for options in ({"theta": first.x}, {"resume": first}):
        result = cbp.minimize(objective, max_iter=first.nit + 2, **options)
        assert result.history["cost"][first.nit * ("resume" in options) :].max() <= first.fun
