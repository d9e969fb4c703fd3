"""Schedule an ensemble's selection, the refits of its members, and their merge.

A trial on unsampled splits stores its out-of-fold raw scores, so it needs no further validation.
"""

import math
from functools import cached_property

from msgspec.structs import asdict, replace

from distopt.scheduling.cost_model import SAFETY_FACTOR, CostModel
from distopt.scheduling.refit_configs import MAX_LEAF_COUNT, build_trial_model_task
from distopt.scheduling.refit_tasks import is_straggler, plan_missing_tasks
from distopt.scheduling.state import SchedulerState
from distopt.schemas import (
    MAX_MEMBER_COUNT,
    CandidateId,
    Config,
    EnsembleMergeTask,
    EnsembleSelectionTask,
    JobSpec,
    RefitTask,
    Task,
    TrialRecord,
    is_refit_record,
)
from distopt.schemas.history import MIN_RUNG_TRIAL_COUNT, History

MAX_SELECTION_TRIAL_COUNT = 16  # the duration of a selection grows with its trials
# repeat the selection when more than this fraction of the trials is new
RESELECTION_FRACTION = 0.15
INTERIM_ROUND_FRACTION = 0.1  # of the search's boosting rounds, for interim member refits
MERGE_TO_SELECTION_TIME_RATIO = 4  # excluding the time in MERGE_SECONDS_PER_LEAF
MERGE_SECONDS_PER_LEAF = 7e-6  # to parse the members, and serialize and store the merged model


def can_merge_configs(a: Config, b: Config) -> bool:
    """Return True if both have raw scores on the same scale, and neither averages its trees."""
    has_same_scale = all(
        a.params.get(n) == b.params.get(n) for n in ("objective", "sigmoid", "reg_sqrt")
    )
    return has_same_scale and not (a.is_forest or b.is_forest)


class EnsembleFinalizer:
    def __init__(self, spec: JobSpec, history: History, state: SchedulerState) -> None:
        self._spec, self._history, self._state = spec, history, state
        self._cost_model = CostModel(history, spec.dataset)
        self._pending = [
            record
            for record in history.unfinished_finalization_records
            if not is_straggler(record, state)
        ]

    @cached_property
    def finalization_seconds(self) -> float:
        """The time to reserve before the deadline for the member refits and the merge."""
        if not self._state.is_timed:
            return 0.0
        seconds = list(map(self._estimate_member_seconds, self._members))
        return SAFETY_FACTOR * (
            max(*seconds, sum(seconds) / self._state.worker_count) + self._merge_seconds
        )

    def plan_interim_tasks(self) -> list[Task]:
        """Return tasks that update the weights and, within a small budget, the incumbent."""
        history = self._history
        if len(history.trials) < MIN_RUNG_TRIAL_COUNT:
            return []
        if tasks := self._plan_selection(RESELECTION_FRACTION):
            return tasks
        merges = [c.task for c in history.candidates if isinstance(c.task, EnsembleMergeTask)]
        merged_count = max((len(merge.refit_indices) for merge in merges), default=0)
        has_doubled = len(self._model_indices) >= 2 * merged_count
        is_complete = all(m.task.index in self._model_indices for m in history.ensemble_members)
        if (is_complete or has_doubled) and (tasks := self._plan_merge()):
            return tasks
        tasks = self._plan_member_models(math.inf)[:1]
        search_round_count = sum(
            trial.result.member_round_count * trial.task.fidelity.split_count
            for trial in history.ensemble_eligible_trials
        )
        earlier_refits = [c.task for c in history.candidates if c.has_refit_config]
        refit_round_count = sum(task.config.round_count for task in [*earlier_refits, *tasks])
        is_affordable = refit_round_count <= INTERIM_ROUND_FRACTION * search_round_count
        return tasks if is_affordable or not earlier_refits else []

    def plan_final_tasks(self) -> list[Task]:
        """Return the member refits, then their merge. Repeat with later trials if time remains."""
        seconds = self._state.remaining_seconds / SAFETY_FACTOR - self._merge_seconds
        if not self._model_indices:  # risk a late merge, as there is no member model yet
            if self._history.get_baseline().has_failed:
                seconds = math.inf
            else:
                seconds = max(seconds, self._state.remaining_seconds / 2)
        if tasks := self._plan_member_models(seconds):
            return tasks
        if seconds <= 0:
            return self._plan_merge()
        if self._is_pending(RefitTask):
            return []
        return self._plan_merge() + self._plan_selection(0)

    def _plan_selection(self, min_new_fraction: float) -> list[Task]:
        """Return a selection among the members, the new trials, and the best other trials."""
        history = self._history
        split_count, ranking = self._select_comparable_trials(history.ensemble_eligible_trials)
        considered_indices = {
            index
            for selection in history.ensemble_selections
            if selection.state in ("done", "failed")
            for index in selection.task.trial_indices
        }
        new_trials = [trial for trial in ranking if trial.task.index not in considered_indices]
        has_enough_new_trials = len(new_trials) > min_new_fraction * len(ranking)
        if not has_enough_new_trials or self._is_pending(EnsembleSelectionTask):
            return []
        best_new_trials = new_trials[: MAX_SELECTION_TRIAL_COUNT - MAX_MEMBER_COUNT]
        priority_indices = {t.task.index for t in history.ensemble_members + best_new_trials}
        trials = sorted(ranking, key=lambda trial: trial.task.index not in priority_indices)
        return [self._make_selection_task(trials[:MAX_SELECTION_TRIAL_COUNT], split_count)]

    def _plan_member_models(self, seconds: float) -> list[Task]:
        """Return the member refits that can finish within `seconds`, largest weight first."""
        busy_seconds = sum(r.timing.remaining_seconds for r in self._pending if r.timing)
        capacity_seconds = seconds * self._state.worker_count - busy_seconds
        tasks: list[Task] = []
        for member in self._members:
            refit = self._build_member_task(member)
            fit_seconds = self._estimate_member_seconds(member)
            candidate = self._history.get_candidate(refit.candidate_id)
            if any(record.state == "queued" for record in candidate.records):
                capacity_seconds -= fit_seconds
            elif fit_seconds <= min(seconds, capacity_seconds):
                missing_tasks = plan_missing_tasks(candidate, refit, self._state, split_count=0)
                tasks += missing_tasks
                capacity_seconds -= fit_seconds * len(missing_tasks)
        return tasks

    def _plan_merge(self) -> list[Task]:
        """Return a merge of the trials that have a model, so that a late refit blocks nothing."""
        refitted_trials = [
            trial
            for trial in self._history.ensemble_eligible_trials
            if trial.task.index in self._model_indices
        ]
        if not refitted_trials or self._is_pending(EnsembleMergeTask):
            return []
        split_count, ranking = self._select_comparable_trials(refitted_trials)
        selection = self._make_selection_task(ranking[:MAX_SELECTION_TRIAL_COUNT], split_count)
        refit_indices = [self._model_indices[index] for index in selection.trial_indices]
        key = ":".join(map(str, [split_count, *sorted(refit_indices)]))
        task = EnsembleMergeTask(
            **asdict(selection),
            candidate_id=CandidateId("ensemble", key),
            refit_indices=refit_indices,
        )
        attempts = [
            record
            for record in self._history.get_candidate(task.candidate_id).records
            if record.state != "cancelled"
        ]
        return [task] if all(is_straggler(record, self._state) for record in attempts) else []

    def _select_comparable_trials(self, trials: list[TrialRecord]) -> tuple[int, list[TrialRecord]]:
        """Return a split count, and the mergeable `trials` that have those splits, best first."""

        def filter_trials(split_count: int) -> list[TrialRecord]:
            eligible = (t for t in trials if t.task.fidelity.split_count >= split_count)
            return list({trial.task.trial_number: trial for trial in eligible}.values())

        def compute_utility(split_count: int) -> int:
            # Up to MAX_MEMBER_COUNT, another member is worth more than another split.
            return min(len(filter_trials(split_count)), MAX_MEMBER_COUNT) ** 3 * split_count

        split_counts = sorted({trial.task.fidelity.split_count for trial in trials})
        split_count = max(split_counts, key=compute_utility)
        ranking = filter_trials(split_count)
        ranking.sort(key=lambda trial: sum(trial.result.fold_minima[:split_count]))
        best_config = ranking[0].task.config
        return split_count, [t for t in ranking if can_merge_configs(t.task.config, best_config)]

    def _make_selection_task(
        self, trials: list[TrialRecord], split_count: int
    ) -> EnsembleSelectionTask:
        max_round_count = self._spec.problem.max_round_count
        return EnsembleSelectionTask(
            trial_number=trials[0].task.trial_number,
            config=trials[0].task.config,
            split_count=split_count,
            trial_indices=[trial.task.index for trial in trials],
            size_fractions=[
                max(
                    self._build_member_task(t).config.round_count / max_round_count,
                    self._estimate_leaf_count(t) / MAX_LEAF_COUNT,
                )
                for t in trials
            ],
        )

    def _build_member_task(self, trial: TrialRecord) -> RefitTask:
        result = replace(trial.result, round_count=trial.result.member_round_count)
        refit = build_trial_model_task(replace(trial, outcome=result), self._spec)
        candidate_id = CandidateId("member", str(trial.task.index))
        return replace(refit, candidate_id=candidate_id, member_trial_index=trial.task.index)

    def _estimate_member_seconds(self, trial: TrialRecord) -> float:
        """Return at least the trial's time per split, which includes its feature generators."""
        split_seconds = trial.result.fit_seconds / trial.task.fidelity.split_count
        return max(
            split_seconds,
            self._cost_model.estimate_fit_seconds(
                trial, self._build_member_task(trial).config.round_count
            ),
        )

    def _estimate_leaf_count(self, trial: TrialRecord) -> float:
        return (
            trial.result.leaf_count
            / trial.result.round_count
            * self._build_member_task(trial).config.round_count
        )

    @property
    def _members(self) -> list[TrialRecord]:
        """The selected members or, before the first selection, the best trial."""
        return self._history.ensemble_members or self._history.ensemble_eligible_trials[:1]

    @cached_property
    def _model_indices(self) -> dict[int, int]:
        """Map the task index of each refitted trial to that of its completed refit."""
        refits = (candidate.model for candidate in self._history.candidates)
        return {
            refit.task.member_trial_index: refit.task.index
            for refit in refits
            if refit and is_refit_record(refit) and refit.task.member_trial_index is not None
        }

    @cached_property
    def _merge_seconds(self) -> float:
        selection = self._history.latest_ensemble_selection
        leaf_count = sum(map(self._estimate_leaf_count, self._history.ensemble_members))
        serialization_seconds = MERGE_SECONDS_PER_LEAF * leaf_count * self._cost_model.slowdown
        selection_seconds = (
            selection.result.duration_seconds if selection else self._cost_model.overhead_seconds
        )
        return (
            MERGE_TO_SELECTION_TIME_RATIO * selection_seconds
            + serialization_seconds
            + self._cost_model.overhead_seconds
        )

    def _is_pending(self, task_type: type[Task]) -> bool:
        return any(isinstance(record.task, task_type) for record in self._pending)
