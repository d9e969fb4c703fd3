"""A model's errors and calibration on held-out rows."""

from typing import Any

import numpy as np
from msgspec.structs import asdict

from distopt.schemas import Diagnostics, JobSpec
from distopt.schemas.candidate import Candidate
from distopt.schemas.report import (
    BinaryDiagnostics,
    CalibrationBin,
    CalibrationDiagnostics,
    ClassificationDiagnostics,
    DiagnosticsSummary,
    HeldOutRows,
    QuantileCoverage,
    QuantileDiagnostics,
    RegressionDiagnostics,
)

DEFAULT_THRESHOLD = 0.5


def get_held_out_diagnostics(
    candidate: Candidate, spec: JobSpec
) -> tuple[HeldOutRows, list[Diagnostics]]:
    """Return the diagnostics of the test rows if there are any, or else of each split."""
    if candidate.test_score and candidate.test_score.diagnostics:
        return "test", [candidate.test_score.diagnostics]
    return "validation", [
        part for index, part in candidate.diagnostics.items() if index < spec.dataset.split_count
    ]


def summarize_diagnostics(
    candidate: Candidate, spec: JobSpec, classes: list[Any]
) -> DiagnosticsSummary | None:
    problem = spec.problem
    held_out_rows, parts = get_held_out_diagnostics(candidate, spec)
    if not parts:
        return None
    row_count = sum(part.row_count for part in parts)
    total_weight = sum(part.total_weight for part in parts)
    if problem.quantiles:
        fractions = np.sum([part.quantile_coverage for part in parts], axis=0) / total_weight
        coverage = [
            QuantileCoverage(quantile=quantile, covered_fraction=fraction)
            for quantile, fraction in zip(problem.quantiles, fractions.tolist(), strict=True)
        ]
        return QuantileDiagnostics(
            held_out_rows=held_out_rows, row_count=row_count, coverage=coverage
        )

    deciles = np.sum([part.deciles for part in parts], axis=0)
    _, expected_sum, actual_sum = deciles.sum(axis=0).tolist()
    common = CalibrationDiagnostics(
        held_out_rows=held_out_rows,
        row_count=row_count,
        calibration=[
            CalibrationBin(expected=expected / weight, actual=actual / weight)
            for weight, expected, actual in deciles.tolist()
            if weight
        ],
        expected=expected_sum / total_weight,
        actual=actual_sum / total_weight,
    )
    if problem.problem_type == "regression":
        is_positive = all(decile.expected > 0 for decile in common.calibration)
        ratio = actual_sum / expected_sum if is_positive else None
        return RegressionDiagnostics(**asdict(common), actual_over_expected=ratio)

    confusion = np.sum([part.confusion for part in parts], axis=0).tolist()
    if problem.problem_type != "binary":
        return ClassificationDiagnostics(**asdict(common), classes=classes, confusion=confusion)

    (_, false_positives), (false_negatives, true_positives) = confusion
    cost_per_row = None
    if costs := problem.error_costs:
        cost_per_row = (costs[0] * false_positives + costs[1] * false_negatives) / row_count
    return BinaryDiagnostics(
        **asdict(common),
        classes=classes,
        confusion=confusion,
        positive_fraction=(false_negatives + true_positives) / row_count,
        threshold=candidate.threshold or problem.threshold or DEFAULT_THRESHOLD,
        cost_per_row=cost_per_row,
    )


def compute_residuals(parts: list[Diagnostics]) -> list[tuple[float, float, float]]:
    """Return each decile's mean prediction, and the mean and standard deviation of its errors."""
    if not all(part.squared_errors for part in parts):
        return []
    sums = np.sum([np.column_stack([part.deciles, part.squared_errors]) for part in parts], axis=0)
    sums = sums[sums[:, 0] > 0]
    expected, actual, squared_error = sums[:, 1:].T / sums[:, 0]
    mean_error = actual - expected
    deviation = np.sqrt(np.maximum(0, squared_error - mean_error**2))
    return list(zip(expected.tolist(), mean_error.tolist(), deviation.tolist(), strict=True))


def compute_threshold_curve(parts: list[Diagnostics]) -> dict[str, list[float]] | None:
    """Return precision and recall at each threshold that predicts any row as positive."""
    if not all(part.threshold_counts for part in parts):
        return None
    counts = np.array([part.threshold_counts for part in parts])
    false_positives, true_positives = counts[:, :, 1:].sum(axis=0).T
    flagged_counts = false_positives + true_positives
    positive_count = sum(sum(part.confusion[1]) for part in parts)
    curve = {
        "threshold": counts[0, :, 0],
        "precision": true_positives / np.maximum(1, flagged_counts),
        "recall": true_positives / max(1, positive_count),
        "rows flagged": flagged_counts / sum(part.row_count for part in parts),
    }
    return {name: values[flagged_counts > 0].round(5).tolist() for name, values in curve.items()}
