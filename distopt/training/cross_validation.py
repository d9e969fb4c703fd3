"""Run a trial: cross-validate one config split by split, with pruning."""

import math
import time
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from distopt.data.arrays import Array
from distopt.runtime.model_text import count_leaves
from distopt.schemas import TaskArtifacts, TrialResult, TrialTask
from distopt.training.blobs import TEST_HOLDOUT_KEY, RawScores, pack_scores
from distopt.training.datasets import Datasets
from distopt.training.early_stopping import EarlyStoppedFit, get_early_stopping_rounds
from distopt.training.fit import Checkpoint, TaskOutput
from distopt.training.latency import measure_row_latency
from distopt.training.metrics import Scorer

CURVE_POINT_COUNT = 60  # points of the learning curve that are stored for charts
LATENCY_ROW_COUNT = 5  # small, because every trial measures latency
NEW_MEMBER_WEIGHT = 0.15  # the weight at which a trial's gain to the ensemble is measured


def run_trial(
    datasets: Datasets,
    task: TrialTask,
    checkpoint: Checkpoint,
    ensemble_scores: RawScores | None = None,
) -> TaskOutput[TrialResult]:
    """Cross-validate the config of `task`, and return a result that is "done" or "pruned".

    The trial is pruned after a split if its mean loss exceeds `task.pruning_thresholds`. On a split
    that `ensemble_scores` covers, the last one aside, it is pruned instead if adding it to that
    ensemble would increase the loss.
    """
    config, row_limit = task.effective_config, task.fidelity.row_limit
    early_stopping_rounds = None
    if config.is_plain_boosting:
        early_stopping_rounds = get_early_stopping_rounds(config, datasets.problem)
    scorer = datasets.create_scorer(config.params)
    start_time = time.monotonic()
    deadline = start_time + (task.time_limit_seconds or math.inf)

    fits: list[EarlyStoppedFit] = []
    fold_minima: list[float] = []
    ensemble_gain = 0.0
    should_prune = False
    for split_index in task.split_indices:
        split = datasets.get_split(config, split_index, row_limit)
        fit = EarlyStoppedFit(datasets, config, split, checkpoint)
        remaining_split_count = task.split_indices.stop - split_index
        now = time.monotonic()
        split_deadline = now + (deadline - now) / remaining_split_count
        fit.train_until(fit.round_limit, split_deadline, early_stopping_rounds)
        fits.append(fit)
        fold_minima.append(min(fit.monitored_losses) if early_stopping_rounds else fit.losses[-1])

        if ensemble_scores and str(split_index) in ensemble_scores and remaining_split_count > 1:
            round_count = fit.best_round_index + 1 if early_stopping_rounds else fit.round_count
            ensemble_gain += _compute_ensemble_gain(
                scorer, fit, round_count, ensemble_scores[str(split_index)]
            )
            should_prune = ensemble_gain < 0
        elif split_index < len(task.pruning_thresholds):
            should_prune = fmean(fold_minima) > task.pruning_thresholds[split_index]
        if should_prune:
            break

    if should_prune:
        round_count = fits[-1].best_round_index + 1
        output = TaskOutput(
            TrialResult(state="pruned", loss=fmean(fold_minima), round_count=round_count)
        )
    else:
        output = _complete_trial(datasets, task, scorer, fits, early_stopping_rounds, deadline)
    result = replace(
        output.result,
        fold_minima=fold_minima,
        leaf_count=_estimate_leaf_count(fits[0], output.result.round_count),
        microseconds_per_row=1e6 * _measure_fit_latency(fits[0], output.result.round_count),
        train_row_count=round(fmean(len(fit.train.rows) for fit in fits)),
        fit_seconds=time.monotonic() - start_time,
    )
    timings = [fit.get_timing() for fit in fits]
    mean_timing = replace(
        timings[-1], round_seconds=fmean(timing.round_seconds for timing in timings)
    )
    return TaskOutput(result, output.artifacts, mean_timing, output.blob)


def _compute_ensemble_gain(
    scorer: Scorer, fit: EarlyStoppedFit, round_count: int, ensemble_scores: Array
) -> float:
    """Return the decrease in validation loss from adding `fit` at `NEW_MEMBER_WEIGHT`."""
    rows = fit.valid.rows
    raw_scores = fit.predict_validation_scores(round_count)
    scaled_scores = scorer.fit_scale(raw_scores, rows) * raw_scores
    combined_scores = ensemble_scores + NEW_MEMBER_WEIGHT * (scaled_scores - ensemble_scores)
    return scorer.compute_loss(ensemble_scores, rows) - scorer.compute_loss(combined_scores, rows)


def _complete_trial(
    datasets: Datasets,
    task: TrialTask,
    scorer: Scorer,
    fits: list[EarlyStoppedFit],
    early_stopping_rounds: int | None,
    deadline: float,
) -> TaskOutput[TrialResult]:
    """Choose one round count for all `fits`, and score them at it."""
    row_limit = task.fidelity.row_limit
    round_count = member_round_count = max(fit.round_count for fit in fits)
    if early_stopping_rounds:
        member_round_count = _find_shared_round_count(fits, early_stopping_rounds, deadline)
        round_count = int(_compute_mean_curve(fits, [fit.losses for fit in fits]).argmin()) + 1

    losses = [fit.losses[:round_count][-1] for fit in fits]
    threshold = None
    shifts: list[float] = []
    if datasets.problem.is_calibrated:  # calibrate on all splits together, as for the final model
        split_scores = [fit.predict_validation_scores(round_count) for fit in fits]
        pooled_scores = np.concatenate(split_scores)
        pooled_rows = datasets.concatenate_validation_rows(task.split_indices, row_limit)
        threshold = scorer.tune_threshold(pooled_scores, pooled_rows)
        shifts = scorer.fit_quantile_shifts(pooled_scores, pooled_rows)
        losses = [
            scorer.compute_loss(raw_scores + (shifts or 0), fit.valid.rows, threshold)
            for fit, raw_scores in zip(fits, split_scores, strict=True)
        ]

    rates = np.median(_pad_curves([fit.tracker.rates for fit in fits]), axis=0)
    result = TrialResult(
        state="done",
        loss=fmean(losses),
        fold_losses=losses,
        round_count=round_count,
        member_round_count=member_round_count,
        late_gain=fmean(fit.late_gain for fit in fits),
        threshold=threshold,
        shifts=shifts,
        learning_rates=rates[:round_count].tolist()
        if fits[0].schedule.needs_validation_score
        else [],
    )
    blob = None
    # A random forest cannot be an ensemble member: its trees are averaged, not summed.
    if datasets.problem.ensemble and not row_limit and not fits[0].config.is_forest:
        blob = pack_scores(_predict_out_of_fold_scores(datasets, fits, member_round_count))
    return TaskOutput(result, _build_curve_artifacts(fits, rates), blob=blob)


def _predict_out_of_fold_scores(
    datasets: Datasets, fits: list[EarlyStoppedFit], round_count: int
) -> RawScores:
    """Return each fit's validation scores, and the first fit's scores on any test holdout."""
    scores = {
        str(split_index): fit.predict_validation_scores(round_count)
        for split_index, fit in enumerate(fits)
    }
    if datasets.metadata.test_holdout_row_count:
        scores[TEST_HOLDOUT_KEY] = fits[0].predict_raw_scores(
            datasets.test_holdout.features, round_count
        )
    return scores


def _find_shared_round_count(
    fits: list[EarlyStoppedFit], early_stopping_rounds: int, deadline: float
) -> int:
    """Return the round count with the lowest mean monitored loss over `fits`.

    Using each split's own best round would bias the score in favour of noisy configs. Fits that
    stopped before the others resume training while the mean loss still decreases.
    """
    max_round_count = max(fit.round_count for fit in fits)
    while True:
        curve = _compute_mean_curve(fits, [fit.monitored_losses for fit in fits])
        best_round_count = int(curve.argmin()) + 1
        if len(curve) >= min(max_round_count, best_round_count + early_stopping_rounds) or any(
            fit.has_timed_out for fit in fits
        ):
            return best_round_count
        for fit in fits:
            fit.train_until(
                min(max_round_count, best_round_count + early_stopping_rounds), deadline
            )


def _compute_mean_curve(fits: list[EarlyStoppedFit], losses: list[list[float]]) -> Array:
    """Return the mean of `losses` by round, up to the shortest fit that could still continue."""
    common_round_count = min(
        (fit.round_count for fit in fits if not fit.has_schedule_ended), default=None
    )
    curve: Array = _pad_curves(losses).mean(0)[:common_round_count]
    return curve


def _pad_curves(curves: list[list[float]]) -> Array:
    """Return `curves` as a matrix, each extended to the longest by repeating its last value."""
    max_round_count = max(map(len, curves))
    return np.array([curve + curve[-1:] * (max_round_count - len(curve)) for curve in curves])


def _estimate_leaf_count(fit: EarlyStoppedFit, round_count: int) -> int:
    """Extrapolate the leaf count from the middle round, because serializing all trees is slow."""
    middle_iteration = min(round_count, fit.booster.current_iteration()) // 2
    text = fit.booster.model_to_string(num_iteration=1, start_iteration=middle_iteration)
    return count_leaves(text) * len(fit.boosters) * round_count


def _measure_fit_latency(fit: EarlyStoppedFit, round_count: int) -> float:
    """Return the CPU seconds to predict one row with the first `round_count` rounds of `fit`."""
    rows = fit.valid.source.take(slice(LATENCY_ROW_COUNT)).features
    features = fit.train.feature_set.build_matrix(rows) if fit.train.feature_set else rows
    return sum(measure_row_latency(booster, features, round_count) for booster in fit.boosters)


def _build_curve_artifacts(fits: list[EarlyStoppedFit], rates: Array) -> TaskArtifacts:
    """Return the mean loss and the rate at up to `CURVE_POINT_COUNT` of the scored rounds."""
    losses = _compute_mean_curve(fits, [fit.losses for fit in fits])
    scored_indices = np.flatnonzero(np.isfinite(losses))
    stored_indices = np.unique(
        scored_indices[
            np.linspace(0, len(scored_indices) - 1, CURVE_POINT_COUNT).round().astype(int)
        ]
    )
    return TaskArtifacts(
        round_numbers=(stored_indices + 1).tolist(),
        losses=losses[stored_indices].tolist(),
        rates=rates[stored_indices].tolist(),
    )
