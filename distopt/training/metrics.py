"""Score predictions: by LightGBM where its metric is exact, and in numpy elsewhere."""

import math
from contextlib import suppress
from dataclasses import replace

import lightgbm as lgb
import numpy as np

from distopt.data.arrays import JACKKNIFE_BLOCK_COUNT, Array, Rows
from distopt.runtime.predictor import predict_class_indices
from distopt.schemas import Params, Problem, Score
from distopt.training.booster_scores import get_booster_scores
from distopt.training.class_metrics import (
    compute_auc_mu,
    compute_class_metric,
    find_present_classes,
)
from distopt.training.diagnostics import compute_diagnostics
from distopt.training.parameters import SCORING_PARAMS
from distopt.training.quantiles import compute_pinball_loss, compute_quantile_shifts
from distopt.training.ranking_metrics import compute_ranking_metric
from distopt.training.regression_metrics import apply_regression_link, compute_regression_metric
from distopt.training.temperature_scaling import fit_temperature
from distopt.training.thresholds import find_best_threshold, search_threshold
from distopt.training.user_code import Functions

RANK_BASED_METRICS = ("auc", "average_precision")
EXACT_ON_FLOAT32_LABELS = ("rmse", "l2", "l1", "quantile", "huber", "fair")


class Scorer:
    """Compute the job's loss, for which lower is better, from a booster or from raw scores."""

    def __init__(self, problem: Problem, params: Params, functions: Functions) -> None:
        self._problem = problem
        self._functions = functions
        self._params = {name: params[name] for name in SCORING_PARAMS if name in params}
        # LightGBM would score these probabilities as they are, though they do not add up to 1.
        self._is_one_vs_all = params["objective"] == "multiclassova"
        if self._is_one_vs_all:
            self._params["objective"] = "multiclass"
        self._sigmoid = float(params.get("sigmoid", 1))
        are_logits = self._sigmoid == 1 and not (self._is_one_vs_all or functions.objective)
        may_scale = problem.ensemble and problem.intercept is None and functions.metric is None
        self.uses_temperature = may_scale and problem.is_log_loss and are_logits
        self._validation_rows: Rows | None = None
        self._is_native_on_validation_rows = False

    def compute_booster_loss(self, booster: lgb.Booster, rows: Rows) -> float:
        """Return the loss of `booster` on its validation Dataset, whose rows are `rows`."""
        if self._functions.objective:  # LightGBM then returns raw scores that include the offsets
            return self.compute_loss(
                get_booster_scores(booster.eval_valid), replace(rows, offsets=None)
            )
        if self._is_one_vs_all:
            return self._compute_loss_on_scoring_scale(
                np.log(get_booster_scores(booster.eval_valid) + 1e-300), rows
            )
        if rows is not self._validation_rows:
            self._validation_rows = rows
            self._is_native_on_validation_rows = self._uses_native_metric(rows)
        if self._is_native_on_validation_rows:
            return self._convert_to_loss(booster.eval_valid()[0][2])
        return self._score_predictions(get_booster_scores(booster.eval_valid), rows)

    def compute_loss(self, raw_scores: Array, rows: Rows, threshold: float | None = None) -> float:
        """Return the loss of `raw_scores`, which exclude the offsets of `rows`."""
        if quantiles := self._problem.quantiles:
            return compute_pinball_loss(self.compute_predictions(raw_scores, rows), rows, quantiles)
        raw_scores = _add_offsets(raw_scores, rows)
        if self._functions.metric is None and self._problem.metric in RANK_BASED_METRICS:
            from scipy.special import expit

            # Raw scores that differ in their last digit may tie as the probabilities users get.
            return self._compute_loss_on_scoring_scale(expit(self._sigmoid * raw_scores), rows)
        return self._compute_loss_on_scoring_scale(
            self._to_scoring_scale(raw_scores), rows, threshold
        )

    def get_validation_logits(self, booster: lgb.Booster) -> Array:
        """Return the validation rows' logits, from the probabilities that `booster` exposes."""
        probabilities = get_booster_scores(booster.eval_valid)
        if probabilities.ndim == 1:
            probabilities = np.stack([1 - probabilities, probabilities]).T
        return np.asarray(np.log(probabilities + 1e-300))

    def fit_scale(self, raw_scores: Array, rows: Rows) -> float:
        """Return the temperature scaling factor for `raw_scores`, or 1 if the job uses none."""
        return fit_temperature(raw_scores, rows)[0] if self.uses_temperature else 1.0

    def score_with_jackknife(self, raw_scores: Array, rows: Rows, threshold: float | None) -> Score:
        """Return the loss, the loss with each jackknife block left out, and the diagnostics."""
        blocks = (
            np.arange(len(rows)) % JACKKNIFE_BLOCK_COUNT if rows.blocks is None else rows.blocks
        )
        loss = self.compute_loss(raw_scores, rows, threshold)

        def compute_loss_without(block_index: int) -> float | None:
            indices = np.flatnonzero(blocks != block_index)
            if len(indices) == len(rows):
                return loss
            if not len(indices):
                return None
            with suppress(ValueError, ArithmeticError):  # a custom metric may need every class
                remaining_rows = rows.take(indices, with_features=False)
                remaining_loss = self.compute_loss(raw_scores[indices], remaining_rows, threshold)
                return remaining_loss if math.isfinite(remaining_loss) else None
            return None

        return Score(
            loss=self.check_finite_loss(loss),
            jackknife=list(map(compute_loss_without, range(JACKKNIFE_BLOCK_COUNT))),
            diagnostics=compute_diagnostics(
                self._problem,
                self.compute_predictions(raw_scores, rows),
                rows,
                threshold or self._problem.threshold,
            ),
        )

    def check_finite_loss(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise ArithmeticError(
                f"{self._problem.metric} came out as {self._problem.to_score(loss)}"
            )
        return loss

    def compute_predictions(self, raw_scores: Array, rows: Rows) -> Array:
        raw_scores = _add_offsets(raw_scores, rows)
        if self._problem.quantiles:
            return np.sort(raw_scores.reshape(len(raw_scores), -1))
        return self._apply_link(self._to_scoring_scale(raw_scores), rows)

    def tune_threshold(self, raw_scores: Array, rows: Rows) -> float | None:
        """Return the best decision threshold on `rows`, or None if the job does not tune one."""
        if not self._problem.tunes_threshold:
            return None
        return self._choose_threshold(self.compute_predictions(raw_scores, rows), rows)

    def fit_quantile_shifts(self, raw_scores: Array, rows: Rows) -> list[float]:
        quantiles = self._problem.quantiles
        if not quantiles:
            return []
        return compute_quantile_shifts(self.compute_predictions(raw_scores, rows), rows, quantiles)

    def _choose_threshold(self, predictions: Array, rows: Rows) -> float | None:
        """Return the user's threshold or, if the job tunes it, the best one for `rows`."""
        problem, custom_metric = self._problem, self._functions.metric
        if not problem.tunes_threshold:
            return problem.threshold
        if problem.error_costs:
            return find_best_threshold(problem.error_costs, predictions, rows)
        if custom_metric is None:
            return find_best_threshold(problem.metric, predictions, rows)
        if custom_metric.requires_probabilities:
            return find_best_threshold("balanced_accuracy", predictions, rows)
        return search_threshold(
            lambda threshold: self._score_predictions(predictions, rows, threshold), predictions
        )

    def _uses_native_metric(self, rows: Rows) -> bool:
        """Return whether LightGBM's value of the metric on `rows` is the job's score."""
        problem = self._problem
        if self._params["metric"] == "None":
            return False
        match problem.metric:
            case "binary_error":  # LightGBM's threshold is 0.5
                return not (problem.threshold or problem.tunes_threshold)
            case "multi_error":  # LightGBM counts a tie for the top class as an error
                return int(self._params.get("multi_error_top_k", 1)) > 1
            case "auc_mu":  # LightGBM returns NaN if a class is absent
                return len(find_present_classes(rows)) == problem.trees_per_round
            case "mape":  # only jobs of formats 1 and 2 name LightGBM's MAPE in their params
                return True
            case metric if metric in EXACT_ON_FLOAT32_LABELS:
                return bool((rows.labels == rows.labels.astype(np.float32)).all())
        return problem.problem_type != "regression"

    def _to_scoring_scale(self, raw_scores: Array) -> Array:
        """Convert one-vs-all scores to softmax logits. Return other raw scores unchanged."""
        return -np.logaddexp(0, -self._sigmoid * raw_scores) if self._is_one_vs_all else raw_scores

    def _apply_link(self, raw_scores: Array, rows: Rows) -> Array:
        if self._problem.problem_type == "regression":
            return apply_regression_link(raw_scores, self._params)
        if self._problem.problem_type == "ranking":
            return raw_scores
        return get_booster_scores(self._create_booster(raw_scores, rows).eval_train)

    def _compute_loss_on_scoring_scale(
        self, raw_scores: Array, rows: Rows, threshold: float | None = None
    ) -> float:
        # For these metrics numpy gives the same value, and needs no Dataset.
        if self._problem.metric not in EXACT_ON_FLOAT32_LABELS and self._uses_native_metric(rows):
            return self._convert_to_loss(self._create_booster(raw_scores, rows).eval_train()[0][2])
        return self._score_predictions(self._apply_link(raw_scores, rows), rows, threshold)

    def _convert_to_loss(self, score: float) -> float:
        # Round, because the last digits depend on the order in which threads sum the metric.
        return self._problem.to_score(float(f"{score:.11g}"))

    def _create_booster(self, raw_scores: Array, rows: Rows) -> lgb.Booster:
        """Return a booster without trees whose training scores are `raw_scores`."""
        params = {**self._params, "verbosity": -1, "num_threads": 1, "force_col_wise": True}
        dataset = lgb.Dataset(
            np.zeros((len(rows), 1), np.float32),
            rows.labels,
            # LightGBM stores weights as float32, which their own scale may overflow.
            weight=None if rows.weights is None else rows.weights / (rows.weights.mean() or 1),
            group=rows.query_sizes,
            init_score=np.asarray(raw_scores, np.float64),
            params={**params, "bin_construct_sample_cnt": 10},
        )
        return lgb.Booster(params, dataset)

    def _score_predictions(
        self, predictions: Array, rows: Rows, threshold: float | None = None
    ) -> float:
        problem, metric = self._problem, self._problem.metric
        if custom_metric := self._functions.metric:
            is_thresholded = problem.has_class_metric and not custom_metric.requires_probabilities
            if is_thresholded or custom_metric.takes_classes:
                predictions = self._predict_classes(predictions, rows, threshold).astype(float)
            return problem.to_score(custom_metric(predictions, rows)[0])
        if problem.problem_type == "regression":
            score = compute_regression_metric(metric, predictions, rows, self._params)
        elif problem.problem_type == "ranking":
            score = compute_ranking_metric(metric, predictions, rows, self._params)
        elif metric == "auc_mu":
            score = compute_auc_mu(predictions, rows, self._params)
        else:
            predicted = self._predict_classes(predictions, rows, threshold)
            score = compute_class_metric(metric, predicted, rows, problem.problem_type == "binary")
        return self._convert_to_loss(score)

    def _predict_classes(self, predictions: Array, rows: Rows, threshold: float | None) -> Array:
        threshold = threshold or self._choose_threshold(predictions, rows)
        return np.asarray(predict_class_indices(predictions, threshold))


def _add_offsets(raw_scores: Array, rows: Rows) -> Array:
    return raw_scores if rows.offsets is None else (raw_scores.T + rows.offsets).T
