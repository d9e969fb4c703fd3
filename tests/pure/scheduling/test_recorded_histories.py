"""The scheduler at many points of real jobs, recorded by scripts/record_histories.py."""

import gzip
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from distopt.scheduling.incumbent import find_incumbent
from distopt.scheduling.scheduler import Scheduler
from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    Budget,
    JobSpec,
    RefitTask,
    Task,
    TaskRecord,
    TaskResult,
    TrialTask,
    ValidationTask,
    is_candidate_record,
)
from distopt.schemas.history import History


class RecordedJob(msgspec.Struct):
    spec: JobSpec = msgspec.field(name="setup")
    budget: Budget
    worker_count: int = msgspec.field(name="slots")
    records: list[TaskRecord[Task, TaskResult]] = msgspec.field(name="evaluations")
    end_times: list[float] = msgspec.field(name="ends")

    def build_snapshot(self, seconds):
        """Return the history and state at `seconds`, up to the last task that had ended."""
        last_index = max((i for i, end in enumerate(self.end_times) if end <= seconds), default=-1)
        records = [
            record if end <= seconds else TaskRecord(task=record.task, worker="worker")
            for record, end in zip(self.records[: last_index + 1], self.end_times, strict=False)
        ]
        return History(records), SchedulerState(self.budget, seconds, self.worker_count)


LOSS_PENALTY = 1e6  # more than any recorded gain
COMPRESSED_HISTORIES = Path(__file__).with_name("histories.json.gz").read_bytes()
JOBS = msgspec.json.decode(gzip.decompress(COMPRESSED_HISTORIES), type=dict[str, RecordedJob])


@pytest.mark.parametrize("name", JOBS)
def test_each_plan_makes_progress_without_duplicates(name):
    job, task_types = JOBS[name], set()
    scheduler = Scheduler(job.spec)
    for seconds in np.linspace(0, 0.9 * job.budget.seconds, 16):
        history, state = job.build_snapshot(seconds)
        plan = scheduler.create_plan(history, state)
        assert not plan.is_finished
        assert plan.tasks or history.unfinished_records
        assert {*plan.cancelled_indices} <= {
            record.task.index for record in history.unfinished_records
        }
        for index, task in enumerate(plan.tasks, len(history.records)):
            assert task.index == index
            if isinstance(task, TrialTask):
                assert task.config_key not in {
                    record.task.config_key for record in history.trials_by_rung.get(task.rung, ())
                }
            elif (
                isinstance(task, ValidationTask | RefitTask)
                and task.trial_number != BASELINE_TRIAL_NUMBER
            ):
                assert getattr(task, "row_limit", None) is None
                assert task.config.round_count > 1
            task_types.add(type(task))
    assert task_types >= {TrialTask, ValidationTask, RefitTask}


@pytest.mark.parametrize("name", JOBS)
def test_an_incumbent_exists_from_the_first_fit_and_a_tuned_one_at_the_end(name):
    job = JOBS[name]
    for seconds in np.linspace(job.end_times[0], job.budget.seconds, 16):
        history, _ = job.build_snapshot(seconds)
        model, baseline = find_incumbent(history), history.get_baseline()
        assert model.model.state == "done"
    assert model is not baseline
    assert (
        Scheduler(job.spec).create_plan(*job.build_snapshot(job.budget.seconds * 1.05)).is_finished
    )


@pytest.mark.parametrize("name", JOBS)
def test_the_baseline_is_delivered_if_every_tuned_model_validates_worse(name):
    def add_penalty(record):
        is_tuned = record.task.trial_number != BASELINE_TRIAL_NUMBER
        if not (is_tuned and is_candidate_record(record) and record.state == "done"):
            return record
        scores = [replace(s, loss=s.loss + LOSS_PENALTY) for s in record.result.scores]
        return replace(record, outcome=replace(record.result, scores=scores))

    records = JOBS[name].records
    assert find_incumbent(History(records)).task.trial_number != BASELINE_TRIAL_NUMBER
    assert (
        find_incumbent(History(list(map(add_penalty, records)))).task.trial_number
        == BASELINE_TRIAL_NUMBER
    )


def test_histories_cover_sampling_and_several_worker_counts():
    assert any(
        record.task.fidelity.row_limit
        for record in History(JOBS["sampled rows"].records).trial_records
    )
    assert [job.worker_count for job in JOBS.values()] == [1, 2, 64]
