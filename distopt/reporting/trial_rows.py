"""A job's trials, as rows and as CSV."""

import csv
from collections import defaultdict
from typing import TextIO

import msgspec

from distopt.reporting.formatting import escape_control_characters
from distopt.runtime.formulas import escape_formula
from distopt.schemas import TrialRecord
from distopt.schemas.history import History
from distopt.schemas.report import FidelitySummary, TrialRow
from distopt.storage.view import JobView


def build_trial_rows(view: JobView) -> list[TrialRow]:
    """Return a row for each trial. Its duration is the sum over all rungs."""
    history = History(view.records)
    to_score = view.spec.problem.to_score
    is_stalled = view.state == "stalled"
    seconds_by_trial: dict[int, float] = defaultdict(float)
    for records in history.trials_by_rung.values():
        for record in records:
            seconds_by_trial[record.task.trial_number] += record.duration_seconds
    rows = []
    for number, record in history.trials.items():
        state = history.get_reported_state(record)
        config = record.task.effective_config
        result = record.optional_result
        row = TrialRow(
            trial_number=number,
            state="queued" if is_stalled and state == "running" else state,
            score=to_score(record.result.loss) if state == "done" else None,
            params=config.params,
            schedule=config.schedule,
            derived=config.derived,
            worker=record.worker,
            attempt_count=record.attempt_count,
            duration_seconds=round(seconds_by_trial[number], 3) if record.outcome else None,
            error=record.error,
            partial_score=to_score(record.result.loss) if state == "pruned" else None,
            round_count=result.round_count if result and result.round_count else None,
            fidelity=summarize_fidelity(record),
        )
        rows.append(row)
    return rows


def summarize_fidelity(record: TrialRecord) -> FidelitySummary:
    """Count the splits that a finished trial evaluated, or that an unfinished one plans to."""
    task = record.task
    if record.outcome is None:
        split_count = task.fidelity.split_count
    elif result := record.optional_result:
        split_count = len(result.fold_minima)
    else:
        split_count = 0
    return FidelitySummary(
        rung=task.rung, split_count=split_count, row_limit=task.fidelity.row_limit
    )


def flatten_trial_row(row: TrialRow) -> dict[str, object]:
    """Return the cells of `row` by column name, with a column for each parameter."""
    cells: dict[str, object] = {
        key: value for key, value in msgspec.to_builtins(row).items() if not isinstance(value, dict)
    }
    cells["derived"] = " ".join(row.derived)
    cells |= msgspec.to_builtins(row.fidelity)
    cells["schedule"] = row.schedule["kind"]
    for name, value in row.params.items():
        cells[name] = str(value) if isinstance(value, list) else value
    for name, value in row.schedule.items():
        if name != "kind":
            cells[f"schedule_{name}"] = value
    return cells


def write_trials_csv(rows: list[TrialRow], file: TextIO) -> None:
    flat_rows = [flatten_trial_row(row) for row in rows]
    column_names = list(dict.fromkeys(name for row in flat_rows for name in row)) or ["trial"]
    writer = csv.DictWriter(file, column_names)
    writer.writerow({name: _to_csv_cell(name) for name in column_names})
    for row in flat_rows:
        writer.writerow({name: _to_csv_cell(value) for name, value in row.items()})


def _to_csv_cell(value: object) -> object:
    return escape_formula(escape_control_characters(value)) if isinstance(value, str) else value
