"""The compiled epoch, against a plain loop over the NumPy path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import ACTIVATION_LOSS_PAIRS, ACTIVATIONS, DTYPES, make_random_problem

import cbp
from cbp._optimize._epoch import OptimizerState, UpdateRule, run_epoch

RULES = {
    "plain": {"method": "sgd"},
    "momentum": {"method": "sgd", "momentum": 0.8},
    "nesterov": {"method": "sgd", "momentum": 0.8, "nesterov": True, "weight_decay": 0.3},
    # A large epsilon, since Adam amplifies the rounding error of smaller gradients.
    "adam": {"method": "adam", "epsilon": 1e-3},
    "adamw": {"method": "adam", "beta_1": 0.7, "beta_2": 0.9, "epsilon": 1e-2, "weight_decay": 0.3},
}
TOLERANCE = {"float64": 1e-11, "float32": 1e-4}
RATE, L2 = 0.01, 0.7
every_rule = pytest.mark.parametrize("rule", RULES)
both_dtypes = pytest.mark.parametrize("dtype", DTYPES)


def run_numpy_epochs(net, X, y, theta, rule, batch_size, orders, weights):
    """Return the weights, the steps taken, and each epoch's (loss, penalty)."""
    X, y, theta = X.astype(float), y.astype(float), theta.copy()
    weights = np.ones(len(X)) if weights is None else weights
    is_weight = np.ones(net.n_params)
    for matrix in net.reshape(is_weight):
        matrix[:, 0] = 0
    first, second, step, costs = 0, 0, 0, []
    for order in orders:
        order = np.arange(len(X)) if order is None else order
        costs.append(np.zeros(2))
        for rows in np.split(order, range(batch_size, len(order), batch_size)):
            loss, grad, total = 0, 0, weights[rows].sum()
            if total:
                batch = cbp.Objective(
                    net, X[rows], y[rows], sample_weight=weights[rows], backend="numpy"
                )
                loss, grad = batch(theta)
            loss_scale = 1 if rule.normalizes_per_batch else total / (weights.mean() * len(rows))
            penalty_scale = L2 / (total if rule.normalizes_per_batch else weights.sum())
            penalty = penalty_scale / 2 * np.sum(is_weight * theta**2)
            costs[-1] += np.array([loss_scale * loss, penalty]) * len(rows) / len(order)
            grad = loss_scale * grad + penalty_scale * is_weight * theta
            theta *= 1 - RATE * rule.weight_decay * is_weight
            step += 1
            if rule.method == "sgd":
                first = rule.momentum * first - RATE * grad
                theta += rule.momentum * first - RATE * grad if rule.nesterov else first
            else:
                first = rule.beta_1 * first + (1 - rule.beta_1) * grad
                second = rule.beta_2 * second + (1 - rule.beta_2) * grad**2
                rate = RATE * np.sqrt(1 - rule.beta_2**step) / (1 - rule.beta_1**step)
                theta -= rate * first / (np.sqrt(second) + rule.epsilon)
    return theta, step, costs


def run_compiled_epochs(objective, theta, rule, batch_size, orders=(None,), rate=RATE, seed=0):
    theta, state = theta.astype(objective.dtype), OptimizerState.create_initial(objective, rule)
    options = {"learning_rate": rate, "batch_size": batch_size, "seed": seed}
    costs = [run_epoch(objective, theta, state, rule, order=order, **options) for order in orders]
    return theta, state, costs


def make_orders(rows, epochs=2):
    return [np.random.default_rng(epoch).permutation(rows) for epoch in range(epochs)]


def assert_matches_numpy(problem, rule, batch_size, orders=None, weights=None, **changes):
    net, X, y, start = problem
    start = start.astype(X.dtype).astype(float)
    rule = UpdateRule(**RULES[rule], **changes)
    orders = orders or make_orders(len(X))
    objective = cbp.Objective(net, X, y, l2=L2, sample_weight=weights)
    theta, state, costs = run_compiled_epochs(objective, start, rule, batch_size, orders)
    expected, steps, expected_costs = run_numpy_epochs(
        net, X, y, start, rule, batch_size, orders, weights
    )
    tolerance = TOLERANCE[X.dtype.name]
    rounding = steps * np.finfo(X.dtype).eps * np.abs(start).max()
    assert state.steps == steps
    assert_allclose(
        theta, expected, rtol=0, atol=tolerance * np.abs(expected - start).max() + rounding
    )
    assert_allclose(costs, expected_costs, rtol=tolerance)


@every_rule
@both_dtypes
@pytest.mark.parametrize("normalizes_per_batch", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_rule_with_a_partial_last_batch(isa, rule, dtype, normalizes_per_batch, weighted):
    weights = np.random.default_rng(0).uniform(0.1, 7, 103) if weighted else None
    problem = make_random_problem(103, [7, 19, 5, 3], "tanh", "softmax", dtype)
    assert_matches_numpy(
        problem, rule, 20, weights=weights, normalizes_per_batch=normalizes_per_batch
    )


@both_dtypes
@pytest.mark.parametrize(
    ("sizes", "rows", "batch_size"),
    [
        *(([5, 9, 2], 3 * size + 1, size) for size in (1, 2, 7, 16, 31, 32, 33, 64, 65, 200)),
        ([5, 9, 2], 50, 2000),
        ([16, 32, 32, 4], 4500, 2000),
        ([1, 1], 20, 3),
        ([1, 1, 1], 20, 3),
        ([300, 4], 70, 32),
        ([784, 128, 10], 3, 1),
        ([784, 128, 10], 70, 32),
        ([784, 128, 10], 450, 200),
        ([301, 67, 10], 2100, 2000),
        ([3, 513, 257, 2], 70, 32),
        ([130, 3, 301], 150, 70),
    ],
    ids=str,
)
def test_shapes_and_batch_sizes(isa, dtype, sizes, rows, batch_size):
    problem = make_random_problem(rows, sizes, "tanh", "logistic", dtype)
    assert_matches_numpy(problem, "adamw", batch_size)


@pytest.mark.parametrize(("activation", "loss"), ACTIVATION_LOSS_PAIRS)
def test_activations_and_losses(isa, activation, loss):
    assert_matches_numpy(make_random_problem(50, [4, 6, 5, 3], activation, loss), "nesterov", 16)


@every_rule
@pytest.mark.parametrize(
    "order", [None, [5], [40, 3, 3, 17, 49, 0, 3], range(49, 10, -2)], ids=repr
)
def test_order_selects_the_rows(rule, order):
    order = None if order is None else np.array(order, np.int64)
    weights = np.linspace(0.5, 3, 50)
    assert_matches_numpy(make_random_problem(50, [4, 6, 3]), rule, 4, [order] * 2, weights)


@pytest.mark.parametrize("row", [-1, 50])
def test_an_out_of_range_order_is_rejected(row):
    net, X, y, theta = make_random_problem(50, [4, 6, 3])
    orders = [np.array([0, row], np.int64)]
    with pytest.raises((ValueError, IndexError), match="order"):
        run_compiled_epochs(cbp.Objective(net, X, y), theta, UpdateRule(method="sgd"), 4, orders)


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda X: X[::-1].copy()[::-1], lambda X: X.astype(np.uint8)]
)
def test_gathers_labels_and_scaled_rows_from_any_layout(isa, layout):
    rng = np.random.default_rng(0)
    X, labels = rng.integers(256, size=(90, 21)).astype(float), rng.integers(3, size=90)
    net, rule = cbp.Network([21, 6, 3], loss="softmax"), UpdateRule(**RULES["adam"])
    objective = cbp.Objective(net, layout(X), labels, l2=L2, x_mean=128, x_scale=64)
    start, orders = net.init(seed=0), make_orders(90)
    expected = run_numpy_epochs(net, (X - 128) / 64, labels, start, rule, 32, orders, None)[0]
    assert_allclose(
        run_compiled_epochs(objective, start, rule, 32, orders)[0], expected, atol=1e-12
    )


@every_rule
def test_a_batch_of_zero_weights_has_only_the_penalty(rule):
    weights = np.repeat([0.0, 2, 0, 1], 8)
    assert_matches_numpy(make_random_problem(32, [4, 6, 3]), rule, 8, [None] * 2, weights)


@pytest.mark.parametrize("sizes", [[4, 6, 3], [784, 128, 3]], ids=str)
def test_a_batch_of_zero_weights_does_nothing_under_the_per_batch_rule(sizes):
    net, X, y, theta = make_random_problem(32, sizes)
    objective = cbp.Objective(net, X, y, l2=L2, sample_weight=np.repeat([0.0, 2, 0, 1], 8))
    rule = UpdateRule(method="sgd", normalizes_per_batch=True)
    with_zeros, _, costs = run_compiled_epochs(objective, theta, rule, 8)
    without = run_compiled_epochs(objective, theta, rule, 8, [np.r_[8:16, 24:32].astype(np.int64)])[
        0
    ]
    assert_array_equal(with_zeros, without)
    assert np.isfinite(costs).all()


@both_dtypes
@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize(
    ("sizes", "batch_size"),
    [
        ([16, 32, 32, 4], 32),
        ([16, 100, 10], 200),
        ([16, 64, 64, 4], 2000),
        ([784, 128, 10], 32),
        ([784, 128, 10], 200),
        ([100, 257, 130, 3], 1000),
    ],
    ids=str,
)
def test_results_are_bitwise_equal_for_any_thread_count(dtype, dropout, sizes, batch_size):
    rows = 3 * batch_size + 5
    net, X, y, theta = make_random_problem(rows, sizes, "relu", "softmax", dtype)
    rule = UpdateRule(method="adam", dropout=(dropout,) * (len(sizes) - 2) if dropout else ())
    outcomes = set()
    for n_threads in (1, 2, 3, 2):
        objective = cbp.Objective(net, X, y, l2=L2, n_threads=n_threads)
        x, state, costs = run_compiled_epochs(objective, theta, rule, batch_size, make_orders(rows))
        outcomes.add((x.tobytes(), state.moments.tobytes(), *costs))
    assert len(outcomes) == 1


def take_dropout_step(net, X, y, theta, dropout, seed=0, steps=0):
    """Return the cost and gradient of one batch, read from a step of unit rate."""
    objective, rule = cbp.Objective(net, X, y), UpdateRule(method="sgd", dropout=dropout)
    state = OptimizerState.create_initial(objective, rule)
    state.steps = steps
    x = theta.astype(objective.dtype)
    loss, _ = run_epoch(objective, x, state, rule, learning_rate=1, batch_size=len(X), seed=seed)
    return loss, -state.moments[0]


def get_dropout_mask(rate, rows=300, units=100, dtype="float64", **options):
    """Return the (rows, units) mask. One-hot inputs give each row its own first-layer weights."""
    net, _, y, theta = make_random_problem(rows, [rows, units, 2], "tanh", "squared_error", dtype)
    grad = take_dropout_step(net, np.eye(rows, dtype=dtype), y, theta, (rate,), **options)[1]
    return net.reshape(grad)[0][:, 1:].T != 0


@both_dtypes
@pytest.mark.parametrize("rate", [0.02, 0.5, 0.9])
def test_dropout_keeps_units_independently_at_its_rate(isa, dtype, rate):
    keep_mask = get_dropout_mask(rate, dtype=dtype)
    scores = (keep_mask - (1 - rate)) / np.sqrt(rate * (1 - rate))  # mean 0, variance 1
    assert abs(scores.mean()) < 4.5 / np.sqrt(keep_mask.size)
    for axis in (0, 1):
        assert 0.5 < np.mean(scores.sum(axis) ** 2) / keep_mask.shape[axis] < 1.7
        for lag in (1, 2, 8, 16, 32, 64):
            assert abs(np.mean(scores * np.roll(scores, lag, axis))) < 5 / np.sqrt(keep_mask.size)


def test_dropout_masks_depend_on_the_seed_and_the_step():
    first = get_dropout_mask(0.5)
    assert_array_equal(get_dropout_mask(0.5), first)
    masks = [first, *(get_dropout_mask(0.5, seed=seed) for seed in (1, 2**32, 2**64 - 1))]
    masks += [get_dropout_mask(0.5, steps=steps) for steps in (1, 2, 2**32)]
    agreement = [np.mean(a == b) for i, a in enumerate(masks) for b in masks[:i]]
    assert_allclose(agreement, 0.5, atol=0.015)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("rates", [(0.5, 0.25), (0.0, 0.5), (0.5, 0.0)], ids=str)
def test_dropout_gives_the_gradient_of_the_thinned_network(isa, activation, rates):
    net, X, y, theta = make_random_problem(1, [5, 40, 30, 3], activation, "softmax")
    cost, grad = take_dropout_step(net, X, y, theta, rates)
    # A mask is a factor on each unit's outgoing weights, whose gradient is zero if it was dropped.
    factors = np.ones(net.n_params)
    for outgoing, gradient, rate in zip(
        net.reshape(factors)[1:], net.reshape(grad)[1:], rates, strict=True
    ):
        keep_mask = gradient[:, 1:].any(axis=0)
        assert keep_mask.any()
        assert activation == "relu" or keep_mask.all() == (rate == 0)
        outgoing[:, 1:] = keep_mask / (1 - rate)
    expected_cost, expected = cbp.Objective(net, X, y, backend="numpy")(factors * theta)
    assert cost == pytest.approx(expected_cost, rel=1e-7)
    assert_allclose(grad, factors * expected, atol=1e-7)


def test_dropout_uses_one_mask_forward_and_back_for_every_row(isa):
    rows, rate = 300, 0.5
    net, _, y, theta = make_random_problem(rows, [rows, 100, 2], "tanh", "squared_error")
    first, second = net.reshape(theta)
    mask = get_dropout_mask(rate) / (1 - rate)
    hidden = np.tanh(first[:, 0] + first[:, 1:].T)
    error = (hidden * mask) @ second[:, 1:].T + second[:, 0] - y
    cost, grad = take_dropout_step(net, np.eye(rows), y, theta, (rate,))
    assert cost == pytest.approx(np.sum(error**2) / (2 * rows))
    delta = error @ second[:, 1:] * mask * (1 - hidden**2)
    assert_allclose(net.reshape(grad)[0][:, 1:], delta.T / rows, atol=1e-12)
    assert_allclose(net.reshape(grad)[1][:, 1:], error.T @ (hidden * mask) / rows, atol=1e-12)


def test_dropout_preserves_the_expected_output():
    # The output bias's gradient is the mean error, which is linear in the mask.
    net = cbp.Network([1, 50, 1], loss="squared_error")
    X, y, theta = np.ones((2000, 1)), np.zeros(2000), np.abs(net.init(seed=0))
    grad = take_dropout_step(net, X, y, theta, (0.4,))[1]
    assert net.reshape(grad)[1][0, 0] == pytest.approx(net.forward(theta, X[:1]).item(), rel=0.015)


@pytest.mark.parametrize("rule", ["momentum", "adamw"])
@pytest.mark.parametrize("sizes", [[4, 8, 2], [200, 128, 2]], ids=str)
def test_moments_of_dead_units_never_stay_subnormal(isa, rule, sizes):
    net, X, y, theta = make_random_problem(32, sizes, "relu", "softmax", "float32")
    objective, rule = cbp.Objective(net, X, y), UpdateRule(**RULES[rule])
    theta, state, _ = run_compiled_epochs(objective, theta, rule, 32)
    net.reshape(theta)[0][::2, 0] = -1e4
    order = np.tile(np.arange(32, dtype=np.int64), 100)
    tiny = np.finfo(np.float32).tiny
    for _ in range(10):
        run_epoch(objective, theta, state, rule, learning_rate=1e-4, batch_size=32, order=order)
        assert not np.any((state.moments != 0) & (np.abs(state.moments) < tiny))
    assert not net.reshape(state.moments[0])[0][::2].any()


def test_the_float_mode_of_the_caller_and_the_workers_is_unchanged(isa):
    net, X, y, theta = make_random_problem(2000, [200, 128, 2], "relu", "squared_error", "float32")
    objective = cbp.Objective(net, X, y, n_threads=2)
    tiny = np.finfo(np.float32).tiny
    linear, rows = cbp.Network([64, 1], loss="squared_error"), np.full((20_000, 64), tiny)

    def check():
        assert (tiny / np.float32(4)) * np.float32(4) == tiny
        assert linear.forward(np.r_[0, 0.25, np.zeros(63)], rows, n_threads=2).all()

    check()
    for batch_size in (32, 1000):
        run_compiled_epochs(objective, theta, UpdateRule(method="adam"), batch_size)
        check()
    with pytest.raises(FloatingPointError, match="diverged"):
        run_compiled_epochs(objective, theta, UpdateRule(method="sgd"), 32, rate=1e6)
    check()
