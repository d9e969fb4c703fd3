"""The results of tasks: scores, model metadata and timings."""

from statistics import fmean
from typing import Literal

from distopt.schemas.base import Record
from distopt.schemas.job_spec import Params, ScalingFields


class Diagnostics(Record, frozen=True, kw_only=True):
    """Sums over the scored rows, which can be added across splits."""

    row_count: int
    total_weight: float
    deciles: list[list[float]] = []
    """Per decile of the prediction: the weight, and the weighted predicted and actual sums."""
    confusion: list[list[int]] = []
    """Row counts, indexed by the actual class and then by the predicted class."""
    quantile_coverage: list[float] = []
    """The weight of the rows at or below each quantile."""
    squared_errors: list[float] = []
    """For regression, the weighted sum of squared errors in each of `deciles`."""
    threshold_counts: list[tuple[float, int, int]] = []
    """For binary problems: a threshold, and the counts of negative and positive rows above it."""


class Score(Record, frozen=True, kw_only=True):
    """A model's loss on one set of rows."""

    loss: float
    jackknife: list[float | None]
    """The loss with each block of rows omitted in turn; None where that is undefined."""
    diagnostics: Diagnostics | None = None


class Member(Record, frozen=True, kw_only=True):
    """The settings with which plain LightGBM can retrain one booster of a model."""

    trial: int
    params: Params
    schedule: Params
    learning_rates: list[float]
    extra_seeds: list[int] | None
    weight: float = 1.0
    derived: list[str] = []
    scaling: ScalingFields | None = None
    """The fields of its `runtime.scaling.Scaling`; None in jobs of formats 1 and 2."""


def is_ensemble(weights: list[float]) -> bool:
    """Return True unless `weights` describes a single booster with weight 1."""
    return weights != [1]


class TestScore(Record, frozen=True, kw_only=True):
    """The scores of a model and of the baseline on rows that the search did not use."""

    rows: int
    score: float
    baseline: float
    gain_interval: tuple[float, float] | None
    """95% interval of the gain over the baseline; positive is better."""
    on_final_model: bool
    shortened: bool = False


class ModelCost(Record, frozen=True, kw_only=True):
    score: float
    trees: int
    microseconds_per_row: float


class ModelMetadata(Record, frozen=True, kw_only=True):
    """The description of a fitted model, without its trees."""

    members: list[Member]
    tree_count: int
    importance: list[float]
    microseconds_per_row: float = 0.0
    ensemble: ModelCost | None = None
    single: ModelCost | None = None
    shortened: bool = False
    test: TestScore | None = None
    """`shortened` and `test` are set only by a user's refit. Other models have a `test_score`."""


class TaskArtifacts(Record, frozen=True, kw_only=True):
    """The large parts of a task's result, which are loaded only on demand."""

    round_numbers: list[int] = []
    losses: list[float] = []
    rates: list[float] = []
    model: ModelMetadata | None = None


class FitTiming(Record, frozen=True, kw_only=True):
    """The measured speed of a fit."""

    round_seconds: float
    """CPU time of one round, as on one thread."""
    slowdown: float = 1.0
    """Wall time divided by that CPU time: above 1 on a busy host, below 1 on several threads."""
    remaining_seconds: float = 0.0
    binning_seconds: float = 0.0
    """The longest that this process has taken to bin rows of the table."""


class _BaseResult(Record, frozen=True, kw_only=True, tag_field="kind"):
    duration_seconds: float = 0.0
    """Wall time of the whole task."""
    blob: str | None = None
    """The digest of a model's text, or of out-of-fold raw scores for an ensemble."""


class TrialResult(_BaseResult, frozen=True, kw_only=True, tag="trial"):
    state: Literal["done", "pruned"]
    loss: float
    fold_losses: list[float] = []
    """Each split's loss after `round_count` rounds; empty if the trial was pruned."""
    fold_minima: list[float] = []
    """Each evaluated split's loss at its own best round."""
    round_count: int
    member_round_count: int = 0
    """The best round count in an ensemble, where a weight can correct overconfidence."""
    late_gain: float = 0.0
    """The decrease of the loss in the second half of `round_count`."""
    leaf_count: int = 0
    microseconds_per_row: float = 0.0
    train_row_count: int = 0
    fit_seconds: float = 0.0
    threshold: float | None = None
    shifts: list[float] = []
    learning_rates: list[float] = []
    """The splits' median rate in each round, under a schedule that depends on the metric."""


class _ScoredResult(_BaseResult, frozen=True, kw_only=True):
    state: Literal["done"] = "done"
    scores: list[Score] = []
    """One for each of the task's `split_indices`."""
    test_score: Score | None = None
    """On the test table or the test holdout, if the job has either."""
    threshold: float | None = None
    shifts: list[float] = []
    fit_seconds: float = 0.0

    @property
    def loss(self) -> float:
        return fmean(score.loss for score in self.scores)


class ValidationResult(_ScoredResult, frozen=True, kw_only=True, tag="validation"):
    train_row_count: int = 0


class RefitResult(_ScoredResult, frozen=True, kw_only=True, tag="refit"):
    round_count: int = 0
    late_gain: float = 0.0
    leaf_count: int = 0
    train_row_count: int = 0


class EnsembleSelectionResult(_BaseResult, frozen=True, kw_only=True, tag="ensemble_selection"):
    state: Literal["done"] = "done"
    weights: list[float]
    """One for each of the task's `trial_indices`."""


class EnsembleMergeResult(_ScoredResult, frozen=True, kw_only=True, tag="ensemble_merge"):
    leaf_count: int = 0


class TaskFailure(Record, frozen=True, kw_only=True, tag_field="kind", tag="failure"):
    state: Literal["failed"] = "failed"
    error: str


class TaskCancellation(Record, frozen=True, kw_only=True, tag_field="kind", tag="cancellation"):
    state: Literal["cancelled"] = "cancelled"


type CandidateResult = ValidationResult | RefitResult | EnsembleMergeResult
type TaskResult = (
    TrialResult | ValidationResult | RefitResult | EnsembleSelectionResult | EnsembleMergeResult
)
