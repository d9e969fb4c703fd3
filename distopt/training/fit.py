"""Train LightGBM boosters one round at a time."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import lightgbm as lgb
import numpy as np

from distopt import schedules
from distopt.data.arrays import Array
from distopt.runtime.refit import expand_quantile_params
from distopt.schemas import Config, FitTiming, TaskArtifacts, TaskResult
from distopt.system.parallelism import compute_useful_thread_count, estimate_thread_speedup
from distopt.training.datasets import Datasets, Subset

Checkpoint = Callable[[FitTiming], None]
"""Called with the timing after each round. It raises an exception to cancel the task."""


@dataclass(frozen=True)
class TaskOutput[R: TaskResult = TaskResult]:
    """Everything that a worker stores for a completed task."""

    result: R
    artifacts: TaskArtifacts = field(default_factory=TaskArtifacts)
    timing: FitTiming | None = None
    blob: bytes | None = None


class Fit:
    """The training state of `config` on `train`: one booster, or one for each quantile."""

    def __init__(
        self, datasets: Datasets, config: Config, train: Subset, checkpoint: Checkpoint
    ) -> None:
        self.config = config
        self.train = train
        self._checkpoint = checkpoint
        self._binning_seconds = datasets.binning_seconds
        self._objective = datasets.functions.objective
        self._objective_rows = train.rows
        if self._objective:
            _, weights, _ = train.scaling.transform(train.rows.labels, train.rows.weights, None)
            self._objective_rows = replace(train.rows, weights=weights)
        self.thread_count = compute_useful_thread_count(
            datasets.thread_count, len(train.rows), len(datasets.metadata.feature_names)
        )
        if schedules.is_goss(config.params):  # its sample would depend on the number of threads
            self.thread_count = 1
        params = (
            train.feature_set.extend_constraints(config.params)
            if train.feature_set
            else config.params
        )
        self.boosters = [
            lgb.Booster({**booster_params, "num_threads": self.thread_count}, train.dataset)
            for booster_params in expand_quantile_params(params, datasets.problem.quantiles)
        ]
        self.booster = self.boosters[0]
        self.schedule = schedules.build_schedule(config.schedule, datasets.functions.schedules)
        self.tracker = schedules.RateTracker(self.schedule, config.params)
        self.elapsed_seconds = 0.0
        self._cpu_seconds = 0.0
        self._elapsed_by_round = [0.0]  # `elapsed_seconds` after each round
        # Each booster's iteration count after each round, because a round may add no tree.
        self._iteration_counts: list[list[int]] = []

    @property
    def round_count(self) -> int:
        return len(self._iteration_counts)

    def get_timing(self, remaining_round_count: int = 0) -> FitTiming:
        single_thread_seconds = max(
            self._cpu_seconds * estimate_thread_speedup(self.thread_count), 1e-6
        )
        # Extrapolate from the second half, because the first rounds are slower than the rest.
        half_round_count = self.round_count // 2
        recent_round_seconds = (self.elapsed_seconds - self._elapsed_by_round[half_round_count]) / (
            self.round_count - half_round_count
        )
        return FitTiming(
            round_seconds=single_thread_seconds / self.round_count,
            slowdown=self.elapsed_seconds / single_thread_seconds,
            remaining_seconds=recent_round_seconds * remaining_round_count,
            binning_seconds=self._binning_seconds,
        )

    def train_all_rounds(self) -> None:
        """Train `config.round_count` rounds, replaying `config.learning_rates` if it has any."""
        config = self.config
        for round_index in range(config.round_count):
            rate = (
                config.learning_rates[round_index]
                if config.learning_rates
                else self.schedule.compute_next_rate(self.tracker)
            )
            assert rate is not None, "a schedule that uses the metric needs config.learning_rates"
            self.tracker.set_rate(self, rate)
            self.boost_one_round(config.round_count - round_index - 1)

    def roll_back(self, round_count: int) -> None:
        """Discard the trees, timings and learning rates after the first `round_count` rounds."""
        for booster, iteration_count in zip(
            self.boosters, self._iteration_counts[round_count - 1], strict=True
        ):
            while booster.current_iteration() > iteration_count:
                booster.rollback_one_iter()
        self._cpu_seconds *= self._elapsed_by_round[round_count] / self.elapsed_seconds
        self.elapsed_seconds = self._elapsed_by_round[round_count]
        del self._iteration_counts[round_count:]
        del self._elapsed_by_round[round_count + 1 :]
        del self.tracker.rates[round_count:]

    def reset_parameter(self, params: dict[str, float]) -> None:
        """Apply `params` to every booster. `RateTracker` calls this as it would a Booster's."""
        for booster in self.boosters:
            booster.reset_parameter(params)

    def boost_one_round(self, remaining_round_count: int = 0) -> None:
        start_time, cpu_start_time = time.monotonic(), time.thread_time()
        for booster in self.boosters:
            booster.update(fobj=self._compute_gradients if self._objective else None)
        self.elapsed_seconds += time.monotonic() - start_time
        self._cpu_seconds += time.thread_time() - cpu_start_time
        self._elapsed_by_round.append(self.elapsed_seconds)
        self._iteration_counts.append([booster.current_iteration() for booster in self.boosters])
        self._checkpoint(self.get_timing(remaining_round_count))

    def _compute_gradients(self, raw_scores: Array, _: lgb.Dataset) -> Any:
        assert self._objective is not None
        return self.train.scaling.scale_derivatives(
            self._objective.call(raw_scores, self._objective_rows)
        )

    def predict_raw_scores(self, features: Array, round_count: float = math.inf) -> Array:
        """Return the raw scores, excluding offsets, of at most the first `round_count` rounds."""
        iteration_counts = self._iteration_counts[int(min(round_count, self.round_count)) - 1]
        feature_set = self.train.feature_set
        inputs = feature_set.build_matrix(features) if feature_set else features
        initial_scores: Array | int | None = 0
        if feature_set and feature_set.start_models:
            initial_scores = feature_set.compute_initial_scores(features)
        has_offsets = self.train.rows.offsets is not None
        outputs = []
        for booster, iteration_count in zip(self.boosters, iteration_counts, strict=True):
            raw_scores = booster.predict(
                inputs, num_iteration=iteration_count, raw_score=True, num_threads=self.thread_count
            )
            # A forest predicts from the mean of its trees, but LightGBM's raw score is the sum.
            raw_scores = (
                np.asarray(raw_scores) / (iteration_count if self.config.is_forest else 1)
                + initial_scores
            )
            outputs.append(self.train.scaling.restore_scores(raw_scores, has_offsets))
        return np.column_stack(outputs) if len(outputs) > 1 else outputs[0]
