"""Plan a model with a tenth of the incumbent's leaves, to report the accuracy cost of size."""

import math

from msgspec.structs import replace

from distopt.scheduling.incumbent import find_incumbent
from distopt.scheduling.refit_configs import (
    MIN_FINAL_RATE,
    build_refit_config,
    extrapolate_round_count,
)
from distopt.scheduling.refit_tasks import plan_missing_tasks
from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    CandidateId,
    JobSpec,
    RefitTask,
    Task,
    ValidationTask,
    make_refit_task,
)
from distopt.schemas.history import History

SMALL_MODEL_LEAF_FRACTION = 0.1
MIN_TREE_LEAF_COUNT = 4  # more trees do not compensate for smaller ones


def build_small_model_task(history: History, spec: JobSpec) -> RefitTask | None:
    """Return a refit of the best trial at a higher rate and, if necessary, with smaller trees."""
    incumbent = find_incumbent(history)
    trial = history.best_plain_trial or history.best_trial
    if trial is None or incumbent is None or incumbent.model is None:
        return None
    if not (trial.result.leaf_count and incumbent.model.result.leaf_count):
        return None
    candidate_id = CandidateId("small", incumbent.id.key)
    for record in history.get_candidate(candidate_id).records:
        if isinstance(record.task, ValidationTask):
            return make_refit_task(record.task)

    max_leaf_count = SMALL_MODEL_LEAF_FRACTION * incumbent.model.result.leaf_count
    leaves_per_round = trial.result.leaf_count / trial.result.round_count
    leaves_per_tree = leaves_per_round / spec.problem.trees_per_round
    full_leaf_count = leaves_per_round * extrapolate_round_count(trial, spec)
    size_ratio = max_leaf_count / (full_leaf_count / trial.task.fidelity.round_multiplier)
    config = trial.task.config
    can_shrink = leaves_per_tree > MIN_TREE_LEAF_COUNT and "num_leaves" not in spec.problem.params
    if size_ratio < 1 and can_shrink:
        num_leaves = max(MIN_TREE_LEAF_COUNT, round(leaves_per_tree * math.sqrt(size_ratio)))
        config = replace(config, params=config.params | {"num_leaves": num_leaves})
        leaves_per_round *= num_leaves / leaves_per_tree
    trial = replace(trial, task=replace(trial.task, config=config))
    max_round_count = max(1, max_leaf_count // leaves_per_round)
    return RefitTask(
        trial_number=trial.task.trial_number,
        config=build_refit_config(trial, spec, MIN_FINAL_RATE, max_round_count),
        candidate_id=candidate_id,
        threshold=trial.result.threshold,
        shifts=trial.result.shifts,
    )


def plan_small_model_tasks(history: History, spec: JobSpec, state: SchedulerState) -> list[Task]:
    """Return the small model's missing validations, on the incumbent's splits."""
    incumbent = find_incumbent(history)
    refit = build_small_model_task(history, spec)
    if refit is None or incumbent is None:
        return []
    if incumbent.task.trial_number == BASELINE_TRIAL_NUMBER or incumbent.is_time_limited:
        return []
    candidate = history.get_candidate(refit.candidate_id)
    split_count = min(len(incumbent.scores), spec.dataset.split_count)
    return plan_missing_tasks(candidate, refit, state, split_count, with_model=False)
