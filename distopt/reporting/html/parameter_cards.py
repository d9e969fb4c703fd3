"""The cards that relate the sampled parameter values to the trials' ranks."""

import random
from collections.abc import Callable

from distopt.reporting.formatting import format_parameter_value, format_percent
from distopt.reporting.html.content import (
    Cell,
    ChartCard,
    ChartView,
    Column,
    PlotlyObject,
    Row,
    TableCard,
)
from distopt.reporting.html.traces import (
    BLUE,
    DOWNSAMPLING_NOTE,
    GREY,
    MAX_POINT_COUNT,
    Marker,
    build_axis,
    build_category_axis,
    build_chart_view,
    build_line_trace,
    build_log_axis,
    build_marker_trace,
    build_unit_axis,
    downsample_items,
)
from distopt.reporting.html.trials import format_trial_label
from distopt.reporting.insights import MIN_TRIAL_COUNT, compute_trial_ranks
from distopt.schemas import JobSpec, TrialRecord
from distopt.schemas.history import History
from distopt.schemas.report import ParameterImportance
from distopt.search_space.distributions import Choice, Dimension, Fixed, Group, SearchSpace

MAX_LINE_COUNT = 120
"""In the parallel coordinates chart. More lines slow the page down."""
DIMENSION_PIXELS = 20
JITTER_FRACTION = 0.25
"""Of the distance between two categories."""


def build_parameter_importance_table(importances: list[ParameterImportance]) -> TableCard:
    max_fraction = max((entry.variance_fraction for entry in importances), default=0) or 1
    rows: list[Row] = []
    for entry in importances:
        fraction = entry.variance_fraction
        bar_cell = Cell(format_percent(fraction), fraction, bar_fraction=fraction / max_fraction)
        if entry.is_significant:
            effect_cell = Cell("clear", style="success")
        else:
            effect_cell = Cell("may be noise", style="muted")
        rows.append([entry.parameter, bar_cell, effect_cell])
    caption = "The share of the differences in the trials' ranks that each explains by itself."
    return TableCard(
        title="Which parameters mattered",
        caption=caption if rows else f"It takes {MIN_TRIAL_COUNT} scored trials to tell.",
        columns=[Column("Parameter"), Column("Share", is_numeric=True), Column("Effect")],
        rows=rows,
        page_size=8,
    )


class ParameterCharts:
    """Builds charts of the trials' ranks, which unlike scores are comparable across rungs."""

    def __init__(self, history: History, spec: JobSpec) -> None:
        self._dimensions = SearchSpace.from_builtins(spec.space).dimensions
        trial_ranks = sorted(compute_trial_ranks(history), key=lambda pair: pair[1])
        sample = downsample_items(trial_ranks, MAX_POINT_COUNT)
        self._total_trial_count = len(trial_ranks)
        # These three lists are parallel, best trial first.
        self._trials = [trial for trial, _ in sample]
        self._ranks = [rank for _, rank in sample]
        self._hover_texts = [format_trial_label(trial, spec.problem) for trial in self._trials]

    def build_slice_chart(self, importances: list[ParameterImportance]) -> ChartCard:
        """Return a chart of rank against each parameter, in the order of `importances`."""
        sampled_labels = {label for trial in self._trials for label in trial.task.point}
        views = {
            dimension.label: self._build_dimension_view(dimension)
            for dimension in self._dimensions
            if dimension.label in sampled_labels
        }
        views["schedule"] = self._build_category_view(
            "schedule", lambda trial: trial.task.config.schedule["kind"]
        )
        ranked_views = [views.pop(entry.parameter) for entry in importances]
        return ChartCard(title="Trials by parameter", views=[*ranked_views, *views.values()])

    def build_parallel_coordinates_chart(self) -> ChartCard | None:
        """Return a chart of the dimensions that all trials have, or None if fewer than two."""
        trials = downsample_items(self._trials, MAX_LINE_COUNT)
        dimensions = [
            dimension
            for dimension in self._dimensions
            if all(dimension.label in trial.task.point for trial in trials)
        ]
        if len(dimensions) < 2:
            return None

        best_count = max(1, len(trials) // 10)
        traces = [
            _build_parallel_trace("the rest", trials[best_count:], dimensions, GREY, opacity=0.22),
            _build_parallel_trace("the best", trials[:best_count], dimensions, BLUE, opacity=0.9),
        ]
        caption = "A line for each trial, through its place in each parameter's range."
        if len(trials) < self._total_trial_count:
            caption += DOWNSAMPLING_NOTE
        x_axis = build_unit_axis("lowest", "middle", "highest")
        y_axis = build_category_axis([dimension.label for dimension in dimensions])
        return ChartCard(
            title="Where the best trials lie",
            views=[build_chart_view(caption, traces, x_axis, y_axis)],
            height_pixels=DIMENSION_PIXELS * (len(dimensions) + 6),
            is_wide=True,
        )

    def _build_dimension_view(self, dimension: Dimension) -> ChartView:
        label = dimension.label
        if isinstance(dimension, Choice):
            return self._build_category_view(
                label, lambda trial: _get_option_name(dimension, trial)
            )
        values = [trial.task.point.get(label) for trial in self._trials]
        if dimension.distribution.startswith("log"):
            x_axis = build_log_axis(label, [value for value in values if value is not None])
        else:
            x_axis = build_axis(label)
        return self._build_rank_view(label, values, x_axis)

    def _build_category_view(
        self, label: str, get_category: Callable[[TrialRecord], str | None]
    ) -> ChartView:
        categories = [get_category(trial) for trial in self._trials]
        names = sorted({category for category in categories if category is not None})
        x_values = [
            None if category is None else _compute_jitter(trial) - names.index(category)
            for trial, category in zip(self._trials, categories, strict=True)
        ]
        # The reversed range puts the first category on the left.
        x_axis = build_category_axis(names, showgrid=False, range=[0.5, 0.5 - len(names)])
        return self._build_rank_view(label, x_values, build_axis(label, **x_axis))

    def _build_rank_view(
        self, name: str, x_values: list[float | None], x_axis: PlotlyObject
    ) -> ChartView:
        """Plot each trial's rank against its entry in `x_values`, unless that is None."""
        markers = [
            Marker(x, round(1 - rank, 3), hover_text)
            for x, rank, hover_text in zip(x_values, self._ranks, self._hover_texts, strict=True)
            if x is not None
        ]
        caption = (
            "Each trial's rank in the stage at which it began. Its other parameters differ too."
        )
        if len(self._trials) < self._total_trial_count:
            caption += DOWNSAMPLING_NOTE
        traces = [build_marker_trace("trial", markers) | {"showlegend": False}]
        y_axis = build_unit_axis("worst", "median", "best")
        return build_chart_view(caption, traces, x_axis, y_axis, name)


def _build_parallel_trace(
    name: str, trials: list[TrialRecord], dimensions: list[Dimension], color: str, opacity: float
) -> PlotlyObject:
    """Return one trace with a polyline for each of `trials`."""
    x: list[float | None] = []
    for trial in trials:
        for dimension in dimensions:
            x.append(round(dimension.encode_value(trial.task.point[dimension.label]), 3))
        x.append(None)
    y = [-index for index in range(len(dimensions) + 1)] * len(trials)
    line_style = {"color": color, "width": 1.2}
    return build_line_trace(name, x, y, line=line_style, opacity=opacity, hoverinfo="skip")


def _compute_jitter(trial: TrialRecord) -> float:
    """Return an offset that is seeded by the trial number, so that a refresh does not change it."""
    return random.Random(trial.task.trial_number).uniform(-JITTER_FRACTION, JITTER_FRACTION)


def _get_option_name(choice: Choice, trial: TrialRecord) -> str | None:
    """Return the name of the option that `trial` sampled, or None if `choice` was inactive."""
    index = int(trial.task.point.get(choice.label, -1))
    if not 0 <= index < len(choice.options):
        return None
    option = choice.options[index]
    first_entry = next(iter(option.entries.values()), None) if isinstance(option, Group) else option
    if isinstance(first_entry, Fixed):
        return format_parameter_value(first_entry.value)
    return f"option {index + 1}"
