"""The values that the template prints in the plain pandas and LightGBM form of the script."""

from dataclasses import dataclass
from typing import Any, Self

from distopt import schedules
from distopt.data.schema import Column, Schema
from distopt.export.script_checks import MISSING_MARKERS
from distopt.schemas import Params, is_ensemble
from distopt.schemas.manifest import ModelManifest

METRIC_PARAMS = ("metric", "eval_at")
PANDAS_DEFAULTS = {"sep": ",", "encoding": "utf-8", "decimal": "."}


@dataclass(frozen=True)
class PandasReader:
    """The call `pd.<function>(path, **options)`. `script_checks` predicts what it returns."""

    function: str
    path: str
    options: dict[str, Any]

    @classmethod
    def from_schema(cls, schema: Schema) -> Self | None:
        """Return None for a table in memory."""
        source = schema.source
        if "path" not in source:
            return None
        file_format = source["format"]
        if file_format in ("parquet", "feather"):
            return cls(f"read_{file_format}", source["path"], {})
        if file_format == "jsonl":
            no_conversion = {"dtype": False, "precise_float": True}
            return cls("read_json", source["path"], {"lines": True, **no_conversion})
        options: dict[str, Any] = {}
        if source["skip"] != 1 or file_format == "excel":  # its header cells need not be text
            options |= {"skiprows": source["skip"], "header": None, "names": source["names"]}
        for name, default in PANDAS_DEFAULTS.items():
            if (value := source.get(name)) not in (None, default):
                options[name] = value
        options |= {"na_values": MISSING_MARKERS + schema.na, "keep_default_na": False}
        if file_format == "excel":
            options |= {"sheet_name": source["sheet"], "engine": "calamine"}
        else:
            options |= {"skipinitialspace": True, "low_memory": False}
        return cls(f"read_{file_format}", source["path"], options)


@dataclass(frozen=True)
class PlainTable:
    """The roles of a table's columns."""

    columns: list[str]
    categorical: list[str]
    fill_values: dict[str, Any]
    has_invalid_names: bool
    """True if LightGBM rejects some of the names in `columns`."""
    target: str
    classes: list[Any]
    weight: str | None
    query: str | None
    query_shuffle_seed: int | None

    @classmethod
    def from_schema(cls, schema: Schema) -> Self:
        names_in_lightgbm = [name.replace(" ", "_") for name in schema.feature_names]
        return cls(
            columns=[column.name for column in schema.columns],
            categorical=[column.name for column in schema.columns if column.kind == "category"],
            fill_values={
                column.name: _get_fill_value(column)
                for column in schema.columns
                if column.fill_values
            },
            has_invalid_names=schema.lightgbm_feature_names != names_in_lightgbm,
            target=schema.target.name,
            classes=schema.target.categories,
            weight=schema.source["weight"],
            query=schema.source["query"],
            query_shuffle_seed=schema.source.get("query_shuffle_seed"),
        )


@dataclass(frozen=True)
class PlainFit:
    """The arguments of one `lgb.train` call."""

    all_params: Params
    added_params: Params
    """What `all_params` adds to the job's `params`; empty unless those are a subset of it."""
    schedule: dict[str, list[Any]]
    """The parameters that change, with their value in each round."""
    weight_divisor: float | None
    total_gain: float
    """The sum of the job's model's split gains, by which the script recognizes that model."""

    @classmethod
    def from_manifest(cls, manifest: ModelManifest, job_params: Params) -> Self:
        (member,) = manifest.members
        rates = member.learning_rates
        params = {name: value for name, value in member.params.items() if name not in METRIC_PARAMS}
        params |= {"num_iterations": len(rates), "learning_rate": rates[0]}
        if schedules.is_goss(params):  # the rows that GOSS samples depend on the thread count
            params["num_threads"] = 1
        schedule: dict[str, list[Any]] = {}
        if len(set(rates)) > 1 or member.extra_seeds:
            schedule["learning_rate"] = rates
        if member.extra_seeds:
            schedule["extra_seed"] = member.extra_seeds
        added_params = {name: value for name, value in params.items() if name not in job_params}
        return cls(
            all_params=params,
            added_params=added_params if job_params | added_params == params else {},
            schedule=schedule,
            weight_divisor=(member.scaling or {}).get("weight_divisor"),
            total_gain=float(f"{sum(manifest.feature_importance.values()):.8g}"),
        )


def is_plain_booster(manifest: ModelManifest) -> bool:
    """Return True if one `lgb.train` call gives a booster whose `predict` needs no correction."""
    if is_ensemble([member.weight for member in manifest.members]) or manifest.quantiles:
        return False
    (member,) = manifest.members
    is_unscaled = (member.scaling or {}).keys() <= {"weight_divisor"}
    return is_unscaled and not member.derived and member.params["objective"] != "multiclassova"


def _get_fill_value(column: Column) -> Any:
    (value,) = column.fill_values
    return column.categories[int(value)] if column.kind == "category" else value
