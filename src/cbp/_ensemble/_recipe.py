"""The caller's settings, and the kinds of member that they give for a table of a given size.

The constants were chosen on the tuning tables of benchmarks/table_suite.py.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cbp._network import Network

__all__ = [
    "FOLD_COUNT",
    "HIDDEN_SIZES",
    "EnsembleSettings",
    "MemberKind",
    "choose_kinds",
    "regularize_kind",
]

FOLD_COUNT = 5
_MAX_MEMBERS = 1000
HIDDEN_SIZES, _ACTIVATION = (64, 64), "relu"
_LEARNING_RATE, _WEIGHT_DECAY = 0.007, 0.02
# A member takes about this many steps, within the limits on its epochs. The lower limit applies to
# `_REFERENCE_ROWS`, and falls with the square root of more rows.
_STEP_COUNT, _MAX_EPOCHS, _MIN_EPOCHS, _MIN_EPOCHS_OF_ANY_TABLE = 1300, 100, 14, 3
_REFERENCE_ROWS = 10_000
_MIN_BATCH_SIZE, _BATCH_SIZE, _LARGE_BATCH_SIZE = 16, 128, 512
_MIN_BATCHES, _MAX_BATCHES = 24, 400  # in an epoch, where the batch size can give that many
# The L1 penalty falls with the square root of the rows beyond this many.
_L1_PENALTY, _L1_ROWS = 0.115, 3000
_MIN_ROWS_FOR_BINS = 40
_STRONG_WEIGHT_DECAY, _STRONG_DROPOUT, _STRONG_EPOCH_FRACTION = 1.0, 0.15, 0.6


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings:
    """The arguments of `fit_ensemble`. None selects the default."""

    loss: str
    output_count: int
    cyclic_inputs: Sequence[int] = ()  # the indices of unscaled sines and cosines
    quantile: float = 0.5
    member_count: int | None = None
    hidden: Sequence[int] | None = None
    activation: str | Sequence[str] | None = None
    epoch_count: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    n_threads: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if (self.member_count or 0) > _MAX_MEMBERS:
            raise ValueError(f"members is limited to {_MAX_MEMBERS:,}, not {self.member_count:,}")

    @property
    def is_automatic(self) -> bool:
        """Whether the fit may choose the number and the architecture of the members."""
        return self.member_count is None and self.hidden is None and self.activation is None

    def make_network(self, input_count: int) -> Network:
        hidden = HIDDEN_SIZES if self.hidden is None else self.hidden
        sizes = [input_count, *hidden, self.output_count]
        return Network(sizes, self.activation or _ACTIVATION, self.loss, quantile=self.quantile)


@dataclass(frozen=True, kw_only=True)
class MemberKind:
    """How one member is trained on each of the first `member_count` folds."""

    name: str
    member_count: int
    uses_bins: bool
    epoch_count: int
    batch_size: int
    learning_rate: float
    weight_decay: float = _WEIGHT_DECAY
    dropout: float = 0.0
    l1_penalty: float = 0.0  # on the first layer: the shrinkage per unit of summed learning rate


def choose_kinds(settings: EnsembleSettings, row_count: int) -> list[MemberKind]:
    """Return the kinds, the slowest first."""
    batch_size = settings.batch_size or _choose_batch_size(row_count)
    min_epochs = max(
        _MIN_EPOCHS * math.sqrt(_REFERENCE_ROWS / max(row_count, _REFERENCE_ROWS)),
        _MIN_EPOCHS_OF_ANY_TABLE,
    )
    batch_count = math.ceil(row_count * (1 - 1 / FOLD_COUNT) / batch_size)
    member_count = settings.member_count or 2 * FOLD_COUNT
    smooth = MemberKind(
        name="smooth",
        member_count=member_count // 2,
        uses_bins=False,
        epoch_count=settings.epoch_count
        or round(min(max(_STEP_COUNT / batch_count, min_epochs), _MAX_EPOCHS)),
        batch_size=batch_size,
        learning_rate=settings.learning_rate or _LEARNING_RATE,
    )
    if row_count < _MIN_ROWS_FOR_BINS:
        return [replace(smooth, member_count=settings.member_count or FOLD_COUNT)]
    binned = replace(
        smooth,
        name="binned",
        member_count=member_count - smooth.member_count,
        uses_bins=True,
        l1_penalty=_L1_PENALTY * math.sqrt(_L1_ROWS / max(row_count, _L1_ROWS)),
    )
    return [binned, smooth]


def regularize_kind(kind: MemberKind) -> MemberKind:
    """Return the kind to add on a table where `kind` overfits early."""
    return replace(
        kind,
        name="regularized",
        epoch_count=math.ceil(_STRONG_EPOCH_FRACTION * kind.epoch_count),
        weight_decay=_STRONG_WEIGHT_DECAY,
        dropout=_STRONG_DROPOUT,
    )


def _choose_batch_size(row_count: int) -> int:
    size = min(max(row_count // _MIN_BATCHES, _MIN_BATCH_SIZE), _BATCH_SIZE)
    return min(max(size, row_count // _MAX_BATCHES), _LARGE_BATCH_SIZE)
