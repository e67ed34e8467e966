"""The benchmark harness, on a simulated clock."""

from contextlib import contextmanager
from itertools import groupby

import numpy as np
import pytest
from problems import LOSSES

from cbp import _bench


class FakeClock:
    """Replaces the time module, and logs each call and pause."""

    def __init__(self):
        self.now = 0
        self.log = []

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.make_call("pause", seconds)()

    def make_call(self, name, seconds):
        def call():
            is_cold = self.log[-1:] == ["pause"]
            self.now += 100 if is_cold else seconds
            self.log.append(name)

        return call


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(_bench, "time", FakeClock())
    return _bench.time


def test_bursts_alternate_after_a_pause_and_a_warm_up(clock):
    calls = {"a": clock.make_call("a", 1), "b": clock.make_call("b", 30)}
    assert _bench.time_calls(calls, seconds=8, rounds=2, pause=1) == {"a": 1, "b": 30}
    assert [name for name, _ in groupby(clock.log)] == ["pause", "a", "pause", "b"] * 2


def test_fastest_candidate_counts(clock):
    @contextmanager
    def make_context():
        clock.log.append("set")
        yield
        clock.log.append("unset")

    candidates = [_bench.Candidate(clock.make_call("a", n), make_context) for n in (3, 2, 4)]
    assert _bench.time_calls({"a": candidates}, seconds=8, rounds=1, pause=1) == {"a": 2}
    assert [name for name, _ in groupby(clock.log)] == ["set", "pause", "a", "unset"] * 3


@pytest.mark.parametrize(
    "result",
    [(2.001, [3, 4]), (2, [3, 4.001]), (np.nan, [3, 4]), (2, [3, np.nan])],
)
def test_disagreement_raises(result):
    assert _bench.check_agreement("peer", (2, [3, 4]), (2, [3, 4]), "float64") == 0
    with pytest.raises(ValueError, match="peer disagrees"):
        _bench.check_agreement("peer", result, (2, [3, 4]), "float64")


@pytest.mark.parametrize("text", ["5000:400-25-10", "5,000:400-25-10"])
def test_shape_is_parsed_and_its_flops_are_counted(text):
    shape = _bench.Shape.parse(text)
    assert str(shape) == "5,000, 400-25-10"
    assert shape.flops == 2 * 5000 * (2 * 400 * 25 + 3 * 25 * 10)


@pytest.mark.parametrize("loss", LOSSES)
def test_problem_is_valid_for_every_loss(loss):
    problem = _bench.make_problem(_bench.Shape(9, (3, 4, 2)), dtype="float32", loss=loss)
    objective = problem.make_objective()
    assert objective.dtype == "float32"
    assert 0 < objective.cost(problem.theta) < np.inf
