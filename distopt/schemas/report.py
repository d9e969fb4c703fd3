"""A job's report, and the rows of the lists and comparisons.

The encoded field names are the documented JSON keys (docs/report.md). In a struct with
`omit_defaults`, a field that has a default is left out of the JSON while it has that value.
"""

from typing import Any, Literal

from msgspec import field

from distopt.schemas.base import Record
from distopt.schemas.job_spec import Params, Periods, ProblemType
from distopt.schemas.jobs import ObservedState
from distopt.schemas.manifest import ModelManifest
from distopt.schemas.task_records import TaskState
from distopt.schemas.task_results import TestScore

type Verdict = Literal["better", "worse", "within noise", "unknown"]
type HeldOutRows = Literal["test", "validation"]


class TrialCounts(Record, frozen=True, kw_only=True):
    """The number of trials in each state."""

    done: int
    pruned: int
    failed: int
    running: int
    queued: int

    @property
    def finished_count(self) -> int:
        """Never decreases, unlike `done`, whose trials may be reported as pruned later."""
        return self.done + self.pruned + self.failed


class BaselineScore(Record, frozen=True, kw_only=True):
    score: float | None
    """Of default LightGBM, on the best trial's splits."""


class TrialScore(Record, frozen=True, kw_only=True):
    trial_number: int = field(name="trial")
    score: float


class ValidationScores(Record, frozen=True, kw_only=True):
    """Of the incumbent and of default LightGBM, on their common splits."""

    model: float | None
    baseline: float | None


class TimeUsage(Record, frozen=True, kw_only=True):
    elapsed_seconds: float = field(name="spent")
    budget_seconds: float | None = field(name="budget")


class JobStatus(Record, frozen=True, kw_only=True):
    """The part of a report that is cheap to build. A row of `distopt jobs`."""

    job_name: str = field(name="job")
    state: ObservedState
    target: str
    problem_type: ProblemType = field(name="task")
    metric: str
    higher_is_better: bool
    row_count: int = field(name="rows")
    trial_counts: TrialCounts = field(name="trials")
    baseline: BaselineScore
    best_trial: TrialScore | None = field(name="best")
    validation_scores: ValidationScores
    created: str
    """In ISO 8601."""
    time: TimeUsage = field(name="seconds")
    trial_budget: int | None
    is_finalizing: bool = field(name="fitting_final_model")
    worker_count: int = field(name="workers")
    error: str | None


class FidelitySummary(Record, frozen=True, kw_only=True):
    rung: int
    split_count: int = field(name="splits")
    row_limit: int | None = field(name="sampled_rows")


class BestTrial(TrialScore, frozen=True, kw_only=True, omit_defaults=True):
    params: Params
    round_count: int = field(name="num_boost_round")
    schedule: Params
    derived: list[str] = []
    fidelity: FidelitySummary
    fold_scores: list[float]
    period: list[str] | None = None


class TrialRow(Record, frozen=True, kw_only=True):
    """A row of `distopt trials`."""

    trial_number: int = field(name="trial")
    state: TaskState
    score: float | None
    """Comparable across the job. None unless `state` is "done"."""
    params: Params
    schedule: Params
    derived: list[str]
    worker: str | None
    attempt_count: int = field(name="attempts")
    duration_seconds: float | None = field(name="seconds")
    error: str | None
    partial_score: float | None
    """The score of a pruned trial, at its own fidelity."""
    round_count: int | None = field(name="num_boost_round")
    fidelity: FidelitySummary


class ColumnSummary(Record, frozen=True, kw_only=True):
    name: str
    kind: str
    parts: list[str]


class FailureCount(Record, frozen=True, kw_only=True):
    cause: str
    count: int


class ValidationSummary(Record, frozen=True, kw_only=True):
    """A candidate's mean score, and default LightGBM's on the same splits."""

    trial_number: int = field(name="trial")
    score: float
    baseline: float | None
    split_count: int = field(name="splits")
    period: list[str] | None
    is_trial_score: bool = field(name="of_trial")
    """True if the model has no validation of its own, and the score is its trial's."""


class Gain(Record, frozen=True, kw_only=True):
    """Of the incumbent over default LightGBM; positive is better."""

    value: float
    relative: float | None
    interval: list[float] | None
    verdict: Verdict
    is_optimistic: bool = field(name="optimistic")
    """True if it was measured on the rows that selected the model."""


class SmallModelScore(Record, frozen=True, kw_only=True):
    tree_count: int = field(name="trees")
    score: float
    model_score: float
    """The incumbent's, on the same splits."""
    split_count: int = field(name="splits")


class ModelSize(Record, frozen=True, kw_only=True):
    leaf_count: int | None = field(name="leaves")
    microseconds_per_row: float | None
    max_latency: float | None
    small_model: SmallModelScore | None = field(name="tenth")


class QuantileCoverage(Record, frozen=True, kw_only=True):
    quantile: float
    covered_fraction: float = field(name="covered")


class CalibrationBin(Record, frozen=True, kw_only=True):
    """The mean prediction and the mean outcome in one decile of the predictions."""

    expected: float
    actual: float


class DiagnosticsSummary(Record, frozen=True, kw_only=True):
    held_out_rows: HeldOutRows = field(name="on")
    row_count: int = field(name="rows")


class QuantileDiagnostics(DiagnosticsSummary, frozen=True, kw_only=True):
    coverage: list[QuantileCoverage]


class CalibrationDiagnostics(DiagnosticsSummary, frozen=True, kw_only=True):
    calibration: list[CalibrationBin]
    expected: float
    actual: float


class RegressionDiagnostics(CalibrationDiagnostics, frozen=True, kw_only=True):
    actual_over_expected: float | None
    """None unless the mean prediction of every decile is positive."""


class ClassificationDiagnostics(CalibrationDiagnostics, frozen=True, kw_only=True):
    classes: list[Any]
    confusion: list[list[int]]
    """Row counts, by actual class and then by predicted class."""


class BinaryDiagnostics(ClassificationDiagnostics, frozen=True, kw_only=True, omit_defaults=True):
    positive_fraction: float = field(name="positive_share")
    threshold: float
    cost_per_row: float | None = None


class MoreTimeAssessment(Record, frozen=True, kw_only=True, omit_defaults=True):
    """Whether a longer search is likely to find a better model."""

    verdict: Literal["likely", "unlikely", "unknown"]
    reason: str
    learning_rate: float | None = field(default=None, name="rate")
    """The model's mean rate, if the time allowed no lower one."""


class ParameterImportance(Record, frozen=True, kw_only=True):
    parameter: str
    variance_fraction: float = field(name="share")
    is_significant: bool = field(name="clear")


class BoundaryValue(Record, frozen=True, kw_only=True):
    """A value of the best trial that lies at an end of its search range."""

    parameter: str
    value: Any
    end: Literal["low", "high"]


class ScheduleGain(Record, frozen=True, kw_only=True):
    """Of the best schedule over a constant rate."""

    kind: str
    split_count: int = field(name="splits")
    gain: float
    verdict: Verdict


class Insights(Record, frozen=True, kw_only=True):
    more_time: MoreTimeAssessment
    importance: list[ParameterImportance] | None
    boundary_values: list[BoundaryValue] = field(name="edges")
    schedule: ScheduleGain | None


class JobReport(JobStatus, frozen=True, kw_only=True):
    """Its JSON is `reporting.serialization.serialize_report`, which flattens the manifests."""

    best_trial: BestTrial | None = field(name="best")
    table_name: str | None = field(name="table")
    source_row_count: int | None = field(name="sampled_from")
    classes: list[Any]
    quantiles: list[float]
    feature_names: list[str] = field(name="features")
    columns: list[ColumnSummary]
    offsets: list[str]
    validation_description: str = field(name="validation")
    validation_split_count: int = field(name="validation_splits")
    periods: Periods | None
    mongo_flag_hint: str = field(name="address_hint")
    """The text to append to a suggested command so that it reaches the same database."""
    has_custom_objective: bool = field(name="own_objective")
    params: Params
    scaling: Params
    params_score: ValidationSummary | None
    params_are_final: bool
    train_row_count: int | None = field(name="train_rows")
    code: str
    final_model: ModelManifest | None = field(name="final")
    """None while the job is active."""
    incumbent_model: ModelManifest | None = field(name="standing")
    """None once the job has ended."""
    model_score: ValidationSummary | None
    test: TestScore | None
    gain: Gain | None
    insights: Insights | None
    diagnostics: DiagnosticsSummary | None
    size: ModelSize | None
    failures: list[FailureCount]
    notes: list[str]
    notices: list[str]

    @property
    def model(self) -> ModelManifest | None:
        """The final model or, while the job is active, the incumbent."""
        return self.final_model or self.incumbent_model


class IncomparableJobs(Record, frozen=True, kw_only=True):
    comparable: Literal[False] = False
    reason: str


class PairedJobScores(Record, frozen=True, kw_only=True):
    """A job's score and the first job's, on the same rows."""

    comparable: Literal[True] = True
    rows_description: str = field(name="on")
    score: float
    first_score: float
    gain: float
    interval: list[float] | None
    verdict: Verdict


class JobComparisonRow(Record, frozen=True, kw_only=True):
    """A row of `distopt compare`."""

    job_name: str = field(name="job")
    state: ObservedState
    target: str
    metric: str
    row_count: int = field(name="rows")
    score: float | None
    baseline: float | None
    split_count: int | None = field(name="splits")
    higher_is_better: bool
    test_score: float | None
    tree_count: int | None = field(name="trees")
    elapsed_seconds: float = field(name="seconds")
    against_first: PairedJobScores | IncomparableJobs | None
    """None in the first row."""


class ScheduleComparisonRow(Record, frozen=True, kw_only=True):
    """A row of `distopt schedules`. The last three fields are its learning curve."""

    name: str
    schedule: Params
    score: float
    best_round: int = field(name="round")
    fit_seconds: float = field(name="seconds")
    against_best_constant: Verdict | None
    """None for the best constant rate itself."""
    round_numbers: list[int] = field(name="rounds")
    scores: list[float]
    rates: list[float]
