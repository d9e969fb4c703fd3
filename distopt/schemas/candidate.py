"""A model that a job may deliver, with the results of its tasks so far."""

from functools import cached_property

from msgspec.structs import replace

from distopt.schemas import (
    CandidateId,
    CandidateRecord,
    CandidateTask,
    Diagnostics,
    EnsembleMergeTask,
    ModelRecord,
    RefitTask,
    Score,
    is_model_record,
    is_refit_record,
)


class Candidate:
    def __init__(self, records: list[CandidateRecord]) -> None:
        """`records` may hold duplicates of a straggler. They are equivalent; the first counts."""
        self.records = records
        self._done_records = [record for record in records if record.state == "done"]

    @cached_property
    def task(self) -> CandidateTask:
        """The first task. If a time limit stopped the fit, with the round count that it reached."""
        task = self.records[0].task
        if self.is_time_limited and self.model and is_refit_record(self.model):
            config = replace(task.config, max_rounds=self.model.result.round_count)
            return replace(task, config=config)
        return task

    @property
    def id(self) -> CandidateId:
        return self.records[0].task.candidate_id

    @property
    def rung(self) -> int:
        return 0 if isinstance(self.task, EnsembleMergeTask) else self.task.rung

    @property
    def reference_id(self) -> CandidateId | None:
        return None if isinstance(self.task, EnsembleMergeTask) else self.task.reference_id

    @property
    def is_time_limited(self) -> bool:
        task = self.records[0].task
        return isinstance(task, RefitTask) and task.time_limit_seconds is not None

    @property
    def has_refit_config(self) -> bool:
        """Whether `task.config` alone reproduces the model."""
        return self.id.role not in ("ensemble", "delivered")

    @cached_property
    def model(self) -> ModelRecord | None:
        """The completed task that stored the model."""
        return next(filter(is_model_record, self._done_records), None)

    @property
    def train_row_count(self) -> int | None:
        """The model's training rows, if it was not fitted on all rows."""
        if self.model and is_refit_record(self.model) and self.model.task.is_validated:
            return self.model.result.train_row_count
        return None

    @cached_property
    def scores(self) -> dict[int, Score]:
        """The validation scores, by split index."""
        return {
            split_index: score
            for record in reversed(self._done_records)
            for split_index, score in enumerate(
                record.result.scores, record.task.split_indices.start
            )
        }

    @property
    def diagnostics(self) -> dict[int, Diagnostics]:
        """By split index."""
        scores = sorted(self.scores.items())
        return {index: score.diagnostics for index, score in scores if score.diagnostics}

    @property
    def test_score(self) -> Score | None:
        return next(filter(None, (record.result.test_score for record in self._done_records)), None)

    @property
    def threshold(self) -> float | None:
        thresholds = (record.result.threshold for record in self._done_records)
        return next((threshold for threshold in thresholds if threshold is not None), None)

    @property
    def shifts(self) -> list[float]:
        return next(filter(None, (record.result.shifts for record in self._done_records)), [])

    @property
    def has_failed(self) -> bool:
        return any(record.state == "failed" for record in self.records)
