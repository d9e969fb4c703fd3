"""Select the incumbent: the model that a job delivers if it stops now."""

from statistics import fmean

from msgspec.structs import replace

from distopt.scheduling.comparison import compare_on_common_splits
from distopt.scheduling.refit_configs import build_trial_model_task
from distopt.schemas import (
    BASELINE_ID,
    BASELINE_TRIAL_NUMBER,
    JobSpec,
    RefitTask,
    Score,
    TaskRecord,
    TrialRecord,
    ValidationResult,
)
from distopt.schemas.candidate import Candidate
from distopt.schemas.history import History

SIGNIFICANT_STANDARD_ERRORS = 2


def find_incumbent(history: History) -> Candidate | None:
    """Return the best candidate with a model; the baseline unless another validated better."""
    eligible = [c for c in history.candidates if c.model and _beats_reference(c, history)]
    delivered = [c for c in eligible if c.id.role == "delivered"]
    challengers = [c for c in eligible if c.id.role != "delivered"]
    best = _select_best(challengers, history, initial=delivered[-1] if delivered else None)
    return best if best.model else None


def find_best_plain_candidate(history: History, spec: JobSpec) -> Candidate | None:
    """Return the best candidate that one dict of parameters describes, preferring the incumbent."""
    incumbent = find_incumbent(history)
    if incumbent is None or _is_plain(incumbent):
        return incumbent
    validated = [c for c in history.candidates if _is_plain(c) and c.scores]
    trial = history.best_plain_trial
    if spec.problem.ensemble and trial and not trial.task.fidelity.row_limit:
        validated.append(_convert_trial_to_candidate(trial, spec))
    if not validated and (history.get_baseline().has_failed or incumbent.id.role == "delivered"):
        return None
    return _select_best(validated, history)


def build_fallback_model_task(history: History, spec: JobSpec) -> RefitTask:
    """Return the refit for a job that stopped with no model: its best trial or the baseline."""
    best_trial = history.best_plain_trial if spec.problem.ensemble else history.best_trial
    losses = best_trial and history.get_baseline_losses(best_trial.task.fidelity)
    if best_trial and losses and best_trial.result.loss < fmean(losses):
        return build_trial_model_task(best_trial, spec)
    return RefitTask(
        candidate_id=BASELINE_ID, trial_number=BASELINE_TRIAL_NUMBER, config=spec.baseline
    )


def _convert_trial_to_candidate(trial: TrialRecord, spec: JobSpec) -> Candidate:
    """Return a candidate without a model, whose validation scores are those of `trial`."""
    task = build_trial_model_task(trial, spec).to_validation(0)
    task = replace(task, split_count=trial.task.fidelity.split_count)
    scores = [Score(loss=loss, jackknife=[]) for loss in trial.result.fold_losses]
    return Candidate([TaskRecord(task=task, outcome=ValidationResult(scores=scores))])


def _select_best(
    candidates: list[Candidate], history: History, initial: Candidate | None = None
) -> Candidate:
    baseline = history.get_baseline()
    best = initial or baseline
    for candidate in candidates:
        comparison = compare_on_common_splits(candidate, baseline)
        # If the baseline failed on this table, a candidate does not have to beat it.
        beats_baseline = comparison.gain > 0 if comparison else baseline.has_failed
        if (
            candidate.scores
            and beats_baseline
            and (best is baseline or _should_replace(candidate, best))
        ):
            best = candidate
    return best


def _should_replace(new: Candidate, old: Candidate) -> bool:
    """Return True if `new` validated better than `old`, by a margin that depends on their kinds.

    A config at the search's learning rate has selection bias: its trial won on these splits. So a
    lower rate, an ensemble or a score on more splits is preferred unless it is significantly worse.
    """
    comparison = compare_on_common_splits(new, old)
    if comparison is None:
        return not old.scores
    preference = _compare_averaging(new, old) or len(new.scores) - len(old.scores)
    standard_error = comparison.standard_error or 0
    if preference > 0:
        return comparison.gain > -SIGNIFICANT_STANDARD_ERRORS * standard_error
    if preference < 0:
        return comparison.gain > standard_error
    return comparison.gain > 0


def _compare_averaging(new: Candidate, old: Candidate) -> int:
    """Return 1 if `new` averages over more trees by design, -1 if `old` does, and otherwise 0."""

    def averages_more_trees(a: Candidate, b: Candidate) -> bool:
        if not (a.has_refit_config and b.has_refit_config):
            return a.id.role == "ensemble"
        return (
            a.task.config.learning_rate < b.task.config.learning_rate
            and a.task.config.round_count > b.task.config.round_count
        )

    if averages_more_trees(new, old):
        return 1
    return -1 if averages_more_trees(old, new) else 0


def _beats_reference(candidate: Candidate, history: History) -> bool:
    """Return True if `candidate` has no reference, or beats it by more than a standard error.

    A learning-rate schedule is harder to deploy than a constant rate, so it needs that margin.
    """
    if candidate.reference_id is None:
        return True
    comparison = compare_on_common_splits(candidate, history.get_candidate(candidate.reference_id))
    return comparison is not None and comparison.gain > (comparison.standard_error or 0)


def _is_plain(candidate: Candidate) -> bool:
    return candidate.has_refit_config and candidate.task.config.is_plain
