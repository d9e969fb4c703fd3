"""The first section of a report, for both the terminal and the web page."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from distopt.reporting import sentences
from distopt.reporting.formatting import (
    capitalize_first_letter,
    format_count,
    format_duration,
    format_number,
    format_parameter_value,
    format_percent,
    format_timestamp,
)
from distopt.reporting.scaling import describe_scaling
from distopt.reporting.sentences import (
    Line,
    drop_empty_lines,
    format_job_command,
    format_score_with_baseline,
)
from distopt.schemas import BASELINE_TRIAL_NUMBER, Params, is_ensemble
from distopt.schemas.manifest import ModelManifest
from distopt.schemas.report import JobReport, ValidationSummary

MIN_RESUME_SECONDS = 60  # the shortest extension that a report suggests


@dataclass(frozen=True)
class Overview:
    title: str
    subtitle: str
    lines: list[Line]
    about_parameters: str
    parameters: str
    """A Python assignment. It and `about_parameters` are empty until there is a score."""
    commands: list[Line]
    """The suggested next steps, each as a purpose and a shell command."""


def build_overview(report: JobReport, output_directory: Path | None = None) -> Overview:
    """`output_directory` is where the model has been exported, if it has been."""
    problem_type = sentences.describe_problem_type(
        report.problem_type, report.classes, report.quantiles
    )
    rows = sentences.describe_row_count(report.row_count, report.source_row_count)
    lines = [
        ("Error", report.error),
        ("Task", f"{capitalize_first_letter(problem_type)}, on {rows}."),
        ("Metric", sentences.describe_metric(report.metric, report.higher_is_better)),
    ]
    if model := report.model:
        lines += [
            ("Score", _describe_score(report, model)),
            ("Gain", _describe_gain(report, model)),
            ("Model so far" if report.incumbent_model else "Model", _describe_model(model)),
            ("Rows", _describe_training_rows(report)),
        ]
    lines.append(("Scaling", describe_scaling(report.scaling, bool(report.offsets))))
    title = f"Predicting {report.target!r}"
    if report.table_name:
        title += f" from {report.table_name}"
    has_parameters = bool(model or report.best_trial)
    return Overview(
        title=title,
        subtitle=_format_subtitle(report),
        lines=drop_empty_lines(lines),
        about_parameters=_describe_parameters(report) if has_parameters else "",
        parameters=_format_params_assignment(report.params) if has_parameters else "",
        commands=_build_next_commands(report, output_directory),
    )


def get_generator_kinds(model: ModelManifest) -> list[str]:
    return sorted({kind for member in model.members for kind in member.derived})


def is_ensemble_model(model: ModelManifest) -> bool:
    return is_ensemble([member.weight for member in model.members])


def is_baseline_model(model: ModelManifest) -> bool:
    return not is_ensemble_model(model) and model.members[0].trial == BASELINE_TRIAL_NUMBER


def describe_validation_score(report: JobReport, scores: ValidationSummary, subject: str) -> str:
    rows = sentences.describe_validation_rows(report, scores.split_count, scores.period)
    if scores.trial_number == BASELINE_TRIAL_NUMBER:
        return format_score_with_baseline(scores.score, "default LightGBM", None, rows)
    if scores.is_trial_score:
        subject = f"trial {scores.trial_number}"
    return format_score_with_baseline(scores.score, subject, scores.baseline, rows)


def _format_subtitle(report: JobReport) -> str:
    parts = [f"Job {report.job_name}", report.state]
    if report.state != "waiting":
        counts = report.trial_counts
        duration = format_duration(report.time.elapsed_seconds)
        progress = f"{format_count(counts.finished_count, 'trial')} in {duration}"
        if counts.failed:
            progress += f" ({counts.failed:,} failed)"
        parts.append(progress)
    parts.append(f"submitted {format_timestamp(report.created)}")
    return " · ".join(parts)


def _describe_score(report: JobReport, model: ModelManifest) -> str | None:
    test = report.test
    if test is None:
        scores = report.model_score
        return describe_validation_score(report, scores, "this model") if scores else None
    rows = f"{format_count(test.rows, 'test row')} that the search never saw"
    if report.periods and report.periods.test:
        rows += f" ({sentences.format_period(report.periods.test)})"
    if is_baseline_model(model):
        text = format_score_with_baseline(test.score, "default LightGBM", None, rows)
    else:
        text = format_score_with_baseline(test.score, "this model", test.baseline, rows)
    if not test.on_final_model:
        text += " For this score it was trained without them; the saved model trains on them too."
    if test.shortened:
        text += " Time ran out before that training was complete."
    return text


def _describe_gain(report: JobReport, model: ModelManifest) -> str | None:
    gain = report.gain
    scores = report.test or report.model_score
    if gain is None or scores is None or scores.baseline is None or is_baseline_model(model):
        return None
    text = format_number(abs(gain.value), reference=scores.baseline)
    if gain.relative is not None:
        text += f" ({format_percent(abs(gain.relative))})"
    text += f" {'better' if gain.value >= 0 else 'worse'} than default LightGBM"
    if gain.interval:
        relation = "could be" if gain.verdict == "within noise" else "is more than"
        interval = sentences.format_gain_interval(gain.interval, scores.baseline)
        text += f", which {relation} chance ({interval})."
    else:
        text += ", on too few rows to tell that from chance."
    if gain.is_optimistic:
        text += (
            " This is optimistic, as the same rows chose the model; --test-fraction 0.2 gives an "
            "unbiased score."
        )
    return text


def _describe_model(model: ModelManifest) -> str:
    trees = format_count(model.tree_count, "tree")
    if is_ensemble_model(model):
        text = f"An ensemble of {format_count(len(model.members), 'model')}, merged into {trees}."
    elif is_baseline_model(model):
        text = f"Default LightGBM, with {trees}. No tuned model has done better in validation."
    else:
        member = model.members[0]
        low = _format_rate(min(member.learning_rates))
        high = _format_rate(max(member.learning_rates))
        rate = low if low == high else f"{low} to {high} ({member.schedule['kind']} schedule)"
        text = f"{trees} at a learning rate of {rate}, tuned in trial {member.trial}."
    if model.threshold is not None:
        text += f" It predicts the positive class above a probability of {model.threshold:.4g}."
    if model.is_shortened:
        text += " Time ran out before its training was complete."
    return text


def _format_rate(learning_rate: float) -> str:
    return format_parameter_value(float(f"{learning_rate:.4g}"))


def _describe_training_rows(report: JobReport) -> str | None:
    if not report.train_row_count:
        return None
    return (
        f"To make the best of the time, the model was trained on {report.train_row_count:,} of the "
        f"{report.row_count:,} rows. distopt retrain and the directory's train.py use them all."
    )


def _describe_parameters(report: JobReport) -> str:
    if report.params_are_final and report.scaling:
        return "With that scaling, these parameters train that model in lgb.train."
    if report.params_are_final:
        return "These parameters train that model, in lgb.train or LightGBM's scikit-learn classes."
    if report.model and report.quantiles:
        return (
            "That model has a booster for each quantile, and the train.py in its directory trains "
            "them all. These parameters train the one nearest the median, before calibration."
        )
    text = ""
    if report.model and (structure := _describe_model_structure(report.model)):
        text = f"That model {structure}, which one dict of parameters cannot describe. "
    if report.params_score:
        score = describe_validation_score(report, report.params_score, "these parameters")
        return f"{text}Below are the best parameters for plain LightGBM. The score is {score}"
    return f"{text}Below are the best parameters so far. No model has been validated with them yet."


def _describe_model_structure(model: ModelManifest) -> str | None:
    """Return the property of `model` that LightGBM parameters cannot express, if it has one."""
    if is_ensemble_model(model):
        return "is an ensemble"
    if get_generator_kinds(model):
        return "derives features from your columns"
    if len(set(model.members[0].learning_rates)) > 1:
        return "has a learning-rate schedule"
    return None


def _format_params_assignment(params: Params) -> str:
    entries = [f"    {name!r}: {value!r}," for name, value in params.items()]
    return "\n".join(["params = {", *entries, "}"])


def _build_next_commands(report: JobReport, output_directory: Path | None) -> list[Line]:
    commands = []
    if report.model:
        if output_directory is None:
            commands.append(("Save the model", format_job_command(report, "export", "--out model")))
        directory = shlex.quote(str(output_directory or "model"))
        predict_command = f"distopt predict {directory} new.csv --out predictions.csv"
        commands.append(("Predict new rows", predict_command))
    if report.state in ("waiting", "running"):
        commands.append(("See how it is going", format_job_command(report, "report")))
        commands.append(("Stop it", format_job_command(report, "cancel")))
    elif report.state in ("cancelled", "stalled"):
        commands.append(("Continue the search", format_job_command(report, "resume")))
    elif report.state == "failed":
        commands.append(("See each trial's error", format_job_command(report, "trials")))
    elif report.insights is None or report.insights.more_time.verdict == "likely":
        minutes = round(max(MIN_RESUME_SECONDS, 2 * report.time.elapsed_seconds) / 60)
        resume_command = format_job_command(report, "resume", f"--time {minutes}m")
        commands.append(("Search for longer", resume_command))
    return commands
