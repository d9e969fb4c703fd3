"""The table of a job's trials, best first. A row expands to show the trial's full config."""

import math

from distopt.reporting.formatting import format_latency, format_number
from distopt.reporting.html.content import Cell, Column, Row, TableCard, build_numeric_columns
from distopt.reporting.html.trials import get_stage_number
from distopt.reporting.model_summary import to_plain_params
from distopt.reporting.sentences import TRIALS_CAPTION
from distopt.schemas import Params, Problem, TrialRecord, TrialResult
from distopt.schemas.history import SCORED_STATES, History

TABLE_CAPTION = (
    f"{TRIALS_CAPTION} Click a trial's number for all its settings. Its size and time are as it "
    "ran in the search; the final model may have more trees, at a lower learning rate."
)
STATE_CELLS = {
    "done": Cell("done"),
    "pruned": Cell("pruned", style="muted"),
    "failed": Cell("failed", style="error"),
    "running": Cell("running", style="active"),
    "queued": Cell("queued", style="muted"),
}
COST_COLUMN_NAMES = ("Splits", "Trees", "Leaves", "Time for a row", "Seconds to train")
COLUMNS = [
    Column("Trial", is_numeric=True),
    Column("State"),
    *build_numeric_columns("Score", "Stage", *COST_COLUMN_NAMES),
    *(Column(name, is_hidden=True) for name in ("Derived features", "Worker", "Error")),
]


def build_trial_table(history: History, problem: Problem) -> TableCard:
    """Return a table with `COLUMNS`, and a column for each parameter that varies."""
    trials = sorted(history.trials.values(), key=lambda trial: _get_sort_key(trial, history))
    rows = [_build_row(trial, rank, history, problem) for rank, trial in enumerate(trials)]
    params_by_group = {
        "LightGBM parameters": [_get_lightgbm_params(trial) for trial in trials],
        "Learning-rate schedule": [trial.task.effective_config.schedule for trial in trials],
    }
    columns = COLUMNS.copy()
    shared_values = {}
    for group, trial_params in params_by_group.items():
        shared_values[group], varying_names = _split_shared_params(trial_params)
        columns += [Column(name, is_numeric=True, group=group) for name in varying_names]
        for row, params in zip(rows, trial_params, strict=True):
            row.extend(params.get(name) for name in varying_names)
    return TableCard(
        title="All trials",
        caption=TABLE_CAPTION if rows else "None has started yet.",
        columns=columns,
        rows=rows,
        shared_values=shared_values,
        page_size=15,
        is_wide=True,
    )


def _get_sort_key(trial: TrialRecord, history: History) -> tuple[float, ...]:
    """Sort the best trial's rung first, then lower rungs, higher rungs and unscored trials."""
    if trial.state not in SCORED_STATES:
        return (math.inf,)
    rung = trial.task.rung
    is_above_best_rung = history.best_trial is not None and rung > history.best_trial.task.rung
    split_count = len(trial.result.fold_minima)
    return is_above_best_rung, -rung, trial.state != "done", -split_count, trial.result.loss


def _build_row(trial: TrialRecord, rank: int, history: History, problem: Problem) -> Row:
    state = history.get_reported_state(trial)
    score_cell = None
    cost_cells: Row = [None] * len(COST_COLUMN_NAMES)
    if trial.state in SCORED_STATES:
        score = format_number(problem.to_score(trial.result.loss))
        # Parentheses mark a score that is not comparable with the best trial's.
        score_cell = Cell(score, rank) if state == "done" else Cell(f"({score})", rank, "muted")
        cost_cells = _build_cost_cells(trial.result, problem)
    return [
        trial.task.trial_number,
        Cell("best", style="success") if trial is history.best_trial else STATE_CELLS[state],
        score_cell,
        get_stage_number(history, trial.task.rung),
        *cost_cells,
        ", ".join(trial.task.config.derived).replace("_", " ") or None,
        trial.worker,
        trial.error,
    ]


def _build_cost_cells(result: TrialResult, problem: Problem) -> Row:
    """Return a cell for each of `COST_COLUMN_NAMES`."""
    tree_count = result.round_count * problem.trees_per_round
    row_seconds = result.microseconds_per_row / 1e6
    return [
        len(result.fold_minima),
        Cell(f"{tree_count:,}", tree_count),
        Cell(f"{result.leaf_count:,}", result.leaf_count) if result.leaf_count else None,
        Cell(format_latency(row_seconds), round(row_seconds, 8)) if row_seconds else None,
        Cell(f"{result.duration_seconds:,.2f}", round(result.duration_seconds, 4)),
    ]


def _get_lightgbm_params(trial: TrialRecord) -> Params:
    params = trial.task.effective_config.params
    if trial.state in SCORED_STATES:
        return to_plain_params(params, trial.result.round_count)
    return to_plain_params(params, 0) | {"num_iterations": None}


def _split_shared_params(trial_params: list[Params]) -> tuple[Params, list[str]]:
    """Return the parameters that are equal in all trials, and the sorted names of the others."""
    if not trial_params:
        return {}, []
    shared_params = {
        name: value
        for name, value in trial_params[0].items()
        if all(params.get(name) == value for params in trial_params)
    }
    names = {name for params in trial_params for name in params}
    return shared_params, sorted(names - shared_params.keys())
