"""Summarize a job's history for progress lines and job listings."""

from collections import Counter
from statistics import fmean

from distopt.scheduling.comparison import compare_on_common_splits
from distopt.scheduling.incumbent import find_incumbent
from distopt.schemas import TrialStatistics
from distopt.schemas.history import History


def compute_trial_statistics(history: History) -> TrialStatistics:
    best_trial = history.best_trial
    baseline = history.get_baseline()
    incumbent = find_incumbent(history)
    losses = [score.loss for score in baseline.scores.values()]
    if best_trial:
        losses = history.get_baseline_losses(best_trial.task.fidelity) or []
    comparison = compare_on_common_splits(incumbent, baseline) if incumbent else None
    return TrialStatistics(
        counts_by_state=dict(Counter(map(history.get_reported_state, history.trials.values()))),
        best_trial_number=best_trial.task.trial_number if best_trial else None,
        best_loss=best_trial.result.loss if best_trial else None,
        baseline_loss=fmean(losses) if losses else None,
        model_losses=(comparison.loss, comparison.other_loss) if comparison else None,
        is_finalizing=any(record.task.is_urgent for record in history.unfinished_records),
    )
