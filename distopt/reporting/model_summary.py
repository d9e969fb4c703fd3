"""The scores and the size of the incumbent, and the best parameters for plain LightGBM."""

from distopt.reporting import intervals
from distopt.reporting.sentences import LIKELIHOOD_METRICS
from distopt.scheduling.comparison import compare_on_common_splits, compare_scores
from distopt.scheduling.incumbent import build_fallback_model_task, find_best_plain_candidate
from distopt.scheduling.refit_configs import to_constant_rate
from distopt.schemas import (
    BASELINE_TRIAL_NUMBER,
    CandidateId,
    JobSpec,
    ModelMetadata,
    Params,
    Problem,
    TestScore,
)
from distopt.schemas.candidate import Candidate
from distopt.schemas.history import History
from distopt.schemas.report import Gain, ModelSize, SmallModelScore, ValidationSummary
from distopt.storage.view import JobView

# These control logging, reproducibility or evaluation. None of them changes what is learned.
INTERNAL_PARAMS = (
    "verbosity",
    "deterministic",
    "force_col_wise",
    "force_row_wise",
    "feature_pre_filter",
    "metric",
    "eval_at",
)


def read_model_metadata(view: JobView, candidate: Candidate) -> ModelMetadata:
    assert candidate.model is not None
    (record,) = view.database.tasks.read_with_artifacts(view.job.id, [candidate.model.task.index])
    assert record.artifacts is not None and record.artifacts.model is not None
    return record.artifacts.model


def to_plain_params(params: Params, round_count: int) -> Params:
    """Return parameters that both `lgb.train` and LightGBM's scikit-learn estimators accept."""
    leading = {"objective": params["objective"], "num_iterations": round_count}
    if "learning_rate" in params:
        leading["learning_rate"] = params["learning_rate"]
    return leading | {name: value for name, value in params.items() if name not in INTERNAL_PARAMS}


def select_best_params(history: History, spec: JobSpec) -> tuple[Params, ValidationSummary | None]:
    """Return the best parameters for plain LightGBM, and their validation score if any."""
    candidate = find_best_plain_candidate(history, spec)
    task = candidate.task if candidate else build_fallback_model_task(history, spec)
    config = task.config if task.config.is_constant else to_constant_rate(task.config, spec)
    params = to_plain_params(
        {**config.params, "learning_rate": config.learning_rate}, config.round_count
    )
    return params, summarize_validation_score(candidate, history, spec) if candidate else None


def summarize_validation_score(
    candidate: Candidate, history: History, spec: JobSpec
) -> ValidationSummary | None:
    """Score `candidate` on the splits that it shares with the baseline, or else on all its own."""
    baseline = history.get_baseline()
    baseline_score = None
    split_indices = set(candidate.scores)
    comparison = compare_on_common_splits(candidate, baseline)
    if comparison:
        baseline_score = spec.problem.to_score(comparison.other_loss)
        split_indices &= baseline.scores.keys()
    else:
        comparison = compare_on_common_splits(candidate, candidate)
    if comparison is None:
        return None
    periods = spec.dataset.periods
    return ValidationSummary(
        trial_number=candidate.task.trial_number,
        score=spec.problem.to_score(comparison.loss),
        baseline=baseline_score,
        split_count=comparison.split_count,
        period=periods.get_span(split_indices) if periods else None,
        is_trial_score=candidate.id.role == "delivered",
    )


def summarize_model_size(
    candidate: Candidate, metadata: ModelMetadata, history: History, spec: JobSpec
) -> ModelSize:
    assert candidate.model is not None
    problem = spec.problem
    small_candidate = history.get_candidate(CandidateId("small", candidate.id.key))
    small_model = None
    if comparison := compare_on_common_splits(small_candidate, candidate):
        small_model = SmallModelScore(
            tree_count=small_candidate.task.config.round_count * problem.trees_per_round,
            score=problem.to_score(comparison.loss),
            model_score=problem.to_score(comparison.other_loss),
            split_count=comparison.split_count,
        )
    return ModelSize(
        leaf_count=candidate.model.result.leaf_count or None,
        microseconds_per_row=metadata.microseconds_per_row or None,
        max_latency=problem.max_latency,
        small_model=small_model,
    )


def compute_test_score(candidate: Candidate, history: History, spec: JobSpec) -> TestScore | None:
    baseline_score = history.get_baseline().test_score
    if candidate.test_score is None or baseline_score is None:
        return None
    comparison = compare_scores([candidate.test_score], [baseline_score])
    return TestScore(
        rows=spec.dataset.test_table_row_count or spec.dataset.test_holdout_row_count,
        score=spec.problem.to_score(comparison.loss),
        baseline=spec.problem.to_score(comparison.other_loss),
        gain_interval=intervals.compute_gain_interval(comparison),
        on_final_model=bool(spec.dataset.test_table_row_count or candidate.train_row_count),
    )


def summarize_gain(
    candidate: Candidate, test: TestScore | None, history: History, spec: JobSpec
) -> Gain | None:
    """Return the gain over default LightGBM: from `test` if given, or else from validation."""
    if test:
        to_loss = spec.problem.to_score  # it is its own inverse
        loss = to_loss(test.score)
        baseline_loss = to_loss(test.baseline)
        interval = test.gain_interval
    elif comparison := compare_on_common_splits(candidate, history.get_baseline()):
        is_baseline = candidate.task.trial_number == BASELINE_TRIAL_NUMBER
        comparison_count = 1 if is_baseline else len(history.trials)
        loss = comparison.loss
        baseline_loss = comparison.other_loss
        interval = intervals.compute_gain_interval(comparison, comparison_count)
    else:
        return None
    return Gain(
        value=baseline_loss - loss,
        relative=compute_relative_gain(spec.problem, loss, baseline_loss),
        interval=list(interval) if interval else None,
        verdict=intervals.classify_interval(interval),
        is_optimistic=test is None,
    )


def compute_relative_gain(problem: Problem, loss: float, baseline_loss: float) -> float | None:
    """Return the gain as a fraction of `baseline_loss`, or None if that ratio is meaningless."""
    # A likelihood without its constant terms has no natural zero.
    if problem.metric not in LIKELIHOOD_METRICS and problem.to_score(baseline_loss) > 0:
        return (baseline_loss - loss) / abs(baseline_loss)
    return None
