"""Plotly traces and axes as plain dicts: its own classes are too slow for 10,000 trials."""

import html
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from distopt.reporting.html.content import ChartView, PlotlyObject

BLUE = "#2f7ed8"
ORANGE = "#e8871e"
GREEN = "#1fa97a"
PURPLE = "#b15fd1"
RED = "#d9485f"
GREY = "#8b939e"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, RED)
DOTTED_LINE = {"dash": "dot", "color": GREY, "width": 1.5}

LABEL_WIDTH = 26
"""In characters. On a phone, this leaves half of the width for the plot."""
MAX_POINT_COUNT = 600
"""For each kind of marker in a chart. More points slow the page down."""
DOWNSAMPLING_NOTE = " Not every trial is drawn; the table of trials has them all."


class Marker(NamedTuple):
    x: float
    y: float
    hover_text: str


def build_chart_view(
    caption: str,
    traces: list[PlotlyObject],
    x_axis: PlotlyObject,
    y_axis: PlotlyObject,
    name: str = "",
) -> ChartView:
    """Return a view with one pair of axes. `name` is needed only if its chart has other views."""
    return ChartView(name, caption, traces, {"xaxis": x_axis, "yaxis": y_axis})


def build_axis(title: str, **attributes: Any) -> PlotlyObject:
    return {"title": {"text": format_label(title, 2 * LABEL_WIDTH), "standoff": 8}, **attributes}


def build_log_axis(title: str, values: Sequence[float]) -> PlotlyObject:
    """Return a log axis with few enough ticks that their labels do not overlap on a phone.

    The axis is linear if a value is not positive, or if `values` span less than a decade.
    """
    minimum = min(values, default=0)
    if minimum <= 0:
        return build_axis(title)
    ratio = max(values) / minimum
    if ratio < 10:
        return build_axis(title)
    # "D2" puts ticks at 1, 2 and 5 times each power of ten.
    tick_step = "D2" if ratio < 100 else math.ceil(math.log10(ratio) / 5)
    return build_axis(title, type="log", dtick=tick_step)


def build_category_axis(names: list[str], **attributes: Any) -> PlotlyObject:
    """Return an axis with `names` at 0, -1, -2, ..., so that a vertical one reads from the top."""
    return {
        "tickvals": [-index for index in range(len(names))],
        "ticktext": [format_label(name) for name in names],
        "range": [0.5 - len(names), 0.5],
        "fixedrange": True,
        "zeroline": False,
        **attributes,
    }


def build_unit_axis(low_label: str, middle_label: str, high_label: str) -> PlotlyObject:
    """Return an axis for the interval [0, 1], with labels at 0, 0.5 and 1."""
    return {
        "tickvals": [0, 0.5, 1],
        "ticktext": [low_label, middle_label, high_label],
        "range": [-0.05, 1.05],
        "zeroline": False,
    }


def build_line_trace(
    name: str, x: Sequence[float | None], y: Sequence[float | None], **attributes: Any
) -> PlotlyObject:
    """Return a line through the points (`x`, `y`). A None breaks the line."""
    return {"type": "scatter", "mode": "lines", "name": name, "x": x, "y": y, **attributes}


def build_marker_trace(name: str, markers: Sequence[Marker], **marker_style: Any) -> PlotlyObject:
    return build_line_trace(
        name,
        [float(f"{marker.x:.6g}") for marker in markers],
        [float(f"{marker.y:.6g}") for marker in markers],
        mode="markers",
        hovertext=[format_label(marker.hover_text, 2 * LABEL_WIDTH) for marker in markers],
        hoverinfo="text",
        marker={"size": 7, "opacity": 0.85, "color": BLUE, **marker_style},
    )


def downsample_items[T](items: list[T], limit: int) -> list[T]:
    """Return at most `limit` items: the first `limit // 10`, then evenly spaced ones."""
    head_count = limit // 10
    stride = max(1, math.ceil((len(items) - head_count) / (limit - head_count)))
    return items[:head_count] + items[head_count::stride]


def format_label(text: str, width: int = LABEL_WIDTH) -> str:
    """Wrap `text` at `width` characters and escape it, as plotly interprets HTML in labels."""
    lines = textwrap.wrap(text, width) if len(text) > width else [text]
    return "<br>".join(html.escape(line, quote=False) for line in lines)
