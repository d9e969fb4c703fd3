"""Keep the trials that a plain `MongoTrials` reads consistent with the job's report."""

from collections import defaultdict
from itertools import chain

from distopt.schemas.history import History
from distopt.storage.database import Database
from distopt.storage.tasks import HIDDEN_EXP_KEY, HYPEROPT_STATUSES


class HyperoptView:
    """Exposes one document for each trial. Only those with comparable losses have status "ok"."""

    def __init__(self, database: Database, job_id: str, job_name: str) -> None:
        self._task_store = database.tasks
        self._job_id = job_id
        self._job_name = job_name
        self._published_statuses: dict[int, tuple[str, str]] = {}
        """The last (exp_key, status) written for each task index."""

    def clear_cache(self) -> None:
        """Write every status on the next update: a failover may have rolled some back."""
        self._published_statuses = {}

    def update_statuses(self, history: History) -> None:
        if len(history.trials_by_rung) < 2:
            return
        # A status can change in either direction, because a rung's first result counts only
        # once there is another to compare it with.
        outdated_indices: dict[tuple[str, str], list[int]] = defaultdict(list)
        for record in chain.from_iterable(history.trials_by_rung.values()):
            if not record.outcome:
                continue
            represents_trial = history.trials[record.task.trial_number] is record
            exp_key = self._job_name if represents_trial else HIDDEN_EXP_KEY
            status = HYPEROPT_STATUSES[history.get_reported_state(record)]
            if self._published_statuses.get(record.task.index) != (exp_key, status):
                outdated_indices[exp_key, status].append(record.task.index)
        for (exp_key, status), indices in outdated_indices.items():
            self._task_store.set_hyperopt_status(self._job_id, indices, exp_key, status)
            self._published_statuses |= dict.fromkeys(indices, (exp_key, status))
