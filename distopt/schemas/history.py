"""Queries on a job's task log, shared by the scheduler, the samplers and the reports."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from distopt.schemas import (
    BASELINE_ID,
    CandidateId,
    CandidateRecord,
    EnsembleSelectionRecord,
    Fidelity,
    TaskRecord,
    TaskState,
    TrialRecord,
    ValidationTask,
    is_candidate_record,
    is_ensemble_selection_record,
    is_trial_record,
)
from distopt.schemas.candidate import Candidate

SCORED_STATES = ("done", "pruned")
MIN_RUNG_TRIAL_COUNT = 6  # before a rung's best trial is promoted or refitted


class History:
    def __init__(self, records: Sequence[TaskRecord]) -> None:
        self.records = records
        self.unfinished_records = [record for record in records if record.outcome is None]
        self.trial_records: list[TrialRecord] = []
        self.trials_by_rung: dict[int, list[TrialRecord]] = defaultdict(list)
        """Without the cancelled ones."""
        self.ensemble_selections: list[EnsembleSelectionRecord] = []
        groups: dict[tuple[CandidateId, int | None], list[CandidateRecord]] = defaultdict(list)
        for record in records:
            if is_trial_record(record):
                self.trial_records.append(record)
                if record.state != "cancelled":
                    self.trials_by_rung[record.task.rung].append(record)
            elif is_candidate_record(record):
                task = record.task
                row_limit = task.row_limit if isinstance(task, ValidationTask) else None
                groups[task.candidate_id, row_limit].append(record)
            elif is_ensemble_selection_record(record):
                self.ensemble_selections.append(record)
        self._candidates = {key: Candidate(group) for key, group in groups.items()}
        self._rankings: dict[int, list[TrialRecord]] = {}

    @cached_property
    def unfinished_trials(self) -> list[TrialRecord]:
        return list(filter(is_trial_record, self.unfinished_records))

    @cached_property
    def unfinished_finalization_records(self) -> list[TaskRecord]:
        """The unfinished tasks that are not trials."""
        return [record for record in self.unfinished_records if not is_trial_record(record)]

    @cached_property
    def trials(self) -> dict[int, TrialRecord]:
        """Map each trial number to its result on the highest rung up to `best_trial`'s."""
        trials: dict[int, TrialRecord] = {}
        top_rung = self.best_trial.task.rung if self.best_trial else 0
        for rung in sorted(self.trials_by_rung):
            for record in self.trials_by_rung[rung]:
                is_comparable = rung <= top_rung and record.state in SCORED_STATES
                if is_comparable or record.task.trial_number not in trials:
                    trials[record.task.trial_number] = record
        return dict(sorted(trials.items()))

    def rank_trials(self, rung: int) -> list[TrialRecord]:
        """Return the trials that completed all splits of `rung`, lowest loss first."""
        if rung not in self._rankings:
            completed = (r for r in self.trials_by_rung.get(rung, ()) if r.state == "done")
            self._rankings[rung] = sorted(completed, key=lambda record: record.result.loss)
        return self._rankings[rung]

    @cached_property
    def best_trial(self) -> TrialRecord | None:
        """The best trial of the highest rung. Losses on different rungs are never compared.

        A rung with a single scored trial counts only if that trial was the best of the rung below.
        """
        best_trial = None
        for rung in sorted(self.trials_by_rung):
            ranking = self.rank_trials(rung)
            if not ranking:
                continue
            scored_count = sum(r.state in SCORED_STATES for r in self.trials_by_rung[rung])
            if (
                best_trial is None
                or scored_count > 1
                or best_trial.task.trial_number == ranking[0].task.trial_number
            ):
                best_trial = ranking[0]
        return best_trial

    @cached_property
    def best_plain_trial(self) -> TrialRecord | None:
        """The best trial that one dict of parameters describes, on the highest rung with one."""
        for rung in sorted(self.trials_by_rung, reverse=True):
            for trial in self.rank_trials(rung):
                if trial.task.config.is_plain:
                    return trial
        return None

    @cached_property
    def ensemble_eligible_trials(self) -> list[TrialRecord]:
        """The trials that stored their out-of-fold raw scores, lowest rung first."""
        return [
            trial
            for rung in sorted(self.trials_by_rung)
            for trial in self.rank_trials(rung)
            if trial.result.blob and trial.result.member_round_count
        ]

    @cached_property
    def latest_ensemble_selection(self) -> EnsembleSelectionRecord | None:
        return next((r for r in reversed(self.ensemble_selections) if r.state == "done"), None)

    @cached_property
    def ensemble_members(self) -> list[TrialRecord]:
        """The trials with a weight in `latest_ensemble_selection`, largest weight first."""
        selection = self.latest_ensemble_selection
        if selection is None:
            return []
        pairs = zip(selection.result.weights, selection.task.trial_indices, strict=True)
        members = (self.records[index] for weight, index in sorted(pairs, reverse=True) if weight)
        return list(filter(is_trial_record, members))

    def get_reported_state(self, trial: TrialRecord) -> TaskState:
        """Return `trial.state`, but "pruned" if it completed on another rung than the best's."""
        is_on_other_rung = self.best_trial and trial.task.rung != self.best_trial.task.rung
        return "pruned" if trial.state == "done" and is_on_other_rung else trial.state

    def compute_excess_losses(self, rung: int) -> list[tuple[TrialRecord, float]]:
        """Return each scored trial of `rung` with its mean paired loss above the best trial."""
        ranking = self.rank_trials(rung)
        if not ranking:
            return []
        best_minima = ranking[0].result.fold_minima
        best_sums = [sum(best_minima[:count]) for count in range(len(best_minima) + 1)]
        excess_losses = []
        for trial in self.trials_by_rung[rung]:
            if (result := trial.optional_result) and (split_count := len(result.fold_minima)):
                excess = (sum(result.fold_minima) - best_sums[split_count]) / split_count
                excess_losses.append((trial, excess))
        return excess_losses

    def get_candidate(self, candidate_id: CandidateId, row_limit: int | None = None) -> Candidate:
        return self._candidates.get((candidate_id, row_limit)) or Candidate([])

    def get_baseline(self, row_limit: int | None = None) -> Candidate:
        return self.get_candidate(BASELINE_ID, row_limit)

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The candidates that may replace the baseline as the incumbent, oldest first."""
        return [c for c in self._candidates.values() if c.id.role not in ("baseline", "small")]

    def get_baseline_losses(self, fidelity: Fidelity) -> list[float] | None:
        """Return the baseline's loss on each split of `fidelity`, or None if one is missing."""
        scores = self.get_baseline(fidelity.row_limit).scores
        split_indices = range(fidelity.split_count)
        if not scores.keys() >= set(split_indices):
            return None
        return [scores[index].loss for index in split_indices]

    @cached_property
    def failure_counts(self) -> list[tuple[str, int]]:
        """Each error message with its count, most frequent first."""
        failed_records = (record for record in self.records if record.state == "failed")
        return Counter(record.error or "unknown" for record in failed_records).most_common()
