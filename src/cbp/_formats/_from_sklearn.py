"""Conversion of a fitted scikit-learn estimator or pipeline to a model."""

from typing import Any

import numpy as np

from cbp._formats._record import ModelRecord
from cbp._functions import SIGMOID_OUTPUT, get_default_loss
from cbp._network import Network
from cbp._util._extras import import_extra

__all__ = ["convert_estimator"]


def convert_estimator(estimator: object) -> ModelRecord:
    import_extra("sklearn", "sklearn")
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.validation import check_is_fitted

    steps = _list_steps(estimator)
    # Types must match exactly, since a subclass may override prediction.
    types = [type(step) for step in steps]
    is_mlp = bool(types) and (types[-1] in (MLPClassifier, MLPRegressor) or _is_cbp_mlp(types[-1]))
    if not is_mlp or types[:-1] not in ([], [StandardScaler]):
        actual = " then ".join(step_type.__name__ for step_type in types) or "an empty pipeline"
        hint = "; pass its best_estimator_" if hasattr(estimator, "best_estimator_") else ""
        raise TypeError(
            "from_sklearn takes cbp's or scikit-learn's MLPClassifier or MLPRegressor, alone or "
            f"after one StandardScaler, not {actual}{hint}"
        )
    for step in steps:
        check_is_fitted(step)
    first_step, mlp = steps[0], steps[-1]
    model: ModelRecord = mlp.model_ if _is_cbp_mlp(type(mlp)) else _convert_sklearn_mlp(mlp)
    input_options = {"feature_names": getattr(first_step, "feature_names_in_", None)}
    if first_step is not mlp:
        # mean_ is set even if the scaler does not subtract it.
        input_options["x_mean"] = first_step.mean_ if first_step.with_mean else None
        input_options["x_scale"] = first_step.scale_ if first_step.with_std else None
    return model._replace(**input_options)


def _is_cbp_mlp(cls: type) -> bool:
    """Compare names, since cbp's estimators are in a higher layer than this module."""
    package = cls.__module__.partition(".")[0]
    return package == "cbp" and cls.__name__ in ("MLPClassifier", "MLPRegressor")


def _list_steps(estimator: Any) -> list[Any]:
    """Flatten nested pipelines, and omit their disabled steps."""
    from sklearn.pipeline import Pipeline

    if type(estimator) is not Pipeline:
        return [estimator]
    enabled_steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [inner_step for step in enabled_steps for inner_step in _list_steps(step)]


def _convert_sklearn_mlp(mlp: Any) -> ModelRecord:
    sizes = [len(mlp.coefs_[0]), *map(len, mlp.intercepts_)]
    loss = get_default_loss(mlp.out_activation_)
    net = Network(sizes, mlp.activation, loss.name)
    layers = zip(mlp.intercepts_, mlp.coefs_, strict=True)
    return ModelRecord(
        net,
        net.unroll(np.vstack(layer).T for layer in layers),
        classes=getattr(mlp, "classes_", None),
        multilabel=loss.output_function is SIGMOID_OUTPUT and sizes[-1] > 1,
        dtype=np.result_type(mlp.coefs_[0], np.float32),
    )
