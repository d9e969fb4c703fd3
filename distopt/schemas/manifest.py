"""The description of a fitted model. `distopt.export.manifest` builds and serializes it."""

from msgspec import field

from distopt.schemas.base import Record
from distopt.schemas.task_results import Member, ModelCost


class Float32Rounding(Record, frozen=True, kw_only=True):
    """How rounding features and thresholds to float32 changes the routing of training rows."""

    row_count: int
    rounded_down: list[str]
    """Features whose thresholds are rounded down, because rounding to nearest misroutes more."""
    misrouted: dict[str, int]
    """By feature: the rows that still take another branch, counted once for each threshold."""


class ModelManifest(Record, frozen=True, kw_only=True):
    """Everything about a model except its trees and its table schema.

    The encoded field names are the keys of params.json and of the report's `final`.
    """

    job_name: str | None = field(default=None, name="job")
    job_id: str | None = None
    members: list[Member]
    """One for each booster. A model that is no ensemble has one member, of weight 1."""
    feature_names: list[str] = field(name="feature_name")
    categorical_indices: list[int] = field(name="categorical_feature")
    tree_count: int = field(default=0, name="trees")
    threshold: float | None = None
    is_shortened: bool = field(default=False, name="shortened")
    feature_importance: dict[str, float] = {}
    """Each feature's total split gain."""
    quantiles: list[float] = []
    shifts: list[float] = []
    """The calibration constant that is added to each quantile's raw score."""
    intercept: float | None = None
    """The constant that is added to the offsets, if the model has any."""
    target_magnitude: float | None = None
    """The training target's mean under a log link, else its spread. It reveals a unit change."""
    ensemble_cost: ModelCost | None = field(default=None, name="ensemble")
    single_cost: ModelCost | None = field(default=None, name="single")
    """Of the best single booster, for comparison with `ensemble_cost`."""
    float32_rounding: Float32Rounding | None = field(default=None, name="float32")
    """None if it was not measured."""
