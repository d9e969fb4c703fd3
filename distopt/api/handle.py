"""A handle on one job, wherever it runs."""

import shlex
import time
import weakref
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from distopt.api.monitor import WorkerGroup, watch_job
from distopt.config.builder import build_job_options
from distopt.config.options import JobOptions
from distopt.coordinator.errors import describe_search_error
from distopt.coordinator.publisher import HistoryPublisher
from distopt.errors import DistoptError, InputError, require_extra
from distopt.reporting.formatting import escape_control_characters
from distopt.reporting.progress import ProgressDisplay, print_to_stderr
from distopt.reporting.trial_rows import build_trial_rows
from distopt.scheduling.incumbent import find_incumbent
from distopt.schemas import PROTOCOL, Budget, JobRecord, JobState
from distopt.schemas.history import History
from distopt.schemas.jobs import ObservedState
from distopt.schemas.report import JobReport
from distopt.server.connection import Connection
from distopt.storage.view import JobView
from distopt.system.resources import get_usable_cpu_count
from distopt.worker.pool import WorkerPool

if TYPE_CHECKING:
    import pandas as pd

    from distopt.api.result import Result
    from distopt.export.model import OnnxOption

MIN_RESUME_SECONDS = 1.0  # start-up would consume a smaller budget


class JobHandle:
    """A stored job, as `distopt.submit` and `distopt.job` return it.

    The embedded server keeps running until the handle is closed.
    """

    def __init__(self, connection: Connection, job: JobRecord, quiet: bool = False) -> None:
        self.name = job.name
        self._connection = connection
        self._quiet = quiet
        self._view = JobView(connection.database, job)
        self._workers: WorkerGroup | None = None
        self._clock_origin: float | None = None
        self._trusts_code = False
        self._needs_workers = False
        """True once this handle has resumed a local job, which no other process will serve."""
        self._finalizer = weakref.finalize(self, connection.close)

    @property
    def state(self) -> ObservedState:
        self._view.refresh_job()
        return self._view.state

    @property
    def view(self) -> JobView:
        """The job and its task records, refreshed from the database on each access."""
        return self._view.refresh()

    def build_report(self) -> JobReport:
        return self._build_report(self.view)

    def _build_report(self, view: JobView) -> JobReport:
        from distopt.reporting.report_builder import build_report  # imports numpy

        return build_report(view, self._connection.mongo_flag_hint)

    def report(self) -> dict[str, Any]:
        """Return the report that `distopt report --json` prints."""
        from distopt.reporting.serialization import serialize_report

        return serialize_report(self.build_report())

    def trials(self) -> pd.DataFrame:
        """Return a row for each trial so far."""
        from distopt.api.result import build_trials_frame

        return build_trials_frame(build_trial_rows(self.view))

    def watch(self, timeout: float | None = None) -> None:
        """Wait for the job to end, coordinating it if no other process does."""
        self._view.refresh_job()
        job = self._view.job
        if not job.is_active:
            return
        progress = None if self._quiet else ProgressDisplay()
        try:
            self._view = watch_job(
                self._connection, job, progress, self._workers, self._clock_origin, timeout
            )
        except TimeoutError:
            raise
        except Exception as error:
            if job.is_local and isinstance(self._workers, WorkerPool):  # its only workers will exit
                with suppress(DistoptError):
                    self._end_job("failed", describe_search_error(error))
                    self._view.refresh()
                    return
            raise

    def wait(self, timeout: float | None = None, trust_code: bool = False) -> Result:
        """Return the job's result when it ends, or raise TimeoutError after `timeout` seconds."""
        if self._needs_workers and self._workers is None:
            self._work_until_ended(None, trust_code, timeout)
        else:
            self.watch(timeout)
        if self._view.job.state == "failed":
            cause = self._view.job.error or ""
            if find_incumbent(History(self.view.records)):
                cause += f"\nFor its best model: distopt.job({self.name!r}).result()"
            raise DistoptError(cause)
        result = self.result(trust_code)
        self.log_to_mlflow_if_enabled()
        return result

    def result(self, trust_code: bool = False) -> Result:
        """Return the result so far, with the incumbent model."""
        from distopt.api.model_builder import build_model
        from distopt.api.result import Result

        model, _ = build_model(self.view, trust_code=trust_code or self._trusts_code)
        return Result(self._build_report(self._view), build_trial_rows(self._view), model)

    def export(
        self,
        folder: str | Path,
        trial: int | str | None = None,
        out_of_fold: bool = False,
        trust_code: bool = False,
        onnx: OnnxOption = False,
    ) -> Path:
        """Write a model directory at `folder`, and return its path.

        `trial` is None for the incumbent model, a trial number, or "small" for a model of a tenth
        of the incumbent's size.
        """
        from distopt.api.model_builder import build_model
        from distopt.export.model_directory import check_destination

        check_destination(Path(folder), self._view.job.id)
        model, predictions = build_model(
            self.view, trial, out_of_fold, trust_code or self._trusts_code
        )
        return model.save(folder, predictions, onnx)

    def importance(self) -> dict[str, float] | None:
        """Return each column's mean absolute SHAP value in the incumbent, on a row sample."""
        from distopt.reporting.incumbent_model import compute_feature_importance

        return compute_feature_importance(self.view)

    def log_to_mlflow(self) -> bool:
        """Log the ended job to MLflow's current tracking server. Return False on failure."""
        require_extra("mlflow", "mlflow")
        from distopt.integrations.mlflow import log_job
        from distopt.reporting.incumbent_model import load_incumbent_model

        report = self.build_report()
        model = load_incumbent_model(self._view)
        if not (report.final_model and model):
            raise InputError(f"Job {self.name!r} has no final model yet. Wait for it to end.")
        is_logged, message = log_job(report, build_trial_rows(self._view), model)
        retry_command = (
            f"distopt report {shlex.quote(self.name)} --mlflow{self._connection.mongo_flag_hint}"
        )
        if not is_logged:
            print_to_stderr(
                escape_control_characters(
                    f"{message} Nothing is lost. To try again: {retry_command}"
                )
            )
        elif not self._quiet:
            print_to_stderr(message)
        return is_logged

    def log_to_mlflow_if_enabled(self) -> None:
        """Log a job that has the option `mlflow`, if it has ended with a model."""
        view = self._view
        if (
            view.spec.logs_to_mlflow
            and not view.job.is_active
            and find_incumbent(History(view.records))
        ):
            self.log_to_mlflow()

    def cancel(self) -> bool:
        """Stop the job, keeping its trials and models. Return False if it had already ended."""
        return self._end_job("cancelled")

    def _end_job(self, state: JobState, error: str | None = None) -> bool:
        database = self._connection.database
        job = self._view.job
        if was_active := database.jobs.end_job(job.id, state, error):
            database.tasks.cancel_tasks(job.id)
            HistoryPublisher(database, job).publish_history(History(self.view.records))
        return was_active

    def resume(
        self, time: str | float | None = None, trials: int | None = None, *, detach: bool = False
    ) -> Self:
        """Reopen a stopped job; then call `wait` or `work`.

        `time` and `trials` count from now, and replace what remains of the job's budget. With
        `detach`, a job from `tune` goes to the cluster's workers.
        """
        extension = build_job_options({"time": time, "trials": trials})
        view = self.view
        job = view.job
        database = self._connection.database
        is_extended = bool(extension.time or extension.trials)
        was_killed = job.is_local and not job.has_live_coordinator
        if job.is_active and not (is_extended or was_killed or job.protocol < PROTOCOL):
            if detach and job.is_local:
                database.jobs.share_with_cluster(job.id)
            return self
        if not is_extended:
            _require_remaining_budget(job)
        if not view.serving_workers:  # no worker is live, so do not wait for the leases to expire
            database.tasks.cancel_tasks(job.id)
            view.refresh_records()
        budget = (
            _extend_budget(job, History(view.records), extension) if is_extended else job.budget
        )
        if detach and job.is_local:
            database.jobs.share_with_cluster(job.id)
        database.jobs.reopen_job(job.id, replace(budget, first_task_index=len(view.records)))
        view.queued_at = datetime.now(UTC)
        self._needs_workers = job.is_local and not detach
        return self

    def work(self, workers: int | None = None, trust_code: bool = False) -> Self:
        """Evaluate the job's trials on this machine until it ends."""
        self._work_until_ended(workers, trust_code, timeout=None)
        return self

    def _work_until_ended(
        self, worker_count: int | None, trust_code: bool, timeout: float | None
    ) -> None:
        job = self.view.job
        require_trusted_code(job, trust_code)
        with closing(WorkerPool(worker_count or get_usable_cpu_count())) as pool:
            self.start_workers(pool, time.monotonic() - job.elapsed_seconds, trust_code)
            try:
                self.watch(timeout)
            finally:
                self._workers = None
                self._clock_origin = None

    def start_workers(self, pool: WorkerPool, clock_origin: float, trust_code: bool) -> None:
        """Start `pool` for this job only. `trust_code` permits this job's code and no other.

        `clock_origin` is the monotonic time at which the job's elapsed time was zero.
        """
        job = self._view.job
        digest = job.code.blob if job.code and trust_code else None
        pool.start(
            self._connection.database,
            get_usable_cpu_count(),
            {"_id": job.id},
            trusted_digest=digest,
        )
        self._workers = pool
        self._clock_origin = clock_origin
        self._trusts_code = trust_code

    def attach_workers(self, workers: WorkerGroup) -> None:
        """Make `watch` raise the error of `workers`, which already run this job and its code."""
        self._workers = workers
        self._trusts_code = True

    def delete(self) -> None:
        """Remove the job, its trials and any data that no other job shares."""
        self._connection.database.delete_job(self._view.job.id)

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"JobHandle({self.name!r})"


def require_trusted_code(job: JobRecord, is_trusted: bool) -> None:
    """Raise InputError if `job` has user code and `is_trusted` is False."""
    if job.code and not is_trusted:
        raise InputError(
            f"Job {job.name!r} has a custom metric, objective or schedule, which is code that "
            "would run on this machine. If you trust whoever submitted it, add --trust-code."
        )


def _require_remaining_budget(job: JobRecord) -> None:
    if job.state == "finished":
        raise InputError(f"Job {job.name!r} has finished. To extend it, give --time or --trials.")
    if job.budget.seconds and job.budget.seconds - job.elapsed_seconds < MIN_RESUME_SECONDS:
        raise InputError(
            f"Job {job.name!r} has used all its time. To continue it, give more, as in --time 5m."
        )


def _extend_budget(job: JobRecord, history: History, extension: JobOptions) -> Budget:
    """Return a budget of what `job` has used, plus the `time` and `trials` of `extension`."""
    return Budget(
        seconds=job.elapsed_seconds + extension.time if extension.time else None,
        trial_count=len(history.trials) + extension.trials if extension.trials else None,
        elapsed_seconds_at_resume=job.elapsed_seconds,
    )
