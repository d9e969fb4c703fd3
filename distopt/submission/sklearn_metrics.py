"""Adapt scikit-learn's metric functions and scorers to a job's task and class labels."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distopt.errors import InputError, format_names
from distopt.runtime.encoders.category import Label
from distopt.schemas import ProblemType
from distopt.training.metric_adapters import ClassificationMetric, QueryMetric, Response
from distopt.training.user_code import Metric, get_function_name

RESPONSES: dict[str, Response] = {
    # By a scorer's response_method:
    "predict": "classes",
    "predict_proba": "probabilities",
    "decision_function": "log_odds",
    # By the name of a metric function's second parameter:
    **dict.fromkeys(("y_pred", "y2", "labels_pred"), "classes"),
    **dict.fromkeys(("y_score", "y_proba"), "probabilities"),
    "pred_decision": "log_odds",
}
QUERY_METRICS = ("ndcg_score", "dcg_score", "label_ranking_average_precision_score")


@dataclass(frozen=True)
class MetricSpec:
    """A metric function, and what a scorer or a `functools.partial` around it specifies."""

    function: Callable[..., Any]
    keywords: dict[str, Any]
    response: Response | None = None
    higher_is_better: bool | None = None
    """None unless the metric is a scorer."""

    @classmethod
    def from_callable(cls, metric: Any) -> MetricSpec:
        if hasattr(metric, "_score_func"):  # a scorer has no public accessors
            inner = cls.from_callable(metric._score_func)
            methods = metric._response_method
            # Of several response methods, prefer predict_proba.
            methods = [methods] if isinstance(methods, str) else list(methods)
            method = "predict_proba" if "predict_proba" in methods else methods[0]
            keywords = inner.keywords | metric._kwargs
            return cls(inner.function, keywords, RESPONSES[method], metric._sign > 0)
        if isinstance(metric, partial) and not metric.args:
            return cls(metric.func, metric.keywords)
        return cls(metric, {})

    @property
    def name(self) -> str:
        return get_function_name(self.function)

    @property
    def is_sklearn_function(self) -> bool:
        return self._module.startswith("sklearn.metrics.")

    @property
    def is_scorer(self) -> bool:
        return self.higher_is_better is not None

    @property
    def _module(self) -> str:
        return str(getattr(self.function, "__module__", ""))

    def bind_keywords(self, **overrides: Any) -> Callable[..., Any]:
        keywords = self.keywords | overrides
        return partial(self.function, **keywords) if keywords else self.function

    def get_response(self) -> Response | None:
        """Return what a classification metric takes as `y_pred`, or None if that is unknown."""
        if self.response or not self.is_sklearn_function or self._module.endswith("_regression"):
            return self.response
        parameters = list(inspect.signature(self.function).parameters)
        return RESPONSES.get(parameters[1]) if len(parameters) > 1 else None


def adapt_sklearn_metric(
    metric_spec: MetricSpec,
    problem_type: ProblemType,
    classes: list[Label],
    is_positive_explicit: bool,
    notes: list[str],
) -> Metric | None:
    """Return the metric as scikit-learn would call it, or None if it is not from scikit-learn."""
    is_query_metric = metric_spec.is_sklearn_function and metric_spec.name in QUERY_METRICS
    if problem_type == "ranking" and is_query_metric:
        return QueryMetric(metric_spec.bind_keywords(), False)
    if problem_type not in ("binary", "multiclass"):
        return Metric(metric_spec.bind_keywords(), False) if metric_spec.is_scorer else None
    if (response := metric_spec.get_response()) is None:
        return None

    parameters = inspect.signature(metric_spec.function).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    arguments = defaults | metric_spec.keywords
    overrides: dict[str, Any] = {}
    class_labels = np.array(classes)
    positive_index = int(class_labels.argmax())  # scikit-learn's choice without pos_label
    if problem_type == "multiclass" and metric_spec.is_sklearn_function:
        if arguments.get("average") == "binary":
            overrides["average"] = "macro"
        if arguments.get("multi_class") == "raise":
            overrides["multi_class"] = "ovr"
    elif problem_type == "binary" and "pos_label" in arguments:
        ignores_positive = response == "classes" and arguments.get("average", "binary") != "binary"
        if not ignores_positive:
            positive_index = _find_positive_index(
                metric_spec, arguments["pos_label"], classes, is_positive_explicit
            )
            overrides["pos_label"] = classes[positive_index]
            if positive_index == 0:
                notes.append(
                    f"{metric_spec.name} has pos_label={classes[0]!r}, but the model's positive "
                    f"class is {classes[1]!r}. To use one class for both, name it with --positive."
                )
    return ClassificationMetric(
        metric_spec.bind_keywords(**overrides),
        False,
        response=response,
        class_labels=class_labels,
        positive_index=positive_index,
        passes_labels=metric_spec.is_sklearn_function and arguments.get("labels", ()) is None,
    )


def _find_positive_index(
    metric_spec: MetricSpec, pos_label: Any, classes: list[Label], is_positive_explicit: bool
) -> int:
    """Prefer an explicit pos_label, then --positive, then the function's default pos_label."""
    indices = [index for index, label in enumerate(classes) if pos_label in (label, str(label))]
    if metric_spec.keywords.get("pos_label") is None:
        return indices[0] if indices and not is_positive_explicit else 1
    if not indices:
        raise InputError(
            f"The metric {metric_spec.name} has pos_label={pos_label!r}, but the target's "
            f"classes are {format_names(classes)}. Set pos_label to one of them."
        )
    return indices[0]
