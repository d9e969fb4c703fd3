"""The chart of scores over time. Each rung has a panel, as their scores are not comparable."""

from dataclasses import dataclass
from statistics import fmean

from distopt.reporting.html.content import ChartCard, ChartView, PlotlyObject
from distopt.reporting.html.time_axis import TaskSpans
from distopt.reporting.html.traces import (
    BLUE,
    DOTTED_LINE,
    DOWNSAMPLING_NOTE,
    GREY,
    MAX_POINT_COUNT,
    ORANGE,
    Marker,
    build_axis,
    build_category_axis,
    build_line_trace,
    build_marker_trace,
    downsample_items,
)
from distopt.reporting.html.trials import find_pareto_front, format_stage_name, format_trial_label
from distopt.schemas import Problem, TrialRecord
from distopt.schemas.history import History

AXIS_RANGE_QUANTILE = 0.9
"""A panel's axis covers losses up to this quantile, so that outliers do not compress the rest."""
AXIS_MARGIN_FRACTION = 0.2
PANEL_PIXELS = 150
PRUNED_STRIP_PIXELS = 20
HEADING_PIXELS = 30
AXIS_PIXELS = 90


def build_progress_chart(
    history: History, problem: Problem, spans: TaskSpans, metric_name: str
) -> ChartCard:
    rungs = [rung for rung in sorted(history.trials_by_rung) if history.rank_trials(rung)]
    plot_pixels = PANEL_PIXELS * max(2, len(rungs))
    point_limit = MAX_POINT_COUNT // len(rungs)
    traces: list[PlotlyObject] = []
    layout: PlotlyObject = {
        "annotations": [],
        "xaxis": build_axis("seconds of work", anchor="free", position=0, rangemode="tozero"),
    }
    for index, rung in enumerate(rungs):
        panel = _Panel(history, problem, spans, rung, point_limit)
        pruned_trace = panel.build_pruned_trace()

        # Domains are fractions of the plot's height. The strip is on the side of worse scores.
        top = 1 - index / len(rungs) - HEADING_PIXELS / plot_pixels
        bottom = 1 - (index + 1) / len(rungs)
        strip_height = PRUNED_STRIP_PIXELS / plot_pixels if pruned_trace else 0
        if problem.higher_is_better:
            score_domain = [bottom + strip_height, top]
            strip_domain = [bottom, bottom + strip_height]
        else:
            score_domain = [bottom, top - strip_height]
            strip_domain = [top - strip_height, top]
        layout["annotations"].append(_build_heading(format_stage_name(history, rung), top))

        score_axis_number = 2 * index + 1
        score_axis = {"domain": score_domain, "nticks": 5, "zeroline": False}
        layout[_get_y_axis_key(score_axis_number)] = score_axis
        for trace in panel.build_score_traces():
            traces.append(trace | {"yaxis": f"y{score_axis_number}"})
        if pruned_trace:
            strip_axis_number = score_axis_number + 1
            strip_axis = build_category_axis(["pruned"], domain=strip_domain, showgrid=False)
            layout[_get_y_axis_key(strip_axis_number)] = strip_axis
            traces.append(pruned_trace | {"yaxis": f"y{strip_axis_number}"})

    caption = f"Each trial's {metric_name}."
    if len(rungs) > 1:
        caption += (
            " Later stages measure the promising trials more carefully, so compare scores only"
            " within a stage."
        )
    caption += " Point at a mark for its trial and score."
    if any(len(history.trials_by_rung[rung]) > point_limit for rung in rungs):
        caption += DOWNSAMPLING_NOTE
    return ChartCard(
        title="Scores over time",
        views=[ChartView("", caption, _merge_legend_entries(traces), layout)],
        height_pixels=AXIS_PIXELS + plot_pixels,
        is_wide=True,
    )


@dataclass(frozen=True)
class _Panel:
    """Builds the traces of one rung."""

    history: History
    problem: Problem
    spans: TaskSpans
    rung: int
    point_limit: int

    def build_pruned_trace(self) -> PlotlyObject | None:
        """Return the pruned trials at y = 0: they ran on fewer splits, so no scale applies."""
        trials = self.history.trials_by_rung[self.rung]
        pruned_trials = [trial for trial in trials if trial.state == "pruned"]
        if not pruned_trials:
            return None
        markers = [
            Marker(self._get_end_seconds(trial), 0, format_trial_label(trial, self.problem))
            for trial in downsample_items(pruned_trials, self.point_limit)
        ]
        return build_marker_trace("pruned partway", markers, symbol="x-thin-open", color=GREY)

    def build_score_traces(self) -> list[PlotlyObject]:
        """Return the traces of the trials that completed all of the rung's splits."""
        ranking = self.history.rank_trials(self.rung)
        baseline_losses = self.history.get_baseline_losses(ranking[0].task.fidelity)
        baseline_loss = fmean(baseline_losses) if baseline_losses else None
        max_loss = _compute_axis_limit(ranking, baseline_loss)
        end_seconds = max(map(self._get_end_seconds, self.history.trials_by_rung[self.rung]))

        def build_markers(trials: list[TrialRecord]) -> list[Marker]:
            return [
                Marker(
                    self._get_end_seconds(trial),
                    self.problem.to_score(min(trial.result.loss, max_loss)),
                    format_trial_label(trial, self.problem),
                )
                for trial in trials
            ]

        sample = downsample_items(ranking, self.point_limit)
        inliers = build_markers([trial for trial in sample if trial.result.loss <= max_loss])
        outliers = build_markers([trial for trial in sample if trial.result.loss > max_loss])
        improvements = build_markers(find_pareto_front(ranking, self._get_end_seconds))
        traces = [
            build_marker_trace("trial", inliers),
            build_line_trace(
                "best so far",
                [marker.x for marker in improvements] + [end_seconds],
                [marker.y for marker in improvements] + [improvements[-1].y],
                line={"shape": "hv", "color": BLUE, "width": 1.5},
                hoverinfo="skip",
            ),
        ]
        if baseline_loss is not None:
            baseline_score = self.problem.to_score(baseline_loss)
            baseline_trace = build_line_trace(
                "default LightGBM",
                [0, end_seconds],
                [baseline_score, baseline_score],
                line=DOTTED_LINE,
                hoverinfo="y+name",
            )
            traces.append(baseline_trace)
        if outliers:
            symbol = "triangle-down" if self.problem.higher_is_better else "triangle-up"
            traces.append(
                build_marker_trace("beyond the axis", outliers, symbol=symbol, color=GREY)
            )
        if ranking[0] is self.history.best_trial:
            markers = build_markers(ranking[:1])
            traces.append(
                build_marker_trace("best trial", markers, symbol="star", size=14, color=ORANGE)
            )
        return traces

    def _get_end_seconds(self, trial: TrialRecord) -> float:
        span = self.spans.get(trial.task.index)
        return span.end_seconds if span else 0


def _compute_axis_limit(ranking: list[TrialRecord], baseline_loss: float | None) -> float:
    """Return the highest loss on a panel's axis. Higher losses are clipped to it."""
    best_loss = ranking[0].result.loss
    losses = [best_loss, ranking[int(len(ranking) * AXIS_RANGE_QUANTILE)].result.loss]
    if baseline_loss is not None:
        losses.append(baseline_loss)
    loss_range = max(losses) - min(losses)
    if loss_range == 0:
        loss_range = abs(best_loss) or 1
    return max(losses) + AXIS_MARGIN_FRACTION * loss_range


def _merge_legend_entries(traces: list[PlotlyObject]) -> list[PlotlyObject]:
    """Return `traces` with one legend entry for each name, across all panels."""
    merged_traces = []
    seen_names = set()
    for trace in traces:
        name = trace["name"]
        merged_traces.append(trace | {"legendgroup": name, "showlegend": name not in seen_names})
        seen_names.add(name)
    return merged_traces


def _get_y_axis_key(axis_number: int) -> str:
    return "yaxis" if axis_number == 1 else f"yaxis{axis_number}"


def _build_heading(text: str, bottom: float) -> PlotlyObject:
    """Return a left-aligned annotation above `bottom`, a fraction of the plot's height."""
    return {
        "text": f"<b>{text}</b>",
        "showarrow": False,
        "xref": "paper",
        "x": 0,
        "xanchor": "left",
        "yref": "paper",
        "y": bottom,
        "yanchor": "bottom",
    }
