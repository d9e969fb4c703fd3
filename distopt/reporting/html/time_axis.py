"""The time axis of a job's charts."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from distopt.schemas import TaskRecord

MAX_GAP_SECONDS = 1.0
"""A longer interval in which no task runs is shortened to this."""


class TimeSpan(NamedTuple):
    start_seconds: float
    end_seconds: float


type TaskSpans = dict[int, TimeSpan]
"""The time span of each started task, by task index."""


def compute_task_spans(records: Sequence[TaskRecord]) -> TaskSpans:
    """Return each started task's span in seconds since the first start, without idle gaps.

    An unfinished task ends at its last heartbeat.
    """
    now = datetime.now(UTC).timestamp()
    starts = [(record.started_at.timestamp(), record) for record in records if record.started_at]
    if not starts:
        return {}
    starts.sort(key=lambda pair: pair[0])

    spans: TaskSpans = {}
    origin = latest_end = starts[0][0]
    for start, record in starts:
        if record.outcome:
            end = start + record.duration_seconds
        else:
            end = max(start, now - (record.heartbeat_age_seconds or 0))
        origin += max(0, start - latest_end - MAX_GAP_SECONDS)
        latest_end = max(latest_end, end)
        spans[record.task.index] = TimeSpan(round(start - origin, 3), round(end - origin, 3))
    return spans
