"""From prepared data to a model. `cbp.train` and the tabular estimators share this."""

from typing import Any, NamedTuple

import numpy as np

from cbp._functions import EXP_OUTPUT, LOSS_TABLE, SOFTMAX_OUTPUT
from cbp._model import Model
from cbp._schema import make_input_names
from cbp._tables._target import Target
from cbp._train._ensemble_fit import fit_default_ensemble
from cbp._train._plain_fit import fit_plain_network
from cbp._train._prepare import Dataset, PreparedData
from cbp._train._settings import FitResult, FitSettings
from cbp._util._arrays import Array


class FittedModel(NamedTuple):
    model: Model  # takes inputs in the data's units
    standardized_model: Model  # takes the standardized inputs of a `Dataset`
    result: FitResult


def fit_model(data: PreparedData, settings: FitSettings) -> FittedModel:
    """Fit the ensemble or a plain network, as `data.for_ensemble` says."""
    if not data.for_ensemble and settings.members not in (None, 1):
        raise ValueError(
            f"members={settings.members} needs a dense table, but this one is sparse: omit members"
        )
    target = data.target
    loss = _resolve_loss(settings.loss, target)
    y_mean, y_scale = _compute_target_scaling(data.training.y, loss)

    def scale_targets(dataset: Dataset) -> Dataset:
        return dataset._replace(y=(dataset.y - y_mean) / y_scale)

    training = scale_targets(data.training)
    network_options: dict[str, Any] = {
        "loss": loss,
        "output_count": training.y.shape[1] if target.classes is None else len(target.classes),
        "is_constant": data.is_constant,
    }
    if data.for_ensemble:
        result = fit_default_ensemble(training, settings, data.preparation, **network_options)
    else:
        validation = None if data.validation is None else scale_targets(data.validation)
        result = fit_plain_network(training, validation, settings, **network_options)

    arguments: dict[str, Any] = {
        "encoding": result.encoding,
        "classes": target.classes,
        "multilabel": target.multilabel,
    }
    if target.classes is None:
        arguments |= {"y_mean": y_mean, "y_scale": y_scale}
    standardized_model = Model(result.net, result.theta, **arguments)
    residuals = None
    if result.errors is not None:
        residuals = result.errors * y_scale
    elif target.classes is None and data.held_out is not None and not data.for_ensemble:
        X, y, _ = data.held_out
        predicted = standardized_model.predict(X, n_threads=settings.n_threads)
        residuals = np.abs(y - predicted.reshape(y.shape))
    model = Model(
        result.net,
        result.theta,
        feature_names=make_input_names(data.preparation),
        preparation=data.preparation,
        target_name=target.names[0] if len(target.names) == 1 else target.names or None,
        x_mean=data.x_mean,
        x_scale=data.x_scale,
        residuals=residuals,
        **arguments,
    )
    return FittedModel(model, standardized_model, result)


def _resolve_loss(loss: str | None, target: Target) -> str:
    if loss is None:
        if target.classes is None:
            return "squared_error"
        return "logistic" if target.multilabel else "softmax"
    if target.multilabel and LOSS_TABLE[loss].output_function is SOFTMAX_OUTPUT:
        raise ValueError(f"several boolean targets need the logistic loss, not {loss}")
    return loss


def _compute_target_scaling(y: Array, loss: str) -> tuple[Any, Any]:
    """Return the mean and the scale that standardize the targets."""
    record = LOSS_TABLE[loss]
    if record.is_classification:
        return 0, 1
    if y.min() < (lower_bound := record.target_range[0]):
        raise ValueError(
            f"the {loss} loss needs targets of at least {lower_bound:g}, but one is {y.min():g}"
        )
    is_log_link = record.output_function is EXP_OUTPUT  # positive outputs cannot be centered
    mean, scale = (0, y.mean(axis=0)) if is_log_link else (y.mean(axis=0), y.std(axis=0))
    return mean, np.where(scale > 0, scale, 1)
