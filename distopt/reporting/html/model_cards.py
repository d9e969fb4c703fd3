"""The cards about the model: feature importance, and diagnostics on held-out rows."""

from collections.abc import Callable

from distopt.reporting.diagnostics import compute_residuals, compute_threshold_curve
from distopt.reporting.formatting import format_number, format_parameter_value, format_percent
from distopt.reporting.html.content import (
    Card,
    Cell,
    ChartCard,
    Column,
    Row,
    TableCard,
    build_numeric_columns,
)
from distopt.reporting.html.traces import (
    BLUE,
    DOTTED_LINE,
    GREEN,
    ORANGE,
    Marker,
    build_axis,
    build_chart_view,
    build_line_trace,
    build_marker_trace,
)
from distopt.schemas import Diagnostics
from distopt.schemas.report import (
    BinaryDiagnostics,
    CalibrationDiagnostics,
    ClassificationDiagnostics,
    DiagnosticsSummary,
    QuantileDiagnostics,
    RegressionDiagnostics,
)

PERCENT_AXIS_FORMAT = {"tickformat": ".4~%", "hoverformat": ".1%"}


def build_feature_importance_table(importances: dict[str, float] | None) -> TableCard | None:
    if not importances:
        return None
    maximum = max(importances.values()) or 1
    total = sum(importances.values()) or 1
    return TableCard(
        title="Feature importance",
        caption="How far each column moves the model's raw score: its mean absolute SHAP value, on "
        "a sample of the training rows.",
        columns=[Column("Column"), *build_numeric_columns("Share", "SHAP")],
        rows=[
            [
                name,
                Cell(format_percent(value / total), value, bar_fraction=value / maximum),
                Cell(format_number(value, maximum), value),
            ]
            for name, value in sorted(importances.items(), key=lambda item: -item[1])
        ],
        page_size=10,
    )


def build_diagnostic_cards(
    summary: DiagnosticsSummary | None, split_diagnostics: list[Diagnostics]
) -> list[Card | None]:
    """Return the cards for the problem type of `summary`, which aggregates `split_diagnostics`."""
    match summary:
        case QuantileDiagnostics():
            return [_build_coverage_table(summary)]
        case RegressionDiagnostics():
            return [
                _build_calibration_chart(summary),
                _build_residual_chart(summary, split_diagnostics),
            ]
        case BinaryDiagnostics():
            return [
                _build_calibration_chart(summary),
                _build_threshold_chart(summary, split_diagnostics),
                _build_confusion_table(summary),
            ]
        case ClassificationDiagnostics():
            return [_build_calibration_chart(summary), _build_confusion_table(summary)]
        case _:
            return []


def _describe_rows(summary: DiagnosticsSummary) -> str:
    return f"{summary.row_count:,} {summary.held_out_rows} rows"


def _build_calibration_chart(summary: CalibrationDiagnostics) -> ChartCard:
    format_value: Callable[[float], str] = format_percent
    if isinstance(summary, BinaryDiagnostics):
        x_axis = build_axis("predicted probability", **PERCENT_AXIS_FORMAT)
        y_axis = build_axis("share that was positive", **PERCENT_AXIS_FORMAT)
    elif isinstance(summary, ClassificationDiagnostics):
        x_axis = build_axis("probability of the predicted class", **PERCENT_AXIS_FORMAT)
        y_axis = build_axis("share that was right", **PERCENT_AXIS_FORMAT)
    else:
        format_value = format_number
        x_axis = build_axis("mean prediction")
        y_axis = build_axis("mean actual value")

    markers = [
        Marker(
            decile.expected,
            decile.actual,
            f"{format_value(decile.expected)} predicted, {format_value(decile.actual)} actual",
        )
        for decile in summary.calibration
    ]
    values = [value for marker in markers for value in (marker.x, marker.y)]
    bounds = [min(values), max(values)]
    traces = [
        build_marker_trace("this model", markers, size=9) | {"mode": "lines+markers"},
        build_line_trace("perfect calibration", bounds, bounds, line=DOTTED_LINE, hoverinfo="skip"),
    ]
    caption = (
        f"The {_describe_rows(summary)}, in ten groups from the lowest prediction to the highest. "
        "Where a group is above the dotted line, the model predicts too little."
    )
    return ChartCard(title="Calibration", views=[build_chart_view(caption, traces, x_axis, y_axis)])


def _build_residual_chart(
    summary: RegressionDiagnostics, split_diagnostics: list[Diagnostics]
) -> ChartCard | None:
    deciles = compute_residuals(split_diagnostics)
    if not deciles:
        return None
    markers = []
    deviations = []
    for prediction, mean_residual, deviation in deciles:
        hover_text = (
            f"around {format_number(prediction)}: mean {format_number(mean_residual)}, "
            f"standard deviation {format_number(deviation)}"
        )
        markers.append(Marker(prediction, mean_residual, hover_text))
        deviations.append(deviation)
    trace = build_marker_trace("residual", markers, size=9)
    trace |= {"error_y": {"array": deviations, "thickness": 1.5, "width": 4}, "showlegend": False}
    caption = (
        f"The errors on the {_describe_rows(summary)}, in ten groups by the prediction. A dot is a "
        "group's mean error, and its bar reaches one standard deviation to each side."
    )
    view = build_chart_view(
        caption, [trace], build_axis("mean prediction"), build_axis("actual minus predicted")
    )
    return ChartCard(title="Residuals", views=[view])


def _build_threshold_chart(
    summary: BinaryDiagnostics, split_diagnostics: list[Diagnostics]
) -> ChartCard | None:
    curve = compute_threshold_curve(split_diagnostics)
    if not curve:
        return None
    traces = [
        build_line_trace(name, curve["threshold"], curve[name], line={"color": color})
        for name, color in (("precision", BLUE), ("recall", ORANGE), ("rows flagged", GREEN))
    ]
    threshold = summary.threshold
    traces.append(
        build_line_trace(
            "threshold in use", [threshold, threshold], [0, 1], line=DOTTED_LINE, hoverinfo="skip"
        )
    )
    positive_class = summary.classes[1]
    caption = (
        f"A row is flagged as {positive_class!r} if its probability is above the threshold, now "
        f"{format_parameter_value(threshold)}. Precision is the share of flagged rows that are "
        f"right, and recall the share of {positive_class!r} rows that are flagged. "
        f"On {_describe_rows(summary)}."
    )
    view = build_chart_view(caption, traces, build_axis("threshold"), PERCENT_AXIS_FORMAT)
    view.layout["hovermode"] = "x unified"
    return ChartCard(title="Choosing a threshold", views=[view])


def _build_confusion_table(summary: ClassificationDiagnostics) -> TableCard | None:
    if not summary.confusion:
        return None
    class_names = [str(label) for label in summary.classes]
    rows: list[Row] = []
    for class_name, counts in zip(class_names, summary.confusion, strict=True):
        total = sum(counts) or 1
        cells = [Cell(f"{count:,}", count, bar_fraction=count / total) for count in counts]
        rows.append([class_name, *cells])
    return TableCard(
        title="Confusion matrix",
        caption=f"Counts of the {_describe_rows(summary)}. Each column is the class that the model "
        "predicted.",
        columns=[Column("Actual class"), *build_numeric_columns(*class_names)],
        rows=rows,
        page_size=len(class_names),
        is_wide=len(class_names) > 3,
    )


def _build_coverage_table(summary: QuantileDiagnostics) -> TableCard:
    def build_bar_cell(fraction: float) -> Cell:
        return Cell(format_percent(fraction), fraction, bar_fraction=fraction)

    return TableCard(
        title="Coverage",
        caption=f"The share of the {_describe_rows(summary)} whose actual value is at or below "
        "each predicted quantile.",
        columns=build_numeric_columns("Quantile", "Intended", "Actual"),
        rows=[
            [entry.quantile, build_bar_cell(entry.quantile), build_bar_cell(entry.covered_fraction)]
            for entry in summary.coverage
        ],
    )
