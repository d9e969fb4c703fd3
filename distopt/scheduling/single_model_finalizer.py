"""Schedule the refits and validations of a single model, during the search and at its end.

The remaining time determines a refit's config here. Workers then fit that config unchanged.
"""

import math
from functools import cached_property

from msgspec.structs import replace

from distopt.scheduling.cost_model import SAFETY_FACTOR, CostModel
from distopt.scheduling.refit_candidates import RefitCandidate, select_refit_candidates
from distopt.scheduling.refit_configs import (
    MAX_LEAF_COUNT,
    compute_final_rate,
    extrapolate_round_count,
)
from distopt.scheduling.refit_tasks import is_straggler, plan_baseline_tasks, plan_missing_tasks
from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    CandidateId,
    Config,
    EnsembleMergeTask,
    Fidelity,
    JobSpec,
    RefitTask,
    Task,
    TaskRecord,
    ValidationTask,
    make_refit_task,
)
from distopt.schemas.candidate import Candidate
from distopt.schemas.history import MIN_RUNG_TRIAL_COUNT, History
from distopt.search_space.configs import compute_config_key
from distopt.system.parallelism import compute_useful_thread_count, estimate_thread_speedup

# Going from the search's rate to the lowest lowers the loss by about 1.8%, and making a short
# search e times as long by about 1.2%.
RATE_TO_SEARCH_GAIN_RATIO = 1.5
# Fractions of the job's time.
MAX_FINALIZATION_FRACTION = 0.8  # some trials have to run, however large the table
VALIDATION_FRACTION = 0.25  # for more splits and candidates, once the final rate is affordable
INTERIM_FRACTION = 0.08  # for all interim refits together
# Reuse an earlier candidate of the same trial if it has this fraction of the planned rounds.
MIN_REUSE_ROUND_FRACTION = 0.7


class SingleModelFinalizer:
    def __init__(
        self, spec: JobSpec, history: History, state: SchedulerState, allows_constant: bool
    ) -> None:
        self._spec, self._history, self._state = spec, history, state
        self._cost_model = CostModel(history, spec.dataset)
        self._final_rate = compute_final_rate(history, spec)
        self._refit_candidates = select_refit_candidates(history, allows_constant, state)

    @cached_property
    def finalization_seconds(self) -> float:
        """The time to reserve before the deadline for the final refits and validations."""
        state = self._state
        if not (state.is_timed and self._refit_candidates):
            return 0.0
        fit_seconds = [
            self._estimate_fit_seconds(c, self._build_unconstrained_config(c))
            for c in self._refit_candidates
        ]
        parallel_seconds = sum(fit_seconds) * (1 + self._split_count) / state.worker_count
        unconstrained_seconds = max(*fit_seconds, parallel_seconds)
        used_seconds = sum(
            record.duration_seconds
            for record in self._history.records[state.budget.first_task_index :]
            if record.outcome and record.task.trial_number != BASELINE_TRIAL_NUMBER
        )
        total_seconds = max(0, state.remaining_seconds) + used_seconds / state.worker_count
        total_seconds = min(state.total_seconds, total_seconds)
        # The learning rate affordable in w seconds is proportional to 1 / w, and the gain of a
        # search to the logarithm of its duration. Solve for the w with equal marginal gains.
        base_seconds = self._estimate_base_seconds(self._refit_candidates[0])
        scale = RATE_TO_SEARCH_GAIN_RATIO / 2 * base_seconds / self._estimate_speedup(2)
        balanced_seconds = math.sqrt(scale**2 + 2 * scale * total_seconds) - scale
        return min(
            SAFETY_FACTOR * unconstrained_seconds,
            max(balanced_seconds, VALIDATION_FRACTION * total_seconds),
            MAX_FINALIZATION_FRACTION * total_seconds,
        )

    def plan_interim_tasks(self) -> list[Task]:
        """Return a refit of the best trial whenever the trial count doubles or the rung rises."""
        history, state = self._history, self._state
        if not self._refit_candidates or len(history.trials) < MIN_RUNG_TRIAL_COUNT:
            return []
        primary = self._refit_candidates[0]
        trial_task = primary.trial.task
        if history.candidates:
            latest = history.candidates[-1]
            earlier_trials = (t for t in history.trial_records if t.task.index < latest.task.index)
            earlier_count = len({trial.task.trial_number for trial in earlier_trials})
            if len(history.trials) < 2 * earlier_count and trial_task.rung <= latest.rung:
                return []
        rate = max(self._final_rate, trial_task.effective_config.learning_rate)
        config = primary.build_config(self._spec, rate, math.inf)
        refit = self._get_or_create_model_task(primary, config)
        split_count = min(trial_task.fidelity.split_count, self._spec.dataset.split_count)
        candidate = history.get_candidate(refit.candidate_id)
        tasks = plan_missing_tasks(candidate, refit, state, split_count)
        used_seconds = sum(r.duration_seconds for c in history.candidates for r in c.records)
        planned_seconds = len(tasks) * self._estimate_fit_seconds(primary, refit.config)
        budget_seconds = INTERIM_FRACTION * state.total_seconds * state.worker_count
        return tasks if used_seconds + planned_seconds <= budget_seconds else []

    def plan_final_tasks(self) -> list[Task]:
        """Return the refits and validations that fit in the remaining time, by priority."""
        history, state, spec = self._history, self._state, self._spec
        pending = [r for r in history.unfinished_finalization_records if not is_straggler(r, state)]
        busy_thread_count = sum(record.task.thread_count for record in pending)
        if not self._refit_candidates or busy_thread_count >= state.worker_count:
            return []
        seconds = state.remaining_seconds / SAFETY_FACTOR
        if history.get_baseline().has_failed and not any(c.model for c in history.candidates):
            seconds = math.inf  # there is no other model to deliver
        busy_seconds = sum(map(self._estimate_remaining_seconds, pending))
        capacity_seconds = seconds * state.worker_count - busy_seconds

        # Size the primary candidate so that its refit and one validation are affordable.
        primary = self._refit_candidates[0]
        full_config = self._build_unconstrained_config(primary)
        full_seconds = self._estimate_fit_seconds(primary, full_config)
        overhead = self._cost_model.overhead_seconds
        affordable_fraction = (capacity_seconds / 2 - overhead) / (full_seconds - overhead)
        thread_count = self._thread_count if full_seconds > seconds and not pending else 1
        max_round_count = min(
            min(1.0, affordable_fraction) * full_config.round_count,
            self._count_affordable_rounds(primary, seconds * estimate_thread_speedup(thread_count)),
        )
        config = primary.build_config(spec, self._final_rate, max(1, max_round_count))
        primary_refit = self._get_or_create_model_task(primary, config, seconds)
        if max_round_count < 1 and not history.get_candidate(primary_refit.candidate_id).records:
            return []
        round_fraction = min(1, primary_refit.config.round_count / full_config.round_count)

        tasks: list[Task] = []
        planned_ids = set()
        for refit_candidate in self._refit_candidates:
            refit = primary_refit
            if refit_candidate is not primary:
                full_config = self._build_unconstrained_config(refit_candidate)
                max_round_count = max(1, round_fraction * full_config.round_count)
                config = refit_candidate.build_config(spec, self._final_rate, max_round_count)
                refit = self._get_or_create_model_task(
                    refit_candidate, config, seconds, primary_refit.candidate_id
                )
            candidate = history.get_candidate(refit.candidate_id)
            missing = plan_missing_tasks(
                candidate, refit, state, self._split_count, refit_candidate.needs_model
            )
            fit_seconds = self._estimate_fit_seconds(refit_candidate, refit.config)
            if fit_seconds > seconds:
                affordable_count = 0
            elif seconds == math.inf:
                affordable_count = len(missing)
            else:
                affordable_count = int(capacity_seconds // fit_seconds)
            if refit_candidate is primary:  # delivery requires a refit and one validation
                missing = missing[: max(affordable_count, 0 if candidate.records else 2)]
                missing = [replace(task, thread_count=thread_count) for task in missing]
            elif not (refit_candidate.needs_model or candidate.records):
                missing = missing[: max(affordable_count, 1)]
            elif len(missing) > affordable_count or refit.candidate_id in planned_ids:
                continue
            capacity_seconds -= len(missing) * fit_seconds
            tasks += missing
            if missing:
                planned_ids.add(refit.candidate_id)
        split_count = max((task.split_indices.stop for task in tasks), default=0)
        return tasks + plan_baseline_tasks(history, spec, state, Fidelity(split_count=split_count))

    def _get_or_create_model_task(
        self,
        refit_candidate: RefitCandidate,
        config: Config,
        seconds: float = math.inf,
        reference_id: CandidateId | None = None,
    ) -> RefitTask:
        """Return the refit task for `config`, or for a similar earlier config of the same trial."""
        trial = refit_candidate.trial
        refit = RefitTask(
            trial_number=trial.task.trial_number,
            config=config,
            candidate_id=CandidateId("tuned", compute_config_key(config)),
            rung=trial.task.rung,
            threshold=trial.result.threshold,
            shifts=trial.result.shifts,
            reference_id=reference_id if refit_candidate.needs_reference else None,
        )
        for candidate in reversed(self._history.candidates):
            earlier_task = candidate.task
            if (
                candidate.has_refit_config
                and not isinstance(earlier_task, EnsembleMergeTask)
                and not candidate.is_time_limited
                and earlier_task.trial_number == refit.trial_number
                and earlier_task.config.is_constant == config.is_constant
                and earlier_task.config.round_count >= MIN_REUSE_ROUND_FRACTION * config.round_count
                and (
                    self._is_in_progress(candidate)
                    or self._estimate_fit_seconds(refit_candidate, earlier_task.config) <= seconds
                )
            ):
                return make_refit_task(earlier_task)
        return refit

    def _is_in_progress(self, candidate: Candidate) -> bool:
        """Return True if `candidate` has a refit and a validation, neither cancelled nor late."""
        task_types = {
            type(record.task)
            for record in candidate.records
            if record.state != "cancelled" and not is_straggler(record, self._state)
        }
        return task_types >= {RefitTask, ValidationTask}

    def _build_unconstrained_config(self, refit_candidate: RefitCandidate) -> Config:
        """Return the refit config with no time limit, capped at `MAX_LEAF_COUNT`."""
        size_round_limit = (
            MAX_LEAF_COUNT
            * refit_candidate.trial.result.round_count
            / max(1, refit_candidate.trial.result.leaf_count)
        )
        max_round_count = max(size_round_limit, self._estimate_base_round_count(refit_candidate))
        return refit_candidate.build_config(self._spec, self._final_rate, max_round_count)

    def _estimate_base_round_count(self, refit_candidate: RefitCandidate) -> float:
        """Return the round count on all rows at the search's initial learning rate."""
        trial = refit_candidate.trial
        return math.ceil(
            extrapolate_round_count(trial, self._spec) / trial.task.fidelity.round_multiplier
        )

    def _estimate_base_seconds(self, refit_candidate: RefitCandidate) -> float:
        return self._cost_model.estimate_fit_seconds(
            refit_candidate.trial, self._estimate_base_round_count(refit_candidate)
        )

    def _estimate_fit_seconds(self, refit_candidate: RefitCandidate, config: Config) -> float:
        return self._cost_model.estimate_fit_seconds(refit_candidate.trial, config.round_count)

    def _count_affordable_rounds(self, refit_candidate: RefitCandidate, seconds: float) -> float:
        return (
            seconds - self._cost_model.overhead_seconds
        ) / self._cost_model.estimate_round_seconds(refit_candidate.trial)

    def _estimate_remaining_seconds(self, record: TaskRecord) -> float:
        task = record.task
        if record.timing:
            return record.timing.remaining_seconds
        if task.trial_number == BASELINE_TRIAL_NUMBER or isinstance(task, EnsembleMergeTask):
            return 0.0
        trial = self._history.trials[task.trial_number]
        return self._cost_model.estimate_fit_seconds(trial, task.config.round_count)

    def _estimate_speedup(self, fit_count: int) -> float:
        """Return the duration of one single-threaded fit over that of `fit_count` parallel fits."""
        concurrency = min(1.0, self._state.worker_count / fit_count)
        return concurrency * estimate_thread_speedup(self._thread_count)

    @property
    def _thread_count(self) -> int:
        """The threads per fit when a refit and one validation share the host."""
        metadata = self._spec.dataset
        core_count = self._state.worker_count if self._state.is_single_host else 1
        return compute_useful_thread_count(
            core_count // 2, metadata.train_row_count, len(metadata.feature_names)
        )

    @property
    def _split_count(self) -> int:
        return max(
            self._spec.dataset.split_count,
            self._refit_candidates[0].trial.task.fidelity.split_count,
        )
