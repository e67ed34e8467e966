"""`cbp.plot`, checked through the artists that it adds to the axes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cbp
from cbp import course, plot


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().add_subplot()


def get_last_image(ax):
    return np.asarray(ax.images[-1].get_array())


@pytest.mark.parametrize("order", ["C", "F"])
def test_images_are_not_transposed_and_fill_the_grid_by_rows(ax, order):
    image = np.arange(6).reshape(2, 3)
    row = image.ravel(order)
    grid = get_last_image(plot.images([row, -row, 0 * row], shape=(2, 3), order=order, ax=ax))
    assert grid.shape == (7, 9)
    assert_allclose(grid[1:3, 1:4], image / 5)
    assert_allclose(grid[1:3, 5:8], -image / 5)
    assert_array_equal(grid[4:6, 1:4], 0)


def test_display_data_takes_a_width(ax):
    assert get_last_image(course.display_data(np.ones(6), 3, ax=ax)).shape == (4, 5)


def test_weights_exclude_the_bias(ax):
    net = cbp.Network([4, 1, 1])
    grid = get_last_image(plot.weights(net, [99, 1, 2, 3, 4, 0, 0], ax=ax))
    assert_allclose(grid[1:3, 1:3], [[0.25, 0.75], [0.5, 1]])


def test_history(ax):
    plot.history({"history": {"cost": [3, 2], "validation_cost": [4, 5]}}, ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 3], [2, 2]], [[1, 4], [2, 5]]]
    assert ax.get_yscale() == "log"
    assert plot.history({"cost": [1, 0]}, ax=ax).get_yscale() == "linear"


def test_confusion_has_true_labels_as_rows(ax):
    plot.confusion([["$a_$"], ["$a_$"], ["b"]], ["b", "b", "b"], ax=ax)
    assert_array_equal(get_last_image(ax), [[0, 2], [0, 1]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$a_$", "b"]
    ax.figure.draw_without_rendering()  # fails if a label is parsed as mathtext


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (plot.images, [np.ones((2, 6))], "give shape="),
        (plot.images, [np.ones((2, 3, 3))], "one unrolled image per row"),
        (plot.history, [{"x": 1}], "no history"),
        (plot.importance, [{}], "at least one column"),
        (plot.confusion, [[1, 2], [1]], "2 labels"),
        (plot.confusion, [np.arange(2000), np.arange(2000)], "too many"),
    ],
)
def test_error_names_the_invalid_input(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_numbers_and_text_are_not_compared(ax):
    with pytest.raises(ValueError, match="both hold text"):
        plot.confusion([0.0, 1.0], ["0", "1"], ax=ax)


def test_history_needs_a_result(ax):
    with pytest.raises(ValueError, match=r"cbp\.minimize"):
        plot.history([3.0, 2.0], ax=ax)


@pytest.mark.parametrize("class_count", [12, 40, 200])
def test_many_long_labels_are_truncated_and_rotated(ax, class_count):
    labels = [f"a class with a rather long name {i:03}" for i in range(class_count)]
    plot.confusion(labels, labels, ax=ax)
    ax.figure.draw_without_rendering()
    ticks = ax.get_xticklabels()
    assert ticks[0].get_text().endswith("name 000")
    assert ticks[0].get_rotation() == 90 and len(ticks) <= 50


def test_decision_boundary_colors_each_region(ax):
    model = cbp.Model(cbp.Network([2, 1]), [-100, 0, 1], classes=["$low$", "high"])
    plot.decision_boundary(model, [[0, 90], [1, 110]], ax=ax)
    low, high = (markers.get_facecolor()[0, :3] for markers in ax.collections[1::2])
    assert_allclose(get_last_image(ax)[:150, :, :3], np.broadcast_to(low, (150, 300, 3)))
    assert_allclose(get_last_image(ax)[150:, :, :3], np.broadcast_to(high, (150, 300, 3)))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$low$", "high"]


def test_decision_boundary_takes_an_estimator_and_a_data_frame(ax):
    X = pytest.importorskip("pandas").DataFrame({"a": [0.0, 1, 2], "b": [5.0, 5, 5]})
    classifier = cbp.MLPClassifier(solver="lbfgs", random_state=0).fit(X, [0, 1, 2])
    assert plot.decision_boundary(classifier, X, [0, 1, 2], ax=ax).get_ylabel() == "b"
    with pytest.raises(ValueError, match=r"shape \(rows, 2\)"):
        plot.decision_boundary(classifier, np.eye(3), ax=ax)
    with pytest.raises(ValueError, match="classes, not values"):
        plot.decision_boundary(lambda rows: rows[:, 0], np.eye(2), ax=ax)
