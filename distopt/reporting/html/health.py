"""The states of jobs and workers on the dashboard, and alerts for stalled or unresponsive ones."""

from distopt.reporting.formatting import format_count, format_truncated_names
from distopt.reporting.html.content import Cell, CellStyle, Column, Row, TableCard
from distopt.reporting.listings import WORKER_COLUMNS, build_worker_cells, get_worker_state
from distopt.schemas import JobRecord, WorkerRecord
from distopt.storage.workers import is_worker_alive

MAX_ALERT_NAME_COUNT = 3
STALLED = "stalled"
UNRESPONSIVE = "not responding"
STYLE_BY_STATE: dict[str, CellStyle] = {
    "running": "active",
    "working": "active",
    "finished": "success",
    "failed": "error",
    STALLED: "error",
    UNRESPONSIVE: "error",
}


def build_state_cell(state: str) -> Cell:
    return Cell(state, style=STYLE_BY_STATE.get(state, "muted"))


def describe_job_state(job: JobRecord, workers: list[WorkerRecord]) -> str:
    """Return the job's observed state, with the reason if it is waiting."""
    live_workers = [worker for worker in workers if is_worker_alive(worker)]
    state = job.get_observed_state(live_workers)
    is_served = any(job.id in worker.serving for worker in live_workers)
    if is_served or state not in ("waiting", "running"):
        return state
    if any(worker.accepts_job(job) for worker in live_workers):
        return "waiting its turn"
    return "waiting for a worker"


def build_stall_alerts(jobs: list[JobRecord], workers: list[WorkerRecord]) -> list[str]:
    names = [job.name for job in jobs if describe_job_state(job, workers) == STALLED]
    if not names:
        return []
    name_list = format_truncated_names(names, MAX_ALERT_NAME_COUNT)
    return [f"Stalled, with no worker or no coordinator: {name_list}."]


def build_worker_alerts(workers: list[WorkerRecord]) -> list[str]:
    names = [worker.name for worker in workers if get_worker_state(worker) == UNRESPONSIVE]
    if not names:
        return []
    name_list = format_truncated_names(names, MAX_ALERT_NAME_COUNT)
    return [f"{format_count(len(names), 'worker')} stopped responding: {name_list}."]


def build_worker_table(workers: list[WorkerRecord]) -> TableCard:
    """Return a table of `workers`, unresponsive ones first."""
    rows: list[Row] = []
    for worker in sorted(workers, key=lambda worker: get_worker_state(worker) != UNRESPONSIVE):
        row: Row = list(build_worker_cells(worker))
        row[WORKER_COLUMNS.index("state")] = build_state_cell(get_worker_state(worker))
        rows.append(row)
    caption = "A row for each process. A silent worker's trial goes to another."
    return TableCard(
        title="Worker processes",
        caption=caption if rows else "There are none. Start some with: distopt worker",
        columns=[Column(name.capitalize()) for name in WORKER_COLUMNS],
        rows=rows,
        is_wide=True,
    )
