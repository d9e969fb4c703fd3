"""The scheduler's inputs besides the history: the budget, the elapsed time and the workers."""

import math
from dataclasses import dataclass

from distopt.schemas import Budget

MIN_SHUTDOWN_SECONDS = 0.25  # to print the report, write the model and stop the server
SHUTDOWN_FRACTION = 0.01  # of the job's time, if that is more: longer jobs write larger models
GRACE_FRACTION = 0.02  # of the job's time: the allowed overrun while a final refit completes


@dataclass(frozen=True)
class SchedulerState:
    budget: Budget
    elapsed_seconds: float
    worker_count: int
    """The number of worker processes that serve this job."""
    is_single_host: bool = False
    """True if all workers share a host, so that a fit can use the cores of idle ones."""

    @property
    def is_timed(self) -> bool:
        return self.budget.seconds is not None

    @property
    def total_seconds(self) -> float:
        return (self.budget.seconds or math.inf) - self.budget.elapsed_seconds_at_resume

    @property
    def grace_seconds(self) -> float:
        return GRACE_FRACTION * self.total_seconds

    @property
    def remaining_seconds(self) -> float:
        """The time until the deadline, less the time reserved for shutdown."""
        if self.budget.seconds is None:
            return math.inf
        shutdown_seconds = max(MIN_SHUTDOWN_SECONDS, SHUTDOWN_FRACTION * self.total_seconds)
        return self.budget.seconds - self.elapsed_seconds - shutdown_seconds
