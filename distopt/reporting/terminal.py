"""Render reports and lists as plain text, for a terminal or a log."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from distopt.reporting.details_section import build_detail_sections
from distopt.reporting.formatting import (
    escape_control_characters,
    format_duration,
    format_number,
    format_parameter_value,
    format_timestamp,
)
from distopt.reporting.overview_section import Overview, build_overview
from distopt.reporting.sentences import (
    TRIALS_CAPTION,
    Line,
    describe_metric,
    format_job_command,
    format_metric_name,
)
from distopt.schemas.report import JobReport, JobStatus, TrialRow

MAX_WIDTH = 100  # characters; longer lines are hard to read
MIN_WIDTH = 20  # of the text after a label, however narrow the terminal
MAX_CODE_LINE_COUNT = 200  # a longer script would push the report off the screen
SHOWN_PARAMETERS = (
    "learning_rate",
    "num_leaves",
    "min_data_in_leaf",
    "feature_fraction",
    "extra_trees",
)


def format_report(report: JobReport) -> str:
    """Return the full report, including the notes and the training script."""
    overview = build_overview(report)
    return _join_paragraphs(
        *_format_overview(overview, report),
        *_format_details(report),
        format_labelled_lines([("Note", note) for note in report.notes]),
        _format_code(report) if overview.parameters else "",
    )


def format_run_summary(report: JobReport, output_directory: Path | None) -> str:
    """Return the report that ends a search. It omits the script, which would fill the screen."""
    overview = build_overview(report, output_directory)
    if overview.parameters:
        report_commands = [
            ("Get the Python that trains it", format_job_command(report, "report", "--code")),
            ("See charts", format_job_command(report, "report", "--html report.html")),
        ]
        overview = replace(overview, commands=overview.commands + report_commands)
    return _join_paragraphs(*_format_overview(overview, report), *_format_details(report))


def _format_code(report: JobReport) -> str:
    if report.code.count("\n") > MAX_CODE_LINE_COUNT:
        text = f"Get the Python that trains it: {format_job_command(report, 'report', '--code')}"
    else:
        text = f"The Python that trains it:\n\n{report.code}"
    return escape_control_characters(text)


def _format_overview(overview: Overview, report: JobReport) -> list[str]:
    # A cancelled job's only notice is how to resume it, which is among the commands.
    notices = [] if report.state == "cancelled" else report.notices
    return [
        escape_control_characters(f"{overview.title}\n{overview.subtitle}"),
        escape_control_characters("\n".join(notices)),
        format_labelled_lines(overview.lines),
        wrap_paragraph(overview.about_parameters),
        escape_control_characters(overview.parameters),
        _format_section("Next", overview.commands) if overview.commands else "",
    ]


def _format_details(report: JobReport) -> list[str]:
    return [_format_section(title, lines) for title, lines in build_detail_sections(report)]


def _format_section(title: str, lines: list[Line]) -> str:
    indented_lines = [(f"  {label}", text) for label, text in lines]
    return f"{title}\n{format_labelled_lines(indented_lines)}"


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def wrap_paragraph(text: str, label: str = "") -> str:
    """Wrap `text` with a hanging indent after `label`. A command stays on one line for copying."""
    if text.startswith("distopt "):
        return label + escape_control_characters(text)
    width = min(MAX_WIDTH, shutil.get_terminal_size((MAX_WIDTH, 24)).columns)
    return textwrap.fill(
        escape_control_characters(text),
        max(width, len(label) + MIN_WIDTH),
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def format_labelled_lines(lines: Sequence[Line]) -> str:
    indent = max((len(escape_control_characters(label)) for label, _ in lines), default=0) + 2
    return "\n".join(
        wrap_paragraph(text, escape_control_characters(label).ljust(indent))
        for label, text in lines
    )


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Align the columns. This avoids rich, which takes seconds for ten thousand rows."""
    cells = [[_to_single_line(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def _to_single_line(value: object) -> str:
    return "" if value is None else escape_control_characters(value).replace("\n", " ")


def format_records(rows: Sequence[Mapping[str, object]]) -> str:
    """Format `rows`, which have the same keys, as a table without the columns of only None."""
    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    return format_table(
        names, ([_format_numeric_cell(row[name]) for name in names] for row in rows)
    )


def _format_numeric_cell(value: object) -> object:
    if isinstance(value, float):
        return format_number(value)
    return f"{value:,}" if isinstance(value, int) else value


def format_job_list(statuses: list[JobStatus]) -> str:
    if not statuses:
        return "There are no jobs yet. Start one with distopt run."
    records = [
        {
            "job": status.job_name,
            "state": status.state,
            "target": status.target,
            "metric": format_metric_name(status.metric),
            "better is": "higher" if status.higher_is_better else "lower",
            "validation score": status.validation_scores.model,
            "default LightGBM": status.validation_scores.baseline,
            "trials": status.trial_counts.finished_count,
            "time": format_duration(status.time.elapsed_seconds),
            "submitted": format_timestamp(status.created),
        }
        for status in statuses
    ]
    return format_records(records)


def format_trial_list(rows: list[TrialRow], status: JobStatus) -> str:
    """Format a line for each trial, with those `SHOWN_PARAMETERS` that vary between trials."""
    if not rows:
        return "The job has no trials yet."
    parameter_names = [
        name for name in SHOWN_PARAMETERS if len({str(row.params.get(name)) for row in rows}) > 1
    ]
    table = format_records([_build_trial_cells(row, parameter_names) for row in rows])
    caption = f"Metric: {describe_metric(status.metric, status.higher_is_better)}"
    if status.best_trial:
        caption += f" The best is trial {status.best_trial.trial_number}."
    if status.trial_counts.pruned:
        caption += f" {TRIALS_CAPTION}"
    return _join_paragraphs(table, wrap_paragraph(caption))


def _build_trial_cells(row: TrialRow, parameter_names: list[str]) -> dict[str, object]:
    if row.partial_score is None:
        score = format_number(row.score)
    else:
        score = f"({format_number(row.partial_score)})"
    return {
        "trial": str(row.trial_number),
        "state": row.state,
        "score": score,
        "splits": row.fidelity.split_count,
        "rounds": row.round_count,
        "schedule": row.schedule["kind"],
        **{name: format_parameter_value(row.params.get(name)) for name in parameter_names},
        "seconds": None if row.duration_seconds is None else f"{row.duration_seconds:.2f}",
        "error": row.error,
    }
