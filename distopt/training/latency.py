"""Measure the prediction latency of a booster."""

import time
from statistics import median

import lightgbm as lgb
import numpy as np

from distopt.data.array_files import to_dense_array
from distopt.data.arrays import Array

LATENCY_ROW_COUNT = 25


def measure_row_latency(
    booster: lgb.Booster, features: Array, round_count: int | None = None
) -> float:
    """Return the median seconds to predict a single row of `features`, as a service would.

    It measures thread CPU time, which excludes the time that other processes use.
    """
    durations = []
    for row in np.array(to_dense_array(features[:LATENCY_ROW_COUNT]), float, order="C"):
        start_time = time.thread_time()
        booster.predict(row[None], num_iteration=round_count, num_threads=1)
        durations.append(time.thread_time() - start_time)
    return median(durations)
