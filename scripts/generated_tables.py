"""Large tables of three shapes, made from a seed. Each has its target in the column `y`."""

import numpy as np
import pandas as pd


def iter_signal_terms(x, term_count, rng):
    """Yield smooth effects, interactions and thresholds of some of the columns `x`."""
    for term in range(term_count):
        a, b, c = x[rng.choice(len(x) * 3 // 5, 3, replace=False)]
        yield (np.sin(2 * a), a * b / 2, (a > 0.5) * np.abs(b), np.tanh(a + b * c))[term % 4]


def build_frame(x, **other_columns):
    return pd.DataFrame({**{f"x{i}": column for i, column in enumerate(x)}, **other_columns})


def make_regression_table(row_count, column_count):
    """Return a regression table whose noise alone gives an RMSE of 1."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((column_count, row_count), np.float32)
    y = rng.standard_normal(row_count)
    return build_frame(x, y=sum(iter_signal_terms(x, column_count // 2, rng), y))


def make_tall_table(row_count):
    """Return a click-log-like table: a rare class, skewed numbers and imbalanced categories."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((8, row_count), np.float32)
    log_odds = sum(iter_signal_terms(x, 4, rng)) - 3
    categories = {}
    for level_count in (5, 30, 200, 1000):
        codes = (level_count * rng.random(row_count) ** 3).astype(int)
        level, slope = rng.standard_normal((2, level_count)) / 2
        log_odds = log_odds + level[codes] + slope[codes] * x[level_count % 7]
        categories[f"c{level_count}"] = pd.Categorical.from_codes(
            codes, [f"v{i}" for i in range(level_count)]
        )
    return build_frame(
        np.exp(x), **categories, y=(rng.logistic(size=row_count) < log_odds).astype(int)
    )


def make_wide_table(row_count):
    """Return a table of three classes, with 300 noisy measurements of 30 latent factors."""
    rng = np.random.default_rng(2)
    factors = rng.standard_normal((30, row_count), np.float32)
    x = factors[rng.integers(30, size=300)] + rng.standard_normal((300, row_count), np.float32) / 2
    scores = [
        sum(iter_signal_terms(factors, 8, rng)) + rng.gumbel(size=row_count) for _ in range(3)
    ]
    return build_frame(x, y=np.argmax(scores, axis=0))


# By name: the problem type, the training row count, and the function that generates the table.
TABLES = {
    "generated": ("regression", 3_000_000, lambda row_count: make_regression_table(row_count, 50)),
    "tall": ("binary", 6_000_000, make_tall_table),
    "wide": ("multiclass", 300_000, make_wide_table),
}
