"""Train with early stopping under a time limit that includes scoring the model."""

import time

from distopt.schemas import RefitTask
from distopt.training.datasets import Datasets
from distopt.training.early_stopping import (
    SCORING_INTERVAL_FRACTION,
    EarlyStoppedFit,
    get_early_stopping_rounds,
)
from distopt.training.fit import Checkpoint

TIMING_ROW_COUNT = 2_000  # rows that are predicted to estimate the scoring time


def fit_with_time_limit(
    datasets: Datasets, task: RefitTask, checkpoint: Checkpoint
) -> EarlyStoppedFit:
    """Train on the first split within the time limit of `task`; roll back to the best round."""
    assert task.time_limit_seconds is not None
    config = task.config
    metadata = datasets.metadata
    deadline = time.monotonic() + task.time_limit_seconds
    fit = EarlyStoppedFit(
        datasets, config, datasets.get_split(config, 0, task.train_row_limit), checkpoint
    )
    sample = fit.valid.source.features[:TIMING_ROW_COUNT]
    scored_row_count = metadata.row_count - metadata.train_row_count + metadata.test_table_row_count
    remaining_seconds = deadline - time.monotonic()
    # Use half of the remaining time per step, because each round increases the scoring time.
    while not fit.round_count or (
        fit.has_timed_out and remaining_seconds > SCORING_INTERVAL_FRACTION * fit.elapsed_seconds
    ):
        fit.has_timed_out = False
        fit.train_until(
            fit.round_limit,
            time.monotonic() + remaining_seconds / 2,
            get_early_stopping_rounds(config, datasets.problem),
        )
        start_time = time.monotonic()
        fit.predict_raw_scores(sample)
        now = time.monotonic()
        remaining_seconds = deadline - now - (now - start_time) * scored_row_count / sample.shape[0]
    fit.roll_back(fit.best_round_index + 1)
    return fit
