"""The types of schema.json and params.json, as `json.loads` returns them."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

Label = str | bool | int | float
LightGBMParams = dict[str, Any]


class ScalingFields(TypedDict, total=False):
    """Keyword arguments of `scaling.Scaling`."""

    weight_divisor: float
    target_offset: float
    target_divisor: float
    initial_scores: list[float]
    loss_divisor: float


class ColumnSettings(TypedDict, total=False):
    """State that is specific to one encoder. A new encoder may add keys."""

    unit: str
    """The currency or unit symbol that the cells of a number column carry."""
    is_exposure: bool
    """True for an offset column whose logarithm is added to the raw score."""


class ColumnState(TypedDict, total=False):
    """What a column encoder learns in training. Fields with default values are omitted."""

    categories: list[Label]
    parts: list[str]
    """The names of the column's features, if it has several."""
    decimal: str | None
    date_order: str | None
    time_zone: str | None
    fill_values: list[float]
    """For each feature, the value that replaces NaN."""
    settings: ColumnSettings


class ColumnDict(ColumnState):
    name: NotRequired[str]
    kind: str
    """The key of the column's encoder in `ColumnEncoder.by_kind`."""


class FileLayout(TypedDict, total=False):
    """The format and dialect of a file: enough for train.py to read it again."""

    format: str
    sep: str
    encoding: str | None
    sheet: str | int
    skip: int
    """The number of lines before the first data row."""
    directory: bool
    """True for a directory of part files."""
    version: int
    """The version of a Delta table."""


class SourceDict(FileLayout, total=False):
    """The training file's layout, and the names of the columns that have a role."""

    path: str
    names: list[str]
    target: str
    weight: str | None
    query: str | None
    offset: str | None
    exposure: str | None
    decimal: str | None
    query_shuffle_seed: int | None
    left_out: list[list[Any]]
    """The pairs [row index, target cell] of non-data rows; see `matches_stored_cell`."""
    checksum: int | None
    """The `compute_rows_checksum` of the training rows."""
    is_plain: bool
    """True if a plain pandas call reads the file into the training rows."""


class GeneratorEntry(TypedDict, total=False):
    """What a feature generator learned: one entry of the schema's `derived`.

    A new generator may add keys, so never decode an entry with a library that drops unknown ones.
    """

    kind: str
    names: list[str]
    """The names of the generated features."""
    sources: list[list[list[Any]]]
    """For each generated feature, the pairs [input feature index, fraction of its importance]."""
    start: str
    """The text of a model whose raw scores boosting starts from."""
    # pairs
    pairs: list[list[Any]]
    # projections
    columns: list[int]
    ranges: list[list[float]]
    weights: list[list[float]]
    # target_means
    groupings: list[list[int]]
    width: int
    keys: list[int]
    statistics: list[list[float]]


class SchemaDict(TypedDict):
    """The keys of schema.json that the runtime reads."""

    target: ColumnDict
    columns: list[ColumnDict]
    na: list[str]
    source: SourceDict
    derived: NotRequired[list[GeneratorEntry]]
    offsets: NotRequired[list[ColumnDict]]
    is_sparse: NotRequired[bool]


class MemberDict(TypedDict):
    """The training configuration of one booster."""

    trial: int
    params: LightGBMParams
    schedule: dict[str, Any]
    """The description of the schedule that gave `learning_rates`."""
    num_boost_round: int
    learning_rates: list[float]
    extra_seeds: list[int] | None
    weight: float
    derived: NotRequired[list[str]]
    """The kinds of its feature generators."""
    scaling: NotRequired[ScalingFields]
    """Absent in formats 1 and 2."""


class ManifestDict(TypedDict):
    """The keys of params.json that the runtime reads. A single model is a list of one member."""

    members: list[MemberDict]
    feature_name: list[str]
    categorical_feature: list[int]
    threshold: float | None
    quantiles: NotRequired[list[float]]
    shifts: NotRequired[list[float]]
    """The constant that is added to each quantile's output."""
    intercept: NotRequired[float]
    """The constant that is added to the offsets."""
    target_magnitude: NotRequired[float]
    """The target's mean under a log link, and otherwise its spread."""


def parse_manifest(document: Mapping[str, Any]) -> ManifestDict:
    """Return the contents of params.json with a list of `members`, which it may already have.

    In the file, a single model has its member's keys at the top level.
    """
    if "members" in document:
        return cast(ManifestDict, document)
    member_keys = MemberDict.__annotations__
    member = {key: value for key, value in document.items() if key in member_keys}
    manifest = {key: value for key, value in document.items() if key not in member_keys}
    return cast(ManifestDict, manifest | {"members": [{"weight": 1} | member]})
