"""The Gantt chart of the tasks that each worker process ran."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from distopt.reporting.html.content import ChartCard, PlotlyObject
from distopt.reporting.html.time_axis import TaskSpans
from distopt.reporting.html.traces import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    build_axis,
    build_category_axis,
    build_chart_view,
    build_line_trace,
)
from distopt.schemas import (
    EnsembleMergeTask,
    EnsembleSelectionTask,
    RefitTask,
    Task,
    TaskRecord,
    TrialTask,
    ValidationTask,
)


class _Activity(NamedTuple):
    label: str
    color: str


class _Bar(NamedTuple):
    start_seconds: float
    end_seconds: float
    lane_index: int


ACTIVITY_BY_TASK_TYPE: dict[type[Task], _Activity] = {
    TrialTask: _Activity("trial", BLUE),
    ValidationTask: _Activity("validating a model", ORANGE),
    RefitTask: _Activity("fitting on all rows", GREEN),
    EnsembleSelectionTask: _Activity("building the ensemble", PURPLE),
    EnsembleMergeTask: _Activity("building the ensemble", PURPLE),
}
ACTIVITY_BY_STATE = {
    "pruned": _Activity("trial pruned partway", GREY),
    "failed": _Activity("failed", RED),
}
WIDTH_PIXELS = 1_000
"""The assumed width of the plot."""
LANE_PIXELS = 26
AXIS_AND_LEGEND_PIXELS = 130
MAX_LABELLED_LANE_COUNT = 16
"""With more lanes, the chart keeps the height of this many and hides their labels."""


def build_timeline_chart(records: Sequence[TaskRecord], spans: TaskSpans) -> ChartCard | None:
    """Return a chart with a lane for each worker process, or None if no task has started."""
    records_by_worker: dict[str, list[TaskRecord]] = defaultdict(list)
    for record in records:
        if record.worker and record.started_at and record.state != "cancelled":
            records_by_worker[record.worker].append(record)
    if not records_by_worker:
        return None

    lane_count = len(records_by_worker)
    height_in_lanes = min(lane_count, MAX_LABELLED_LANE_COUNT)
    bar_pixels = LANE_PIXELS / 2 * height_in_lanes / lane_count
    bars_by_activity = _compute_bars(list(records_by_worker.values()), spans)
    traces = [
        _build_bar_trace(activity, bars, bar_pixels)
        for activity, bars in sorted(bars_by_activity.items())
    ]
    has_labels = lane_count <= MAX_LABELLED_LANE_COUNT
    caption = "A row for each worker process."
    if not has_labels:
        caption += " Point at a row for its name."
    y_axis = build_category_axis(list(records_by_worker), showticklabels=has_labels, showgrid=False)
    return ChartCard(
        title="What the workers did",
        views=[build_chart_view(caption, traces, build_axis("seconds of work"), y_axis)],
        height_pixels=AXIS_AND_LEGEND_PIXELS + LANE_PIXELS * height_in_lanes,
        is_wide=True,
    )


def _compute_bars(lanes: list[list[TaskRecord]], spans: TaskSpans) -> dict[_Activity, list[_Bar]]:
    """Return bars at least two pixels long, merging those that are less than a pixel apart."""
    seconds_per_pixel = max(span.end_seconds for span in spans.values()) / WIDTH_PIXELS
    bars_by_activity: dict[_Activity, list[_Bar]] = defaultdict(list)
    for lane_index, records in enumerate(lanes):
        for record in sorted(records, key=lambda record: spans[record.task.index]):
            activity = ACTIVITY_BY_STATE.get(record.state, ACTIVITY_BY_TASK_TYPE[type(record.task)])
            bars = bars_by_activity[activity]
            start, end = spans[record.task.index]
            if (
                bars
                and bars[-1].lane_index == lane_index
                and start - bars[-1].end_seconds < seconds_per_pixel
            ):
                start = bars.pop().start_seconds
            min_end = round(start + 2 * seconds_per_pixel, 4)
            bars.append(_Bar(start, max(end, min_end), lane_index))
    return bars_by_activity


def _build_bar_trace(activity: _Activity, bars: list[_Bar], bar_pixels: float) -> PlotlyObject:
    x: list[float | None] = []
    y: list[float | None] = []
    for bar in bars:
        x += [bar.start_seconds, bar.end_seconds, None]
        y += [-bar.lane_index, -bar.lane_index, None]
    line_style = {"width": bar_pixels, "color": activity.color}
    return build_line_trace(activity.label, x, y, line=line_style, hoverinfo="y+name")
