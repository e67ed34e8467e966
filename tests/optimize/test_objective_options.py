"""`minimize` with exact Hessian products, frozen weights, target options and a user's loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cbp
from cbp._optimize._solvers._registry import SOLVERS

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(60, 3))
RAW_X = Z * [1e3, 1, 1e-3] + [5e3, 0, 0]
DESIGN = np.c_[np.ones(60), Z]
Y = Z[:, 0] - Z[:, 2] + RNG.normal(size=60) / 10
OPTIMUM = np.linalg.lstsq(DESIGN, Y)[1][0] / 120
LINEAR = cbp.Network([3, 1], loss="squared_error")
NET = cbp.Network([3, 4, 1], "tanh", "squared_error")
THETA = NET.init(seed=0)
NEWTON_METHODS = ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"]
FULL_BATCH_METHODS = [name for name, solver in SOLVERS.items() if not solver.is_stochastic]


def make_squared_error(factor=1.0, offset=0.0):
    return lambda h, y: (factor * ((h - y)[:, 0] ** 2 / 2 + offset), factor * (h - y))


@pytest.mark.parametrize("method", NEWTON_METHODS)
def test_newton_methods_use_the_preconditioned_exact_product(method):
    result = cbp.minimize(cbp.Objective(LINEAR, RAW_X, Y), np.zeros(4), method=method)
    assert result.fun == pytest.approx(OPTIMUM, rel=1e-9)
    assert result.success and result.nhev > 0
    assert result.history["cost"][:8].min() == pytest.approx(OPTIMUM, rel=1e-6)


@pytest.mark.parametrize("method", NEWTON_METHODS[:2])
def test_newton_methods_use_differences_without_an_exact_product(method):
    class DoubledObjective(cbp.Objective):
        def __call__(self, theta):
            cost, gradient = super().__call__(theta)
            return 2 * cost, 2 * gradient

    plain = cbp.Objective(NET, Z, Y)
    for objective in (
        lambda theta: plain(theta),
        DoubledObjective(NET, Z, Y),
        cbp.Objective(NET, Z, Y, loss_function=make_squared_error()),
        cbp.Objective(NET, Z, Y, y_jacobian=Z),
    ):
        result = cbp.minimize(objective, THETA, method=method, max_iter=3)
        assert result.nhev == 0
        assert result.fun < objective(THETA)[0]


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("is_scaled", [True, False])
def test_frozen_weights_are_returned_bit_for_bit(method, is_scaled):
    frozen, theta = np.arange(THETA.size) % 3 == 0, THETA.copy()
    theta[3] = -0.0
    X, y = (Z, Y) if is_scaled else (RAW_X, 100 * Y + 500)
    objective = cbp.Objective(NET, X, y, 0.1, frozen=frozen, dtype="float32")
    is_stochastic, visited = SOLVERS[method].is_stochastic, []
    options = {"weight_decay": 0.1, "learning_rate": 1e-4, "seed": 0} if is_stochastic else {}
    options |= {"validation": (X, y), "patience": 50, "callback": lambda s: visited.append(s.x)}
    result = cbp.minimize(objective, theta, method=method, max_iter=5, **options)
    resumed = cbp.minimize(objective, resume=result, max_iter=8, **options)
    assert resumed.fun < objective.cost(theta)
    for x in (result.x, resumed.x, resumed.state["x"], *visited):
        assert x[frozen].tobytes() == theta[frozen].tobytes()


@pytest.mark.parametrize("method", ["lbfgs", "trust-ncg"])
@pytest.mark.parametrize("index", range(4))
def test_frozen_fit_reaches_the_constrained_optimum(index, method):
    X = np.c_[1e4 * Z[:, 0] + 1e6, 1e4 * Z[:, 0] + Z[:, 1], 1e-5 * Z[:, 2]]
    design, frozen = np.c_[np.ones(60), X], np.arange(4) == index
    free = design[:, ~frozen] / np.linalg.norm(design[:, ~frozen], axis=0)
    expected = np.linalg.lstsq(free, Y - 0.5 * design[:, index])[1][0] / 120
    objective = cbp.Objective(LINEAR, X, Y, frozen=frozen)
    result = cbp.minimize(objective, 0.5 * frozen, method=method)
    assert result.success
    assert result.fun == pytest.approx(expected, rel=1e-6)


def test_frozen_last_layer_may_converge_above_a_constant_prediction():
    objective = cbp.Objective(NET, Z, Y + 10, l2=1, frozen=-1)
    result = cbp.minimize(objective, THETA, method="lbfgs", tol=1e-4)
    assert result.success and result.fun > 10


def test_symmetric_start_is_accepted_if_frozen_weights_break_the_symmetry():
    theta, frozen = np.full(THETA.size, 0.1), np.arange(THETA.size) == 4
    result = cbp.minimize(cbp.Objective(NET, Z, Y, frozen=frozen), theta, max_iter=3)
    assert np.ptp(NET.reshape(result.x)[0], axis=0).any()
    with pytest.raises(ValueError, match="symmetry"):
        cbp.minimize(cbp.Objective(NET, Z, Y, frozen=-1), theta)


def test_y_scaling_gives_the_fit_of_scaled_targets():
    scaled = cbp.Objective(NET, Z, 1024 * Y, y_scale=1024)
    results = [cbp.minimize(o, THETA, max_iter=10) for o in (scaled, cbp.Objective(NET, Z, Y))]
    assert_allclose(results[0].x, results[1].x, rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("factor", [1, 1e-14])
def test_weights_that_cancel_the_targets_scales_fit_every_output(factor, dtype):
    scales, is_present = np.array([1e7, 1e-3]), np.c_[Z[:, 1] > 0, Z[:, 1] < 1]
    y = np.where(is_present, np.outer(Y, scales), np.nan)
    net = cbp.Network([3, 2], loss="squared_error")
    objective = cbp.Objective(net, Z, y, target_weight=factor * is_present / scales**2, dtype=dtype)
    result = cbp.minimize(objective, np.zeros(8), method="lbfgs", validation=(Z, y))
    expected = sum(np.linalg.lstsq(DESIGN[rows], Y[rows])[1][0] for rows in is_present.T) / 120
    assert result.success
    assert result.fun / factor == pytest.approx(expected, rel=1e-4)


def test_multilabel_fit_with_missing_labels_converges():
    is_present = np.c_[Z[:, 1] > 0, Z[:, 1] < 1]
    y = np.where(is_present, np.c_[Y > 0, Y > 1], np.nan)
    objective = cbp.Objective(cbp.Network([3, 2]), RAW_X, y, l2=1, target_weight=is_present)
    result = cbp.minimize(objective, np.ones(8))
    assert result.success
    assert result.fun < objective.cost(np.zeros(8)) / 1.5


def test_derivatives_alone_determine_the_slopes():
    slopes = np.array([2e-3, -1, 4e3])
    options = {"target_weight": [0], "y_jacobian": np.tile(slopes, (60, 1))}
    result = cbp.minimize(cbp.Objective(LINEAR, RAW_X, Y * np.nan, **options), np.zeros(4))
    assert result.success
    assert_allclose(result.x[1:], slopes, rtol=1e-8)


def test_validation_may_be_an_objective():
    objective = cbp.Objective(NET, Z, Y)
    validation = objective.on(Z[:9], Y[:9], y_jacobian=Z[:9])
    result = cbp.minimize(objective, THETA, max_iter=2, validation=validation)
    assert result.history["validation_cost"][-1] == validation.cost(result.x)
    with pytest.raises(ValueError, match="validation is an objective of"):
        cbp.minimize(objective, THETA, validation=cbp.Objective(LINEAR, Z, Y))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("factor", "offset", "y_scale"), [(1, -1, 1), (1e-12, 0, 1), (1e9, 0, 1), (1, 0, 1e6)]
)
def test_full_batch_fit_is_independent_of_the_loss_scale(factor, offset, y_scale, dtype):
    options = {"loss_function": make_squared_error(factor, offset), "dtype": dtype}
    result = cbp.minimize(cbp.Objective(LINEAR, RAW_X, y_scale * Y, **options), np.zeros(4))
    assert result.success
    assert (result.fun / factor - offset) / y_scale**2 == pytest.approx(OPTIMUM, rel=1e-3)


def test_start_is_converted_for_a_loss_function():
    objective = cbp.Objective(NET, RAW_X, Y, loss_function=make_squared_error())
    assert cbp.minimize(objective, THETA, method="lbfgs", max_iter=50).fun < 1.5 * OPTIMUM


@pytest.mark.parametrize("method", ["adam", "sgd"])
def test_minibatch_fit_with_a_negative_loss_equals_the_built_in_fit(method):
    options = {"method": method, "max_iter": 5, "batch_size": 16, "seed": 0}
    objective = cbp.Objective(NET, Z, Y, 0.1, loss_function=make_squared_error(offset=-50))
    expected = cbp.minimize(cbp.Objective(NET, Z, Y, 0.1), THETA, **options)
    result = cbp.minimize(objective, THETA, **options)
    assert_allclose(result.x, expected.x, rtol=1e-9)
    assert_allclose(result.history["cost"] + 50, expected.history["cost"], rtol=1e-9)


def test_minibatch_divergence_is_detected_for_a_negative_loss():
    objective = cbp.Objective(LINEAR, Z, Y, loss_function=make_squared_error(offset=-50))
    with pytest.raises(FloatingPointError, match="diverged"):
        cbp.minimize(objective, np.zeros(4), method="sgd", learning_rate=5, max_iter=9, seed=0)


@pytest.mark.parametrize("method", [name for name in FULL_BATCH_METHODS if name != "lm"])
def test_line_search_backs_off_from_nan(method):
    nan_counts = []

    def compute_gamma_deviance(h, y):  # NaN for a negative h
        nan_counts.append((h < 0).sum())
        return (y / h - np.log(y / h))[:, 0], (h - y) / h**2

    expected = np.array([0.01, 0.002, 0, -0.001])
    objective = cbp.Objective(LINEAR, Z, DESIGN @ expected, loss_function=compute_gamma_deviance)
    result = cbp.minimize(objective, [0.5, 0, 0, 0], method=method)
    assert any(nan_counts)
    assert result.success
    assert_allclose(result.x, expected, atol=2e-5)


@pytest.mark.parametrize("method", ["lbfgs", "L-BFGS-B", "trust-ncg", "sgd"])
@pytest.mark.parametrize("bias", [0, 2], ids=["later", "at the start"])
def test_nan_that_blocks_the_fit_is_raised(bias, method):
    def compute_loss(h, y):
        return np.where(h > 1, np.nan, (h - y) ** 2 / 2)[:, 0], h - y

    objective = cbp.Objective(LINEAR, Z, Y + 5, loss_function=compute_loss)
    with pytest.raises(ValueError, match=r"loss_function returned a loss of NaN for row \d+"):
        cbp.minimize(objective, [bias, 0, 0, 0], method=method, seed=0)


def test_wrong_derivative_is_not_convergence():
    objective = cbp.Objective(NET, Z, Y, loss_function=lambda h, y: ((h - y)[:, 0] ** 2, y - h))
    assert cbp.minimize(objective, THETA).status == 3


@pytest.mark.parametrize("method", [name for name in SOLVERS if name != "lm"])
@pytest.mark.parametrize("error_type", [StopIteration, np.linalg.LinAlgError])
def test_exception_from_the_loss_propagates(error_type, method):
    def compute_loss(h, y):
        nonlocal remaining_calls
        remaining_calls -= 1
        if remaining_calls == 0:
            raise error_type("from the loss")
        return make_squared_error()(h, y)

    objective = cbp.Objective(NET, Z, Y, loss_function=compute_loss)
    for call_count in range(1, 8):  # in the cost, the differences and the validation
        remaining_calls = call_count
        with pytest.raises(error_type, match="from the loss"):
            cbp.minimize(objective, THETA, method=method, validation=(Z, Y), max_iter=9)


def test_checkpoint_detects_another_frozen_mask(tmp_path):
    def fit(frozen):
        objective = cbp.Objective(NET, Z, Y, frozen=frozen)
        return cbp.minimize(objective, THETA, max_iter=2, checkpoint=tmp_path / "fit")

    assert_array_equal(fit(0).x, fit(0).x)
    with pytest.raises(FileExistsError, match="other data"):
        fit(1)
