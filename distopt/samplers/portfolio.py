"""The initial trials of a search: complementary parameter sets, learned from many tables."""

import json
from importlib.resources import files

import numpy as np

from distopt.data.arrays import Array
from distopt.schemas import DatasetMetadata, Params, Problem
from distopt.search_space.configs import GENERATOR_LABEL_PREFIX
from distopt.search_space.distributions import SearchSpace

LEARNED_ROW_COUNT = 15_000  # the maximum row count in scripts/learn_portfolio.py
# More rows support larger trees, whose cost then depends on the rows more than on the leaves.
LEAF_COUNT_EXPONENT = 0.35  # `num_leaves` grows with this power of the row count
HIGH_CARDINALITY_THRESHOLD = 100  # categories per column; then categorical splits matter most
TRIALS_BEFORE_OBJECTIVES = 2  # one with random thresholds, and one with greedy ones


def get_portfolio_name(problem: Problem) -> str:
    return (
        "many categories" if problem.max_category_count >= HIGH_CARDINALITY_THRESHOLD else "usual"
    )


def load_portfolio_params(
    problem: Problem, metadata: DatasetMetadata, initial_row_limit: int | None
) -> list[Params]:
    """Return the parameter sets for a table, with `num_leaves` scaled to its size.

    `initial_row_limit` is the sample size of the search's first rung, if that uses a sample.
    """
    portfolios = json.loads(files(__package__).joinpath("portfolio.json").read_text())
    param_sets: list[Params] = portfolios[get_portfolio_name(problem)]
    row_count = metadata.row_count
    if metadata.is_long:  # its space has no `extra_trees`, and large trees are rarely affordable
        param_sets = [params for params in param_sets if not params["extra_trees"]]
        row_count = initial_row_limit or row_count
    factor = max(1, row_count / LEARNED_ROW_COUNT) ** LEAF_COUNT_EXPONENT
    return [params | {"num_leaves": round(params["num_leaves"] * factor)} for params in param_sets]


def build_prefix_mask(space: SearchSpace, prefix: str) -> Array:
    """Return, for each dimension of `space`, whether its label starts with `prefix`."""
    return np.array([label.startswith(prefix) for label in space.index_by_label], bool)


class Portfolio:
    """The initial trials as unit rows, in which NaN stands for the best trial's coordinate.

    After the first parameter sets, the best trial is varied: with each other objective, with each
    feature generator, and with all generators. The remaining sets use the best trial's objective,
    first without and then with its generators.
    """

    def __init__(
        self, space: SearchSpace, param_sets: list[Params], rng: np.random.Generator
    ) -> None:
        partial_rows = [space.encode_params(params, np.nan) for params in param_sets]
        rows = [np.where(np.isnan(row), rng.random(len(row)), row) for row in partial_rows]
        is_objective = build_prefix_mask(space, "objective")
        is_generator = build_prefix_mask(space, GENERATOR_LABEL_PREFIX)

        first_rows = rows[:TRIALS_BEFORE_OBJECTIVES]
        variants = [np.where(mask, 1.0, np.nan) for mask in np.diag(is_generator)[is_generator]]
        if len(variants) > 1:
            variants.append(np.where(is_generator, 1.0, np.nan))
        if is_objective.any():
            choice = space.dimensions[int(is_objective.argmax())]
            default_row, *other_rows = (
                space.encode_point({choice.label: choice.decode_coordinate(coordinate)})
                for coordinate in choice.boundary_coordinates
            )
            first_rows = [np.where(is_objective, default_row, row) for row in first_rows]
            variants = [np.where(is_objective, row, np.nan) for row in other_rows] + variants

        self._rows = [np.where(is_generator, 0, row) for row in first_rows]
        if rows:
            self._rows += variants
        for row in rows[TRIALS_BEFORE_OBJECTIVES:]:
            template = np.where(is_objective, np.nan, row)
            self._rows.append(np.where(is_generator, 0, template))
            if is_generator.any():
                self._rows.append(np.where(is_generator, np.nan, template))

    def get_unit_rows(self, best_row: Array | None) -> list[Array]:
        """Return the rows with NaN filled from `best_row` or, if it is None, the first row."""
        return [
            np.where(np.isnan(row), self._rows[0] if best_row is None else best_row, row)
            for row in self._rows
        ]
