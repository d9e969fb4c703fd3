"""Show a job's progress: live on a terminal or in a notebook, and as plain lines in a log."""

import html
import math
import sys
import time
from contextlib import suppress
from typing import Any

from distopt.reporting.formatting import (
    escape_control_characters,
    format_count,
    format_duration,
    format_number,
)
from distopt.reporting.sentences import format_metric_name
from distopt.schemas.report import JobStatus

MIN_LOG_INTERVAL_SECONDS = 5.0
LOG_INTERVAL_FRACTION = 0.1  # of the elapsed time, so that a long job logs less often


def print_to_stderr(text: str) -> None:
    with suppress(OSError):  # a closed stream must not end the search
        print(text, file=sys.stderr, flush=True)


class ProgressDisplay:
    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._logged_at = -math.inf
        self._printed_notices: list[str] = []
        self._bar: _NotebookBar | _TerminalBar | None = None
        if "ipykernel" in sys.modules:
            self._bar = _NotebookBar()
        elif sys.stderr.isatty():
            self._bar = _TerminalBar()

    def show_status(self, status: JobStatus, notices: list[str]) -> None:
        """Show `status`, and print those `notices` that the previous call did not have."""
        for notice in notices:
            if notice not in self._printed_notices:
                print_to_stderr(escape_control_characters(notice))
        self._printed_notices = notices
        if self._bar:
            self._bar.show_progress(
                compute_completed_fraction(status), format_progress_line(status)
            )
            return
        now = time.monotonic()
        interval = max(MIN_LOG_INTERVAL_SECONDS, LOG_INTERVAL_FRACTION * (now - self._started_at))
        if now - self._logged_at >= interval:
            self._logged_at = now
            print_to_stderr(format_progress_line(status))

    def close(self) -> None:
        if self._bar:
            self._bar.close()


class _TerminalBar:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._progress = Progress(
            BarColumn(10),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._task_id = self._progress.add_task("starting", total=1)

    def show_progress(self, fraction: float, line: str) -> None:
        self._progress.update(self._task_id, completed=fraction, description=line)
        self._progress.start()
        self._progress.refresh()

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()


class _NotebookBar:
    """Uses an IPython display handle, because rich needs ipywidgets to redraw in a notebook."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show_progress(self, fraction: float, line: str) -> None:
        content = {
            "text/html": f'<progress value="{fraction:.3f}"></progress> {html.escape(line)}',
            "text/plain": line,
        }
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            display = sys.modules["IPython.display"].display
            self._handle = display(content, raw=True, display_id=True)

    def close(self) -> None:
        if self._handle:
            self._handle.update({"text/plain": ""}, raw=True)


def compute_completed_fraction(status: JobStatus) -> float:
    """Return the used fraction of the time budget or of the trial budget, whichever is larger."""
    fraction = 0.0
    if status.time.budget_seconds:
        fraction = status.time.elapsed_seconds / status.time.budget_seconds
    if status.trial_budget:
        fraction = max(fraction, status.trial_counts.finished_count / status.trial_budget)
    return min(1.0, fraction)


def estimate_remaining_seconds(status: JobStatus) -> float | None:
    """Use the time budget or, without one, extrapolate from the finished trials."""
    elapsed_seconds = status.time.elapsed_seconds
    if status.time.budget_seconds:
        total_seconds = status.time.budget_seconds
    elif fraction := compute_completed_fraction(status):
        total_seconds = elapsed_seconds / fraction
    else:
        return None
    return total_seconds - elapsed_seconds if total_seconds > elapsed_seconds else None


def format_progress_line(status: JobStatus) -> str:
    parts = []
    if remaining_seconds := estimate_remaining_seconds(status):
        parts.append(f"{format_duration(remaining_seconds)} left")
    finished_count = status.trial_counts.finished_count
    if status.trial_budget:
        parts.append(f"{finished_count:,} of {format_count(status.trial_budget, 'trial')}")
    else:
        parts.append(format_count(finished_count, "trial"))
    if status.is_finalizing:
        parts.append("final training")
    else:
        parts.append(format_count(status.worker_count, "worker"))
    if best_trial := status.best_trial:
        parts.append(f"best {format_metric_name(status.metric)} {format_number(best_trial.score)}")
        if status.baseline.score is not None:
            parts.append(f"default LightGBM {format_number(status.baseline.score)}")
    return " · ".join(parts)
