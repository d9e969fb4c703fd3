"""Render the results of `distopt schedules` as a table or a chart."""

import io
from pathlib import Path

from distopt.errors import InputError
from distopt.reporting import terminal
from distopt.reporting.sentences import format_metric_name
from distopt.schemas import Params
from distopt.schemas.report import ScheduleComparisonRow
from distopt.system.files import replace_atomically

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".html")
VERDICT_LABELS = {
    None: "(the best constant rate)",
    "better": "better",
    "worse": "worse",
    "within noise": "no clear difference",
    "unknown": "too few rows to tell",
}


def format_schedule_comparison(rows: list[ScheduleComparisonRow], metric: str) -> str:
    records = [
        {
            "schedule": row.name,
            format_metric_name(metric): row.score,
            "best round": row.best_round,
            "seconds": f"{row.fit_seconds:.2f}",
            "beside the best constant rate": VERDICT_LABELS[row.against_best_constant],
            "settings": _format_settings(row.schedule),
        }
        for row in rows
    ]
    verdicts = {row.against_best_constant for row in rows if row.against_best_constant}
    better_names = ", ".join(row.name for row in rows if row.against_best_constant == "better")
    if verdicts == {"unknown"}:
        conclusion = "There are too few rows to tell any difference from chance."
    elif better_names:
        conclusion = f"Better than every constant rate, by more than chance: {better_names}."
    else:
        conclusion = "No schedule beats the best constant rate by more than chance."
    return f"{terminal.format_records(records)}\n\n{terminal.wrap_paragraph(conclusion)}"


def _format_settings(schedule: Params) -> str | None:
    """Return the settings that were scaled to the table, or None if `schedule` has none."""
    settings = [
        f"{name}={value}" for name, value in schedule.items() if name not in ("kind", "function")
    ]
    return ", ".join(settings) or None


def check_plot_file(path: Path) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES or not path.absolute().parent.is_dir():
        raise InputError(
            f"Cannot write a chart to {path}. Give --plot a file in a directory that exists, with "
            f"a name that ends in one of {', '.join(PLOT_SUFFIXES)}."
        )


def plot_schedules(rows: list[ScheduleComparisonRow], metric: str, path: Path) -> None:
    """Plot score and rate by round with matplotlib, since plotly needs a browser for images."""
    from matplotlib.figure import Figure

    figure = Figure((9, 7), layout="constrained")
    score_axes, rate_axes = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    for row in rows:
        style = "--" if row.schedule["kind"] == "constant" else "-"
        (line,) = score_axes.plot(row.round_numbers, row.scores, style, label=row.name)
        score_axes.plot(row.best_round, row.score, "o", color=line.get_color())
        rate_axes.plot(row.round_numbers, row.rates, style, color=line.get_color())
    score_axes.set(ylabel=format_metric_name(metric), xscale="log", ylim=_compute_score_range(rows))
    rate_axes.set(xlabel="round", ylabel="learning rate", yscale="log")
    score_axes.legend(ncols=2)
    with replace_atomically(path) as temporary_path:
        if path.suffix.lower() == ".html":
            buffer = io.StringIO()
            figure.savefig(buffer, format="svg")
            svg = buffer.getvalue()
            temporary_path.write_text(f"<!doctype html>{svg[svg.index('<svg') :]}", "utf-8")
        else:
            figure.savefig(temporary_path)


def _compute_score_range(rows: list[ScheduleComparisonRow]) -> tuple[float, float]:
    """Return axis limits that ignore each curve's first third, which would flatten the rest."""
    scores = []
    for row in rows:
        scores += [row.score, *row.scores[len(row.scores) // 3 :]]
    margin = (max(scores) - min(scores)) / 10 or 1
    return min(scores) - margin, max(scores) + margin
