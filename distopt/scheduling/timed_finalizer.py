"""Finalize a job whose table is too long for a refit plus a validation in the time budget.

One validated fit takes most of the budget, on as many rows as leave time for enough rounds. It has
a time limit, so an inaccurate estimate costs little.
"""

import math

from msgspec.structs import replace

from distopt.scheduling.cost_model import CostModel
from distopt.scheduling.refit_configs import (
    MAX_LEAF_COUNT,
    ROUND_COUNT_EXPONENT,
    compute_distance_from_optimum,
    compute_final_rate,
)
from distopt.scheduling.refit_tasks import is_straggler
from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    CandidateId,
    JobSpec,
    RefitResult,
    RefitTask,
    Task,
    TrialRecord,
    TrialResult,
    is_refit_record,
)
from distopt.schemas.history import History
from distopt.search_space.configs import compute_config_key
from distopt.system.parallelism import estimate_thread_speedup

FINALIZATION_FRACTION = 0.7  # of the job's time
# Each doubling of the rounds gains about half as much as the last, and leaves time for fewer rows.
MIN_RELATIVE_GAIN = 0.03  # of the loss, from one doubling
MAX_ROUND_MULTIPLIER = 4  # times the measured round count
ROW_COUNT_DECAY = 0.9  # the ratio of consecutive row counts to consider
MIN_REFIT_ROW_RATIO = 1.5  # times the rows of the last model


class TimedFinalizer:
    def __init__(
        self, spec: JobSpec, history: History, state: SchedulerState, trial: TrialRecord
    ) -> None:
        self._spec = spec
        self._history = history
        self._state = state
        self._trial = trial
        self._cost_model = CostModel(history, spec.dataset)
        records = history.records[state.budget.first_task_index :]
        self._timed_records = [
            record
            for record in records
            if is_refit_record(record) and record.task.time_limit_seconds
        ]
        self._completed_records = [
            record for record in self._timed_records if record.state == "done"
        ]
        self.finalization_seconds = FINALIZATION_FRACTION * state.total_seconds

    @property
    def is_needed(self) -> bool:
        """True if a refit and a validation in parallel would get too few rounds."""
        task, state = self._trial.task, self._state
        is_supported = task.config.is_constant and task.config.is_plain_boosting
        if not (task.fidelity.row_limit and is_supported):
            return False
        if self._timed_records:
            return True
        fit_seconds = self._estimate_full_fit_seconds(self._spec.dataset.train_row_count)
        thread_count = max(1, state.worker_count // 2) if state.is_single_host else 1
        cpu_seconds = self.finalization_seconds * estimate_thread_speedup(thread_count)
        return fit_seconds / task.fidelity.round_multiplier > cpu_seconds

    def plan_interim_tasks(self) -> list[Task]:
        return []

    def plan_final_tasks(self) -> list[Task]:
        state, metadata = self._state, self._spec.dataset
        records = self._history.unfinished_finalization_records
        if any(
            record.task.trial_number != BASELINE_TRIAL_NUMBER and not is_straggler(record, state)
            for record in records
        ):
            return []
        thread_count = max(1, state.worker_count - len(records)) if state.is_single_host else 1
        seconds = state.remaining_seconds - state.grace_seconds
        cpu_seconds = seconds * estimate_thread_speedup(thread_count)
        wait_seconds = max(
            (record.timing.remaining_seconds if record.timing else math.inf for record in records),
            default=0,
        )
        if (
            state.is_single_host
            and (seconds - wait_seconds) * estimate_thread_speedup(state.worker_count) > cpu_seconds
        ):
            return []  # waiting for the baseline's core gives more CPU time in total
        row_count = metadata.train_row_count
        min_row_count = max(
            [self._trial.result.train_row_count]
            + [
                MIN_REFIT_ROW_RATIO * record.result.train_row_count
                for record in self._completed_records
            ]
        )
        while (
            self._estimate_fit_seconds(row_count) > cpu_seconds
            and ROW_COUNT_DECAY * row_count >= min_row_count
        ):
            row_count = int(ROW_COUNT_DECAY * row_count)
        is_too_late = (
            self._estimate_fit_seconds(row_count) > cpu_seconds
            if self._completed_records
            else seconds <= 0
        )
        if row_count < min_row_count or is_too_late:
            return []
        return [
            replace(
                self._build_model_task(row_count, cpu_seconds),
                time_limit_seconds=seconds,
                thread_count=thread_count,
            )
        ]

    def _build_model_task(self, row_count: int, cpu_seconds: float) -> RefitTask:
        """Return a refit on `row_count` rows, at the lowest useful rate within `cpu_seconds`."""
        spec, trial = self._spec, self._trial
        config = trial.task.effective_config
        if spec.is_rate_adjustable:
            rate = max(
                config.learning_rate * self._estimate_full_fit_seconds(row_count) / cpu_seconds,
                compute_final_rate(self._history, spec),
            )
            config = config.scale_rounds(max(1, config.learning_rate / float(f"{rate:.2g}")))
        size_round_limit = (
            MAX_LEAF_COUNT * trial.result.round_count / max(1, trial.result.leaf_count)
        )
        max_round_count = min(
            config.max_rounds or math.inf, spec.problem.max_round_count, size_round_limit
        )
        config = replace(config, max_rounds=int(max_round_count))
        return RefitTask(
            trial_number=trial.task.trial_number,
            config=config,
            candidate_id=CandidateId(
                "tuned", f"{compute_config_key(config)}:{len(self._history.records)}"
            ),
            rung=trial.task.rung,
            is_validated=True,
            train_row_limit=row_count if row_count < spec.dataset.train_row_count else None,
        )

    def _estimate_full_fit_seconds(self, row_count: int) -> float:
        """Return the duration of a fit with at least the measured number of rounds."""
        return self._estimate_fit_seconds(row_count, min_multiplier=1)

    def _estimate_fit_seconds(self, row_count: int, min_multiplier: float = 0.5) -> float:
        """Return the duration of the worthwhile rounds on `row_count` rows at the trial's rate."""
        rate = self._trial.task.effective_config.learning_rate
        result: TrialResult | RefitResult = self._trial.result
        loss = self._trial.result.loss
        measured_rate = rate
        if self._completed_records:
            result = self._completed_records[-1].result
            loss = result.scores[0].loss
            measured_rate = self._completed_records[-1].task.config.learning_rate
        min_gain = MIN_RELATIVE_GAIN * compute_distance_from_optimum(loss, self._spec) or math.inf
        round_count = result.round_count * measured_rate / rate
        round_count *= min(MAX_ROUND_MULTIPLIER, max(min_multiplier, result.late_gain / min_gain))
        round_count *= (row_count / result.train_row_count) ** ROUND_COUNT_EXPONENT
        round_count = min(round_count, self._spec.problem.max_round_count)
        return self._cost_model.estimate_sampled_fit_seconds(self._trial, round_count, row_count)
