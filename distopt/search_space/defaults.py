"""The default space, in the job file's syntax."""

from distopt.data.arrays import Array
from distopt.schemas import DatasetMetadata, Params, Problem

SEARCH_LEARNING_RATE = 0.12  # needs few rounds, and ranks configs as a low learning rate would
TYPICAL_LEARNING_RATE_SUM = 15  # round count times learning rate, for a typical model
MAX_BYTES_FOR_BIN_SEARCH = 20_000_000  # a worker holds a binned dataset for each max_bin
MIN_ROW_COUNT_FOR_LARGE_TREES = 100_000  # fewer rows cannot fill 1,024 leaves
DEFAULT_MAX_CAT_TO_ONEHOT = 4  # LightGBM's default
# Row samples favor these weaker splits. On all the rows of a large table they reduce variance
# little, and need many more rounds.
SAMPLE_BIASED_PARAMETERS = ("extra_trees", "max_cat_to_onehot")
RESIDUAL_METRICS = ("rmse", "l2", "r2", "l1", "mape", "huber", "fair")
MIN_VARIATION_FOR_LOG_LINK = 0.25  # the target's std / mean; below it, log is nearly linear


def _make_int_range(low: int, high: int) -> Params:
    return {"int": [low, high], "log": True}


def _make_float_range(low: float, high: float, log: bool = False) -> Params:
    return {"float": [low, high], "log": log}


# At the same mean rate, a fast and deep decay starts too high for later rounds to correct.
_DECAY_RANGES = {"horizon": _make_int_range(60, 1500), "floor": _make_float_range(0.25, 0.7)}
SCHEDULE_RANGES: dict[str, Params] = {
    "constant": {},
    "warmup": {"horizon": _make_int_range(20, 400), "start": _make_float_range(0.1, 0.4, log=True)},
    "step": {
        "every": _make_int_range(20, 300),
        "factor": _make_float_range(0.5, 0.85),
        "floor": 0.25,
    },
    "exponential": _DECAY_RANGES,
    "linear": _DECAY_RANGES,
    "cosine": _DECAY_RANGES,
    "cyclic": {"period": _make_int_range(10, 100), "floor": _make_float_range(0.25, 0.7)},
    "plateau": {
        "patience": _make_int_range(5, 25),
        "factor": _make_float_range(0.3, 0.7),
        "floor": 0.25,
    },
}

IMPORTANT_LABELS = (
    "num_leaves",
    "min_data_in_leaf",
    "feature_fraction",
    "extra_trees",
    "objective",
)
"""The labels that usually affect the loss most, which is the Gaussian process's prior."""


def get_learning_rate_range(problem: Problem) -> Params:
    return _make_float_range(0.02, 0.6 if problem.is_round_limited else 0.25, log=True)


def get_initial_learning_rate(problem: Problem) -> float:
    """Return the portfolio's learning rate, at which a typical model fits in the round limit."""
    if not problem.is_round_limited:
        return SEARCH_LEARNING_RATE
    return max(SEARCH_LEARNING_RATE / 2, TYPICAL_LEARNING_RATE_SUM / problem.max_round_count)


def get_schedule_ranges(problem: Problem) -> dict[str, Params]:
    """Return the ranges of each schedule kind's settings."""
    if not problem.is_round_limited:
        return SCHEDULE_RANGES
    # Under a round limit, a warm-up helps when it spans most of the fit.
    round_count = int(problem.max_round_count)
    horizon = _make_int_range(max(1, round_count * 2 // 3), round_count)
    return SCHEDULE_RANGES | {"warmup": SCHEDULE_RANGES["warmup"] | {"horizon": horizon}}


def get_schedule_weight(kind: str, problem: Problem) -> int:
    """Return the relative probability with which the schedule `kind` is sampled."""
    warmup_weight = 16 if problem.is_round_limited else 4
    return {"constant": 8, "warmup": warmup_weight}.get(kind, 1)


def build_default_ranges(problem: Problem, metadata: DatasetMetadata) -> dict[str, Params]:
    """Return the default entries, except the objective, the learning rate and its schedule."""
    is_regression = problem.problem_type == "regression"
    max_leaf_count = 1024 if metadata.row_count >= MIN_ROW_COUNT_FOR_LARGE_TREES else 256
    space = {
        "num_leaves": _make_int_range(2, max_leaf_count),
        "min_data_in_leaf": _make_int_range(1, max(4, min(200, metadata.row_count // 10))),
        "feature_fraction": _make_float_range(0.15, 1),
        "feature_fraction_bynode": _make_float_range(0.25, 1),
        "bagging_fraction": _make_float_range(0.5, 1),
        # Classification hessians are small, so a large penalty would only lower the learning rate.
        "lambda_l2": _make_float_range(0.001, 50 if is_regression else 10, log=True),
        "path_smooth": _make_float_range(0.01, 100, log=True),
        "extra_trees": {"choice": [False, True]},
    }
    if not is_regression:  # the hessians are not all 1, and the gradients have no unit
        space["min_sum_hessian_in_leaf"] = _make_float_range(0.0001, 5, log=True)
        space["lambda_l1"] = _make_float_range(0.001, 3, log=True)
    if metadata.size_bytes < MAX_BYTES_FOR_BIN_SEARCH:
        space["max_bin"] = {"choice": [63, 255, 1023]}
    if problem.max_category_count >= DEFAULT_MAX_CAT_TO_ONEHOT:
        space |= {
            "max_cat_to_onehot": _make_int_range(2, 2 * problem.max_category_count),
            "min_data_per_group": _make_int_range(2, 200),
            "cat_smooth": _make_float_range(0.5, 200, log=True),
            "cat_l2": _make_float_range(0.05, 50, log=True),
        }
    if metadata.is_long:
        for name in SAMPLE_BIASED_PARAMETERS:
            space.pop(name, None)
    return space


def build_objective_choice(labels: Array, problem: Problem) -> Params | None:
    """Return a choice of objectives for the metric, or None if only the problem's one suits it."""
    if problem.metric not in RESIDUAL_METRICS:
        return None
    choices = [problem.params["objective"]]
    # Squared error converges faster than the robust losses, and wins if the noise is symmetric.
    if "regression" not in choices:
        choices.append("regression")
    # For amounts and counts, effects are often multiplicative, which a log link fits better.
    if labels.min() >= 0 and labels.std() >= MIN_VARIATION_FOR_LOG_LINK * labels.mean():
        choices.append({"tweedie": {"tweedie_variance_power": _make_float_range(1.05, 1.95)}})
    return {"choice": choices} if len(choices) > 1 else None
