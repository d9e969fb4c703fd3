"""Store what is derived from a job's history, for readers that do not load the history."""

from distopt.coordinator.hyperopt_view import HyperoptView
from distopt.scheduling.trial_statistics import compute_trial_statistics
from distopt.schemas import JobRecord, TrialStatistics
from distopt.schemas.history import History
from distopt.storage.database import Database


class HistoryPublisher:
    def __init__(self, database: Database, job: JobRecord) -> None:
        self._jobs = database.jobs
        self._job_id = job.id
        self._hyperopt_view = HyperoptView(database, job.id, job.name)
        self._stored_statistics: TrialStatistics | None = None

    def publish_history(self, history: History) -> None:
        """Update hyperopt's trial documents and the job's trial counts, where they changed."""
        self._hyperopt_view.update_statuses(history)
        if (statistics := compute_trial_statistics(history)) != self._stored_statistics:
            self._jobs.set_trial_statistics(self._job_id, statistics)
            self._stored_statistics = statistics

    def clear_cache(self) -> None:
        """Write everything on the next call: a failover may have rolled earlier writes back."""
        self._hyperopt_view.clear_cache()
        self._stored_statistics = None
