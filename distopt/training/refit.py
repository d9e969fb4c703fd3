"""Train a refit config: on splits to validate it, or on all rows for the final model."""

from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import lightgbm as lgb
import numpy as np
from lightgbm.basic import LightGBMError
from msgspec.structs import replace

from distopt.data.arrays import Array
from distopt.runtime.generators.base import attribute_to_sources
from distopt.runtime.model_text import (
    count_leaves,
    insert_objective,
    merge_start_models,
    stack_outputs,
)
from distopt.schemas import (
    CandidateTask,
    Config,
    EnsembleMergeTask,
    Member,
    ModelMetadata,
    RefitResult,
    RefitTask,
    Score,
    TaskArtifacts,
    ValidationResult,
    ValidationTask,
)
from distopt.system.files import get_cache_directory
from distopt.training.blobs import TEST_HOLDOUT_KEY, RawScores, pack_model
from distopt.training.datasets import Datasets
from distopt.training.fit import Checkpoint, Fit, TaskOutput
from distopt.training.latency import LATENCY_ROW_COUNT, measure_row_latency
from distopt.training.metrics import Scorer
from distopt.training.timed_fit import fit_with_time_limit


def run_validation(
    datasets: Datasets, task: ValidationTask, checkpoint: Checkpoint
) -> TaskOutput[ValidationResult]:
    """Train `task.config` on each split of `task`, and score it on the validation rows."""
    config = task.config
    raw_scores: RawScores = {}
    fit_seconds = 0.0
    for split_index in task.split_indices:
        train, _ = datasets.get_split(config, split_index, task.row_limit)
        fit = Fit(datasets, config, train, checkpoint)
        fit.train_all_rounds()
        fit_seconds += fit.elapsed_seconds
        raw_scores |= _predict_held_out_scores(datasets, split_index, task.row_limit, fit)

    result = score_splits(datasets, datasets.create_scorer(config.params), task, raw_scores)
    result = replace(result, fit_seconds=fit_seconds, train_row_count=len(train.rows))
    return TaskOutput(result, timing=fit.get_timing())


def _predict_held_out_scores(
    datasets: Datasets, split_index: int, row_limit: int | None, fit: Fit
) -> RawScores:
    """Predict a split's validation rows and, for the unsampled first split, the test holdout."""
    source, row_indices = datasets.get_validation_rows(split_index, row_limit)
    raw_scores = {str(split_index): fit.predict_raw_scores(source.features[row_indices])}
    if split_index == 0 and datasets.metadata.test_holdout_row_count and not row_limit:
        raw_scores[TEST_HOLDOUT_KEY] = fit.predict_raw_scores(datasets.test_holdout.features)
    return raw_scores


def score_splits(
    datasets: Datasets, scorer: Scorer, task: CandidateTask, raw_scores: RawScores
) -> ValidationResult:
    """Score `raw_scores`, with the threshold and shifts of `task` or else with tuned ones."""
    row_limit = task.row_limit if isinstance(task, ValidationTask) else None
    threshold, shifts = None, []
    if not isinstance(task, EnsembleMergeTask):
        threshold, shifts = task.threshold, task.shifts
    split_scores = [raw_scores[str(split_index)] for split_index in task.split_indices]
    pooled_rows = datasets.concatenate_validation_rows(task.split_indices, row_limit)
    threshold = threshold or scorer.tune_threshold(np.concatenate(split_scores), pooled_rows)
    shifts = shifts or scorer.fit_quantile_shifts(np.concatenate(split_scores), pooled_rows)
    scores = [
        scorer.score_with_jackknife(
            raw + (shifts or 0),
            datasets.concatenate_validation_rows([split_index], row_limit),
            threshold,
        )
        for split_index, raw in zip(task.split_indices, split_scores, strict=True)
    ]
    test_score = None
    if TEST_HOLDOUT_KEY in raw_scores:
        test_score = scorer.score_with_jackknife(
            raw_scores[TEST_HOLDOUT_KEY] + (shifts or 0), datasets.test_holdout, threshold
        )
    return ValidationResult(
        scores=scores, test_score=test_score, threshold=threshold, shifts=shifts
    )


def run_refit(
    datasets: Datasets, task: RefitTask, checkpoint: Checkpoint
) -> TaskOutput[RefitResult]:
    """Train `task.config` on all rows or, if `task` is validated, on the first split."""
    config = task.config
    late_gain = 0.0
    fit: Fit
    if task.time_limit_seconds:
        fit = fit_with_time_limit(datasets, task, checkpoint)
        late_gain = fit.late_gain
    else:
        if task.split_indices:
            train, _ = datasets.get_split(config, 0, None)
        else:
            train = datasets.build_full_subset(config)
        fit = Fit(datasets, config, train, checkpoint)
        fit.train_all_rounds()
    text = _build_model_text(datasets, fit)
    metadata = _build_model_metadata(datasets, task, fit, text)
    validation = ValidationResult()
    if task.split_indices:
        raw_scores = _predict_held_out_scores(datasets, 0, None, fit)
        validation = score_splits(datasets, datasets.create_scorer(config.params), task, raw_scores)
    test_score = validation.test_score
    if test := datasets.arrays.test:
        test_score = score_test_table(datasets, config, fit.predict_raw_scores(test.features), task)
    result = RefitResult(
        scores=validation.scores,
        threshold=validation.threshold,
        shifts=validation.shifts,
        test_score=test_score,
        round_count=fit.round_count,
        late_gain=late_gain,
        leaf_count=count_leaves(text),
        fit_seconds=fit.elapsed_seconds,
        train_row_count=len(fit.train.rows),
    )
    blob = pack_model(text, fit.train.feature_set.entries if fit.train.feature_set else [])
    return TaskOutput(result, TaskArtifacts(model=metadata), fit.get_timing(), blob)


def _build_model_text(datasets: Datasets, fit: Fit) -> str:
    """Return one model in the user's units, with any start models and all quantiles included."""
    start_models = fit.train.feature_set.start_models if fit.train.feature_set else []
    texts = [
        merge_start_models(_serialize_booster(booster), start_models) for booster in fit.boosters
    ]
    has_offsets = fit.train.rows.offsets is not None
    text = stack_outputs([fit.train.scaling.restore_model(text, has_offsets) for text in texts])
    if datasets.functions.objective:
        return insert_objective(text, fit.config.params)
    return text


def _build_model_metadata(
    datasets: Datasets, task: RefitTask, fit: Fit, text: str
) -> ModelMetadata:
    config = task.config
    member = Member(
        trial=task.trial_number,
        params=config.params,
        schedule=config.schedule,
        learning_rates=fit.tracker.rates,
        extra_seeds=fit.tracker.extra_seeds or None,
        derived=config.derived,
        scaling=datasets.problem.get_scaling(config.params) if datasets.problem.units else None,
    )
    feature_set = fit.train.feature_set
    gains = np.sum([booster.feature_importance("gain") for booster in fit.boosters], axis=0)
    is_merged = len(fit.boosters) > 1 or (feature_set and feature_set.start_models)
    full_booster = lgb.Booster(model_str=text) if is_merged else fit.booster
    features = datasets.arrays.train.features[:LATENCY_ROW_COUNT]
    if feature_set:
        features = feature_set.build_matrix(features)
    return ModelMetadata(
        members=[member],
        tree_count=text.count("\nTree="),
        importance=attribute_to_sources(gains, feature_set.entries if feature_set else []).tolist(),
        microseconds_per_row=1e6 * measure_row_latency(full_booster, features),
    )


def predict_member_raw_scores(datasets: Datasets, member: Member, split_index: int) -> Array:
    """Train `member` on a split's training rows, and return its validation rows' raw scores."""
    rates = member.learning_rates
    config = Config(
        params=member.params,
        schedule=member.schedule,
        max_rounds=len(rates),
        learning_rates=rates,
        derived=member.derived,
    )
    train, valid = datasets.get_split(config, split_index, None)
    fit = Fit(datasets, config, train, lambda _: None)
    fit.train_all_rounds()
    return fit.predict_raw_scores(valid.features)


def score_test_table(
    datasets: Datasets, config: Config, raw_scores: Array, calibration: RefitTask | ValidationResult
) -> Score:
    assert datasets.arrays.test is not None
    scorer = datasets.create_scorer(config.params)
    raw_scores = raw_scores + (calibration.shifts or 0)
    return scorer.score_with_jackknife(raw_scores, datasets.arrays.test, calibration.threshold)


def _serialize_booster(booster: lgb.Booster) -> str:
    """Return the model text, through a temporary file if possible.

    `model_to_string` serializes a large model twice, and holds an extra copy in memory.
    """
    with (
        suppress(OSError, LightGBMError),
        NamedTemporaryFile(dir=get_cache_directory("blobs")) as file,
    ):
        booster.save_model(file.name)
        text = Path(file.name).read_text("utf-8")
        if "\nend of parameters\n" in text:  # LightGBM does not detect every short write
            return text
    return booster.model_to_string()  # the cache's disk is full
