"""Train with early stopping on the validation loss."""

import math
import time
from dataclasses import replace
from statistics import fmean

import numpy as np

from distopt.data.arrays import Array
from distopt.schemas import Config, Problem
from distopt.training.booster_scores import get_booster_scores
from distopt.training.datasets import Datasets, Subset
from distopt.training.fit import Checkpoint, Fit
from distopt.training.temperature_scaling import fit_temperature

FIXED_ROUND_COUNT = 300  # for dart and rf, which cannot stop early
# Limits are sums of learning rates, because a lower rate needs proportionally more rounds.
EARLY_STOPPING_RATE_SUM = 2.5
EARLY_STOPPING_ROUND_BOUNDS = (20, 200)  # fewer rounds would stop on noise; more would waste time
MAX_RATE_SUM = 300
ROUND_LIMIT_BOUNDS = (2_000, 20_000)  # for any learning rate
# Rounds between evaluations, as a fraction of the rounds so far. The loss changes slowly, and a
# metric may be expensive.
SCORING_INTERVAL_FRACTION = 0.05


class EarlyStoppedFit(Fit):
    """A `Fit` that records its validation loss, and can resume after it has stopped."""

    def __init__(
        self,
        datasets: Datasets,
        config: Config,
        split: tuple[Subset, Subset],
        checkpoint: Checkpoint,
    ) -> None:
        train, self.valid = split
        super().__init__(datasets, config, train, checkpoint)
        self._problem = datasets.problem
        self._scorer = datasets.create_scorer(config.params)
        for booster in self.boosters:
            booster.add_valid(self.valid.dataset, "valid")
        self.round_limit = compute_round_limit(config, datasets.problem)
        self.losses: list[float] = []
        """The loss by round, or infinity if not evaluated. The last round is always evaluated."""
        self._uses_temperature = (
            self._scorer.uses_temperature and not self.schedule.needs_validation_score
        )
        self.monitored_losses = list[float]() if self._uses_temperature else self.losses
        """The losses that early stopping uses: in an ensemble job, after temperature scaling."""
        self._scale = 1.0
        self.best_round_index = 0
        self.has_schedule_ended = self.has_timed_out = False

    def train_until(
        self, round_count: int, deadline: float, early_stopping_rounds: int | None = None
    ) -> None:
        """Train until `round_count` total rounds, the monotonic `deadline`, or early stopping.

        The conditions are checked between evaluations, so training may pass `round_count`. The
        first evaluation happens even after the deadline.
        """
        while self.round_count < min(round_count, self.round_limit) and not self.has_schedule_ended:
            if early_stopping_rounds and self._has_stalled(early_stopping_rounds):
                break
            if self.round_count and time.monotonic() > deadline:
                self.has_timed_out = True
                break
            self._boost_and_score()

    @property
    def late_gain(self) -> float:
        """The decrease in loss over the second half of the rounds up to the best one."""
        return min(self.losses[: self.best_round_index // 2 + 1]) - min(self.losses)

    def predict_validation_scores(self, round_count: int) -> Array:
        return self.predict_raw_scores(self.valid.features, round_count)

    def _boost_and_score(self) -> None:
        """Train for one scoring interval, then record the validation loss."""
        scoring_interval = 1
        if not self.schedule.needs_validation_score:
            scoring_interval = max(1, int(SCORING_INTERVAL_FRACTION * self.round_count))
        for _ in range(min(scoring_interval, self.round_limit - self.round_count)):
            if not self.tracker.begin_round(self):
                self.has_schedule_ended = True
                return
            self.boost_one_round()
            self.losses.append(math.inf)
        loss = self._get_validation_loss()
        self._scorer.check_finite_loss(loss)
        self.losses[-1] = loss
        if self._uses_temperature:
            logits = self._scorer.get_validation_logits(self.booster)
            self._scale, scaled_loss = fit_temperature(
                logits, self.valid.rows, self._scale, max_scale=1
            )
            loss = min(loss, scaled_loss)
            unscored_count = self.round_count - len(self.monitored_losses) - 1
            self.monitored_losses.extend([math.inf] * unscored_count)
            self.monitored_losses.append(loss)
        if self.tracker.record_score(self._problem.to_score(loss), self._problem.higher_is_better):
            self.best_round_index = self.round_count - 1

    def _get_validation_loss(self) -> float:
        """Return the loss on the validation rows, in the user's units."""
        scaling, rows = self.valid.scaling, self.valid.rows
        if not scaling.changes_labels:
            return fmean(
                self._scorer.compute_booster_loss(booster, rows) for booster in self.boosters
            )
        outputs = [get_booster_scores(booster.eval_valid) for booster in self.boosters]
        scores = np.column_stack(outputs) if len(outputs) > 1 else outputs[0]
        raw_scores = scaling.restore_scores(
            np.log(scores) if scaling.has_log_link else scores, False
        )
        if scaling.target_offset is None:  # any offsets are in init_score, and so in `raw_scores`
            rows = replace(rows, offsets=None)
        return self._scorer.compute_loss(raw_scores, rows)

    def _has_stalled(self, early_stopping_rounds: int) -> bool:
        rounds_since_best = self.round_count - 1 - self.best_round_index
        extra_rounds = self.schedule.get_extra_stopping_rounds(self.best_round_index)
        return rounds_since_best >= early_stopping_rounds + extra_rounds


def compute_round_limit(config: Config, problem: Problem) -> int:
    """Return the maximum number of rounds for a trial of `config`."""
    default_limit = FIXED_ROUND_COUNT
    if config.is_plain_boosting:
        default_limit = _round_and_clip(MAX_RATE_SUM / config.learning_rate, *ROUND_LIMIT_BOUNDS)
    return int(min(config.max_rounds or default_limit, problem.max_round_count))


def get_early_stopping_rounds(config: Config, problem: Problem) -> int:
    """Return the user's value, or a default that is inversely proportional to the rate."""
    return problem.early_stopping_rounds or _round_and_clip(
        EARLY_STOPPING_RATE_SUM / config.learning_rate, *EARLY_STOPPING_ROUND_BOUNDS
    )


def _round_and_clip(value: float, low: int, high: int) -> int:
    return max(low, min(high, round(value)))
