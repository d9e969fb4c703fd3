"""Assign rows to splits. Every scheme yields a matrix of roles, which is all that workers see.

This uses only numpy, because importing scikit-learn would take a tenth of a short search.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distopt.config.options import ValidationOptions
from distopt.data.arrays import (
    JACKKNIFE_BLOCK_COUNT,
    TRAIN,
    UNUSED,
    VALID,
    Array,
    Splits,
    make_row_indices,
)
from distopt.errors import InputError
from distopt.schemas import Periods

DEFAULT_FOLD_COUNT = 5
MAX_SPLIT_COUNT = 200  # each costs a byte a row, in every worker
HOLDOUT_MIN_ROW_COUNT = 150_000  # a holdout is then precise enough to rank trials
MAX_DEFAULT_VALIDATION_ROWS = 200_000  # any more are better spent on training
# The number of repeats that a search may use on a table with fewer rows than the key.
OPTIONAL_REPEATS_BY_ROW_LIMIT = {
    3_000: 3,
    12_000: 2,
}


@dataclass(frozen=True)
class SplitConstraints:
    """The constraints on a split. Each array has one entry per row."""

    row_count: int
    classes: Array | None = None
    groups: Array | None = None
    times: Array | None = None
    gap: float = 0.0
    format_time: Callable[[float], str] = str
    """Formats one of `times` for display."""
    assigned_folds: Array | None = None
    custom_splits: list[tuple[Array, Array]] | None = None
    has_valid_file: bool = False
    originals: Array | None = None
    """Index of each row's first duplicate, or its own index."""


@dataclass(frozen=True)
class ValidationScheme:
    splits: Splits
    description: str
    full_split_count: int
    """Number of splits in one complete validation, excluding optional repeats."""
    can_skip_splits: bool
    """True if the user did not fix the splits, so the search may use only some of them."""


def make_splits(
    constraints: SplitConstraints, validation: ValidationOptions, test_fraction: float, seed: int
) -> ValidationScheme:
    """Return the test holdout, validation splits and jackknife blocks for `seed`."""
    rng = np.random.default_rng(seed)
    row_count = constraints.row_count
    originals = (
        make_row_indices(row_count) if constraints.originals is None else constraints.originals
    )
    if constraints.times is not None:  # a duplicate takes the time of its original
        constraints = replace(constraints, times=constraints.times[originals])
    times = constraints.times
    units, strata = _compute_units_and_strata(constraints)
    priority = _draw_priorities(strata, rng)[units]

    test_holdout = np.full(row_count, TRAIN, np.uint8)
    if test_fraction and times is not None:
        test_holdout = _split_by_time(
            times, _compute_cut_point(times, 1 - test_fraction), np.inf, constraints.gap
        )
    elif test_fraction:
        test_holdout[_select_top_fraction(priority, test_fraction)] = VALID
    priority = priority.astype(np.float32)
    test_holdout[units != units[originals]] = UNUSED  # a duplicate would link two groups
    is_usable = test_holdout == TRAIN
    if not is_usable.any():
        raise InputError(
            f"Holding out {test_fraction:.0%} of the rows for a test leaves none to train on. "
            "Lower --test-fraction or --gap, or name a --group column that has more groups."
        )

    fold_strata = np.zeros_like(strata) if validation.kind == "kfold" else strata
    roles, description, full_split_count = _assign_roles(
        constraints, validation, is_usable, units, fold_strata, rng
    )
    # A user-defined split may separate a duplicate from its original. The duplicate is then unused.
    roles = [
        np.where(is_usable & (split == split[originals]), split, UNUSED).astype(np.uint8)
        for split in roles
    ]
    if len(roles) > MAX_SPLIT_COUNT:
        raise InputError(
            f"This validation has more than {MAX_SPLIT_COUNT} splits, which is the limit. Use "
            "fewer folds or repeats."
        )
    for number, split in enumerate(roles, 1):
        if not (split == TRAIN).any() or not (constraints.has_valid_file or (split == VALID).any()):
            raise InputError(
                f"With {description}, split {number} has no rows to train on or none to validate "
                "on. Use fewer --folds or a smaller --gap."
            )

    spans = np.zeros(row_count, np.uint8)
    for number, split in enumerate([test_holdout, *reversed(roles)], 1):
        spans[split == VALID] = number
    blocks = _assign_blocks(units, strata, times, spans, rng)
    classes = (
        None if constraints.classes is None else constraints.classes.astype(np.int16, copy=False)
    )
    splits = Splits(np.stack(roles), test_holdout, priority, blocks, classes)
    is_user_defined = validation.folds or validation.repeats or constraints.custom_splits
    return ValidationScheme(
        splits,
        description,
        full_split_count,
        not is_user_defined and constraints.assigned_folds is None,
    )


def compute_validation_periods(constraints: SplitConstraints, splits: Splits) -> Periods | None:
    """Return the first and last time that each split scores, or None without time validation."""
    if (times := constraints.times) is None or constraints.has_valid_file:
        return None

    def format_period(roles: Array) -> tuple[str, str]:
        scored = times[roles == VALID]
        return constraints.format_time(scored.min()), constraints.format_time(scored.max())

    return Periods(
        splits=list(map(format_period, splits.roles)),
        test=format_period(splits.test_holdout) if VALID in splits.test_holdout else None,
    )


def make_blocks(constraints: SplitConstraints, seed: int) -> Array:
    """Return the jackknife blocks of a validation or test table."""
    spans = np.zeros(constraints.row_count, np.uint8)
    times = constraints.times
    if times is not None and constraints.originals is not None:
        times = times[constraints.originals]
    units, strata = _compute_units_and_strata(constraints)
    return _assign_blocks(units, strata, times, spans, np.random.default_rng(seed))


def _compute_units_and_strata(constraints: SplitConstraints) -> tuple[Array, Array]:
    """Return each row's unit and each unit's stratum.

    A unit is a group, a set of duplicates or a single row; no split divides it. Strata number the
    classes from the rarest.
    """
    units = make_row_indices(constraints.row_count)
    if constraints.groups is not None:
        units = np.unique(constraints.groups, return_inverse=True)[1]
    elif constraints.originals is not None:
        unit_by_original = np.cumsum(constraints.originals == units, dtype=np.int32) - 1
        units = unit_by_original[constraints.originals]
    if constraints.classes is None:
        return units, np.zeros(units.max() + 1, np.int16)
    class_sizes = np.bincount(constraints.classes)
    rarity = np.argsort(np.argsort(class_sizes, kind="stable")).astype(np.int16)
    strata = np.full(units.max() + 1, rarity.max())
    np.minimum.at(strata, units, rarity[constraints.classes])  # a group counts as its rarest class
    return units, strata


def _assign_blocks(
    units: Array, strata: Array, times: Array | None, spans: Array, rng: np.random.Generator
) -> Array:
    """Distribute each span (the rows that one split scores) evenly over the jackknife blocks."""
    if times is not None:
        blocks = np.empty(len(units), np.uint8)
        for span in np.flatnonzero(np.bincount(spans)):
            span_times = times[spans == span]
            edges = np.sort(span_times)[
                np.arange(1, JACKKNIFE_BLOCK_COUNT) * len(span_times) // JACKKNIFE_BLOCK_COUNT
            ]
            blocks[spans == span] = np.searchsorted(edges, span_times, side="right")
        return blocks
    unit_spans = np.zeros(len(strata), np.uint8)
    np.maximum.at(unit_spans, units, spans)
    order = rng.permutation(make_row_indices(len(strata)))
    for key in (unit_spans, strata):
        order = order[np.argsort(key[order], kind="stable")]
    # Each cycle is shuffled, or classes of equal size would line blocks up with folds.
    cycles = np.tile(
        np.arange(JACKKNIFE_BLOCK_COUNT, dtype=np.uint8),
        (len(order) // JACKKNIFE_BLOCK_COUNT + 1, 1),
    )
    blocks = np.empty(len(order), np.uint8)
    blocks[order] = rng.permuted(cycles, axis=1).ravel()[: len(order)]
    return np.take(blocks, units)


def _assign_roles(
    constraints: SplitConstraints,
    validation: ValidationOptions,
    is_usable: Array,
    units: Array,
    strata: Array,
    rng: np.random.Generator,
) -> tuple[list[Array], str, int]:
    """Return each split's roles, a description, and the split count of one complete validation."""
    row_count = constraints.row_count
    if constraints.has_valid_file:
        return [np.full(row_count, TRAIN, np.uint8)], "a separate table", 1
    if constraints.custom_splits is not None:
        roles = [
            _build_roles_from_indices(row_count, train, valid)
            for train, valid in constraints.custom_splits
        ]
        return roles, f"{len(roles)} given splits", len(roles)
    if (assigned := constraints.assigned_folds) is not None:
        codes = np.unique(assigned[is_usable & ~np.isnan(assigned)])
        roles = [_build_roles_from_mask(assigned == code) for code in codes[: MAX_SPLIT_COUNT + 1]]
        return roles, f"{len(codes)} folds from {validation.column!r}", len(roles)
    if constraints.times is not None:
        roles = _assign_time_roles(constraints.times, constraints.gap, validation, is_usable)
        return roles, f"{len(roles)} splits in time order", len(roles)

    is_large = row_count >= HOLDOUT_MIN_ROW_COUNT and not (validation.folds or validation.repeats)
    if not (validation.is_holdout or is_large):
        return _assign_fold_roles(constraints, validation, is_usable, units, strata, rng)
    fraction = validation.holdout_fraction
    if not validation.is_holdout:
        fraction = min(fraction, MAX_DEFAULT_VALIDATION_ROWS / row_count)
    roles = []
    for _ in range(validation.repeats or 1):
        priorities = _draw_priorities(strata, rng)[units]
        roles.append(_build_roles_from_mask(_select_top_fraction(priorities, fraction)))
    suffix = "" if constraints.groups is None else " by group"
    return roles, f"a holdout of {fraction:.0%}{suffix}", len(roles)


def _assign_time_roles(
    times: Array, gap: float, validation: ValidationOptions, is_usable: Array
) -> list[Array]:
    """Return expanding-window splits, latest first: a short search may use only the first."""
    if validation.is_holdout:
        fractions = [1 - validation.holdout_fraction]
    else:
        fold_count = validation.folds or DEFAULT_FOLD_COUNT
        fractions = [number / (fold_count + 1) for number in range(1, fold_count + 1)]
    starts = np.unique([_compute_cut_point(times[is_usable], fraction) for fraction in fractions])
    spans = list(pairwise([*starts, np.inf]))
    return [_split_by_time(times, start, end, gap) for start, end in reversed(spans)]


def _assign_fold_roles(
    constraints: SplitConstraints,
    validation: ValidationOptions,
    is_usable: Array,
    units: Array,
    strata: Array,
    rng: np.random.Generator,
) -> tuple[list[Array], str, int]:
    """Return repeated stratified k-fold splits, in the same form as `_assign_roles`."""
    is_grouped = constraints.groups is not None
    unit_sizes = np.bincount(units[is_usable], minlength=len(strata))
    usable_units = make_row_indices(len(strata))[unit_sizes > 0]
    stratum_sizes = np.bincount(strata[usable_units])
    fold_count = validation.folds
    if not fold_count:  # every fold needs a unit, and both classes of a binary target
        is_binary = len(stratum_sizes) == 2 and not is_grouped
        max_fold_count = int(stratum_sizes.min()) if is_binary else len(usable_units)
        fold_count = max(2, min(DEFAULT_FOLD_COUNT, max_fold_count))
    if len(usable_units) < fold_count:
        unit_name = "groups" if is_grouped else "distinct rows"
        raise InputError(
            f"{fold_count} folds need at least {fold_count} {unit_name}, and the table has "
            f"{len(usable_units)}. Use fewer --folds."
        )

    roles = []
    for _ in range(_get_repeat_count(validation, constraints.row_count)):
        shuffled = rng.permutation(usable_units)
        order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        unit_folds = np.full(len(strata), -1, np.int8)
        unit_folds[order] = make_row_indices(len(usable_units)) % fold_count
        if not is_grouped:  # a class of one row is only trained on
            unit_folds[usable_units[(stratum_sizes == 1)[strata[usable_units]]]] = -1
        roles += [_build_roles_from_mask(unit_folds[units] == fold) for fold in range(fold_count)]

    if is_grouped:
        description = f"{fold_count} folds by group"
    elif len(stratum_sizes) > 1:
        description = f"{fold_count} stratified folds"
    else:
        description = f"{fold_count} folds"
    required_repeat_count = validation.repeats or 1
    if required_repeat_count > 1:
        description += f", {required_repeat_count} times"
    return roles, description, fold_count * required_repeat_count


def _get_repeat_count(validation: ValidationOptions, row_count: int) -> int:
    if validation.repeats:
        return validation.repeats
    if not validation.folds:
        for row_limit, repeat_count in OPTIONAL_REPEATS_BY_ROW_LIMIT.items():
            if row_count < row_limit:
                return repeat_count
    return 1


def _draw_priorities(strata: Array, rng: np.random.Generator) -> Array:
    """Return a random priority in [0, 1) for each unit, evenly spaced within each stratum."""
    shuffled = rng.permutation(make_row_indices(len(strata)))
    if not strata.any():
        return np.asarray(shuffled / len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    starts = np.cumsum(np.bincount(strata))[:-1]
    priorities = np.empty(len(strata))
    for members in np.split(order, starts):
        priorities[members] = make_row_indices(len(members)) / len(members)
    return priorities


def _build_roles_from_mask(is_valid: Array) -> Array:
    return np.where(is_valid, np.uint8(VALID), np.uint8(TRAIN))


def _select_top_fraction(priority: Array, fraction: float) -> Array:
    return np.greater_equal(priority, _compute_cut_point(priority, 1 - fraction))


def _split_by_time(times: Array, start: float, end: float, gap: float) -> Array:
    roles = np.where(times < start - gap, TRAIN, UNUSED).astype(np.uint8)
    roles[(times >= start) & (times < end)] = VALID
    return roles


def _compute_cut_point(values: Array, fraction: float) -> float:
    """Return the `fraction` quantile of `values`, raised above their minimum if possible."""
    is_above_minimum = values > values.min()
    cut = np.quantile(values, fraction, method="higher")
    return float(max(cut, values[is_above_minimum].min()) if is_above_minimum.any() else cut)


def _build_roles_from_indices(row_count: int, train: Array, valid: Array) -> Array:
    roles = np.full(row_count, UNUSED, np.uint8)
    roles[train] = TRAIN
    if (roles[valid] == TRAIN).any():
        raise InputError(
            "One of your splits has the same row in its training and its validation rows. Put "
            "each row on one side only."
        )
    roles[valid] = VALID
    return roles
