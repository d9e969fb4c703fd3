"""The refits that a job schedules and the model that it delivers, with and without faults."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from simulation import compute_regret, simulate_job

from distopt.scheduling.incumbent import find_best_plain_candidate, find_incumbent
from distopt.scheduling.scheduler import Scheduler
from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    Budget,
    EnsembleMergeTask,
    EnsembleSelectionTask,
    RefitTask,
)
from distopt.schemas.history import History

LARGE_TABLE = {
    "row_count": 1_000_000,
    "train_row_count": 800_000,
    "split_count": 1,
    "total_split_count": 1,
}


@settings(max_examples=6, derandomize=True)
@given(st.integers(2, 6), st.floats(1, 5), st.integers(0, 99), st.booleans(), st.booleans())
def test_a_job_with_faults_ends_on_time_with_a_tuned_model(
    worker_count, seconds, seed, ensemble, is_single_host
):
    rng, frozen = np.random.default_rng(seed), []

    def inject_fault(task, clock):
        if len(frozen) < worker_count - 1 and clock > 0.3 and rng.random() < 0.1 * clock / seconds:
            frozen.append(task)
            return "freeze"
        return "fail" if task.trial_number > 2 and rng.random() < 0.05 else None

    simulation = simulate_job(
        worker_count,
        seconds,
        inject_fault=inject_fault,
        ensemble=ensemble,
        is_single_host=is_single_host,
    )
    assert simulation.error is None
    assert simulation.elapsed_seconds <= seconds
    # The simulation's noiseless loss is independent of the scheduler's own comparison.
    delivered_params = find_incumbent(simulation.history).task.config.params
    assert compute_regret(delivered_params) < compute_regret(simulation.spec.baseline.params) / 2


def test_ensemble_is_delivered_if_no_selection_completes():
    simulation = simulate_job(
        16,
        2,
        ensemble=True,
        inject_fault=lambda task, _: isinstance(task, EnsembleSelectionTask) and "freeze",
    )
    assert isinstance(find_incumbent(simulation.history).task, EnsembleMergeTask)


def test_incumbent_starts_as_the_baseline_and_improves_during_the_search():
    records = simulate_job(2, 10).history.records
    first, early = find_incumbent(History(records[:1])), find_incumbent(History(records[:30]))
    assert (first.task.trial_number, first.task.config.round_count) == (BASELINE_TRIAL_NUMBER, 100)
    assert early.task.trial_number != BASELINE_TRIAL_NUMBER
    assert (
        find_incumbent(History(records)).task.config.learning_rate < early.task.config.learning_rate
    )


@pytest.mark.parametrize("is_single_host", [False, True])
@pytest.mark.parametrize(
    ("worker_count", "metadata"), [(1, {}), (16, {}), (1, LARGE_TABLE), (8, LARGE_TABLE)]
)
def test_final_refit_uses_all_rows_and_unsampled_validations(
    worker_count, metadata, is_single_host
):
    delivered = find_incumbent(
        simulate_job(
            worker_count, 2, metadata_overrides=metadata, is_single_host=is_single_host
        ).history
    )
    assert delivered.task.trial_number != BASELINE_TRIAL_NUMBER
    assert delivered.train_row_count is None
    assert all(getattr(r.task, "row_limit", None) is None for r in delivered.records)


@pytest.mark.parametrize("ensemble", [False, True])
def test_sixteen_workers_stay_busy_to_the_end(ensemble):
    simulation = simulate_job(16, 3, ensemble=ensemble)
    assert simulation.utilization > 0.9
    assert (isinstance(find_incumbent(simulation.history).task, EnsembleMergeTask)) == ensemble


def test_baseline_completes_even_after_the_deadline():
    simulation = simulate_job(1, 0.01)
    assert simulation.error is None
    assert find_incumbent(simulation.history).task.config.round_count == 100


def test_task_of_a_frozen_worker_is_duplicated_before_its_lease_expires():
    simulation = simulate_job(
        2, 5, inject_fault=lambda task, _: "freeze" if task.index == 0 else None
    )
    assert simulation.elapsed_seconds <= 5
    assert simulation.history.get_baseline().model.task.index > 0


@pytest.mark.parametrize("is_single_host", [True, False])
def test_a_late_model_keeps_its_validations_only_if_another_machine_may_fit_it(is_single_host):
    simulation = simulate_job(2, 5)
    records, incumbent = simulation.history.records.copy(), find_incumbent(simulation.history)
    for record in incumbent.records:
        timing = replace(
            record.timing, remaining_seconds=9 if isinstance(record.task, RefitTask) else 0.1
        )
        records[record.task.index] = replace(record, outcome=None, timing=timing)
    state = SchedulerState(Budget(seconds=5, trial_count=None), 4, 2, is_single_host)
    expected_records = incumbent.records if is_single_host else [incumbent.model]
    cancelled_indices = (
        Scheduler(simulation.spec).create_plan(History(records), state).cancelled_indices
    )
    assert len(incumbent.records) > 1
    assert cancelled_indices == [record.task.index for record in expected_records]


def test_trial_is_delivered_if_the_baseline_fails():
    for budget in ({"trial_count": 3}, {"timeout_seconds": 0.01}):
        simulation = simulate_job(
            inject_fault=lambda task, _: task.trial_number == BASELINE_TRIAL_NUMBER and "fail",
            **budget,
        )
        assert simulation.error is None
        assert find_incumbent(simulation.history).task.trial_number != BASELINE_TRIAL_NUMBER


def test_next_trial_is_delivered_if_the_best_refit_fails():
    best_trial_number = simulate_job(trial_count=5).history.best_trial.task.trial_number

    def inject_fault(task, _):
        return isinstance(task, RefitTask) and task.trial_number == best_trial_number and "fail"

    assert find_incumbent(
        simulate_job(trial_count=5, inject_fault=inject_fault).history
    ).task.trial_number not in (
        best_trial_number,
        BASELINE_TRIAL_NUMBER,
    )


@pytest.mark.parametrize(("gain", "is_scheduled"), [(0.3, True), (0, False)])
def test_a_schedule_is_delivered_only_if_it_beat_the_constant_rate(gain, is_scheduled):
    simulation = simulate_job(trial_count=30, schedule_gain=gain, max_trees=300)
    history = simulation.history
    assert any(not record.task.config.is_constant for record in history.trials.values())
    assert find_incumbent(history).task.config.is_constant != is_scheduled
    assert find_best_plain_candidate(history, simulation.spec).task.config.is_constant


def test_required_schedule_is_delivered_with_a_constant_rate_config():
    simulation = simulate_job(trial_count=3, schedule="cosine")
    history = simulation.history
    assert find_incumbent(history).task.config.schedule["kind"] == "cosine"
    assert (
        find_best_plain_candidate(history, simulation.spec).task.trial_number
        == find_incumbent(history).task.trial_number
    )


@pytest.mark.parametrize("max_trees", [150, 1_500, 50_000])
def test_refit_lowers_the_rate_within_max_trees(max_trees):
    history = simulate_job(trial_count=4, max_trees=max_trees).history
    config = find_incumbent(history).task.config
    assert config.learning_rate < history.best_trial.task.config.learning_rate
    assert 110 < config.round_count <= max_trees


LONG_TABLE = LARGE_TABLE | {"row_count": 3_000_000, "train_row_count": 2_700_000}


@pytest.mark.parametrize("worker_count", [2, 8])
def test_timed_refit_of_a_long_table_uses_fewer_rows(worker_count):
    simulation = simulate_job(worker_count, 200, metadata_overrides=LONG_TABLE, round_seconds=1.5)
    delivered = find_incumbent(simulation.history)
    assert simulation.elapsed_seconds <= 200
    assert len(delivered.records) == 1
    assert delivered.task.trial_number != BASELINE_TRIAL_NUMBER
    assert delivered.train_row_count < LONG_TABLE["train_row_count"]
    assert delivered.model.result.duration_seconds > 100
    assert delivered.task.config.round_count == delivered.model.result.round_count


def test_timed_refit_uses_fewer_rows_as_late_gain_grows():
    simulation = (
        simulate_job(2, 200, metadata_overrides=LONG_TABLE, round_seconds=1.5, late_gain=gain)
        for gain in (0, 4, 20)
    )
    flat, falling, steep = (job.history.candidates[0].train_row_count for job in simulation)
    assert flat > falling > steep


def test_timed_refit_uses_spare_time_for_a_lower_rate():
    simulation = simulate_job(2, 200, metadata_overrides=LONG_TABLE, round_seconds=0.7)
    delivered = find_incumbent(simulation.history)
    assert simulation.elapsed_seconds <= 200
    assert delivered.train_row_count == LONG_TABLE["train_row_count"]
    assert (
        delivered.task.config.learning_rate
        < simulation.history.best_trial.task.effective_config.learning_rate
    )


@pytest.mark.parametrize("fault", ["fail", "freeze"])
def test_timed_refit_is_replaced_after_a_fault(fault):
    faulted_indices = []

    def inject_fault(task, clock):
        if isinstance(task, RefitTask) and task.time_limit_seconds and not faulted_indices:
            faulted_indices.append(task.index)
            return fault
        return None

    simulation = simulate_job(
        3, 200, metadata_overrides=LONG_TABLE, round_seconds=1.5, inject_fault=inject_fault
    )
    assert faulted_indices
    assert simulation.elapsed_seconds <= 204
    assert find_incumbent(simulation.history).task.trial_number != BASELINE_TRIAL_NUMBER


@pytest.mark.parametrize("budget", [{"timeout_seconds": 5}, {"trial_count": 5}])
def test_long_table_is_refitted_on_all_rows_if_time_allows(budget):
    delivered = find_incumbent(simulate_job(2, metadata_overrides=LONG_TABLE, **budget).history)
    assert delivered.task.trial_number != BASELINE_TRIAL_NUMBER
    assert delivered.train_row_count is None
