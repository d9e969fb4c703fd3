"""Build the script of `distopt report --code`, which trains a job's model without distopt.

It is plain pandas and LightGBM for one booster on a table that `script_checks` has accepted.
Otherwise it embeds the modules of `distopt.runtime` that it needs, and runs what train.py runs.
"""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from distopt.data.schema import Schema
from distopt.export.literals import format_arguments, format_literal
from distopt.export.manifest import convert_to_runtime
from distopt.export.plain_script import PandasReader, PlainFit, PlainTable, is_plain_booster
from distopt.export.sources import read_required_sources
from distopt.runtime.encoders.base import ColumnEncoder
from distopt.runtime.generators.base import FeatureGenerator
from distopt.schemas import BASELINE_TRIAL_NUMBER, JobSpec, Member, Params
from distopt.schemas.manifest import ModelManifest

REPORT_ONLY_KEYS = ("feature_importance", "trees", "shortened", "ensemble", "single", "float32")


def build_training_script(
    schema: Schema,
    spec: JobSpec,
    params: Params,
    manifest: ModelManifest | None,
    objective_source: str | None,
    train_row_count: int | None,
) -> str:
    """Return a script that defines `params`, `features` and `model`.

    `model` is the one that `manifest` describes or, while the job has none, the one of `params`.
    `train_row_count` is set if the job had time to train on only that many rows.
    """
    manifest = manifest or _build_manifest_from_params(params, spec)
    context: dict[str, Any] = {
        "params": params,
        "is_trained_on_subset": bool(spec.dataset.source_row_count or train_row_count),
        "fit": None,
    }
    if schema.source.get("is_plain") and not objective_source and is_plain_booster(manifest):
        context["fit"] = PlainFit.from_manifest(manifest, params)
        context["table"] = PlainTable.from_schema(schema)
        context["reader"] = PandasReader.from_schema(schema)
    else:
        context["sources"] = read_required_sources(_list_runtime_modules(schema, manifest))
        context["schema"] = _serialize_schema(schema)
        context["manifest"] = {
            key: value
            for key, value in convert_to_runtime(manifest).items()
            if key not in REPORT_ONLY_KEYS
        }
        context["objective_source"] = objective_source
    return _load_template().render(context).strip()


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), trim_blocks=True, undefined=StrictUndefined
    )
    environment.filters |= {"literal": format_literal, "call": format_arguments}
    return environment.get_template("training_script.py.jinja")


def _build_manifest_from_params(params: Params, spec: JobSpec) -> ModelManifest:
    """Describe one booster that is trained with `params` at a constant learning rate."""
    params = dict(params)
    round_count = params.pop("num_iterations")
    member = Member(
        trial=BASELINE_TRIAL_NUMBER,
        params=params,
        schedule={"kind": "constant"},
        learning_rates=[params["learning_rate"]] * round_count,
        extra_seeds=None,
        scaling=spec.problem.get_scaling(params),
    )
    return ModelManifest(
        members=[member],
        feature_names=spec.dataset.lightgbm_feature_names,
        categorical_indices=spec.dataset.categorical_indices,
        threshold=spec.problem.threshold,
        quantiles=spec.problem.quantiles,
        intercept=spec.problem.intercept,
    )


def _list_runtime_modules(schema: Schema, manifest: ModelManifest) -> list[str]:
    """Return the modules that the script imports, and the plug-ins that they look up by kind."""
    names = ["runtime.loader", "runtime.frames", "runtime.rebuild"]
    if "path" in schema.source:
        names.append("runtime.tables")
    for column in [schema.target, *schema.columns, *schema.offsets]:
        names.append(ColumnEncoder.by_kind[column.kind].__module__.removeprefix("distopt."))
    for member in manifest.members:
        for kind in member.derived:
            names.append(FeatureGenerator.by_kind[kind].__module__.removeprefix("distopt."))
    return names


def _serialize_schema(schema: Schema) -> dict[str, Any]:
    """Return schema.json without its cell values, since a report must not show the table's rows.

    The script learns the features' categories from the table again.
    """
    document: dict[str, Any] = msgspec.to_builtins(schema)
    for key in ("profiles", "options", "derived", "format"):
        del document[key]
    for column in document["columns"]:
        column.pop("categories", None)
    left_out = [[row_index, None] for row_index, _ in schema.source.get("left_out", [])]
    return document | {"source": schema.source | {"left_out": left_out}}
