"""Trains each kind of member on each fold, in parallel, and combines them into one model."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from cbp._core import get_default_thread_count
from cbp._ensemble._features import Features, choose_features
from cbp._ensemble._folds import Fold, Rows, make_folds
from cbp._ensemble._member import Member, MemberTrainer
from cbp._ensemble._noise_free import fit_exact_linear, fit_precise_members
from cbp._ensemble._recipe import (
    FOLD_COUNT,
    EnsembleSettings,
    MemberKind,
    choose_kinds,
    regularize_kind,
)
from cbp._ensemble._result import EnsembleFit
from cbp._ensemble._stacking import choose_factors
from cbp._network import Network
from cbp._util._arrays import FLOAT32, Array, Vector, as_contiguous
from cbp._util._blas import BlasThreadLimit

__all__ = ["fit_ensemble"]

# Ctrl-C does not end a wait without a timeout on Windows, or after Polars has set SA_RESTART.
_POLL_SECONDS = 0.1
_EARLY_PROGRESS = 0.35  # members whose best weights precede it are followed by regularized ones
_MIN_SHARE = 0.02  # of the factors' sum: a kind with less would only slow prediction


class Group(NamedTuple):
    """The members of one kind, in the order of the folds."""

    kind: MemberKind
    mask: Array  # the features that they read
    scales: Array | float  # and the factors on those
    trainer: MemberTrainer
    members: list[Member]


def fit_ensemble(
    X: Array, y: Array, weights: Vector | None, settings: EnsembleSettings
) -> EnsembleFit:
    """Fit finite, scaled rows. `y` is a vector of class indices, or has a column per output."""
    rows = Rows(as_contiguous(X, FLOAT32), y, weights)
    if weights is not None:
        rows = rows._replace(weights=weights / weights[weights > 0].mean())
        rows = rows if weights.all() else rows.select(np.flatnonzero(weights))
    rng = np.random.default_rng(settings.seed)
    may_be_noise_free = settings.is_automatic and settings.loss == "squared_error"
    with BlasThreadLimit(enabled=True):  # BLAS's threads would change bits, and compete for cores
        if may_be_noise_free and (linear_fit := fit_exact_linear(rows, rng)):
            return linear_fit
        features = choose_features(rows.X, rng, settings.cyclic_inputs)
        groups = [
            _make_group(kind, features, rows, settings)
            for kind in choose_kinds(settings, len(rows.y))
        ]
        folds = make_folds(rows.y, groups[0].kind.member_count, rng)
        is_interrupted = _train_groups(groups, folds, settings)
        best_progress = np.median([member.best_progress for member in groups[0].members])
        if settings.is_automatic and best_progress < _EARLY_PROGRESS and not is_interrupted:
            groups.append(_make_group(regularize_kind(groups[0].kind), features, rows, settings))
            is_interrupted = _train_groups(groups[-1:], folds, settings)
        groups = [group for group in groups if group.members]
        folds = folds[: min(FOLD_COUNT, *(len(group.members) for group in groups))]
        fit, logits = _combine_groups(
            groups, features, rows.select_validation(folds), len(folds), settings
        )
        if may_be_noise_free and len(logits) and not is_interrupted:
            ends = np.cumsum([len(fold.validation_indices) for fold in folds[:-1]])
            with contextlib.suppress(KeyboardInterrupt):
                return (
                    fit_precise_members(rows, features, folds, np.split(logits, ends), settings)
                    or fit
                )
            is_interrupted = True
    return fit._replace(interrupted=is_interrupted)


def _make_group(
    kind: MemberKind, features: Features, rows: Rows, settings: EnsembleSettings
) -> Group:
    mask = kind.uses_bins | ~features.is_bin
    scales = 1.0 if kind.uses_bins else features.get_unit_scales(mask)
    net = settings.make_network(int(mask.sum()))
    return Group(
        kind, mask, scales, MemberTrainer(kind, net, features.select(mask, scales), rows), []
    )


def _train_groups(groups: list[Group], folds: list[Fold], settings: EnsembleSettings) -> bool:
    """Fill in the groups' members, one per thread at a time. Returns whether Ctrl-C ended that."""
    stop_event = threading.Event()
    with ThreadPoolExecutor(settings.n_threads or get_default_thread_count(), "cbp") as pool:
        futures = {}
        try:
            for group in groups:
                for index, fold in enumerate(folds[: group.kind.member_count]):
                    rng = np.random.default_rng([settings.seed, index, *group.kind.name.encode()])
                    futures[pool.submit(group.trainer.train, fold, rng, stop_event)] = group
            pending = iter(futures)
            if settings.progress:
                from tqdm.auto import tqdm

                pending = iter(tqdm(pending, "Training", len(futures), unit="network"))
            for future in pending:
                while not future.done():
                    wait([future], _POLL_SECONDS)
                future.result()
            is_interrupted = False
        except KeyboardInterrupt:
            if not futures:
                raise
            is_interrupted = True
        finally:
            stop_event.set()
    for index, (future, group) in enumerate(futures.items()):
        # After Ctrl-C, only the members before the first untrained one remain.
        if index and not len(future.result().history):
            break
        group.members.append(future.result())
    return is_interrupted


def _combine_groups(
    groups: list[Group],
    features: Features,
    validation: Rows,
    fold_count: int,
    settings: EnsembleSettings,
) -> tuple[EnsembleFit, Array]:
    """Return the weighted ensemble, and its out-of-fold logits for `validation`."""
    loss_net = groups[0].trainer.net
    group_logits = np.array(
        [
            np.concatenate([member.logits for member in group.members[:fold_count]])
            for group in groups
        ]
    )
    factors = np.full(len(groups), 1 / len(groups))
    if len(validation.y):
        min_share = _MIN_SHARE if settings.member_count is None else 0
        factors = choose_factors(loss_net, group_logits, validation, min_share)
    logits, errors = np.tensordot(factors, group_logits, 1), None
    if len(logits) and not loss_net._loss_record.is_classification:
        errors = np.abs(loss_net._loss_record.output_function.apply(logits.copy()) - validation.y)

    used = [
        (group, factor)
        for group, factor in zip(groups, factors, strict=True)
        if factor or settings.member_count
    ]
    mask = np.any([group.mask for group, _ in used], axis=0)
    net = settings.make_network(int(mask.sum()))
    member_count = sum(len(group.members) for group, _ in used)
    thetas = [
        _widen_member(net, mask, group, member, factor * member_count / len(group.members))
        for group, factor in used
        for member in group.members
    ]
    costs, validation_costs = groups[factors.argmax()].members[0].history.T
    history = {"cost": costs} | ({"validation_cost": validation_costs} if len(logits) else {})
    parts = (
        f"{len(group.members)} {group.kind.name} with weight {factor:.2f}" for group, factor in used
    )
    theta = np.array(thetas if member_count > 1 else thetas[0], FLOAT32)
    return EnsembleFit(
        net, theta, features.select(mask), errors, history, "Adam; " + ", ".join(parts)
    ), logits


def _widen_member(net: Network, mask: Array, group: Group, member: Member, factor: float) -> Vector:
    """Return weights of `net`, on the features in `mask`, for `factor` times a member's logits."""
    first, *others = group.trainer.net.reshape(member.theta)
    widened = np.zeros(net.shapes[0])
    widened[:, 0], widened[:, 1:][:, group.mask[mask]] = first[:, 0], first[:, 1:] * group.scales
    theta = net.unroll([widened, *others])
    net.reshape(theta)[-1][...] *= factor
    return theta
