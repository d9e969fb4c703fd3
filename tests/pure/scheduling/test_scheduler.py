"""Trial scheduling and sampling in simulated jobs."""

from collections import Counter

import numpy as np
import pytest
from helpers import prepare_test_job
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy import optimize
from simulation import FRAME, compute_regret, simulate_job

from distopt import schedules
from distopt.reporting import insights
from distopt.samplers import gaussian_process
from distopt.scheduling.scheduler import Scheduler
from distopt.scheduling.state import SchedulerState
from distopt.scheduling.successive_halving import TrialScheduler
from distopt.schemas import Budget
from distopt.schemas.history import History
from distopt.search_space import defaults
from distopt.search_space.distributions import SearchSpace

# hyperopt's categorical sampler assigns to `ndarray.shape`, which NumPy 2.5 deprecates.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Setting the shape on a NumPy array:DeprecationWarning:hyperopt.*"
)


def simulate_history(*arguments, **options):
    return simulate_job(*arguments, **options).history


@settings(max_examples=8)
@given(st.sampled_from(["auto", "tpe", "anneal", "random"]), st.integers(1, 30), st.integers(1, 40))
def test_trial_count_is_the_number_of_distinct_configs(algo, trial_count, worker_count):
    history = simulate_history(worker_count, trial_count=trial_count, algo=algo)
    assert list(history.trials) == list(range(1, trial_count + 1))
    assert len({record.task.config_key for record in history.trials.values()}) == trial_count
    assert history.get_baseline_losses(history.best_trial.task.fidelity)


@pytest.mark.parametrize("algo", ["auto", "tpe", "random"])
def test_search_ends_when_the_space_is_exhausted(algo):
    space = {"num_leaves": {"int": [4, 7]}, "extra_trees": {"choice": [True, False]}}
    assert (
        len(simulate_history(3, trial_count=50, algo=algo, space=space, default_space=False).trials)
        == 8
    )


def test_recreated_scheduler_repeats_no_config():
    history = simulate_history(4, trial_count=25, recreate_scheduler=True)
    assert len({record.task.config_key for record in history.trials.values()}) == 25


@pytest.mark.parametrize("worker_count", [2, 64])
def test_the_surrogate_beats_random_search_however_many_workers(worker_count):
    auto_regret, random_regret = (
        compute_regret(
            simulate_history(
                worker_count, trial_count=150, algo=algo, portfolio=False
            ).best_trial.task.config.params
        )
        for algo in ("auto", "random")
    )
    assert auto_regret < min(random_regret, 0.005)


def test_more_time_reaches_a_higher_rung_and_only_that_rung_is_done():
    short, long = simulate_history(2, timeout_seconds=3), simulate_history(2, timeout_seconds=25)
    assert (
        long.best_trial.task.fidelity.round_multiplier
        > short.best_trial.task.fidelity.round_multiplier
    )
    done = [record for record in long.trials.values() if long.get_reported_state(record) == "done"]
    assert {record.task.fidelity for record in done} == {long.best_trial.task.fidelity}
    assert (
        max(
            Counter(
                (record.task.trial_number, record.task.rung)
                for rung_records in long.trials_by_rung.values()
                for record in rung_records
            ).values()
        )
        == 1
    )


def test_first_rung_has_more_trials_with_more_time_or_workers():
    short, long, wide = (
        len(simulate_history(*size).trials_by_rung[0]) for size in ((2, 3), (2, 18), (12, 3))
    )
    assert min(long, wide) > 1.8 * short


def test_single_result_on_a_new_rung_does_not_replace_the_best_trial():
    records = simulate_history(2, timeout_seconds=5).trial_records
    promoted, second = [record for record in records if record.task.rung == 1][:2]
    lower_records = [
        record
        for record in records
        if record.task.rung == 0 and record.task.trial_number != promoted.task.trial_number
    ]
    incumbent = History(lower_records).best_trial
    unpromoted = replace(second, task=replace(second.task, trial_number=999))
    assert History([*lower_records, unpromoted]).best_trial is incumbent
    assert History([*lower_records, unpromoted, promoted]).best_trial.task.rung == 1


def test_fixed_learning_rate_is_never_scaled():
    history = simulate_history(2, timeout_seconds=8, params={"learning_rate": 0.07})
    assert {record.task.effective_config.learning_rate for record in history.trial_records} == {
        0.07
    }
    assert {record.task.config.learning_rate for record in history.records} == {0.07}


@pytest.mark.parametrize("kind", ["step", "exponential", "linear", "cosine", "warmup", "cyclic"])
def test_mean_rate_of_a_schedule_equals_the_constant_rate(kind):
    _, *later = simulate_history(trial_count=10, schedule=[kind]).trials.values()
    for record in later:
        config, round_multiplier = (
            record.task.effective_config,
            record.task.fidelity.round_multiplier,
        )
        shape = schedules.build_schedule(config.schedule, {}).compute_multiplier
        rates = [
            config.learning_rate * shape(round_) for round_ in range(record.result.round_count)
        ]
        assert np.mean(rates) == pytest.approx(
            defaults.SEARCH_LEARNING_RATE / round_multiplier, rel=0.06
        )


def test_time_limit_of_a_sampled_trial_is_affordable_on_all_rows():
    spec = prepare_test_job(FRAME).spec
    metadata = replace(
        spec.dataset,
        row_count=10_000_000,
        train_row_count=9_800_000,
        split_count=1,
        total_split_count=1,
    )
    state = SchedulerState(Budget(seconds=300, trial_count=None), 0, 1)
    scheduler = TrialScheduler(
        replace(spec, dataset=metadata), SearchSpace.from_builtins(spec.space)
    )
    (trial,) = scheduler.plan_trial_tasks(History([]), state, 0, 1, 300)
    full_seconds = trial.time_limit_seconds * metadata.row_count / trial.fidelity.row_limit
    assert 30 < full_seconds < 300


def test_poor_trials_are_pruned_after_one_split():
    trials = simulate_history(trial_count=40, algo="random").trials.values()
    assert sum(len(record.result.fold_minima) == 1 for record in trials) > 20


def test_start_from_is_the_first_trial():
    params = (
        simulate_history(trial_count=3, start_from={"num_leaves": 777, "reg_lambda": 3})
        .trials[1]
        .task.config.params
    )
    assert (params["num_leaves"], params["lambda_l2"]) == (777, 3)


def test_kernel_gradient_matches_finite_differences(monkeypatch):
    rng = np.random.default_rng(0)
    observations = gaussian_process.Observations(
        rng.random((20, 3)), rng.integers(2, size=20), rng.normal(size=20), np.ones(20)
    )
    minimize, checked = optimize.minimize, []

    def minimize_with_gradient_check(objective, start, **options):
        numeric = optimize.approx_fprime(start + 0.3, lambda logs: objective(logs)[0], 1e-6)
        checked.append(objective(start + 0.3)[1] == pytest.approx(numeric, abs=1e-2))
        return minimize(objective, start, **options)

    monkeypatch.setattr(optimize, "minimize", minimize_with_gradient_check)
    gaussian_process.fit_kernel(observations, gaussian_process.Kernel(np.ones(3)))
    assert checked == [True]


def test_importance_is_significant_only_for_influential_parameters():
    space = Scheduler(prepare_test_job(FRAME, algo="random").spec).space
    importances = insights.compute_parameter_importance(
        simulate_history(trial_count=200, algo="random"), space
    )
    assert {entry.parameter for entry in importances if entry.is_significant} == {
        "num_leaves",
        "feature_fraction",
    }
    assert (
        insights.compute_parameter_importance(simulate_history(trial_count=5, algo="random"), space)
        is None
    )


def test_best_value_at_a_range_boundary_is_reported():
    options = {"space": {"num_leaves": {"int": [4, 12]}}, "default_space": False}
    space = Scheduler(prepare_test_job(FRAME, **options).spec).space
    boundary_values = insights.find_boundary_values(
        simulate_history(trial_count=9, **options).best_trial, space
    )
    assert [(b.parameter, b.value, b.end) for b in boundary_values] == [("num_leaves", 12, "high")]
