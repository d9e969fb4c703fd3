"""Select ensemble weights from out-of-fold raw scores, and merge the members into one model."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import lightgbm as lgb
import numpy as np
from msgspec.structs import replace

from distopt.data.arrays import Array, Rows
from distopt.runtime.documents import GeneratorEntry
from distopt.runtime.generators.base import FeatureGenerator, append_generated_features
from distopt.runtime.model_text import count_leaves, merge_models
from distopt.schemas import (
    MAX_MEMBER_COUNT,
    EnsembleMergeResult,
    EnsembleMergeTask,
    EnsembleSelectionResult,
    EnsembleSelectionTask,
    ModelCost,
    ModelMetadata,
    TaskArtifacts,
)
from distopt.training.blobs import (
    TEST_HOLDOUT_KEY,
    RawScores,
    pack_model,
    pack_scores,
    unpack_model,
)
from distopt.training.datasets import Datasets
from distopt.training.fit import TaskOutput
from distopt.training.latency import LATENCY_ROW_COUNT, measure_row_latency
from distopt.training.metrics import Scorer
from distopt.training.refit import score_splits, score_test_table

SELECTION_STEP_COUNT = 10  # weights are multiples of 0.1, which limits overfitting
MAX_SELECTION_ROW_COUNT = 30_000  # more rows would not change the weights


@dataclass(frozen=True)
class MemberModel:
    metadata: ModelMetadata
    blob_path: Path


def run_ensemble_selection(
    datasets: Datasets, task: EnsembleSelectionTask, trial_scores: list[RawScores]
) -> TaskOutput[EnsembleSelectionResult]:
    """Return a weight for each of `trial_scores`, with the ensemble's raw scores as the blob.

    Later trials are pruned against those scores.
    """
    pooled_scores, rows = _concatenate_splits(datasets, task, trial_scores)
    weights = select_ensemble_weights(
        datasets.create_scorer(task.config.params), pooled_scores, task.size_fractions, rows
    )
    weight_list = [weights.get(index, 0.0) for index in range(len(trial_scores))]
    ensemble_scores = {
        name: _compute_weighted_sum([scores[name] for scores in trial_scores], weights)
        for name in map(str, task.split_indices)
    }
    return TaskOutput(
        EnsembleSelectionResult(weights=weight_list), blob=pack_scores(ensemble_scores)
    )


def run_ensemble_merge(
    datasets: Datasets,
    task: EnsembleMergeTask,
    trial_scores: list[RawScores],
    models: list[MemberModel],
) -> TaskOutput[EnsembleMergeResult]:
    """Select weights for `models`, merge those that get one into a single model, and score it.

    `trial_scores` has the out-of-fold scores of each of `models`. The first is the best single one.
    """
    problem = datasets.problem
    scorer = datasets.create_scorer(task.config.params)
    pooled_scores, rows = _concatenate_splits(datasets, task, trial_scores)
    weights = select_ensemble_weights(scorer, pooled_scores, task.size_fractions, rows)

    cross_fitted = _cross_fit_scores(scorer, pooled_scores, task.size_fractions, rows, weights)
    split_keys = list(map(str, task.split_indices))
    split_ends = np.cumsum([len(trial_scores[0][key]) for key in split_keys])
    ensemble_scores = dict(zip(split_keys, np.split(cross_fitted, split_ends[:-1]), strict=True))
    if datasets.metadata.test_holdout_row_count:
        holdout_scores = [scores[TEST_HOLDOUT_KEY] for scores in trial_scores]
        ensemble_scores[TEST_HOLDOUT_KEY] = _compute_weighted_sum(holdout_scores, weights)
    validation = score_splits(datasets, scorer, task, ensemble_scores)

    model_text, generator_entries = _merge_members(models, weights)
    booster = lgb.Booster(model_str=model_text)
    generators = [FeatureGenerator.load(entry) for entry in generator_entries]
    test_score = validation.test_score
    if test_rows := datasets.arrays.test:
        test_features = append_generated_features(test_rows.features, generators)
        raw_scores = np.asarray(booster.predict(test_features, raw_score=True))
        test_score = score_test_table(datasets, task.config, raw_scores, validation)

    scale = scorer.fit_scale(pooled_scores[0], rows)
    single_scores = {key: scale * trial_scores[0][key] for key in split_keys}
    single_loss = score_splits(datasets, scorer, task, single_scores).loss
    latency_features = append_generated_features(
        datasets.arrays.train.features[:LATENCY_ROW_COUNT], generators
    )
    ensemble_cost = ModelCost(
        score=problem.to_score(validation.loss),
        trees=booster.num_trees(),
        microseconds_per_row=1e6 * measure_row_latency(booster, latency_features),
    )
    metadata = _build_ensemble_metadata(
        [model.metadata for model in models], weights, ensemble_cost, problem.to_score(single_loss)
    )
    result = EnsembleMergeResult(
        scores=validation.scores,
        test_score=test_score,
        threshold=validation.threshold,
        shifts=validation.shifts,
        leaf_count=count_leaves(model_text),
    )
    return TaskOutput(
        result, TaskArtifacts(model=metadata), blob=pack_model(model_text, generator_entries)
    )


def _cross_fit_scores(
    scorer: Scorer,
    pooled_scores: list[Array],
    size_fractions: list[float],
    rows: Rows,
    default_weights: dict[int, float],
) -> Array:
    """Score each half of `rows` with weights selected on the other half, to remove selection bias.

    If all the rows fall in one half, use `default_weights`.
    """
    blocks = np.arange(len(rows)) if rows.blocks is None else rows.blocks
    halves = blocks % 2
    ensemble_scores = _compute_weighted_sum(pooled_scores, default_weights)
    if not np.ptp(halves):
        return ensemble_scores
    for half in (0, 1):
        is_scored = halves == half
        selection_indices = np.flatnonzero(~is_scored)
        selection_rows = rows.take(selection_indices, with_features=False)
        selection_scores = [scores[selection_indices] for scores in pooled_scores]
        weights = select_ensemble_weights(scorer, selection_scores, size_fractions, selection_rows)
        ensemble_scores[is_scored] = _compute_weighted_sum(pooled_scores, weights)[is_scored]
    return ensemble_scores


def _merge_members(
    models: list[MemberModel], weights: dict[int, float]
) -> tuple[str, list[GeneratorEntry]]:
    """Return the text of the weighted sum of `models`, and their distinct feature generators."""
    members = [unpack_model(models[index].blob_path.read_bytes()) for index in weights]
    model_text = merge_models([text for text, _ in members], list(weights.values()))
    entry_by_name = {entry["names"][0]: entry for _, entries in members for entry in entries}
    return model_text, list(entry_by_name.values())


def select_ensemble_weights(
    scorer: Scorer, pooled_scores: list[Array], size_fractions: list[float], rows: Rows
) -> dict[int, float]:
    """Return weights by index in `pooled_scores`, by greedy selection with replacement.

    The algorithm is from Caruana et al., "Ensemble selection from libraries of models" (2004).
    `size_fractions` has each model's size as a fraction of the size limit of the ensemble.
    """
    if len(rows) > MAX_SELECTION_ROW_COUNT and rows.queries is None:
        sample_indices = np.linspace(0, len(rows) - 1, MAX_SELECTION_ROW_COUNT).astype(int)
        pooled_scores = [raw_scores[sample_indices] for raw_scores in pooled_scores]
        rows = rows.take(sample_indices, with_features=False)

    def is_allowed(member_indices: set[int]) -> bool:
        is_within_limits = (
            sum(size_fractions[index] for index in member_indices) <= 1
            and len(member_indices) <= MAX_MEMBER_COUNT
        )
        return is_within_limits or len(member_indices) == 1

    scales = [scorer.fit_scale(raw_scores, rows) for raw_scores in pooled_scores]
    selected_indices: list[int] = []
    total = np.zeros(pooled_scores[0].shape)
    for step_count in range(1, SELECTION_STEP_COUNT + 1):
        candidate_sums = {
            index: total + scales[index] * raw_scores
            for index, raw_scores in enumerate(pooled_scores)
            if is_allowed({*selected_indices, index})
        }
        selected_indices.append(
            min(
                candidate_sums,
                key=lambda index: scorer.compute_loss(candidate_sums[index] / step_count, rows),
            )
        )
        total = candidate_sums[selected_indices[-1]]
    # An average is less overconfident than its members, so it gets its own scale.
    scale = scorer.fit_scale(total / SELECTION_STEP_COUNT, rows)
    selection_counts = Counter(selected_indices).most_common()
    return {
        index: float(f"{scale * scales[index] * selection_count / SELECTION_STEP_COUNT:.4g}")
        for index, selection_count in selection_counts
    }


def _concatenate_splits(
    datasets: Datasets,
    task: EnsembleSelectionTask | EnsembleMergeTask,
    trial_scores: list[RawScores],
) -> tuple[list[Array], Rows]:
    """Return each trial's scores concatenated over the splits of `task`, and the matching rows."""
    pooled_scores = [
        np.concatenate([scores[str(split)] for split in task.split_indices])
        for scores in trial_scores
    ]
    return pooled_scores, datasets.concatenate_validation_rows(task.split_indices, None)


def _compute_weighted_sum(values: list[Array], weights: dict[int, float]) -> Array:
    return np.asarray(sum(weight * values[index] for index, weight in weights.items()))


def _build_ensemble_metadata(
    models: list[ModelMetadata],
    weights: dict[int, float],
    ensemble_cost: ModelCost,
    single_model_score: float,
) -> ModelMetadata:
    best_model = models[0]
    return ModelMetadata(
        members=[
            replace(models[index].members[0], weight=weight) for index, weight in weights.items()
        ],
        tree_count=ensemble_cost.trees,
        importance=_compute_weighted_sum(
            [np.array(model.importance) for model in models], weights
        ).tolist(),
        microseconds_per_row=ensemble_cost.microseconds_per_row,
        ensemble=ensemble_cost,
        single=ModelCost(
            score=single_model_score,
            trees=best_model.tree_count,
            microseconds_per_row=best_model.microseconds_per_row,
        ),
    )
