"""The immutable specification of a job, fixed at submission."""

import math
from collections.abc import Collection
from typing import Any, Literal, TypedDict

from msgspec import field
from msgspec.structs import replace

from distopt import schedules
from distopt.schemas.base import Record

ProblemType = Literal["binary", "multiclass", "regression", "ranking"]
Params = dict[str, Any]

UNCONSTRAINED_ROUND_COUNT = 2_000  # few refits need more, even at the lowest useful rate
LONG_TABLE_ROW_COUNT = 1_000_000  # from here on, time limits accuracy more than noise does
MAX_MEMBER_COUNT = 6  # per ensemble; further members add size and little accuracy


class Config(Record, frozen=True, kw_only=True):
    """LightGBM parameters, under canonical names, and a learning-rate schedule.

    A trial may stop before `max_rounds`. A refit config runs exactly that many rounds.
    """

    params: Params
    schedule: Params = field(default_factory=lambda: {"kind": "constant"})
    max_rounds: int | None = None
    learning_rates: list[float] = []
    """In a refit config, each round's rate under a schedule that depends on the metric."""
    derived: list[str] = []
    """The kinds of feature generator to use; only for an ensemble."""

    @property
    def is_plain(self) -> bool:
        """True if it has no schedule and no generated features, so `params` describes it."""
        return self.is_constant and not self.derived

    @property
    def is_constant(self) -> bool:
        return bool(self.schedule["kind"] == "constant")

    @property
    def learning_rate(self) -> float:
        return float(self.params.get("learning_rate", schedules.DEFAULT_LEARNING_RATE))

    @property
    def round_count(self) -> int:
        assert self.max_rounds is not None, "only a refit config has a fixed number of rounds"
        return self.max_rounds

    @property
    def is_forest(self) -> bool:
        return self.params.get("boosting") in schedules.RANDOM_FOREST_ALIASES

    @property
    def is_plain_boosting(self) -> bool:
        """False for dart and rf, whose rate cannot vary and whose models cannot be truncated."""
        return self.params.get("boosting") not in schedules.CONSTANT_RATE_BOOSTING

    def scale_rounds(self, factor: float) -> Config:
        """Return the config for `factor` times the rounds, at the rate divided by `factor`."""
        if factor == 1 or not self.is_plain_boosting:
            return self
        params = {**self.params, "learning_rate": float(f"{self.learning_rate / factor:.4g}")}
        return replace(
            self, params=params, schedule=schedules.scale_schedule_rounds(self.schedule, factor)
        )


class ScalingFields(TypedDict, total=False):
    """Arguments of `runtime.scaling.Scaling`; must equal `runtime.documents.ScalingFields`."""

    weight_divisor: float
    target_offset: float
    target_divisor: float
    initial_scores: list[float]
    loss_divisor: float


class Units(Record, frozen=True, kw_only=True):
    """The magnitudes of a job's weights and target. The statistics are set only for regression."""

    scalings: dict[str, ScalingFields]
    """For each objective, the fields of its `runtime.scaling.Scaling`."""
    searched_params: list[str] = []
    """Parameters in the user's own search space, whose values are used as given."""
    target_mean: float | None = None
    target_spread: float | None = None


class Problem(Record, frozen=True, kw_only=True):
    """The objective, metric and constraints that all fits of a job share."""

    problem_type: ProblemType
    metric: str
    higher_is_better: bool
    params: Params
    """The objective, constraints and seed."""
    max_category_count: int = 0
    """The highest cardinality of any categorical feature."""
    early_stopping_rounds: int | None = None
    max_trees: int | None = None
    ensemble: bool = False
    max_latency: float | None = None
    """In seconds. `max_trees` already reflects it."""
    intercept: float | None = None
    """Added to each row's offset, if rows have one."""
    quantiles: list[float] = []
    threshold: float | None = None
    """The decision threshold, if the user fixed it."""
    error_costs: list[float] = []
    """The costs of a false positive and of a false negative."""
    has_class_metric: bool = False
    """Tune the threshold for the metric, which then scores predicted classes."""
    units: Units | None = None
    """None in jobs of formats 1 and 2, which train on unscaled values."""

    def get_scaling(self, params: Params) -> ScalingFields:
        """Return the `Scaling` fields for a booster with `params`; empty if it needs none."""
        if self.units is None or params["objective"] not in self.units.scalings:
            return {}
        fields = self.units.scalings[params["objective"]].copy()
        if params.get("reg_sqrt"):  # the square root of the labels cannot be shifted or scaled
            fields.pop("target_offset", None)
            fields.pop("target_divisor", None)
        return fields

    @property
    def tunes_threshold(self) -> bool:
        if self.problem_type != "binary" or self.threshold:
            return False
        scores_classes = self.metric in ("f1", "balanced_accuracy") or self.has_class_metric
        return scores_classes or bool(self.error_costs)

    @property
    def is_calibrated(self) -> bool:
        """Whether a threshold or the quantiles' shifts are set from out-of-fold predictions."""
        return self.tunes_threshold or bool(self.quantiles)

    @property
    def is_log_loss(self) -> bool:
        return self.metric in ("binary_logloss", "multi_logloss", "cross_entropy")

    @property
    def trees_per_round(self) -> int:
        return len(self.quantiles) or int(self.params.get("num_class", 1))

    @property
    def max_round_count(self) -> float:
        return self.max_trees // self.trees_per_round if self.max_trees else math.inf

    @property
    def is_round_limited(self) -> bool:
        """True if `max_trees` is likely to bind, so that the learning rate must be searched."""
        return self.max_round_count < UNCONSTRAINED_ROUND_COUNT

    def to_score(self, loss: float) -> float:
        """Convert a loss, which is minimised, to the metric's sign. It is its own inverse."""
        return -loss if self.higher_is_better else loss


class Periods(Record, frozen=True, kw_only=True):
    """The first and last timestamp, as text, of each scored set under validation by time."""

    splits: list[tuple[str, str]]
    """The latest split comes first."""
    test: tuple[str, str] | None

    def get_span(self, splits: Collection[int]) -> list[str]:
        return [self.splits[max(splits)][0], self.splits[min(splits)][1]]


class DatasetMetadata(Record, frozen=True, kw_only=True):
    target: str
    row_count: int
    feature_names: list[str]
    lightgbm_feature_names: list[str]
    """The features under names that LightGBM accepts."""
    categorical_indices: list[int]
    size_bytes: int
    validation_description: str
    split_count: int
    """The splits of one complete validation. The rest of `total_split_count` are repeats."""
    total_split_count: int
    may_skip_splits: bool
    train_row_count: int
    """Training rows of the first split."""
    test_holdout_row_count: int
    test_table_row_count: int
    digests: dict[str, str] = {}
    """Hashes of the `rows`, `splits` and `test` rows. Scores are comparable if they match."""
    source_row_count: int | None = None
    """The rows of the user's table, if the job has only a sample of them."""
    is_sparse: bool = False
    name: str | None = None
    """The name of the source file, without its directory."""
    periods: Periods | None = None

    @property
    def is_long(self) -> bool:
        return self.row_count >= LONG_TABLE_ROW_COUNT


class JobSpec(Record, frozen=True, kw_only=True):
    """The immutable inputs of a job's search."""

    problem: Problem
    dataset: DatasetMetadata
    space: Any
    baseline: Config
    initial_configs: list[Config]
    algo: str
    seed: int
    is_rate_adjustable: bool
    """True if the user did not set the learning rate, so a refit may lower it."""
    uses_portfolio: bool
    uses_pruning: bool
    trial_timeout: float | None
    notes: list[str]
    logs_to_mlflow: bool = False

    @property
    def is_rate_a_fidelity(self) -> bool:
        """True if trials start at one high learning rate, and higher rungs lower it."""
        return self.algo == "auto" and self.is_rate_adjustable and not self.problem.is_round_limited
