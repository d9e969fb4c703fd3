"""Build the dashboard's pages from the current contents of the database."""

from collections.abc import Hashable, Mapping
from functools import lru_cache

from distopt.errors import DistoptError, InputError
from distopt.reporting.formatting import format_duration
from distopt.reporting.html import health
from distopt.reporting.html.comparison_page import build_comparison_page, find_comparable_jobs
from distopt.reporting.html.content import Page, Section, StatusBar
from distopt.reporting.html.job_list import build_job_list_page
from distopt.reporting.html.job_page import build_job_page
from distopt.reporting.job_comparison import compare_jobs
from distopt.reporting.listings import read_listed_jobs
from distopt.reporting.progress import compute_completed_fraction, format_progress_line
from distopt.reporting.report_builder import build_report
from distopt.schemas import WorkerRecord
from distopt.storage.database import Database
from distopt.storage.view import JobView

CACHED_JOB_COUNT = 16
"""Each cached job holds all its task records in memory."""
WORKER_RETENTION_SECONDS = 300
"""How long a worker stays listed after its last heartbeat."""


class LivePages:
    """Not thread-safe: the cached job views are refreshed in place."""

    def __init__(self, database: Database, mongo_flag_hint: str) -> None:
        self._database = database
        self._mongo_flag_hint = mongo_flag_hint
        self._get_cached_view = lru_cache(CACHED_JOB_COUNT)(self._create_view)
        self._get_cached_page = lru_cache(CACHED_JOB_COUNT)(self._build_ended_job_page)

    def build_page(self, query: Mapping[str, str]) -> Page:
        """Return the page for `job=NAME` or `compare=NAME` in `query`, or else the job list."""
        job_name = query.get("job", query.get("compare"))
        if job_name is None:
            return build_job_list_page(read_listed_jobs(self._database), self._list_workers())
        try:
            view = self._refresh_view(self._database.jobs.find_by_name(job_name).id)
        except InputError:
            title = f"There is no job {job_name!r}"
            return Page(name=job_name, title=title, subtitle="It may have been deleted.")
        if "job" not in query:
            return self._build_comparison_page(view)
        if view.job.is_active:
            return self._build_active_job_page(view)
        version = (view.job.state, view.job.elapsed_seconds, len(view.records))
        return self._get_cached_page(view, version)

    def _build_comparison_page(self, view: JobView) -> Page:
        other_jobs = find_comparable_jobs(view, read_listed_jobs(self._database))
        other_views = [self._refresh_view(job.id) for job in other_jobs]
        return build_comparison_page(compare_jobs([view, *other_views]))

    def _build_active_job_page(self, view: JobView) -> Page:
        workers = self._list_workers()
        task_worker_names = {record.worker for record in view.records}
        job_workers = [
            worker
            for worker in workers
            if view.job.id in worker.serving or worker.name in task_worker_names
        ]
        report = build_report(view, self._mongo_flag_hint)
        status_text = format_progress_line(report)
        if report.time.budget_seconds:
            status_text += f" · budget {format_duration(report.time.budget_seconds)}"
        state_cell = health.build_state_cell(health.describe_job_state(view.job, workers))

        page = build_job_page(view, report)
        page.status_bar = StatusBar(state_cell, status_text, compute_completed_fraction(report))
        page.alerts += health.build_worker_alerts(job_workers)
        page.sections.append(Section("The workers", [health.build_worker_table(job_workers)]))
        return page

    def _build_ended_job_page(self, view: JobView, _version: Hashable) -> Page:
        """`_version` is part of the cache key only: it changes if the job is resumed."""
        page = build_job_page(view, build_report(view, self._mongo_flag_hint))
        page.status_bar = StatusBar(health.build_state_cell(view.job.state))
        return page

    def _list_workers(self) -> list[WorkerRecord]:
        return self._database.workers.list_workers(WORKER_RETENTION_SECONDS)

    def _refresh_view(self, job_id: str) -> JobView:
        return self._get_cached_view(job_id).refresh()

    def _create_view(self, job_id: str) -> JobView:
        job = self._database.jobs.get(job_id)
        if job is None:
            raise DistoptError("The job has been deleted.")
        return JobView(self._database, job)
