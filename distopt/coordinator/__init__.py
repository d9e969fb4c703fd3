"""Apply the scheduler's plans to a job's task queue, under a lease."""
