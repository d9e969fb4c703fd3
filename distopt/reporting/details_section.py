"""The sections that follow a report's overview: details of the model, and of the search."""

from distopt.reporting import sentences
from distopt.reporting.formatting import (
    MAX_LISTED_NAME_COUNT,
    format_count,
    format_latency,
    format_number,
    format_parameter_value,
    format_percent,
    format_truncated_names,
)
from distopt.reporting.overview_section import (
    describe_validation_score,
    get_generator_kinds,
    is_baseline_model,
    is_ensemble_model,
)
from distopt.reporting.sentences import Line, drop_empty_lines, format_job_command
from distopt.schemas import ModelCost, Params
from distopt.schemas.manifest import ModelManifest
from distopt.schemas.report import (
    BestTrial,
    BinaryDiagnostics,
    BoundaryValue,
    CalibrationDiagnostics,
    ClassificationDiagnostics,
    DiagnosticsSummary,
    JobReport,
    ModelSize,
    MoreTimeAssessment,
    ParameterImportance,
    QuantileDiagnostics,
    ScheduleGain,
    SmallModelScore,
)

MAX_FAILURE_CAUSE_COUNT = 5
MAX_IMPORTANT_PARAMETER_COUNT = 4
GENERATOR_DESCRIPTIONS = {
    "additive_start": "starting scores from a ridge regression",
    "pairs": "sums, differences, products and ratios of columns",
    "projections": "weighted sums of columns",
    "target_means": "the target's mean and the row count for each value of a column",
}
SMALL_MODEL_EXPORT_FLAGS = "--trial small --out small-model"


def build_detail_sections(report: JobReport) -> list[tuple[str, list[Line]]]:
    """Return the title and the lines of each section that is not empty."""
    sections = [
        ("The model", build_model_details(report)),
        ("The search", build_search_details(report)),
    ]
    return [(title, lines) for title, lines in sections if lines]


def build_model_details(report: JobReport) -> list[Line]:
    model = report.model
    if model is None:
        return []
    lines: list[tuple[str, str | None]] = []
    if report.test and report.model_score:  # without test rows, the overview shows this score
        score = describe_validation_score(report, report.model_score, "this model")
        lines.append(("Validation", score))
    if is_ensemble_model(model):
        lines.append(("Ensemble", _describe_ensemble(model)))
    diagnostics = report.diagnostics
    if isinstance(diagnostics, BinaryDiagnostics):
        lines.append(("Decisions", _describe_decisions(diagnostics)))
    if isinstance(diagnostics, CalibrationDiagnostics):
        lines.append(("Calibration", _describe_calibration(diagnostics)))
    if isinstance(diagnostics, QuantileDiagnostics):
        lines.append(("Coverage", _describe_coverage(diagnostics)))
    if size := report.size:
        lines.append(("Speed", _describe_latency(size)))
        if size.small_model:
            command = format_job_command(report, "export", SMALL_MODEL_EXPORT_FLAGS)
            lines.append(("Smaller model", _describe_small_model(size.small_model)))
            lines.append(("To save that", command))
    lines.append(("Inputs", _describe_inputs(report, model)))
    return drop_empty_lines(lines)


def build_search_details(report: JobReport) -> list[Line]:
    insights = report.insights
    best_trial = report.best_trial
    if insights is None or best_trial is None:
        return _describe_failures(report)
    lines = [
        ("Best trial", _describe_best_trial(report, best_trial)),
        ("More time", _describe_more_time(insights.more_time, report.model)),
        ("What mattered", _describe_importance(insights.importance or [])),
        ("Ranges to widen", _describe_boundary_values(insights.boundary_values, report.params)),
        ("Schedules", _describe_schedule(insights.schedule, best_trial.score)),
    ]
    return drop_empty_lines(lines) + _describe_failures(report)


def _describe_failures(report: JobReport) -> list[Line]:
    lines = [
        (f"Failed {format_count(failure.count, 'time')}", failure.cause)
        for failure in report.failures[:MAX_FAILURE_CAUSE_COUNT]
    ]
    trial_count = report.trial_counts.failed
    other_count = sum(failure.count for failure in report.failures) - trial_count
    if other_count:
        note = (
            f"That counts {format_count(other_count, 'other fit')}, such as default LightGBM's, "
            f"as well as {format_count(trial_count, 'failed trial')}."
        )
        lines.append(("", note))
    return lines


def _describe_ensemble(model: ModelManifest) -> str:
    weights = [
        f"trial {member.trial} ({format_parameter_value(round(member.weight, 2))})"
        for member in model.members
    ]
    text = f"Its members and their weights are {', '.join(weights)}."
    if model.ensemble_cost and model.single_cost:
        text += (
            f" Out of fold it scores {_format_cost(model.ensemble_cost)}, and its best member "
            f"alone {_format_cost(model.single_cost)}."
        )
    return text


def _format_cost(cost: ModelCost) -> str:
    latency = format_latency(cost.microseconds_per_row / 1e6)
    return f"{format_number(cost.score)} with {format_count(cost.trees, 'tree')} ({latency} a row)"


def _describe_rows(diagnostics: DiagnosticsSummary) -> str:
    return format_count(diagnostics.row_count, f"{diagnostics.held_out_rows} row")


def _describe_decisions(diagnostics: BinaryDiagnostics) -> str:
    (_, false_positives), (false_negatives, true_positives) = diagnostics.confusion
    text = (
        f"At a threshold of {diagnostics.threshold:.4g}, it finds {true_positives:,} of the "
        f"{format_count(true_positives + false_negatives, 'positive')} among "
        f"{_describe_rows(diagnostics)}, with {format_count(false_positives, 'false positive')}."
    )
    if diagnostics.cost_per_row is not None:
        text += f" Its errors cost {format_number(diagnostics.cost_per_row)} a row."
    return text


def _describe_calibration(diagnostics: CalibrationDiagnostics) -> str:
    is_classification = isinstance(diagnostics, ClassificationDiagnostics)
    format_value = format_percent if is_classification else format_number
    statistic = "The mean"
    sort_key = "predictions"
    if isinstance(diagnostics, BinaryDiagnostics):
        statistic = "The share of positives"
    elif is_classification:
        statistic = "The share of right answers"
        sort_key = "confidence"
    overall, lowest, highest = (
        f"{format_value(means.expected)} predicted, {format_value(means.actual)} actual"
        for means in (diagnostics, diagnostics.calibration[0], diagnostics.calibration[-1])
    )
    return (
        f"{statistic} in {_describe_rows(diagnostics)} is {overall}. In the tenth with the lowest "
        f"{sort_key} it is {lowest}; with the highest, {highest}."
    )


def _describe_coverage(diagnostics: QuantileDiagnostics) -> str:
    fractions = ", ".join(
        f"{format_percent(coverage.covered_fraction)} for quantile {coverage.quantile}"
        for coverage in diagnostics.coverage
    )
    return f"The share of {_describe_rows(diagnostics)} at or below the prediction is {fractions}."


def _describe_latency(size: ModelSize) -> str | None:
    if not (size.leaf_count and size.microseconds_per_row):
        return None
    limit = f" (your limit is {format_latency(size.max_latency)})" if size.max_latency else ""
    return (
        f"LightGBM takes {format_latency(size.microseconds_per_row / 1e6)} to predict one "
        f"row{limit}. The trees have {size.leaf_count:,} leaves in all."
    )


def _describe_small_model(small_model: SmallModelScore) -> str:
    return (
        f"A model with a tenth of the leaves ({format_count(small_model.tree_count, 'tree')}) "
        f"scores {format_number(small_model.score)} in validation, where this one scores "
        f"{format_number(small_model.model_score)}."
    )


def _describe_inputs(report: JobReport, model: ModelManifest) -> str:
    """Describe the preprocessing that a user of the bare parameters has to reproduce."""

    def format_columns(kind: str) -> str:
        names = [column.name for column in report.columns if column.kind == kind]
        return format_truncated_names(names)

    date_columns = [column for column in report.columns if column.kind == "date"]
    encodings = [(format_columns("category"), "pandas categories")]
    for column in date_columns[:MAX_LISTED_NAME_COUNT]:
        encodings.append((column.name, f"its parts ({', '.join(column.parts)})"))
    encodings += [
        (format_columns("time"), "hours since midnight"),
        (format_columns("text"), "counts of words"),
        (format_truncated_names(report.offsets), "init_score"),
    ]
    if report.has_custom_objective:
        encodings.append(("your own function", "the objective"))
    parts = []
    if inputs := [f"{names} as {encoding}" for names, encoding in encodings if names]:
        parts.append(f"LightGBM gets {'; '.join(inputs)}.")
    if kinds := get_generator_kinds(model):
        features = "; ".join(GENERATOR_DESCRIPTIONS.get(kind, kind) for kind in kinds)
        parts.append(f"The model also uses {features}.")
    return " ".join(parts)


def _describe_best_trial(report: JobReport, trial: BestTrial) -> str:
    rows = sentences.describe_validation_rows(report, trial.fidelity.split_count, trial.period)
    if row_limit := trial.fidelity.row_limit:
        rows += f", after training on a sample of {format_count(row_limit, 'row')}"
    scores = sentences.format_score_with_baseline(
        trial.score, f"trial {trial.trial_number}", report.baseline.score, rows
    )
    text = f"During the search, {scores}"
    model = report.model
    if model and not is_ensemble_model(model) and model.members[0].trial != trial.trial_number:
        text += (
            " The model is not from this trial: a trial's model is kept only once it is fully "
            "trained and does better in validation."
        )
    return text


def _describe_more_time(assessment: MoreTimeAssessment, model: ModelManifest | None) -> str | None:
    if assessment.verdict == "unknown":
        return None
    if assessment.verdict == "unlikely":
        return f"Unlikely to help: {assessment.reason}."
    reason = assessment.reason
    if (rate := assessment.learning_rate) is not None:
        reason = f"there was no time to train at a learning rate below {rate:.2g}"
    elif model and is_baseline_model(model):
        reason = "no tuned model has beaten default LightGBM yet"
    return f"Likely to help: {reason}."


def _describe_importance(importances: list[ParameterImportance]) -> str | None:
    names = [importance.parameter for importance in importances if importance.is_significant]
    if not names:
        return None
    return (
        f"The trials' scores depended most on {', '.join(names[:MAX_IMPORTANT_PARAMETER_COUNT])}."
    )


def _describe_boundary_values(boundary_values: list[BoundaryValue], params: Params) -> str | None:
    """Describe those of the best trial's `boundary_values` that the reported `params` share."""
    entries = [
        f"{entry.parameter} = {format_parameter_value(entry.value)} ({entry.end} end)"
        for entry in boundary_values
        if params.get(entry.parameter) == entry.value
    ]
    if not entries:
        return None
    return (
        f"At an end of the range that was searched: {', '.join(entries)}. To try a wider range, "
        "set it under 'space' in a job file."
    )


def _describe_schedule(schedule: ScheduleGain | None, best_score: float) -> str | None:
    if schedule is None or schedule.verdict == "unknown":
        return None
    text = f"The best learning-rate schedule ({schedule.kind}) did"
    if schedule.verdict == "within noise":
        return f"{text} about as well as a constant rate."
    gain = format_number(abs(schedule.gain), reference=best_score)
    return f"{text} {schedule.verdict} than a constant rate, by {gain}."
