"""Build a `JobReport`. This imports numpy, which the lists of jobs and trials avoid."""

from msgspec.structs import asdict, replace

from distopt.export.manifest import build_manifest
from distopt.export.training_script import build_training_script
from distopt.reporting import model_summary
from distopt.reporting.diagnostics import summarize_diagnostics
from distopt.reporting.insights import build_insights
from distopt.reporting.status import build_notices, describe_overrun, get_view_status
from distopt.reporting.trial_rows import summarize_fidelity
from distopt.scheduling.incumbent import find_best_plain_candidate, find_incumbent
from distopt.schemas import JobSpec, ModelMetadata, TrialRecord
from distopt.schemas.candidate import Candidate
from distopt.schemas.history import History
from distopt.schemas.report import BestTrial, ColumnSummary, FailureCount, JobReport
from distopt.storage.view import JobView


def build_report(view: JobView, mongo_flag_hint: str = "") -> JobReport:
    spec = view.spec
    schema = view.schema
    is_active = view.job.is_active
    history = History(view.records)
    params, params_score = model_summary.select_best_params(history, spec)
    incumbent = find_incumbent(history)
    metadata = manifest = train_row_count = None
    params_are_final = False
    if incumbent:
        metadata = model_summary.read_model_metadata(view, incumbent)
        manifest = build_manifest(metadata, spec, incumbent.threshold, incumbent.shifts)
        train_row_count = incumbent.train_row_count
        is_plain = incumbent is find_best_plain_candidate(history, spec)
        params_are_final = is_plain and not (spec.problem.quantiles or train_row_count)
    status_fields = asdict(get_view_status(view, history))
    insights = None
    if history.best_trial:
        status_fields["best_trial"] = _summarize_best_trial(history.best_trial, spec)
        insights = build_insights(history, spec, None if is_active else metadata)
    notices = build_notices(view, mongo_flag_hint)
    if overrun_notice := describe_overrun(view, history):
        notices.append(overrun_notice)
    objective_source = view.objective_source
    report = JobReport(
        **status_fields,
        table_name=spec.dataset.name,
        source_row_count=spec.dataset.source_row_count,
        classes=schema.target.categories,
        quantiles=spec.problem.quantiles,
        feature_names=spec.dataset.feature_names,
        columns=[
            ColumnSummary(name=column.name, kind=column.kind, parts=column.parts)
            for column in schema.columns
        ],
        offsets=[column.name for column in schema.offsets],
        validation_description=spec.dataset.validation_description,
        validation_split_count=spec.dataset.split_count,
        periods=spec.dataset.periods,
        mongo_flag_hint=mongo_flag_hint,
        has_custom_objective=bool(objective_source),
        params=params,
        scaling=dict(spec.problem.get_scaling(params)),
        params_score=params_score,
        params_are_final=params_are_final,
        train_row_count=train_row_count,
        code=build_training_script(
            schema, spec, params, manifest, objective_source, train_row_count
        ),
        final_model=None if is_active else manifest,
        incumbent_model=manifest if is_active else None,
        model_score=None,
        test=None,
        gain=None,
        insights=insights,
        diagnostics=None,
        size=None,
        failures=[
            FailureCount(cause=cause, count=count) for cause, count in history.failure_counts
        ],
        notes=spec.notes,
        notices=notices,
    )
    if incumbent and metadata:
        return _add_model_scores(report, incumbent, metadata, history, spec)
    return report


def _add_model_scores(
    report: JobReport,
    incumbent: Candidate,
    metadata: ModelMetadata,
    history: History,
    spec: JobSpec,
) -> JobReport:
    test = metadata.test or model_summary.compute_test_score(incumbent, history, spec)
    gain = None
    # Of a shortened model, only a test score of that very model is valid.
    if not metadata.shortened or (test and test.on_final_model):
        gain = model_summary.summarize_gain(incumbent, test, history, spec)
    return replace(
        report,
        model_score=model_summary.summarize_validation_score(incumbent, history, spec),
        test=test,
        gain=gain,
        diagnostics=summarize_diagnostics(incumbent, spec, report.classes),
        size=model_summary.summarize_model_size(incumbent, metadata, history, spec),
    )


def _summarize_best_trial(trial: TrialRecord, spec: JobSpec) -> BestTrial:
    config = trial.task.effective_config
    periods = spec.dataset.periods
    return BestTrial(
        trial_number=trial.task.trial_number,
        score=spec.problem.to_score(trial.result.loss),
        params=config.params,
        round_count=trial.result.round_count,
        schedule=config.schedule,
        derived=config.derived,
        fidelity=summarize_fidelity(trial),
        fold_scores=[spec.problem.to_score(loss) for loss in trial.result.fold_losses],
        period=periods.get_span(trial.task.split_indices) if periods else None,
    )
