"""A trained network that predicts in the units and labels of its data."""

import functools
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from cbp._conformal import select_half_widths
from cbp._core import JACOBIAN, OUTPUTS
from cbp._ensemble_predictor import EnsemblePredictor
from cbp._formats._record import ModelRecord
from cbp._network_predictor import NetworkPredictor
from cbp._schema import select_features
from cbp._util import _arrays
from cbp._util._arrays import Array, Examples
from cbp._util._atomic import StrPath
from cbp._util._pickling import split_version

__all__ = ["Model", "choose_classes", "load"]

_MAX_LOGITS = 1 << 22  # in memory at once while `predict` chooses labels
_PICKLE_VERSION = 2


class Model(ModelRecord):
    """A network and its weights, with the labels, column names and scaling of its data.

    A model takes inputs and returns predictions in the data's own units. Scaling is always computed
    in float64, so a column such as a Unix time keeps its precision in a float32 model.

    Each parameter is also a read-only attribute. A model can be pickled.

    Parameters
    ----------
    net : Network
        The architecture.
    theta : array_like of shape (n_params,) or (members, n_params)
        The flat weights. The model stores a copy, `model.theta`, which may be edited in place.
        Several rows make an ensemble, which applies the loss's output function to the mean of its
        members' logits.
    encoding : Encoding, optional
        Maps the scaled inputs to the network's `net.sizes[0]` inputs. "Inputs" elsewhere are then
        the `encoding.input_count` columns of `X`.
    residuals : array_like of shape (count, outputs), optional
        A regressor's absolute errors on calibration rows, in the data's units, for
        `predict_interval`. The model stores at most 2,000 order statistics of each column.
    classes : array_like, optional
        The label of each output of a classifier, or both labels of a single logistic output.
        The default is 0, 1, 2 and so on.
    multilabel : bool, default=False
        Whether each logistic output is an independent binary label. Otherwise the largest output
        determines the class.
    feature_names : iterable of str, optional
        The inputs' names. A data frame's columns are then selected by name, in any order.
    preparation : dict, optional
        The schema that converts a data frame or a dict to the inputs. `cbp.train` sets it.
    target_name : str or sequence of str, optional
        The name of the predicted column, or one name per output. `cbp.train` sets it.
    x_mean, x_scale : float or array_like of shape (inputs,), optional
        The scaled inputs are `(X - x_mean) / x_scale`.
    y_mean, y_scale : float or array_like of shape (outputs,), optional
        A regressor predicts `h * y_scale + y_mean`, where `h` is the network's output.
    dtype : {"float32", "float64"}, optional
        The precision of the weights and the arithmetic. The default is float32 for a float32
        `theta`, and otherwise float64.

    Attributes
    ----------
    input_count : int
        The number of columns of `X`.
    member_count : int
        The number of rows of `theta`, or 1 if it is a vector.
    target_names : tuple of str
        `target_name` as a tuple, which is empty if it is None.

    Raises
    ------
    TypeError
        If `net` is not a `Network`, or another argument has the wrong type.
    ValueError
        If an argument does not match the network's sizes or loss, a number is not finite, a scale
        is not positive, or `classes` or `feature_names` has duplicates.
    """

    __module__ = "cbp"  # the name in pickles

    @staticmethod
    def from_sklearn(estimator: object) -> Model:
        """Copy a fitted multilayer perceptron estimator into a model.

        Parameters
        ----------
        estimator : estimator or sklearn.pipeline.Pipeline
            cbp's or scikit-learn's `MLPClassifier` or `MLPRegressor`, alone or in a pipeline after
            one `StandardScaler`.

        Returns
        -------
        Model
            A model with the same predictions, which shares no data with `estimator`.

        Raises
        ------
        TypeError
            If `estimator` has any other step, or is a subclass of a supported type.
        sklearn.exceptions.NotFittedError
            If a step is not fitted.
        """
        from cbp._formats._from_sklearn import convert_estimator

        return Model._from_record(convert_estimator(estimator))

    @staticmethod
    def from_torch(module: object) -> Model:
        """Copy a PyTorch multilayer perceptron into a model.

        Parameters
        ----------
        module : torch.nn.Sequential
            Linear layers, activations that cbp has, batch normalization, dropout and a leading
            flatten, in float32 or float64. It may be nested. A final sigmoid or softmax makes a
            classifier, and any other last layer a regressor.

        Returns
        -------
        Model
            A model with the dtype of `module` and its outputs in evaluation mode. They share no
            data.

        Raises
        ------
        TypeError
            If a layer has an unsupported type or dtype, or overrides `forward`.
        ValueError
            If a layer has an unsupported setting or position, or a forward hook.
        """
        from cbp._formats._from_torch import convert_module

        return Model._from_record(convert_module(module))

    def predict(self, X: Examples, *, n_threads: int | None = None) -> Array:
        """Predict each row's label or values.

        Parameters
        ----------
        X : array_like, sparse matrix, data frame, dict or list of dicts
            One row per example, in the data's own units. An array or a sparse matrix holds the
            inputs, with shape (rows, inputs). Other types are converted by `preparation`, or else
            matched to `feature_names`.
        n_threads : int, optional
            The maximum number of threads. The default is the number of available CPUs.

        Returns
        -------
        ndarray
            For a classifier, the label of each row's largest logit, with shape (rows,). If
            `multilabel`, 0 or 1 for each label, with shape (rows, classes). For a regressor, the
            values, with shape (rows, outputs), or (rows,) for a single output.

        Raises
        ------
        ValueError
            If `X` has the wrong shape, lacks a column, or has a value that is not finite.
        OverflowError
            If the network's values overflow `dtype`.
        """
        inputs = X if type(X) is ndarray else self._convert_inputs(X)
        if self.classes is None:
            h = self._predictor.run(inputs, OUTPUTS, n_threads)
            if self.y_scale is not None and self.y_mean is not None:
                h = h * self.y_scale + self.y_mean
            return h[:, 0] if h.shape[1] == 1 else h
        indices = self._choose_classes(inputs, n_threads)
        # Clipping handles a model that was trained on a single class.
        return indices if self.multilabel else self.classes.take(indices, mode="clip")

    def predict_proba(self, X: Examples, *, n_threads: int | None = None) -> Array:
        """Predict each row's class probabilities.

        Parameters
        ----------
        X, n_threads
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, classes)
            One column for each of `classes`. Several logistic outputs need not sum to 1.

        Raises
        ------
        ValueError
            If the model is a regressor, or `X` is invalid.
        OverflowError
            If the network's values overflow `dtype`.
        """
        if self.classes is None:
            raise ValueError(f"the {self.net.loss} loss gives no probabilities: use predict")
        inputs = X if type(X) is ndarray else self._convert_inputs(X)
        h = self._predictor.run(inputs, OUTPUTS, n_threads)
        if self._has_output_per_class:
            return h
        return np.concatenate((1 - h, h), axis=1) if len(self.classes) == 2 else np.ones_like(h)

    def predict_interval(
        self, X: Examples, coverage: float = 0.9, *, n_threads: int | None = None
    ) -> tuple[Array, Array]:
        """Compute a regressor's conformal prediction intervals.

        Parameters
        ----------
        X, n_threads
            As for `predict`.
        coverage : float, default=0.9
            The probability that an output's interval contains its target, on average over rows
            that are exchangeable with the calibration rows.

        Returns
        -------
        lower, upper : ndarray
            The result of `predict`, minus and plus the `ceil((count + 1) * coverage)`-th smallest
            of `residuals`. `lower` is clipped to the loss's target range.

        Raises
        ------
        ValueError
            If the model is a classifier or has no `residuals`, `coverage` is not between 0 and 1
            or needs more residuals, or `X` is invalid.
        OverflowError
            If the network's values overflow `dtype`.
        """
        if self.classes is not None:
            raise ValueError("a classifier has no prediction intervals: use predict_proba")
        if self.residuals is None:
            raise ValueError(
                "the model has no residuals, which prediction intervals need: train it with "
                "cbp.train, or pass the absolute errors of calibration rows to Model as residuals"
            )
        half_widths = select_half_widths(self.residuals, coverage)
        minimum: Any = self.net._loss_record.target_range[0]
        if self.y_scale is not None and self.y_mean is not None:
            minimum = minimum * self.y_scale + self.y_mean
        values = self.predict(X, n_threads=n_threads)
        return np.maximum(values - half_widths, minimum), values + half_widths

    def jacobian(self, X: Examples, *, n_threads: int | None = None) -> Array:
        """Compute the outputs' derivatives with respect to the inputs, in the data's own units.

        Parameters
        ----------
        X, n_threads
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, outputs, inputs)
            The derivatives of a regressor's values or a classifier's probabilities. A single
            logistic output is the probability of `classes[1]`.

        Raises
        ------
        ValueError
            If `X` is invalid.
        OverflowError
            If the network's values overflow `dtype`.
        """
        inputs = X if type(X) is ndarray else self._convert_inputs(X)
        jacobian = self._predictor.run(inputs, JACOBIAN, n_threads)
        jacobian = jacobian.reshape(-1, self.net.sizes[-1], self.input_count)
        return jacobian if self.y_scale is None else jacobian * self.y_scale[:, None]

    def compute_hessian(self, X: Examples, *, n_threads: int | None = None) -> Array:
        """Compute the outputs' second derivatives with respect to the inputs, in the data's units.

        Parameters
        ----------
        X, n_threads
            As for `jacobian`, which also lists the errors.

        Returns
        -------
        ndarray of shape (rows, outputs, inputs, inputs)
            The derivatives of `jacobian`: one symmetric matrix for each row and output. It is
            limited to 2**31 values.
        """
        hessian = self._predictor.compute_hessian(self._convert_inputs(X), n_threads)
        return hessian if self.y_scale is None else hessian * self.y_scale[:, None, None]

    def save(self, path: StrPath) -> None:
        """Write the model as a .npz file for `cbp.load`.

        The write is atomic: after a failure, an existing file is unchanged.

        Parameters
        ----------
        path : str or path-like
            The output path. No suffix is added.

        Raises
        ------
        ValueError
            If `path` has the suffix of an export format, or `theta` is not finite.
        TypeError
            If a label is not text, a finite number, a boolean, None or a NumPy date.
        OSError
            If the file cannot be written.
        """
        from cbp._formats._export import save_model

        save_model(self, path)

    def export(
        self,
        path: StrPath,
        *,
        prefix: str | None = None,
        dtype: DTypeLike | None = None,
        standalone: bool = False,
    ) -> None:
        """Write the model for use outside Python. The write is atomic, as for `save`.

        Parameters
        ----------
        path : str or path-like
            The output path. Its suffix selects the format: `.h` for a C header, `.c` for standalone
            C with external linkage, `.cbp` for `cbp_load_model` in C, `.onnx` for ONNX, or `.mat`
            for Octave and MATLAB.
        prefix : str, optional
            The prefix of the identifiers in C source. The default is derived from the file name.
        dtype : {"float32", "float64"}, optional
            The precision of the weights and the arithmetic. The default is the model's.
        standalone : bool, default=False
            Whether a C header predicts one row by itself, without cbp.h, a heap or a workspace.

        Raises
        ------
        ValueError
            If the suffix is unknown, `prefix` is invalid, `prefix` or `standalone` is given for a
            format other than C, `theta` is not finite in `dtype`, or standalone code would need
            more than 256 KB of stack.
        ModuleNotFoundError
            If the format is ONNX and the `[onnx]` extra is not installed.
        OSError
            If the file cannot be written.
        """
        from cbp._formats._export import export_model
        from cbp._formats._file_format import ExportOptions

        model = self._replace(dtype=self.dtype if dtype is None else dtype)
        export_model(model, path, ExportOptions(prefix, standalone))

    def __repr__(self) -> str:
        members = f"{self.member_count} x " if self.member_count > 1 else ""
        encoding = "" if self.encoding is None else f", encoding {self.input_count} inputs"
        return f"<Model of {members}{self.net}{encoding}, {self.dtype}>"

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, **self._get_arguments(), "dtype": self.dtype.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, arguments = split_version(state, "Model", _PICKLE_VERSION)
        ModelRecord.__init__(self, **arguments)

    @functools.cached_property
    def _predictor(self) -> NetworkPredictor | EnsemblePredictor:
        if self._is_single_network:
            return NetworkPredictor(self.net, self.theta, self._scaling)
        return EnsemblePredictor(self.net, self._member_thetas, self.encoding, self._scaling)

    def _choose_classes(self, X: Any, n_threads: int | None) -> Array:
        def choose_in_block(rows: Any) -> Array:
            return choose_classes(self._predictor.compute_logits(rows, n_threads), self.multilabel)

        block_size = 1 + _MAX_LOGITS // self.net.sizes[-1]
        if (getattr(X, "shape", None) or [0])[0] <= block_size:
            return choose_in_block(X)
        X = _arrays.check_examples(X, self.input_count)
        _arrays.require_finite_examples(X)  # before slicing, so that an error has X's row index
        starts = range(0, X.shape[0], block_size)
        return np.concatenate([choose_in_block(X[start : start + block_size]) for start in starts])

    def _convert_inputs(self, X: Any) -> Any:
        """Return the unscaled inputs. An array needs no conversion, so fast paths omit the call."""
        if type(X) is ndarray:
            return X
        preparation = self.preparation
        is_dict = isinstance(
            X[0] if isinstance(X, list) and X else X, Mapping
        ) and not _arrays.is_sparse(X)
        if is_dict or (hasattr(X, "columns") and preparation and preparation["columns"]):
            from cbp._tables import InputSpec, convert_to_inputs  # needs the [tables] extra

            spec = InputSpec(preparation, self.input_count, self.feature_names, self.target_names)
            return convert_to_inputs(X, spec)
        if self.feature_names is not None and hasattr(X, "columns"):
            return _select_columns(X, self.feature_names)
        needs_selection = _arrays.is_sparse(X) and X.shape[1] != self.input_count
        if (
            needs_selection
            and preparation
            and "indices" in preparation
            and not preparation["columns"]
        ):
            return select_features(X.tocsr(), np.array(preparation["indices"]))
        return X


def load(path: StrPath | BinaryIO) -> Model:
    """Read a model file. No code in the file is executed.

    Parameters
    ----------
    path : str, path-like or binary file
        A file from `Model.save`, a .cbp file from `Model.export`, an ONNX file of a multilayer
        perceptron or of an ensemble from cbp, or a .mat file with the variables `Theta1`, `Theta2`
        and so on. The .mat formats are MATLAB's versions 4 to 7.3 (7.3 needs the `[hdf5]` extra)
        and Octave's text format. An ONNX file's external data must be in its directory.

    Returns
    -------
    Model
        The stored model.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, in an unknown format, or needs a newer cbp, or if an ONNX
        graph has an unsupported operator. The message names the file and the cause.
    ModuleNotFoundError
        If the file is ONNX and the `[onnx]` extra is not installed.
    TypeError
        If `path` is neither a path nor a file in binary mode.
    OSError
        If the file cannot be opened.

    Warns
    -----
    UserWarning
        If a .mat file lacks a setting, such as `activation`, and the course's is assumed.
    """
    from cbp._formats._registry import load_model

    return Model._from_record(load_model(path))


def choose_classes(z: Array, multilabel: bool) -> Array:
    """Map logits to class indices or, if `multilabel`, to 0 or 1 for each label."""
    if multilabel:
        return (z > 0).astype(int)
    indices: Array = (z[:, 0] > 0).astype(np.intp) if z.shape[1] == 1 else z.argmax(axis=1)
    return indices


def _select_columns(frame: Any, names: tuple[str, ...]) -> Any:
    """Order `frame`'s columns by `names`. A frame without string column names is unchanged."""
    columns = tuple(frame.columns)
    if columns == names or not any(isinstance(column, str) for column in columns):
        return frame
    if missing := sorted(set(names) - set(columns)):
        examples = ", ".join(map(repr, missing[:5]))
        raise ValueError(f"X lacks {len(missing)} of the model's columns: {examples}")
    return frame[list(names)]
