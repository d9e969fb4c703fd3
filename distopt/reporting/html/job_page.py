"""The page of one job, with sections for the result, the model, the search and the trials."""

from distopt.reporting.details_section import build_model_details, build_search_details
from distopt.reporting.diagnostics import get_held_out_diagnostics
from distopt.reporting.formatting import format_number, format_percent
from distopt.reporting.html.content import (
    Card,
    Cell,
    CellStyle,
    KeyFigure,
    Page,
    TextCard,
    build_sections,
)
from distopt.reporting.html.model_cards import (
    build_diagnostic_cards,
    build_feature_importance_table,
)
from distopt.reporting.html.parameter_cards import ParameterCharts, build_parameter_importance_table
from distopt.reporting.html.progress_chart import build_progress_chart
from distopt.reporting.html.time_axis import compute_task_spans
from distopt.reporting.html.timeline import build_timeline_chart
from distopt.reporting.html.trial_charts import build_learning_curve_chart, build_model_size_chart
from distopt.reporting.html.trial_table import build_trial_table
from distopt.reporting.incumbent_model import compute_feature_importance
from distopt.reporting.overview_section import build_overview, is_baseline_model
from distopt.reporting.sentences import format_direction, format_metric_name
from distopt.scheduling.incumbent import find_incumbent
from distopt.schemas.history import History
from distopt.schemas.report import JobReport, Verdict
from distopt.storage.view import JobView

CODE_CAPTION = (
    "This runs without distopt. It needs the training table, so check that `frame` is read from "
    "where you have it."
)
NOTE_AND_STYLE_BY_VERDICT: dict[Verdict, tuple[str, CellStyle | None]] = {
    "better": ("more than chance", "success"),
    "worse": ("worse, beyond chance", "error"),
    "within noise": ("could be chance", None),
    "unknown": ("could be chance", None),
}


def build_job_page(view: JobView, report: JobReport) -> Page:
    overview = build_overview(report)
    history = History(view.records)
    notes = [("Note", note) for note in report.notes]
    overview_cards: list[Card | None] = [
        TextCard(title="Result", definitions=overview.lines + notes, snippets=overview.commands)
    ]
    if overview.parameters:
        snippet = (overview.about_parameters, overview.parameters)
        overview_cards.append(TextCard(title="Parameters", snippets=[snippet]))
    return Page(
        name=report.job_name,
        title=overview.title,
        subtitle=overview.subtitle,
        is_live=view.job.is_active,
        alerts=list(report.notices) if view.job.is_active else [],
        key_figures=build_key_figures(report),
        sections=build_sections(
            {
                "": overview_cards,
                "The model": _build_model_cards(view, history, report),
                "The search": _build_search_cards(view, history, report),
                "The trials": [build_trial_table(history, view.spec.problem)],
            }
        ),
    )


def build_key_figures(report: JobReport) -> list[KeyFigure]:
    """Return the model's score, the baseline's and the gain, on the test rows if there are any."""
    scores = report.test or report.model_score
    if report.model is None or scores is None:
        return []
    score_cell = Cell(format_number(scores.score))
    metric_note = describe_metric(report.metric, report.higher_is_better)
    if is_baseline_model(report.model):
        return [KeyFigure("Default LightGBM", score_cell, metric_note)]

    figures = [KeyFigure("This model", score_cell, metric_note)]
    if scores.baseline is not None:
        note = "on the same test rows" if report.test else "on the same validation rows"
        figures.append(KeyFigure("Default LightGBM", Cell(format_number(scores.baseline)), note))
    if gain := report.gain:
        note, style = NOTE_AND_STYLE_BY_VERDICT[gain.verdict]
        text = format_gain(gain.value, gain.relative, scores.baseline)
        figures.append(KeyFigure("Gain", Cell(text, style=style), note))
    return figures


def describe_metric(metric: str, higher_is_better: bool) -> str:
    return f"{format_metric_name(metric)}, {format_direction(higher_is_better)}"


def format_gain(gain: float, relative_gain: float | None, baseline_score: float | None) -> str:
    """Format `relative_gain` as a signed percentage or, if it is None, `gain` as a number."""
    sign = "+" if gain > 0 else ""
    if relative_gain is None:
        return sign + format_number(gain, baseline_score)
    return sign + format_percent(relative_gain)


def _build_model_cards(view: JobView, history: History, report: JobReport) -> list[Card | None]:
    incumbent = find_incumbent(history)
    if incumbent is None:
        return []
    _, split_diagnostics = get_held_out_diagnostics(incumbent, view.spec)
    return [
        _build_details_card("About the model", build_model_details(report)),
        build_feature_importance_table(compute_feature_importance(view)),
        *build_diagnostic_cards(report.diagnostics, split_diagnostics),
        TextCard(
            title="Train it with plain LightGBM",
            snippets=[(CODE_CAPTION, report.code)],
            is_wide=True,
        ),
    ]


def _build_search_cards(view: JobView, history: History, report: JobReport) -> list[Card | None]:
    spans = compute_task_spans(view.records)
    cards: list[Card | None] = [
        _build_details_card("About the search", build_search_details(report))
    ]
    if history.best_trial and report.insights:
        problem = view.spec.problem
        metric_name = format_metric_name(report.metric)
        best_rung = history.best_trial.task.rung
        importances = report.insights.importance or []
        parameter_charts = ParameterCharts(history, view.spec)
        cards += [
            build_progress_chart(history, problem, spans, metric_name),
            build_parameter_importance_table(importances),
            parameter_charts.build_slice_chart(importances),
            build_learning_curve_chart(view, history, best_rung, metric_name),
            build_model_size_chart(history, problem, best_rung, metric_name),
            parameter_charts.build_parallel_coordinates_chart(),
        ]
    cards.append(build_timeline_chart(view.records, spans))
    return cards


def _build_details_card(title: str, definitions: list[tuple[str, str]]) -> TextCard | None:
    return TextCard(title=title, definitions=definitions, is_wide=True) if definitions else None
