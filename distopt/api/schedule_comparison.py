"""Train the schedules and some constant rates on the same folds, with no database."""

from dataclasses import dataclass

from msgspec.structs import replace

from distopt.reporting import intervals
from distopt.schedules import DEFAULT_LEARNING_RATE, SCHEDULE_CLASSES
from distopt.scheduling.comparison import compare_on_common_splits
from distopt.schemas import (
    CandidateId,
    Fidelity,
    JobSpec,
    Params,
    TaskRecord,
    TrialResult,
    TrialTask,
    ValidationTask,
)
from distopt.schemas.candidate import Candidate
from distopt.schemas.report import ScheduleComparisonRow, Verdict
from distopt.search_space.configs import make_config
from distopt.submission.pipeline import PreparedJob
from distopt.submission.user_schedules import parse_schedule_kinds
from distopt.system.resources import get_usable_cpu_count
from distopt.training.cross_validation import run_trial
from distopt.training.datasets import Datasets
from distopt.training.fit import TaskOutput
from distopt.training.refit import run_validation

CONSTANT_RATES = (0.1, 0.05, 0.01)
HORIZON_MULTIPLIER = 3  # a decaying rate needs more rounds than a constant one
MIN_HORIZON_ROUND_COUNT = 30  # with fewer, the schedules hardly differ


@dataclass(frozen=True)
class _ScheduleRun:
    name: str
    schedule: Params
    trial: TaskOutput[TrialResult]
    candidate: Candidate
    """The validation at the trial's best round count, whose scores give a standard error."""


def compare_schedules(prepared: PreparedJob) -> list[ScheduleComparisonRow]:
    """Return a row for each of `CONSTANT_RATES`, and then for each schedule.

    The schedules' horizon is derived from the best round count of the first constant rate.
    """
    spec = prepared.spec
    datasets = Datasets(prepared.table.arrays, spec.dataset, spec.problem, prepared.functions)
    datasets.thread_count = get_usable_cpu_count()
    runs = [
        _run_schedule(datasets, spec, f"constant {rate}", rate, {"kind": "constant"})
        for rate in CONSTANT_RATES
    ]
    best_constant = min(runs, key=lambda run: run.trial.result.loss)
    horizon = max(MIN_HORIZON_ROUND_COUNT, HORIZON_MULTIPLIER * runs[0].trial.result.round_count)
    schedules = _list_schedules(prepared, horizon)
    initial_rate = spec.problem.params.get("learning_rate", DEFAULT_LEARNING_RATE)
    for schedule in schedules:
        name = str(schedule.get("function", schedule["kind"]))
        runs.append(_run_schedule(datasets, spec, name, initial_rate, schedule))
    return [
        ScheduleComparisonRow(
            name=run.name,
            schedule=run.schedule,
            score=spec.problem.to_score(run.trial.result.loss),
            best_round=run.trial.result.round_count,
            fit_seconds=run.trial.result.fit_seconds,
            against_best_constant=_compare_runs(run, best_constant, max(1, len(schedules))),
            round_numbers=run.trial.artifacts.round_numbers,
            scores=[spec.problem.to_score(loss) for loss in run.trial.artifacts.losses],
            rates=run.trial.artifacts.rates,
        )
        for run in runs
    ]


def _list_schedules(prepared: PreparedJob, horizon: int) -> list[Params]:
    """Return the requested built-in schedules (by default all), and then the custom ones."""
    settings_by_kind = {
        "step": {"every": horizon // 5},
        "warmup": {"horizon": horizon // 2},
        "cyclic": {"period": horizon // 5},
        "plateau": {},
    }
    requested_kinds = parse_schedule_kinds(prepared.options.schedule) or SCHEDULE_CLASSES
    schedules: list[Params] = [
        {"kind": kind, **settings_by_kind.get(kind, {"horizon": horizon})}
        for kind in SCHEDULE_CLASSES
        if kind != "constant" and kind in requested_kinds
    ]
    schedules += [{"kind": "custom", "function": name} for name in prepared.functions.schedules]
    return schedules


def _run_schedule(
    datasets: Datasets, spec: JobSpec, name: str, learning_rate: float, schedule: Params
) -> _ScheduleRun:
    config = make_config({"learning_rate": learning_rate, "schedule": schedule}, spec.problem)
    split_count = spec.dataset.split_count
    task = TrialTask(trial_number=0, fidelity=Fidelity(split_count=split_count), config=config)
    trial = run_trial(datasets, task, lambda _: None)
    refit_config = replace(
        config, max_rounds=trial.result.round_count, learning_rates=trial.result.learning_rates
    )
    validation = ValidationTask(
        trial_number=0,
        config=refit_config,
        candidate_id=CandidateId("tuned"),
        split_count=split_count,
    )
    result = run_validation(datasets, validation, lambda _: None).result
    candidate = Candidate([TaskRecord(task=validation, outcome=result)])
    return _ScheduleRun(name, schedule, trial, candidate)


def _compare_runs(
    run: _ScheduleRun, reference: _ScheduleRun, comparison_count: int
) -> Verdict | None:
    if run is reference:
        return None
    comparison = compare_on_common_splits(run.candidate, reference.candidate)
    if comparison is None:
        return None
    interval = intervals.compute_gain_interval(comparison, comparison_count)
    return intervals.classify_interval(interval)
