"""Pickles of `Network`, `Model` and `Objective` hold versioned plain data under public names."""

import copy
import io
import pickle

import numpy as np
import pytest
import stored_files as stored
from models import ENCODING, assert_same_model, make_all_models
from problems import assert_same_bits

import cbp

MODELS = make_all_models("float32") | {"table": cbp.load(stored.RELEASES / "0.1.0" / "table.npz")}
OBJECTIVES = stored.make_objectives()
PROTOCOLS = range(2, pickle.HIGHEST_PROTOCOL + 1)


class RecordingUnpickler(pickle.Unpickler):
    """Records every global that a pickle names."""

    def __init__(self, content):
        super().__init__(io.BytesIO(content))
        self.globals = set()

    def find_class(self, module, name):
        self.globals.add(f"{module}.{name}")
        return super().find_class(module, name)


class MaskedObjective(cbp.Objective):
    def __init__(self, *arguments, mask):
        super().__init__(*arguments)
        self._mask = mask


def round_trip(value, protocol):
    """Return the unpickled copy, and its globals other than those that rebuild NumPy arrays."""
    unpickler = RecordingUnpickler(pickle.dumps(value, protocol))
    result = unpickler.load()
    array_modules = ("numpy.", "_codecs.", "__builtin__.")
    return result, {name for name in unpickler.globals if not name.startswith(array_modules)}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_network_names_only_public_globals(protocol):
    assert round_trip(stored.FIT_NET, protocol) == (stored.FIT_NET, {"cbp.Network"})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_model_names_only_public_globals(protocol):
    for model in MODELS.values():
        result, names = round_trip(model, protocol)
        assert names == {"cbp.Model", "cbp.Network", *(["cbp.Encoding"] if model.encoding else [])}
        assert_same_model(result, model)


def test_model_state_of_version_1_loads():
    state = MODELS["table"].__getstate__()
    assert state["version"] == 2
    del state["encoding"], state["residuals"]
    model = cbp.Model.__new__(cbp.Model)
    model.__setstate__(state | {"version": 1})
    assert_same_model(model, MODELS["table"])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_objective_names_only_public_globals(protocol):
    for objective in OBJECTIVES.values():
        result, names = round_trip(objective, protocol)
        assert names == {"cbp.Objective", "cbp.Network"}
        assert_same_bits(result(stored.FIT_START), objective(stored.FIT_START))
        assert result._hash_data() == objective._hash_data()


@pytest.mark.parametrize(
    "value", [stored.FIT_NET, MODELS["binary"], ENCODING, OBJECTIVES["labels"]], ids=repr
)
def test_newer_version_is_rejected(value):
    constructor, arguments, state, *_ = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    assert state["version"] == (2 if isinstance(value, cbp.Model) else 1)
    with pytest.raises(ValueError, match=r"newer version 99.*upgrade cbp"):
        constructor(*arguments).__setstate__(state | {"version": 99})


def test_objective_subclass_keeps_its_attributes():
    objective = MaskedObjective(stored.FIT_NET, stored.X, stored.CLASS_INDICES, mask=[1, 0])
    result = pickle.loads(pickle.dumps(objective))
    assert (type(result), result._mask) == (MaskedObjective, [1, 0])


def test_shallow_copy_of_an_objective_shares_its_data():
    dense, sparse = OBJECTIVES["labels"], OBJECTIVES["sparse"]
    assert copy.copy(dense)._data.X is dense._data.X
    for name in ("data", "indices", "indptr"):
        arrays = [getattr(objective._data.X, name) for objective in (sparse, copy.copy(sparse))]
        assert np.shares_memory(*arrays)


def test_results_name_only_public_globals():
    error = cbp.check_gradient(lambda x: (x @ x, x), np.ones(3))
    result, names = round_trip(error, pickle.HIGHEST_PROTOCOL)
    assert (names, repr(result)) == ({"cbp.GradientError"}, repr(error))
    fit = cbp.minimize(OBJECTIVES["labels"], stored.FIT_START, max_iter=2)
    assert b"cbp._" not in pickle.dumps(fit)


def test_report_of_version_0_loads_and_pickles_under_its_public_name():
    pytest.importorskip("pyarrow")
    report = pickle.loads((stored.RELEASES.parent / "report_v0.pickle").read_bytes())
    assert (report.score, report.columns, report.predicted.tolist()) == (0.75, {}, list("abaa"))
    assert "A note." in str(report)
    result, names = round_trip(report, pickle.HIGHEST_PROTOCOL)
    assert (names, result.as_dict()) == ({"cbp.Report"}, report.as_dict())
