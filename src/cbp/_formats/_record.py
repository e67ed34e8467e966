"""The validated, immutable contents of a model, which the file formats read and write."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cbp._conformal import check_residuals
from cbp._encoding import Encoding
from cbp._functions import SIGMOID_OUTPUT
from cbp._network import Network, require_network
from cbp._schema import Preparation, check_preparation
from cbp._util import _arrays
from cbp._util._arrays import Array, Vector

__all__ = ["ModelRecord"]


class ModelRecord:
    """A model's data, without prediction or file access. `cbp.Model` adds those, and documents it.

    Each constructor argument becomes the public attribute of the same name.
    """

    def __init__(
        self,
        net: Network,
        theta: ArrayLike,
        encoding: Encoding | None = None,
        residuals: ArrayLike | None = None,
        *,
        classes: ArrayLike | None = None,
        multilabel: bool = False,
        feature_names: Iterable[str] | None = None,
        preparation: Preparation | None = None,
        target_name: str | Sequence[str] | None = None,
        x_mean: ArrayLike | None = None,
        x_scale: ArrayLike | None = None,
        y_mean: ArrayLike | None = None,
        y_scale: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_network(net)
        weights = _check_theta_shape(theta, net)
        self.net = net
        self.dtype = _arrays.resolve_dtype(weights, dtype)
        _arrays.require_finite(weights, "theta", self.dtype)
        self.theta: Array = weights.astype(self.dtype, order="C")
        self.encoding = _check_encoding(encoding, net)
        input_count, output_count = self.input_count, net.sizes[-1]

        if multilabel and net._loss_record.output_function is not SIGMOID_OUTPUT:
            raise ValueError(f'multilabel needs loss="logistic", not {net.loss!r}')
        self.multilabel = bool(multilabel)
        self.classes = _check_classes(classes, net, self.multilabel)
        if self.classes is not None and not (y_mean is None and y_scale is None):
            raise ValueError(f"y_mean and y_scale are for regression, not the {net.loss} loss")
        if self.classes is not None and residuals is not None:
            raise ValueError(f"residuals is for regression, not the {net.loss} loss")
        self.residuals = None if residuals is None else check_residuals(residuals, output_count)
        self.feature_names = _check_feature_names(feature_names, input_count)
        self.preparation = check_preparation(preparation, input_count)
        self.target_name = _check_target_name(target_name, output_count)
        self.x_mean, self.x_scale = _check_scaling(x_mean, x_scale, "x", input_count)
        self.y_mean, self.y_scale = _check_scaling(y_mean, y_scale, "y", output_count)
        self._has_output_per_class = self.classes is not None and (
            output_count > 1 or self.multilabel
        )
        self._is_single_network = self.encoding is None and self.member_count == 1
        # This assignment is the last, since it freezes the record.
        self._scaling = _arrays.make_scaling_table(self.x_mean, self.x_scale, input_count)

    @property
    def input_count(self) -> int:
        """The number of columns of `X`, before any encoding."""
        return self.net.sizes[0] if self.encoding is None else self.encoding.input_count

    @property
    def _output_count(self) -> int:
        """The number of columns of `predict_proba`, or of a regressor's `predict`."""
        return self.net.sizes[-1] if self.classes is None else len(self.classes)

    @property
    def _predicts_one_class(self) -> bool:
        return self.classes is not None and not self.multilabel

    @property
    def member_count(self) -> int:
        """The number of networks whose logits are averaged."""
        return 1 if self.theta.ndim == 1 else len(self.theta)

    @property
    def target_names(self) -> tuple[str, ...]:
        """The names of the predicted columns; empty if `target_name` is None."""
        return (self.target_name,) if isinstance(self.target_name, str) else self.target_name or ()

    @property
    def _member_thetas(self) -> Array:
        """A view of `theta` with shape (members, n_params), even for one member."""
        return self.theta.reshape(-1, self.net.n_params)

    @property
    def _needs_version_3(self) -> bool:
        """Whether the model has anything that version 2 of the model file cannot store."""
        return not self._is_single_network or self.residuals is not None

    def __setattr__(self, name: str, value: object) -> None:
        if "_scaling" in self.__dict__:
            raise AttributeError(f"cannot set {name}: make a new Model, or edit theta in place")
        super().__setattr__(name, value)

    @classmethod
    def _from_record(cls, record: ModelRecord) -> Self:
        """Return an instance that shares `record`'s data, without validating it again."""
        instance = cls.__new__(cls)
        for name, value in vars(record).items():
            setattr(instance, name, value)
        return instance

    def _get_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments of an equal record."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _replace(self, **changes: Any) -> Self:
        """Return a validated copy in which `changes` replace some constructor arguments."""
        return self._from_record(ModelRecord(**self._get_arguments() | changes))


def _check_theta_shape(theta: ArrayLike, net: Network) -> Array:
    """Return a vector for one member, and a matrix with a row for each of several."""
    array = _arrays.as_numeric_array(theta, "theta")
    if array.ndim != 2 or min(array.shape) < 2:
        return net._flatten_theta(array)
    if array.shape[1] != net.n_params:
        raise ValueError(
            f"theta must be a vector of this network's {net.n_params} parameters, or have one such "
            f"row per member, but has shape {array.shape}"
        )
    return array


def _check_encoding(encoding: object, net: Network) -> Encoding | None:
    if not isinstance(encoding, Encoding | None):
        raise TypeError(f"encoding must be a cbp.Encoding, not {type(encoding).__name__}")
    if encoding is not None and len(encoding.columns) != net.sizes[0]:
        raise ValueError(
            f"encoding makes {len(encoding.columns)} inputs, but the network takes {net.sizes[0]}"
        )
    return encoding


def _check_classes(classes: ArrayLike | None, net: Network, multilabel: bool) -> Array | None:
    if not net._loss_record.is_classification:
        if classes is not None:
            raise ValueError(f"classes needs a classification loss, not {net.loss}")
        return None
    _arrays.require_unmasked(classes, "classes")
    output_count = net.sizes[-1]
    class_count = output_count if multilabel else max(output_count, 2)
    labels = np.arange(class_count) if classes is None else np.array(classes)
    if labels.shape not in ((class_count,), (output_count,)):
        raise ValueError(f"classes must list {class_count} labels, but has shape {labels.shape}")
    if labels.dtype.kind in "Uf" and isinstance(classes, list | tuple):
        # NumPy would convert 1 beside "a" to text, drop a trailing NUL, and round a long integer.
        labels = labels if labels.tolist() == list(classes) else np.array(classes, object)
    _require_unique(labels.tolist(), "classes")
    return labels


def _check_target_name(name: object, output_count: int) -> str | tuple[str, ...] | None:
    if isinstance(name, str | None):
        return name
    if not isinstance(name, list | tuple) or not all(isinstance(item, str) for item in name):
        raise TypeError(
            f"target_name must be a string or a list of them, not {type(name).__name__}"
        )
    if len(name) != output_count:
        raise ValueError(f"target_name must name {output_count} outputs, not {len(name)}")
    return tuple(name)


def _check_feature_names(
    feature_names: Iterable[str] | None, input_count: int
) -> tuple[str, ...] | None:
    if feature_names is None:
        return None
    names = tuple(feature_names)
    if isinstance(feature_names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError("feature_names must be a list of strings")
    if len(names) != input_count:
        raise ValueError(f"feature_names must name {input_count} inputs, not {len(names)}")
    _require_unique(names, "feature_names")
    return tuple(map(str, names))


def _require_unique(values: Iterable[object], name: str) -> None:
    for value, occurrences in collections.Counter(values).items():
        if occurrences > 1:
            raise ValueError(f"{name} must be unique, but {value!r} occurs {occurrences} times")


def _check_scaling(
    mean: ArrayLike | None, scale: ArrayLike | None, prefix: str, column_count: int
) -> tuple[Vector | None, Vector | None]:
    """Return `{prefix}_mean` and `{prefix}_scale` as read-only vectors, or both as None."""
    if mean is None and scale is None:
        return None, None
    means, scales = _arrays.check_mean_and_scale(mean, scale, prefix, column_count)
    means.flags.writeable = scales.flags.writeable = False
    return means, scales
