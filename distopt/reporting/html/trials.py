"""Labels and selections of trials that several charts share. Pages call a rung a "stage"."""

from collections.abc import Callable

from distopt.reporting.formatting import format_count, format_number
from distopt.schemas import Problem, TrialRecord
from distopt.schemas.history import History


def get_stage_number(history: History, rung: int) -> int:
    """Return the 1-based position of `rung` among the rungs with trials; a search can skip some."""
    return sum(used_rung <= rung for used_rung in history.trials_by_rung)


def format_stage_name(history: History, rung: int) -> str:
    fidelity = history.trials_by_rung[rung][0].task.fidelity
    parts = [format_count(fidelity.split_count, "split")]
    if fidelity.row_limit:
        parts.append(f"{fidelity.row_limit:,} rows")
    if fidelity.round_multiplier != 1:
        parts.append(f"learning rate ÷ {fidelity.round_multiplier:g}")
    return f"Stage {get_stage_number(history, rung)}: {', '.join(parts)}"


def format_trial_label(trial: TrialRecord, problem: Problem) -> str:
    score = format_number(problem.to_score(trial.result.loss))
    splits = format_count(len(trial.result.fold_minima), "split")
    return f"trial {trial.task.trial_number}: {score} on {splits}"


def find_pareto_front(
    ranking: list[TrialRecord], get_cost: Callable[[TrialRecord], float]
) -> list[TrialRecord]:
    """Return the trials that cost less than every better trial, lowest cost first.

    `ranking` is sorted by loss, lowest first.
    """
    front: list[TrialRecord] = []
    for trial in ranking:
        if not front or get_cost(trial) < get_cost(front[-1]):
            front.append(trial)
    return front[::-1]
