"""The units of an objective's inputs and targets, and the preconditioners that cancel them.

There are two estimates. The robust one, from a sample, is cheap and ignores outliers, which
saturate units rather than add curvature. The exact one reads every row, and so also covers columns
that are rarely nonzero.
"""

import contextlib
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cbp._functions import EXP_OUTPUT, LOSS_TABLE, SOFTMAX_OUTPUT, Loss
from cbp._network import Network
from cbp._objectives._statistics import choose_rows
from cbp._optimize._preconditioner import Preconditioner
from cbp._util._arrays import FLOAT64, Array, Vector, is_sparse

__all__ = ["ColumnScales", "DataScales"]

# Data within these bounds is well scaled and is not preconditioned.
_MIN_SPREAD, _MAX_MAGNITUDE, _MAX_OFFSET_RATIO = 1 / 32, 16, 16
_SAMPLE_VALUES, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 1 << 15, 64, 512
_TRIMMED_FRACTION = 0.02  # at each end of a column
# In units of the rounding error of a column's center: a spread that is only noise, and one that
# leaves the column with errors above 1%.
_NOISE_SPREAD, _COARSE_SPREAD = 2, 100
_SMALL_INPUT_COUNT, _SMALL_CONVEX_INPUT_COUNT, _MAX_WHITENING_INPUTS = 64, 1024, 2048
_MIN_INDEPENDENT_FRACTION = 0.03  # of each input's spread, for the inputs to need no whitening
_WHITENING_WORK = 30  # multiply-adds, divided by the cube of the number of inputs


class ColumnScales(NamedTuple):
    """Each column's center and spread. A constant column has a spread of 0."""

    center: Vector
    spread: Vector

    def are_well_scaled(self) -> bool:
        """Return whether these columns need no preconditioning."""
        offset = np.abs(self.center)
        is_small = self.spread < np.maximum(_MIN_SPREAD, offset / _MAX_OFFSET_RATIO)
        is_large = np.hypot(offset, self.spread) > _MAX_MAGNITUDE
        return not (is_large | (is_small & (self.spread > 0))).any()

    def find_unresolved(self, dtype: np.dtype[Any], factor: float) -> Array:
        """Return which columns vary by at most `factor` rounding errors of their center."""
        return self.spread <= factor * float(np.finfo(dtype).eps) * np.abs(self.center)

    def get_divisors(self, dtype: np.dtype[Any]) -> Vector:
        """Return positive spreads. A constant column's is large, to limit its weights' effect."""
        is_constant = self.find_unresolved(dtype, _NOISE_SPREAD)
        return np.where(is_constant, np.maximum(np.abs(self.center), 1), self.spread)


class DataScales:
    """The scales of the data of a local or distributed `Objective`, for one fit.

    Attributes
    ----------
    inputs, targets
        The robust estimates. `targets` is None for the classification losses, and for a
        `loss_function`.
    describes_cost
        Whether these statistics determine the cost's scale and curvature. They do not with a
        `loss_function` or a `y_jacobian`, or if the sample has no target of positive weight.
    output_scale
        The magnitude of a significant change in the last layer's `z`.
    cost_unit
        The change in the cost that a change of `output_scale` causes.
    cost_resolution
        The smallest change in the cost that exceeds the rounding error of the outputs.
    """

    def __init__(self, objective: Any) -> None:
        self._objective = objective
        self.net: Network = objective.net
        self.loss = LOSS_TABLE[self.net.loss]
        self.dtype: np.dtype[Any] = objective.dtype
        self._penalty = objective._l2 / objective._total_weight
        sample_size = _SAMPLE_VALUES // max(self.net.sizes[0], self.net.sizes[-1])
        sample_size = min(max(sample_size, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
        X, self._sample_targets, weights = objective._draw_sample(sample_size)
        self._is_sparse = is_sparse(X)
        self._frozen: Array | None = objective._frozen
        self.inputs = _estimate_inputs(X)
        self._has_coarse_direction = False  # set by `_compute_whitening`
        self.targets: ColumnScales | None = None
        self.output_scale = self.cost_unit = 1.0
        self.cost_resolution = float(np.finfo(self.dtype).eps)
        self._target_weights: Array | None = weights
        #: The factor on each output's steps that compensates for its target weights.
        self._output_factors: Vector | None = None
        has_weights = weights is not None and weights.any()
        self.describes_cost = not objective._find_first_order_option() and (
            weights is None or has_weights
        )
        if self._sample_targets is None:
            return
        if not self.loss.is_classification:
            self._estimate_regression_units()
        if has_weights:
            self._apply_target_weights(weights.mean(axis=0))

    def _estimate_regression_units(self) -> None:
        y, epsilon = self._sample_targets.astype(np.float64), float(np.finfo(self.dtype).eps)
        if self._target_weights is None:
            self.targets = _estimate_targets(y, self.loss)
        else:
            self.targets = _estimate_present_targets(y, self._target_weights, self.loss)
        magnitude = _compute_rms(np.hypot(*self.targets)) or 1.0
        if self.loss.output_function is EXP_OUTPUT:  # the curvature in z is the predicted count
            self.cost_unit = float(self.targets.center.mean()) or 1.0
            self.cost_resolution = epsilon * self.cost_unit
        else:
            self.output_scale = _compute_rms(self.targets.spread) or magnitude
            self.cost_unit = self._estimate_loss(self.output_scale)
            self.cost_resolution = self._estimate_loss(epsilon * magnitude)

    def _apply_target_weights(self, weights: Vector) -> None:
        """Adjust the units for each output's mean weight, which may cancel its targets' scale."""
        epsilon, common_unit = float(np.finfo(self.dtype).eps), self.cost_unit
        if self.targets is None:
            units, resolutions = np.ones(len(weights)), np.full(len(weights), epsilon)
        elif self.loss.output_function is EXP_OUTPUT:
            units, resolutions = self.targets.center, epsilon * self.targets.center
        else:
            units, resolutions = (
                np.array([self._estimate_loss(error) if error else 0 for error in errors.tolist()])
                for errors in (self.targets.spread, epsilon * np.hypot(*self.targets))
            )
        mean_weight = float(weights.mean())
        self.cost_unit = float(np.mean(weights * units)) or mean_weight * common_unit
        self.cost_resolution = (
            float(np.mean(weights * resolutions)) or mean_weight * self.cost_resolution
        )
        weights = np.where(weights > 0, weights, mean_weight)
        self._output_factors = np.sqrt(self.cost_unit / common_unit / weights)

    def has_well_scaled_targets(self) -> bool:
        if self.targets is None:
            return True
        if self.loss.output_function is EXP_OUTPUT:
            return _MIN_SPREAD <= self.cost_unit <= _MAX_MAGNITUDE
        return bool(self.targets.spread.any()) and self.targets.are_well_scaled()

    def is_well_scaled(self) -> bool:
        return self.inputs.are_well_scaled() and self.has_well_scaled_targets()

    def make_constant_weights(self, x: Vector) -> Vector | None:
        """Return weights that predict a near-optimal constant, and equal `x` where frozen.

        Returns None if frozen weights prevent that, or a `loss_function` makes it unknown.
        """
        if self._sample_targets is None:
            return None
        theta = np.zeros(self.net.n_params)
        last = self.net.reshape(theta)[-1]
        last[:, 0] = self.compute_constant_biases()
        if self._frozen is not None:
            np.copyto(theta, x, where=self._frozen)
        return None if last[:, 1:].any() else theta

    def compute_constant_biases(self) -> Vector:
        y, output_count = self._sample_targets, self.net.sizes[-1]
        if self.loss.output_function is EXP_OUTPUT and self.targets is not None:
            return np.log(np.where(self.targets.center > 0, self.targets.center, 1 / len(y)))
        if self.targets is not None:
            return self.targets.center
        is_labels = y.shape[1] != output_count
        is_softmax = self.loss.output_function is SOFTMAX_OUTPUT
        if self._target_weights is None or not self._target_weights.any():
            totals: Any = len(y)
            counts = (
                np.bincount(y[:, 0], None, output_count) if is_labels else np.nansum(y, 0, float)
            )
        else:
            weights = self._target_weights / self._target_weights.max()
            totals = len(y) if is_softmax else weights.sum(axis=0)
            counts = np.nansum(weights * (y == np.arange(output_count) if is_labels else y), axis=0)
        frequency = (counts + 0.5) / (totals + 1)
        biases: Vector = np.log(frequency if is_softmax else frequency / (1 - frequency))
        return biases

    @functools.cached_property
    def exact_inputs(self) -> ColumnScales:
        """The weighted mean and standard deviation of all the rows."""
        shift, square = self._objective._sum_deviations(self.inputs.center)
        center, spread = self.inputs.center + shift, np.sqrt(np.maximum(square - shift**2, 0))
        is_finite = np.isfinite(center + spread)
        return _remove_rounding_noise(
            np.where(is_finite, center, 0), np.where(is_finite, spread, 1)
        )

    def is_well_scaled_in_all_rows(self) -> bool:
        factors = self._output_factors
        if factors is not None and not np.all(
            (factors >= _MIN_SPREAD) & (factors <= _MAX_MAGNITUDE)
        ):
            return False
        return self.is_well_scaled() and self.exact_inputs.are_well_scaled()

    def exceeds_precision(self, dtype: np.dtype[Any]) -> bool:
        """Return whether rounding to `dtype` loses much of the data's variation."""
        scales = [self.exact_inputs, *([] if self.targets is None else [self.targets])]
        return self._has_coarse_direction or any(
            (columns.find_unresolved(dtype, _COARSE_SPREAD) & (columns.spread > 0)).any()
            for columns in scales
        )

    def make_robust_preconditioner(self) -> Preconditioner | None:
        """Build a preconditioner from the sample, or return None if the data is well scaled."""
        return (
            None if self.is_well_scaled() else self.make_preconditioner(self.inputs, whiten=False)
        )

    def make_exact_preconditioner(self, evaluation_count: int) -> Preconditioner:
        """Build a preconditioner from all rows. It whitens the inputs if that is cheap enough."""
        input_count = self.net.sizes[0]
        work = evaluation_count * self._objective.n_rows * self.net.n_params
        is_convex = len(self.net.shapes) == 1
        small_input_count = _SMALL_CONVEX_INPUT_COUNT if is_convex else _SMALL_INPUT_COUNT
        whiten = input_count <= small_input_count or (
            input_count <= _MAX_WHITENING_INPUTS
            and not self._is_sparse
            and work > _WHITENING_WORK * input_count**3
        )
        return self.make_preconditioner(self.exact_inputs, whiten=whiten)

    def get_weight_scales(self, inputs: ColumnScales) -> list[Vector]:
        """Return, by layer and input, the weight step whose curvature term is `cost_unit`."""
        scales = []
        for layer, input_count in enumerate(self.net.sizes[:-1]):
            spread = np.ones(input_count) if layer else inputs.get_divisors(self.dtype)
            z_scale = self.output_scale if layer == len(self.net.shapes) - 1 else 1.0
            scales.append(1 / np.hypot(spread / z_scale, math.sqrt(self._penalty / self.cost_unit)))
        return scales

    def make_preconditioner(self, inputs: ColumnScales, *, whiten: bool) -> Preconditioner:
        scales = np.ones(self.net.n_params)
        is_frozen = np.zeros((1, self.net.sizes[0] + 1), bool)  # in the first layer
        if self._frozen is not None:
            is_frozen = self.net.reshape(self._frozen)[0]
        # Centering moves the biases. Without it, an input's offset adds to its weights' curvature.
        is_centered = not (is_frozen[:, 0] & ~is_frozen.all(axis=1)).any()
        if not is_centered:
            inputs = ColumnScales(np.zeros_like(inputs.center), np.hypot(*inputs))
        matrices, weight_scales = self.net.reshape(scales), self.get_weight_scales(inputs)
        for Theta, layer_scales in zip(matrices, weight_scales, strict=True):
            Theta[:, 1:] = layer_scales
        matrices[-1][:, 0] = self.output_scale
        if self._output_factors is not None:
            matrices[-1] *= self._output_factors[:, None]
            if self._penalty:  # whose curvature the target weights do not change
                max_scale = math.sqrt(self.cost_unit / self._penalty)
                np.minimum(matrices[-1][:, 1:], max_scale, out=matrices[-1][:, 1:])
        whitening = None
        if whiten and not is_frozen.all():
            is_trained = ~is_frozen[~is_frozen.all(axis=1), 1:].any(axis=0)
            whitening = self._compute_whitening(inputs, weight_scales[0], is_trained, is_centered)
        if self._frozen is not None:
            scales[self._frozen] = 0
        return Preconditioner(scales, self.cost_unit, inputs.center, whitening, self.net.sizes[1])

    def _compute_whitening(
        self, inputs: ColumnScales, weight_scales: Vector, is_trained: Array, is_centered: bool
    ) -> Array | None:
        """Estimate the inverse square root of the scaled first layer's curvature.

        An input that is not `is_trained` has a frozen weight, and is not mixed with the others.
        """
        input_count = self.net.sizes[0]
        X = self._objective._draw_sample(max(256, 4 * input_count)).X
        deviations = X.toarray() if is_sparse(X) else X
        deviations = deviations - (deviations.mean(axis=0) if is_centered else 0)
        norms = np.linalg.norm(deviations, axis=0)
        # For each variable, the squares of these two fractions of the curvature sum to 1.
        penalty_fraction = weight_scales * math.sqrt(self._penalty / self.cost_unit)
        data_fraction = np.sqrt(np.maximum(1 - penalty_fraction**2, 0))
        is_varying = is_trained & (norms > 0) & ~inputs.find_unresolved(self.dtype, _NOISE_SPREAD)
        deviations *= np.divide(data_fraction, norms, out=np.zeros(input_count), where=is_varying)
        root = np.vstack([deviations, np.diag(np.where(is_varying, penalty_fraction, 1))])
        if not np.isfinite(root).all():
            return None
        if input_count > _SMALL_INPUT_COUNT:  # a Cholesky factorization is 10x cheaper
            with contextlib.suppress(np.linalg.LinAlgError):
                if np.linalg.cholesky(root.T @ root).diagonal().min() > _MIN_INDEPENDENT_FRACTION:
                    return None
        _, singular_values, directions = np.linalg.svd(root, full_matrices=False)
        # A direction in which the inputs vary by rounding error alone must not be amplified.
        offset_ratios = np.abs(inputs.center) / inputs.get_divisors(self.dtype)
        noise = np.abs(directions) @ (1 + offset_ratios) * np.finfo(self.dtype).eps
        singular_values[singular_values < _NOISE_SPREAD * noise] = 1
        if self.dtype != FLOAT64:  # in float64, the SVD's own rounding error is as large
            self._has_coarse_direction = bool((singular_values < _COARSE_SPREAD * noise).any())
        whitening: Array = directions.T / singular_values @ directions
        return whitening

    def _estimate_loss(self, error: float) -> float:
        """Return the order of magnitude of a regression loss at `error`."""
        name = self.loss.parameter_name
        parameter = getattr(self.net, name) if name else 0.0
        return max(error * self.loss.estimate_derivative(error, parameter), 1e-300)


def _compute_rms(values: Vector) -> float:
    return float(np.hypot.reduce(values, initial=0)) / math.sqrt(len(values))


def _remove_rounding_noise(center: Vector, spread: Vector) -> ColumnScales:
    is_constant = ColumnScales(center, spread).find_unresolved(FLOAT64, 4 * _NOISE_SPREAD)
    return ColumnScales(center, np.where(is_constant | ~np.isfinite(spread), 0, spread))


def _estimate_inputs(X: Any) -> ColumnScales:
    """Estimate centers and spreads that are robust to both outliers and rare values."""
    row_count, column_count = X.shape
    center = np.zeros(column_count)
    # The number of values that differ from the column's median, and their squared differences.
    counts, squares = np.zeros((2, column_count))
    dense = np.arange(column_count)
    if is_sparse(X):
        counts += np.bincount(X.indices, X.data != 0, column_count)
        squares += np.bincount(X.indices, X.data**2, column_count)
        dense = np.flatnonzero(2 * counts > row_count)
    columns = np.array(X[:, dense].toarray().T if is_sparse(X) else X.T, order="C")
    columns.sort()
    center[dense] = columns[:, row_count // 2]
    columns -= center[dense, None]
    counts[dense], squares[dense] = np.count_nonzero(columns, axis=1), np.vecdot(columns, columns)
    spread = np.sqrt(squares / row_count)

    # Columns that mostly hold one value have common units, as pixels and word counts do. Amplifying
    # a much smaller one, such as a border pixel, would only overfit its few nonzero rows.
    is_rare, has_variation = 2 * counts <= row_count, counts > 0
    if 2 * is_rare.sum() > column_count:  # such data has small columns that are often nonzero too
        is_rare = counts <= 0.95 * row_count
    if (is_rare & has_variation).any():
        magnitudes = np.sqrt(squares[is_rare & has_variation] / counts[is_rare & has_variation])
        min_rare_spread = spread[is_rare & has_variation].min()
        spread[~has_variation] = np.maximum(min_rare_spread, np.abs(center[~has_variation]))
        spread[is_rare] = np.maximum(spread[is_rare], min(1.0, magnitudes.max()))

    # Trimming the outliers may reduce a large spread, but not below 1.
    varying, columns = ~is_rare, columns[~is_rare[dense]]
    trim = int(_TRIMMED_FRACTION * row_count)
    columns = columns[:, trim : row_count - trim]
    center[varying] += columns.mean(axis=1)
    spread[varying] = np.clip(1, columns.std(axis=1), spread[varying])
    return _remove_rounding_noise(center, spread)


def _estimate_targets(y: Array, loss: Loss) -> ColumnScales:
    if not loss.is_robust:
        return _remove_rounding_noise(y.mean(axis=0), y.std(axis=0))
    center = np.median(y, axis=0)
    errors = np.abs(y - center)
    spread = np.median(errors, axis=0)
    return _remove_rounding_noise(center, np.where(spread > 0, spread, errors.mean(axis=0)))


def _estimate_present_targets(y: Array, weights: Array, loss: Loss) -> ColumnScales:
    """Estimate each output from its targets of positive weight. One that has none gets zeros."""
    scales = np.zeros((2, y.shape[1]))
    for output in np.flatnonzero(weights.any(axis=0)):
        rows = choose_rows(len(y), weights[:, output], len(y))  # in proportion to the weights
        scales[:, output] = np.ravel(_estimate_targets(y[rows, output, None], loss))
    return ColumnScales(*scales)
