"""The call of the ensemble's recipe with the settings of `cbp.train`."""

import numpy as np

from cbp._encoding import Encoding
from cbp._ensemble import EnsembleSettings, fit_ensemble
from cbp._schema import Preparation, list_inputs
from cbp._train._prepare import Dataset
from cbp._train._settings import FitResult, FitSettings
from cbp._util._arrays import Array


def fit_default_ensemble(
    training: Dataset,
    settings: FitSettings,
    preparation: Preparation,
    *,
    loss: str,
    output_count: int,
    is_constant: Array,
) -> FitResult:
    """Fit standardized data. The inputs in the mask `is_constant` do not affect predictions."""
    (X, y, weights), options = training, settings.options
    if y.ndim == 1:
        y = y.astype(np.intp)
        if loss != "softmax":
            y = np.equal(y[:, None], np.arange(output_count)).astype(np.float32)
    ensemble_settings = EnsembleSettings(
        loss=loss,
        output_count=output_count,
        cyclic_inputs=[
            index
            for index, (_, kind, _) in enumerate(list_inputs(preparation))
            if kind in ("sin", "cos")
        ],
        quantile=settings.quantile,
        member_count=settings.members,
        hidden=settings.hidden,
        activation=settings.activation,
        epoch_count=options.get("max_iter"),
        batch_size=options.get("batch_size"),
        learning_rate=options.get("learning_rate"),
        seed=settings.seed,
        n_threads=settings.n_threads,
        progress=options.get("progress", False),
    )
    fit = fit_ensemble(X, y, weights, ensemble_settings)

    encoding = fit.encoding
    if is_constant.any() and encoding is not None:
        encoding = _clip_constant_inputs(encoding, is_constant)
    elif is_constant.any():
        for member_theta in np.atleast_2d(fit.theta):
            fit.net.reshape(member_theta)[0][:, 1:][:, is_constant] = 0
    return FitResult(
        net=fit.net,
        theta=fit.theta,
        encoding=encoding,
        errors=fit.errors,
        iteration_count=int(fit.iteration_count),
        message=fit.description,
        interrupted=bool(fit.interrupted),
        history=fit.history,
    )


def _clip_constant_inputs(encoding: Encoding, is_constant: Array) -> Encoding:
    """Return an encoding that maps any value of a constant input like its training value, 0."""
    (training_values,) = encoding.apply(np.zeros((1, encoding.input_count), np.float32))
    is_clipped = is_constant[encoding.columns]
    return Encoding(
        encoding.input_count,
        encoding.columns,
        encoding.offset,
        encoding.factor,
        np.where(is_clipped, training_values, encoding.low),
        np.where(is_clipped, training_values, encoding.high),
    )
