"""The charts of the best trials' learning curves, and of score against model size."""

from collections.abc import Callable

from distopt.reporting.html.content import ChartCard, ChartView, PlotlyObject
from distopt.reporting.html.traces import (
    DOWNSAMPLING_NOTE,
    MAX_POINT_COUNT,
    ORANGE,
    PALETTE,
    Marker,
    build_axis,
    build_chart_view,
    build_line_trace,
    build_log_axis,
    build_marker_trace,
    downsample_items,
)
from distopt.reporting.html.trials import (
    find_pareto_front,
    format_stage_name,
    format_trial_label,
    get_stage_number,
)
from distopt.schemas import Problem, TaskArtifacts
from distopt.schemas.history import History
from distopt.storage.view import JobView

SKIPPED_ROUND_FRACTION = 1 / 4
"""The start of a learning curve, which is too steep to share an axis with the rest."""


def build_learning_curve_chart(
    view: JobView, history: History, rung: int, metric_name: str
) -> ChartCard:
    """Return the curves of the best trials of `rung`, one for each color in `PALETTE`."""
    task_indices = [trial.task.index for trial in history.rank_trials(rung)[: len(PALETTE)]]
    curves = [
        (f"trial {record.task.trial_number}", record.artifacts)
        for record in view.database.tasks.read_with_artifacts(view.job.id, task_indices)
        if record.artifacts and record.artifacts.round_numbers
    ]

    def compute_scores(artifacts: TaskArtifacts) -> list[float]:
        return [view.spec.problem.to_score(loss) for loss in artifacts.losses]

    def build_traces(
        get_values: Callable[[TaskArtifacts], list[float]], skipped_fraction: float = 0
    ) -> list[PlotlyObject]:
        traces = []
        for color, (name, artifacts) in zip(PALETTE, curves, strict=False):
            start = int(skipped_fraction * len(artifacts.round_numbers))
            x = artifacts.round_numbers[start:]
            y = get_values(artifacts)[start:]
            traces.append(build_line_trace(name, x, y, line={"color": color}))
        return traces

    round_axis = build_axis("boosting round")
    score_axis = build_axis("validation score")
    later_rounds_view = build_chart_view(
        f"The best trials' validation {metric_name}, past the first rounds.",
        build_traces(compute_scores, SKIPPED_ROUND_FRACTION),
        round_axis,
        score_axis,
        name="Later rounds",
    )
    all_rounds_view = build_chart_view(
        f"The best trials' validation {metric_name}.",
        build_traces(compute_scores),
        round_axis,
        score_axis,
        name="All rounds",
    )
    learning_rate_view = build_chart_view(
        "The best trials' learning rate in each round.",
        build_traces(lambda artifacts: artifacts.rates),
        round_axis,
        build_axis("learning rate", rangemode="tozero"),
        name="Learning rate",
    )
    return ChartCard(
        title="Learning curves", views=[later_rounds_view, all_rounds_view, learning_rate_view]
    )


def build_model_size_chart(
    history: History, problem: Problem, top_rung: int, metric_name: str
) -> ChartCard:
    """Return a chart with a view for each rung that has completed trials, from `top_rung` down."""
    views = [
        _build_model_size_view(history, problem, rung, metric_name)
        for rung in range(top_rung, -1, -1)
        if history.rank_trials(rung)
    ]
    return ChartCard(title="Score against model size", views=views)


def _build_model_size_view(
    history: History, problem: Problem, rung: int, metric_name: str
) -> ChartView:
    ranking = [trial for trial in history.rank_trials(rung) if trial.result.leaf_count]
    markers = [
        Marker(
            trial.result.leaf_count,
            problem.to_score(trial.result.loss),
            format_trial_label(trial, problem),
        )
        for trial in downsample_items(ranking, MAX_POINT_COUNT)
    ]
    front = find_pareto_front(ranking, lambda trial: trial.result.leaf_count)
    front_trace = build_line_trace(
        "best for its size",
        [trial.result.leaf_count for trial in front],
        [problem.to_score(trial.result.loss) for trial in front],
        line={"shape": "hv", "color": ORANGE},
        hoverinfo="skip",
    )
    caption = f"Each trial's {metric_name}. {format_stage_name(history, rung)}."
    if len(markers) < len(ranking):
        caption += DOWNSAMPLING_NOTE
    return build_chart_view(
        caption,
        [build_marker_trace("trial", markers), front_trace],
        build_log_axis("leaves in all trees, estimated", [marker.x for marker in markers]),
        build_axis("validation score"),
        name=f"Stage {get_stage_number(history, rung)}",
    )
