"""Findings about the search as a whole. Each is tested against noise before it is reported."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from scipy.special import fdtrc

from distopt.data.arrays import Array
from distopt.reporting.intervals import classify_interval, compare_trials, compute_gain_interval
from distopt.scheduling.comparison import Comparison, compare_on_common_splits
from distopt.scheduling.refit_configs import compute_final_rate
from distopt.schemas import BASELINE_TRIAL_NUMBER, JobSpec, ModelMetadata, Task, TrialRecord
from distopt.schemas.history import History
from distopt.schemas.report import (
    BoundaryValue,
    Insights,
    MoreTimeAssessment,
    ParameterImportance,
    ScheduleGain,
)
from distopt.search_space.configs import flatten_branches
from distopt.search_space.distributions import Choice, Draw, SearchSpace

MIN_TRIAL_COUNT = 20  # fewer trials show no pattern
QUANTILE_BIN_COUNT = 4  # for the analysis of variance of a numeric parameter
SIGNIFICANCE_LEVEL = 0.02  # for all the parameters together
BOUNDARY_FRACTION = 0.03  # of a search range, at each end
NEGLIGIBLE_PENALTY = 0.011  # a regularization penalty this small acts as 0
LATE_TRIAL_FRACTION = 0.4
COARSE_RATE_FACTOR = 2  # a rate this many times the lowest useful one leaves room to improve


def build_insights(history: History, spec: JobSpec, final_model: ModelMetadata | None) -> Insights:
    """`history` must have a best trial."""
    assert history.best_trial is not None
    space = SearchSpace.from_builtins(spec.space)
    return Insights(
        more_time=assess_more_time(history, spec, final_model),
        importance=compute_parameter_importance(history, space),
        boundary_values=find_boundary_values(history.best_trial, space),
        schedule=compare_schedule_with_constant(history, spec),
    )


def compute_trial_ranks(history: History) -> list[tuple[TrialRecord, float]]:
    """Return each trial's record on its lowest rung, and its rank there, from 0 (best) to 1."""
    ranks: dict[int, tuple[TrialRecord, float]] = {}
    for rung in sorted(history.trials_by_rung):
        ranking = sorted(history.compute_excess_losses(rung), key=lambda pair: pair[1])
        for index, (record, _) in enumerate(ranking):
            ranks.setdefault(record.task.trial_number, (record, (index + 0.5) / len(ranking)))
    return list(ranks.values())


def compute_parameter_importance(
    history: History, space: SearchSpace
) -> list[ParameterImportance] | None:
    """Return the fraction of the variance in rank that each parameter explains, largest first.

    Return None if there are fewer than `MIN_TRIAL_COUNT` scored trials.
    """
    ranked_trials = compute_trial_ranks(history)
    if len(ranked_trials) < MIN_TRIAL_COUNT:
        return None
    ranks = np.array([rank for _, rank in ranked_trials])
    points = [record.task.point for record, _ in ranked_trials]
    importances = []
    for dimension in space.dimensions:
        values = np.array([point.get(dimension.label, np.nan) for point in points])
        is_active = ~np.isnan(values)
        if is_active.sum() < MIN_TRIAL_COUNT:
            continue
        groups = values[is_active]
        if not isinstance(dimension, Choice):
            sorted_indices = np.searchsorted(np.sort(groups), groups)
            groups = np.floor(sorted_indices * QUANTILE_BIN_COUNT / len(groups))
        _, group_indices = np.unique(groups, return_inverse=True)
        fraction, p_value = _compute_explained_variance(group_indices, ranks[is_active])
        importance = ParameterImportance(
            parameter=dimension.label,
            variance_fraction=fraction * float(is_active.mean()),
            is_significant=p_value < SIGNIFICANCE_LEVEL / len(space.dimensions),
        )
        importances.append(importance)
    return sorted(importances, key=lambda importance: -importance.variance_fraction)


def _compute_explained_variance(group_indices: Array, ranks: Array) -> tuple[float, float]:
    """Return omega squared and the p-value of a one-way analysis of variance."""
    group_sizes = np.bincount(group_indices)
    centred = ranks - ranks.mean()
    between_squares = (np.bincount(group_indices, centred) ** 2 / group_sizes).sum()
    total_squares = (centred**2).sum()
    between_dof = len(group_sizes) - 1
    within_dof = len(ranks) - len(group_sizes)
    if min(between_dof, within_dof) < 1 or between_squares >= total_squares:
        return 0.0, 1.0
    within_variance = (total_squares - between_squares) / within_dof
    omega_squared = (between_squares - between_dof * within_variance) / (
        total_squares + within_variance
    )
    p_value = fdtrc(between_dof, within_dof, between_squares / between_dof / within_variance)
    return float(max(0.0, omega_squared)), float(p_value)


def find_boundary_values(trial: TrialRecord, space: SearchSpace) -> list[BoundaryValue]:
    """Return the values of `trial` that lie at an end of a range which could be wider."""
    values = flatten_branches(space.evaluate_point(trial.task.point))
    boundary_values = []
    for dimension in space.dimensions:
        label = dimension.label
        sample = trial.task.point.get(label)
        value = values.get(label, sample)
        is_overridden = label in values and trial.task.config.params.get(label) != value
        if not isinstance(dimension, Draw) or sample is None or is_overridden:
            continue
        low = dimension.decode_coordinate(0.0)
        high = dimension.decode_coordinate(1.0)
        coordinate = dimension.encode_value(sample)
        # A count of 1 or 2, a negligible penalty and a fraction of 1 are natural limits.
        can_be_lower = low not in (1, 2) and abs(low) > NEGLIGIBLE_PENALTY
        can_be_higher = high != 1
        if can_be_lower and (coordinate < BOUNDARY_FRACTION or sample == low):
            boundary_values.append(BoundaryValue(parameter=label, value=value, end="low"))
        elif can_be_higher and (coordinate > 1 - BOUNDARY_FRACTION or sample == high):
            boundary_values.append(BoundaryValue(parameter=label, value=value, end="high"))
    return boundary_values


def compare_schedule_with_constant(history: History, spec: JobSpec) -> ScheduleGain | None:
    """Compare the latest scheduled candidate with its reference, or else the best trials."""
    preferred = next(_iter_schedule_comparisons(history, spec), None)
    if preferred is None:
        return None
    task, comparison = preferred
    scheduled_count = sum(not trial.task.config.is_constant for trial in history.trials.values())
    return ScheduleGain(
        kind=task.config.schedule["kind"],
        split_count=comparison.split_count,
        gain=comparison.gain,
        verdict=classify_interval(compute_gain_interval(comparison, scheduled_count)),
    )


def _iter_schedule_comparisons(
    history: History, spec: JobSpec
) -> Iterator[tuple[Task, Comparison]]:
    """Yield scheduled tasks, each compared with a constant rate, the most reliable first."""
    for candidate in reversed(history.candidates):
        if candidate.reference_id:
            reference = history.get_candidate(candidate.reference_id)
            if comparison := compare_on_common_splits(candidate, reference):
                yield candidate.task, comparison
    for rung in sorted(history.trials_by_rung, reverse=True):
        ranking = history.rank_trials(rung)
        scheduled = next((trial for trial in ranking if not trial.task.config.is_constant), None)
        constant = next((trial for trial in ranking if trial.task.config.is_constant), None)
        if scheduled and constant:
            yield scheduled.task, compare_trials(scheduled, constant, spec.dataset)


def assess_more_time(
    history: History, spec: JobSpec, final_model: ModelMetadata | None
) -> MoreTimeAssessment:
    trial_count = len(history.trials)
    last_early_number = trial_count * (1 - LATE_TRIAL_FRACTION)
    has_few_trials = trial_count < MIN_TRIAL_COUNT
    if members := history.ensemble_members:
        if has_few_trials or any(trial.task.trial_number > last_early_number for trial in members):
            reason = "new trials were still joining the ensemble"
            return MoreTimeAssessment(verdict="likely", reason=reason)
        reason = "none of the late trials joined the ensemble"
        return MoreTimeAssessment(verdict="unlikely", reason=reason)
    if final_model:
        member = final_model.members[0]
        is_baseline = member.trial == BASELINE_TRIAL_NUMBER
        if is_baseline and has_few_trials:
            reason = "no tuned model has beaten default LightGBM yet"
            return MoreTimeAssessment(verdict="likely", reason=reason)
        if not is_baseline and spec.is_rate_a_fidelity:
            rate = fmean(member.learning_rates)
            if rate > COARSE_RATE_FACTOR * compute_final_rate(history, spec):
                reason = f"the time allowed no lower rate than {rate:.2g}"
                return MoreTimeAssessment(verdict="likely", reason=reason, learning_rate=rate)
    if has_few_trials:
        return MoreTimeAssessment(verdict="unknown", reason=f"only {trial_count} trials have run")
    return _assess_late_trials(history, spec, last_early_number)


def _assess_late_trials(
    history: History, spec: JobSpec, last_early_number: float
) -> MoreTimeAssessment:
    """Compare the best trial with the best of those numbered up to `last_early_number`."""
    best_trial = history.best_trial
    assert best_trial is not None
    position = f"trial {best_trial.task.trial_number} of {len(history.trials)}"
    ranking = history.rank_trials(best_trial.task.rung)
    early_trials = [trial for trial in ranking if trial.task.trial_number <= last_early_number]
    interval = None
    if early_trials:
        if early_trials[0] is best_trial:
            return MoreTimeAssessment(verdict="unlikely", reason=f"the best was {position}")
        interval = compute_gain_interval(compare_trials(best_trial, early_trials[0], spec.dataset))
    verdict = classify_interval(interval)
    if verdict == "within noise":
        reason = "the late trials gained no more than noise"
        return MoreTimeAssessment(verdict="unlikely", reason=reason)
    return MoreTimeAssessment(
        verdict="likely" if verdict == "better" else "unknown",
        reason=f"the best came late, as {position}",
    )
