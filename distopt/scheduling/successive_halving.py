"""Schedule trials by successive halving: promote the best of each rung to a higher fidelity.

Unlike in ASHA (Li et al., 2020), one rung is active at a time, and new trials start on that rung.
"""

import math
from collections.abc import Iterator
from itertools import islice
from statistics import median

import numpy as np
from msgspec.structs import replace

from distopt.samplers import SampleRequest, get_sampler_class
from distopt.scheduling import pruner
from distopt.scheduling.cost_model import SAFETY_FACTOR
from distopt.scheduling.ensemble_finalizer import can_merge_configs
from distopt.scheduling.refit_candidates import WORKERS_PER_REFIT_CANDIDATE
from distopt.scheduling.state import SchedulerState
from distopt.schemas import MAX_MEMBER_COUNT, Config, Fidelity, JobSpec, Point, Task, TrialTask
from distopt.schemas.history import MIN_RUNG_TRIAL_COUNT, History
from distopt.search_space.configs import (
    compute_config_key,
    flatten_branches,
    make_config,
    normalize_mean_rate,
)
from distopt.search_space.defaults import SEARCH_LEARNING_RATE, TYPICAL_LEARNING_RATE_SUM
from distopt.search_space.distributions import SearchSpace
from distopt.search_space.fidelity_schedule import FidelitySchedule
from distopt.search_space.units import scale_sampled_params

RUNG_TRIAL_COUNT_FACTOR = 1.5  # times the square root of the affordable number of trials
PROMOTION_COUNT = 4  # the trials promoted from each rung
MIN_TRIALS_PER_WORKER = 1.5  # advance only if each worker has time for this many trials
MIN_TRIALS_TO_CONFIRM = 20  # from here on, selection bias justifies one more rung
MAX_TRIAL_TIME_FRACTION = 0.12  # of the job's time
MAX_SAMPLED_TRIAL_TIME_FRACTION = 0.03  # the same on a sample, which has many rungs above it
MAX_TRIAL_TIME_FACTOR = 2  # times the duration of the best trials, if that is more
SAMPLED_BUDGET_FACTOR = 1.5  # times the job's time; a refit makes up the excess by a higher rate
MIN_TRIAL_SECONDS = 0.05  # enough for some rounds
MAX_DUPLICATE_DRAW_COUNT = 2_000  # random duplicates before the space counts as exhausted


class TrialScheduler:
    def __init__(self, spec: JobSpec, space: SearchSpace) -> None:
        self.spec = spec
        self.space = space
        self._fidelity_schedule = FidelitySchedule(spec)
        self.sampler = get_sampler_class(spec.algo)(spec, space)
        self._promotion_count = MAX_MEMBER_COUNT if spec.problem.ensemble else PROMOTION_COUNT
        self._is_space_exhausted = False

    def get_fidelity(self, rung: int) -> Fidelity:
        return self._fidelity_schedule.rungs[rung]

    def has_remaining_trials(self, history: History, state: SchedulerState) -> bool:
        return bool(self._count_remaining_trials(history, state))

    def estimate_trial_seconds(self, history: History, rung: int) -> float:
        """Return the median duration of the best trials, scaled to the fidelity of `rung`."""
        if history.best_trial is None:
            return 0.0
        best_trials = history.rank_trials(history.best_trial.task.rung)[:PROMOTION_COUNT]
        unit_seconds = median(map(self._fidelity_schedule.compute_unit_seconds, best_trials))
        return unit_seconds * self._fidelity_schedule.compute_cost(self.get_fidelity(rung))

    def select_rung(self, history: History, state: SchedulerState, search_seconds: float) -> int:
        """Return the rung for the next trials, with `search_seconds` left until finalization."""
        initial_rung = 0 if state.is_timed else self._fidelity_schedule.first_full_rung
        rung = max(history.trials_by_rung, default=initial_rung)
        if not history.rank_trials(rung):
            return rung
        if not self.has_remaining_trials(history, state):
            if history.unfinished_trials:
                return rung
            return self._select_confirmation_rung(history, rung, search_seconds)
        if state.is_timed and self._should_advance(history, state, rung, search_seconds):
            return rung + 1
        return rung

    def _select_confirmation_rung(self, history: History, rung: int, search_seconds: float) -> int:
        """Return the rung on which to re-evaluate the best trials after the last new one."""
        final_rung = self._fidelity_schedule.first_full_rung
        if len(history.trials) >= MIN_TRIALS_TO_CONFIRM:
            final_rung += 1
        final_rung = min(final_rung, len(self._fidelity_schedule.rungs) - 1)
        for higher_rung in range(final_rung, rung, -1):
            if self.estimate_trial_seconds(history, higher_rung) <= search_seconds / 2:
                return higher_rung
        return rung

    def _should_advance(
        self, history: History, state: SchedulerState, rung: int, search_seconds: float
    ) -> bool:
        """Return True if the next rung is affordable, and `rung` has used its time or trials."""
        schedule = self._fidelity_schedule
        finished = [trial for trial in history.trials_by_rung[rung] if trial.outcome]
        if len(finished) < MIN_RUNG_TRIAL_COUNT or rung == len(schedule.rungs) - 1:
            return False
        trials_per_worker = max(MIN_TRIALS_PER_WORKER, self._promotion_count / state.worker_count)
        if trials_per_worker * self.estimate_trial_seconds(history, rung + 1) > search_seconds:
            return False
        rung_seconds = sum(trial.duration_seconds for trial in finished) / state.worker_count
        budget_seconds = rung_seconds + search_seconds
        cost = schedule.compute_cost(self.get_fidelity(rung))
        unit_seconds = self.estimate_trial_seconds(history, rung) / cost
        higher_rung_count = schedule.count_affordable_rungs(
            rung, trials_per_worker * unit_seconds, budget_seconds
        )
        if not higher_rung_count:
            return False
        if rung_seconds >= budget_seconds / (higher_rung_count + 1):
            return True
        # A long search overfits a small validation set, so the trial limit grows sublinearly.
        affordable_trial_count = state.total_seconds * state.worker_count / unit_seconds
        trial_limit = RUNG_TRIAL_COUNT_FACTOR * math.sqrt(affordable_trial_count)
        return len(finished) >= max(trial_limit, 2 * state.worker_count)

    def plan_trial_tasks(
        self, history: History, state: SchedulerState, rung: int, count: int, search_seconds: float
    ) -> list[Task]:
        """Return up to `count` trials on `rung`, promotions first, due in `search_seconds`."""
        was_space_exhausted = self._is_space_exhausted
        # Promotions are never pruned: selection bias favours the best trial on the first splits.
        tasks = [
            replace(task, pruning_thresholds=[], ensemble_selection_index=None)
            for task in self._plan_promotions(history, state, rung)[:count]
        ]
        thresholds = []
        if self.spec.uses_pruning:
            thresholds = pruner.compute_pruning_thresholds(history, rung)
        new_count = min(count - len(tasks), self._count_remaining_trials(history, state))
        new_tasks = islice(self._iter_new_trials(history, state, rung, new_count), new_count)
        tasks += [self._add_pruning_criteria(task, thresholds, history) for task in new_tasks]
        if not tasks and self._is_space_exhausted and not was_space_exhausted:
            rung = self.select_rung(history, state, search_seconds)  # now the confirmation rung
            return self.plan_trial_tasks(history, state, rung, max(1, new_count), search_seconds)
        time_limit = None
        if state.is_timed:
            time_limit = self._compute_time_limit_seconds(history, state, rung, search_seconds)
        fidelity = self.get_fidelity(rung)
        return [
            replace(task, rung=rung, fidelity=fidelity, time_limit_seconds=time_limit)
            for task in tasks
        ]

    def _add_pruning_criteria(
        self, task: TrialTask, thresholds: list[float], history: History
    ) -> TrialTask:
        """Return `task` with `thresholds`, or with the ensemble selection that it must improve."""
        selection = history.latest_ensemble_selection
        if (
            self.spec.uses_pruning
            and selection
            and can_merge_configs(task.config, selection.task.config)
        ):
            return replace(
                task, pruning_thresholds=[], ensemble_selection_index=selection.task.index
            )
        return replace(task, pruning_thresholds=thresholds)

    def _compute_time_limit_seconds(
        self, history: History, state: SchedulerState, rung: int, search_seconds: float
    ) -> float:
        fidelity = self.get_fidelity(rung)
        trial_seconds = self.estimate_trial_seconds(history, rung)
        time_fraction = (
            MAX_SAMPLED_TRIAL_TIME_FRACTION if fidelity.row_limit else MAX_TRIAL_TIME_FRACTION
        )
        seconds = max(time_fraction * state.total_seconds, MAX_TRIAL_TIME_FACTOR * trial_seconds)
        if fidelity.row_limit:
            # Limit a sampled trial to the rounds that a refit on all rows could afford. Otherwise
            # the best trial could need more rounds than there is time for.
            relative_round_cost = (
                self._fidelity_schedule.compute_cost(fidelity) / fidelity.round_multiplier
            )
            seconds = min(
                seconds, SAMPLED_BUDGET_FACTOR * state.total_seconds * relative_round_cost
            )
        # A trial that reaches its time limit is still scored; a cancelled one is not.
        return max(MIN_TRIAL_SECONDS, min(seconds, search_seconds / SAFETY_FACTOR))

    def _plan_promotions(
        self, history: History, state: SchedulerState, rung: int
    ) -> list[TrialTask]:
        previous_rung = max(
            (r for r in history.trials_by_rung if r < rung and history.rank_trials(r)), default=None
        )
        if previous_rung is None:
            return []
        rung_trial_numbers = {
            record.task.trial_number for record in history.trials_by_rung.get(rung, ())
        }
        promotion_count = max(
            self._promotion_count,
            state.worker_count // WORKERS_PER_REFIT_CANDIDATE if state.is_timed else 0,
        )
        if len(rung_trial_numbers) >= promotion_count:
            return []
        promotable_trials = [history.rank_trials(previous_rung)[0], *history.ensemble_members]
        promotable_trials += self.sampler.select_promotions(history, previous_rung, promotion_count)
        if self.spec.problem.ensemble and history.best_plain_trial:  # the job's dict comes from it
            promotable_trials.insert(promotion_count - 1, history.best_plain_trial)
        tasks_by_number = {
            record.task.trial_number: record.task
            for record in promotable_trials
            if record.task.trial_number not in rung_trial_numbers
        }
        return list(tasks_by_number.values())[: promotion_count - len(rung_trial_numbers)]

    def _count_remaining_trials(self, history: History, state: SchedulerState) -> int:
        if self._is_space_exhausted:
            return 0
        return max(0, (state.budget.trial_count or 2**62) - len(history.trials))

    def _iter_new_trials(
        self, history: History, state: SchedulerState, rung: int, count: int
    ) -> Iterator[TrialTask]:
        """Yield the cancelled trials again, then new trials with distinct configs."""
        tasks_by_number = {
            record.task.trial_number: record.task for record in history.trial_records
        }
        for trial_number in sorted(tasks_by_number.keys() - history.trials.keys()):
            count -= 1
            yield tasks_by_number[trial_number]
        config_keys = {task.config_key for task in tasks_by_number.values()}
        trial_number = len(tasks_by_number) + 1
        for config, point in self._sample_configs(history, state, rung, trial_number, count):
            if (key := compute_config_key(config)) not in config_keys:
                config_keys.add(key)
                normalized_config = self._normalize_mean_rate(config, history)
                yield TrialTask(
                    trial_number=trial_number, config=normalized_config, point=point, config_key=key
                )
                trial_number += 1
        self._is_space_exhausted = True

    def _normalize_mean_rate(self, config: Config, history: History) -> Config:
        if self.spec.algo != "auto" or not self.spec.is_rate_adjustable:
            return config
        round_count = TYPICAL_LEARNING_RATE_SUM / SEARCH_LEARNING_RATE
        if best_trial := history.best_trial:
            round_count = best_trial.result.round_count / best_trial.task.fidelity.round_multiplier
        return normalize_mean_rate(
            config, math.ceil(min(round_count, self.spec.problem.max_round_count))
        )

    def _sample_configs(
        self, history: History, state: SchedulerState, rung: int, trial_number: int, count: int
    ) -> Iterator[tuple[Config, Point]]:
        spec, space = self.spec, self.space
        for config in spec.initial_configs[trial_number - 1 :]:
            count -= 1
            vector = space.encode_params({**config.params, "schedule": config.schedule})
            yield config, space.decode_vector(vector)
        rng = np.random.default_rng([spec.seed, trial_number])
        points: list[Point] = [{}]
        if space.dimensions:
            points = self.sampler.sample_params(
                SampleRequest(history, rung, max(1, count), rng, state.is_timed)
            )
        # Random points replace duplicates. If all are duplicates too, the space is exhausted.
        random_draw_count = MAX_DUPLICATE_DRAW_COUNT + 10 * trial_number if space.dimensions else 0
        for index in range(len(points) + random_draw_count):
            point = (
                points[index]
                if index < len(points)
                else space.decode_vector(rng.random(len(space.dimensions)))
            )
            values = scale_sampled_params(
                flatten_branches(space.evaluate_point(point)), spec.problem
            )
            yield make_config(values, spec.problem), point
