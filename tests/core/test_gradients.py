"""Every activation and loss, against finite differences and the NumPy path."""

import numpy as np
import pytest
from problems import (
    ACTIVATIONS,
    BACKENDS,
    DTYPES,
    LOSSES,
    TOLERANCE,
    assert_close,
    make_random_problem,
)

import cbp

# Either side of the vector widths (2 to 16), the register blocks and the tiles.
BOUNDARY_SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 25, 31, 32, 33, 63, 64, 65]
BOUNDARY_ROW_COUNTS = [*BOUNDARY_SIZES, 127, 128, 129, 255, 256, 257, 1003]


def compute_central_differences(cost, theta, step=1e-6):
    perturbations = step * np.eye(theta.size)
    return np.array([cost(theta + d) - cost(theta - d) for d in perturbations]) / (2 * step)


def assert_matches_numpy(rows, sizes, dtype, weighted=False, **options):
    net, X, y, theta = make_random_problem(rows, sizes, dtype=dtype, **options)
    weights = np.random.default_rng(0).uniform(0.1, 3, rows) if weighted else None
    common_options = {"l2": 0.3, "sample_weight": weights}
    fused = cbp.Objective(net, X, y, **common_options)
    oracle = cbp.Objective(net, X, y, dtype="float64", backend="numpy", **common_options)
    expected = oracle(theta)
    context = f"{rows} rows, layers {sizes}"
    assert_close(fused(theta), expected, TOLERANCE[dtype], context)
    assert fused.cost(theta) == pytest.approx(expected[0], rel=TOLERANCE[dtype]), context


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_against_finite_differences(isa, activation, loss):
    for rows in (1, 67):
        net, X, y, theta = make_random_problem(rows, [3, 5, 4, 3], activation, loss)
        objective = cbp.Objective(net, X, y, l2=0.5, sample_weight=np.arange(rows) + 1)
        expected = objective.cost(theta), compute_central_differences(objective.cost, theta)
        assert_close(objective(theta), expected, 1e-7)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("n_outputs", [1, 2, 3])
def test_regression_gradient_is_that_of_the_reported_cost(backend, n_outputs):
    net, X, y, theta = make_random_problem(20, [3, 4, n_outputs], loss="squared_error")
    objective = cbp.Objective(net, X, y, backend=backend)
    cost = np.sum((net.forward(theta, X) - y) ** 2) / (2 * len(X))
    expected = cost, compute_central_differences(objective.cost, theta)
    assert_close(objective(theta), expected, 1e-7)


@pytest.mark.parametrize("dtype", DTYPES)
class TestAgainstNumpy:
    @pytest.mark.parametrize("loss", LOSSES)
    def test_every_activation_and_loss(self, isa, dtype, loss):
        for activation in ACTIVATIONS:
            options = {"activation": activation, "loss": loss}
            for rows in (1, 3, 17, 65):
                assert_matches_numpy(rows, [9, 17, 7, 5], dtype, rows > 3, **options)

    @pytest.mark.parametrize("weighted", [False, True])
    def test_row_counts(self, isa, dtype, weighted):
        for rows in BOUNDARY_ROW_COUNTS:
            assert_matches_numpy(rows, [19, 11, 3], dtype, weighted)

    @pytest.mark.parametrize("layer", [0, 1, 2, 3])
    @pytest.mark.parametrize("rows", [1, 5, 70])
    def test_layer_widths(self, isa, dtype, rows, layer):
        for width in [*BOUNDARY_SIZES, 129]:
            sizes = [5, 7, 6, 3]
            sizes[layer] = width
            assert_matches_numpy(rows, sizes, dtype, activation="tanh")

    @pytest.mark.parametrize("loss", LOSSES)
    def test_one_unit_no_hidden_layer_and_1000_outputs(self, isa, dtype, loss):
        min_outputs = 2 if loss == "softmax" else 1
        for rows in (1, 33):
            for sizes in ([1, min_outputs], [1, 1, min_outputs], [17, 3], [3, 4, 1000]):
                assert_matches_numpy(rows, sizes, dtype, loss=loss)

    @pytest.mark.parametrize("rows", [1, 2, 7, 16, 40, 130])
    def test_few_rows_on_wide_layers(self, isa, dtype, rows):
        assert_matches_numpy(rows, [1031, 259, 517, 10], dtype, True, activation="elu")

    def test_many_rows_on_narrow_layers(self, isa, dtype):
        assert_matches_numpy(200_003, [2, 3, 2], dtype, True, loss="softmax")

    def test_a_deep_network_with_mixed_activations(self, isa, dtype):
        activations = ACTIVATIONS * 3
        sizes = [4, *(5 + i % 7 for i in range(len(activations))), 3]
        assert_matches_numpy(37, sizes, dtype, activation=activations)


def test_long_float32_sums_have_bounded_rounding_error(isa):
    """Every row adds the same term, which is the worst case for rounding."""
    net = cbp.Network([1, 2, 1], loss="squared_error")
    theta = net.init(seed=0)
    X, y = np.full((2_000_000, 1), 0.3, "float32"), np.full(2_000_000, 3.1, "float32")
    one_row = cbp.Objective(net, X[:1], y[:1], dtype="float64", backend="numpy")
    assert_close(cbp.Objective(net, X, y)(theta), one_row(theta), TOLERANCE["float32"])


@pytest.mark.parametrize("loss", LOSSES)
def test_the_numpy_path_in_float32(loss):
    for activation in ACTIVATIONS:
        net, X, y, theta = make_random_problem(33, [4, 6, 3], activation, loss, "float32")
        result_f32, result_f64 = (
            cbp.Objective(net, X, y, l2=1, dtype=dtype, backend="numpy")(theta)
            for dtype in ("float32", "float64")
        )
        assert result_f32[0] != result_f64[0]
        assert_close(result_f32, result_f64, TOLERANCE["float32"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_saturated_units(isa, activation, dtype):
    net, X, y, theta = make_random_problem(40, [3, 6, 2], activation, dtype=dtype)
    fused, numpy = (cbp.Objective(net, X * 1e4, y, backend=name) for name in BACKENDS)
    assert_close(fused(theta), numpy(theta), 100 * TOLERANCE[dtype])
