"""Predict the duration of a fit from the measured timings of the job's earlier fits."""

import math
from functools import cached_property
from statistics import median

from distopt.schemas import DatasetMetadata, TrialRecord, ValidationTask
from distopt.schemas.candidate import Candidate
from distopt.schemas.history import History

SAFETY_FACTOR = 1.1  # applied to estimates, because a fit that misses the deadline is wasted
RECENT_FIT_COUNT = 15  # their median tracks the machine's load, but ignores a single pause
SCORING_SECONDS_PER_ROW = 3e-8  # per round
WRITING_SECONDS_PER_LEAF = 2e-6  # to serialize and store the model


class CostModel:
    def __init__(self, history: History, metadata: DatasetMetadata) -> None:
        self._history, self._metadata = history, metadata

    def estimate_round_seconds(self, trial: TrialRecord) -> float:
        """Return the wall time per round to refit `trial` on all rows and store the model."""
        writing_seconds = (
            WRITING_SECONDS_PER_LEAF * trial.result.leaf_count / trial.result.round_count
        )
        return (self._estimate_round_cpu_seconds(trial) + writing_seconds) * self.slowdown

    def estimate_fit_seconds(self, trial: TrialRecord, round_count: float) -> float:
        return self.overhead_seconds + round_count * self.estimate_round_seconds(trial)

    def estimate_sampled_fit_seconds(
        self, trial: TrialRecord, round_count: float, row_count: int
    ) -> float:
        """Return the wall time to fit on `row_count` rows and score on the validation rows."""
        assert trial.timing is not None
        metadata = self._metadata
        trial_row_count = trial.result.train_row_count
        # Interpolate on a log-log scale between the trial's sample and the whole table.
        sample_seconds = trial.timing.round_seconds
        full_seconds = self._estimate_round_cpu_seconds(trial)
        exponent = math.log(row_count / trial_row_count) / math.log(
            metadata.row_count / trial_row_count
        )
        round_seconds = sample_seconds * math.pow(full_seconds / sample_seconds, exponent)
        round_seconds += SCORING_SECONDS_PER_ROW * (metadata.row_count - metadata.train_row_count)
        overhead_seconds = self.overhead_seconds * row_count / metadata.row_count
        return overhead_seconds + round_count * round_seconds * self.slowdown

    @cached_property
    def overhead_seconds(self) -> float:
        """The wall time of a fit that is independent of its rounds: binning and scoring."""
        records = self._history.get_baseline().records
        overheads_by_task_type: dict[type, list[float]] = {}
        for record in records:
            if record.state == "done":
                seconds = record.result.duration_seconds - record.result.fit_seconds
                fit_count = len(record.task.split_indices) or 1
                overheads_by_task_type.setdefault(type(record.task), []).append(seconds / fit_count)
        if overheads_by_task_type:
            return max(map(min, overheads_by_task_type.values()))
        return max((r.timing.binning_seconds for r in records if r.timing), default=0)

    def _estimate_round_cpu_seconds(self, trial: TrialRecord) -> float:
        for candidate in reversed(self._history.candidates):
            is_same_trial = (
                candidate.task.trial_number == trial.task.trial_number
                and not candidate.is_time_limited
            )
            if is_same_trial and (measured_seconds := self._extrapolate_to_all_rows(candidate)):
                return measured_seconds
        assert trial.timing is not None
        seconds = (
            trial.timing.round_seconds * self._metadata.row_count / trial.result.train_row_count
        )
        if (row_limit := trial.task.fidelity.row_limit) is None:
            return seconds
        # Time is not linear in the rows far from the sample size. Correct by the baseline's ratio.
        full_seconds = self._extrapolate_to_all_rows(self._history.get_baseline())
        sample_seconds = self._extrapolate_to_all_rows(self._history.get_baseline(row_limit))
        return (
            seconds * full_seconds / sample_seconds if full_seconds and sample_seconds else seconds
        )

    def _extrapolate_to_all_rows(self, candidate: Candidate) -> float | None:
        """Return the CPU time per round of `candidate`, scaled linearly to all rows."""
        record = next((record for record in reversed(candidate.records) if record.timing), None)
        if record is None or record.timing is None:
            return None
        row_limit = record.task.row_limit if isinstance(record.task, ValidationTask) else None
        row_count = row_limit or self._metadata.train_row_count
        return record.timing.round_seconds * (
            self._metadata.row_count / row_count if record.task.split_indices else 1
        )

    @cached_property
    def slowdown(self) -> float:
        """The median ratio of wall time to CPU time in recent single-threaded fits."""
        recent_records = self._history.records[
            -RECENT_FIT_COUNT - len(self._history.unfinished_records) :
        ]
        return median(
            [
                record.timing.slowdown
                for record in recent_records
                if record.timing and record.task.thread_count == 1
            ]
            or [1]
        )
