"""The estimators' pickles: their contents, their version and the migration of version 0."""

import io
import pickle

import numpy as np
import pytest
import stored_files as stored
from numpy.testing import assert_array_equal

import cbp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def find_globals(estimator):
    """Return the (module, name) of each global that unpickling `estimator` imports."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(pickle.dumps(estimator))).load()
    return names


def assert_only_public_globals(estimator):
    names = {(module, name) for module, name in find_globals(estimator) if "numpy" not in module}
    assert names == {("cbp", name) for name in (type(estimator).__name__, "Model", "Network")}


def fit_estimator(name, **options):
    estimator = getattr(cbp, name)(hidden_layer_sizes=3, max_iter=3, random_state=0, **options)
    return estimator.fit(stored.X, stored.CLASS_INDICES)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_pickle_names_only_public_classes(name, solver):
    assert find_globals(getattr(cbp, name)(solver=solver)) == {("cbp", name)}
    assert_only_public_globals(fit_estimator(name, solver=solver, early_stopping=True))


def test_the_keys_of_version_1_do_not_change():
    private = fit_estimator("MLPRegressor").__getstate__()["_cbp"]
    state = private["training_state"]
    assert private["version"] == 1
    assert " ".join(sorted(state)) == (
        "last_theta moments order rng sample_count step_count stopping validation_indices"
    )
    assert " ".join(sorted(state["stopping"])) == (
        "best_loss best_score best_theta best_validation_loss checksums fingerprint "
        "no_improvement_count rate_reduction_count"
    )


def test_a_newer_version_is_rejected():
    state = fit_estimator("MLPRegressor").__getstate__()
    state["_cbp"]["version"] += 1
    with pytest.raises(ValueError, match="upgrade cbp"):
        cbp.MLPRegressor().__setstate__(state)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_a_version_0_pickle_is_migrated_and_continues_with_partial_fit(name):
    migrated = pickle.loads((stored.RELEASES / "0.1.0" / f"{name}.pickle").read_bytes())
    assert_only_public_globals(migrated)
    reloaded = pickle.loads(pickle.dumps(migrated))
    sample_count, step_count = migrated.t_, migrated._state.step_count
    y = stored.LABELS[stored.CLASS_INDICES] if name == "MLPClassifier" else stored.VALUES
    for estimator in (migrated, reloaded):
        estimator.partial_fit(stored.X, y)
    assert migrated.t_ == sample_count + len(y)
    assert migrated._state.step_count == step_count + len(y) // migrated.batch_size > 5
    assert np.isfinite(migrated.loss_)
    assert_array_equal(migrated.model_.theta, reloaded.model_.theta)
