"""Fit a model's manifest across a Dask cluster, on a table that no single process holds."""

import re
import warnings
from dataclasses import replace
from itertools import repeat
from operator import getitem
from typing import Any

import dask.array as da
import lightgbm as lgb
import numpy as np
from lightgbm.dask import DaskLGBMRanker, DaskLGBMRegressor

from distopt.data.arrays import Array, Rows
from distopt.data.imputation import clear_fill_values
from distopt.data.labelled_rows import (
    MIN_TRAINING_ROW_COUNT,
    build_labelled_read_options,
    read_labelled_table,
)
from distopt.data.location import Location, Url, parse_location
from distopt.data.partitions import (
    TablePartition,
    TableStatistics,
    concatenate_shard,
    replace_batches,
)
from distopt.data.readers import open_source
from distopt.data.schema import Schema
from distopt.data.source import ReadOptions
from distopt.errors import DistoptError, InputError
from distopt.export import retraining
from distopt.export.dask_exposure import check_exposure
from distopt.export.dask_workers import DaskWorkers, connect_to_workers
from distopt.export.manifest import convert_from_runtime, convert_to_runtime
from distopt.runtime.documents import MemberDict
from distopt.runtime.model_text import merge_models, stack_outputs
from distopt.runtime.refit import (
    add_output_constants,
    build_schedule_callback,
    expand_quantile_params,
    update_scaling,
)
from distopt.runtime.scaling import Scaling
from distopt.schemas import Params
from distopt.schemas.manifest import ModelManifest

SHARD_COPY_COUNT = 2  # lightgbm.dask copies the rows that a worker holds
SOCKET_TIMEOUT_MINUTES = 10  # LightGBM's default is 120
LABEL_PARAMS = ("objective", "num_class", "label_gain")
SCALED_ARGUMENTS = ("y", "sample_weight", "init_score")
PARAMS_SET_BY_LIGHTGBM_DASK = ("num_threads", "eval_at")
NETWORK_PARAMETER_PATTERN = re.compile(
    r"^\[(tree_learner|num_machines|machines|local_listen_port|time_out): .*\]\n", re.M
)


def retrain_on_dask(
    schema: Schema,
    manifest: ModelManifest,
    data: Any,
    options: ReadOptions,
    notes: list[str],
    cluster: Any,
    allow_open_ports: bool,
) -> retraining.RetrainedModel:
    """Fit `manifest` on `data` on the workers of `cluster`. This process reads only a sample."""
    schema = clear_fill_values(schema)
    _check_members(manifest)
    if not isinstance(data, str | Location):
        raise InputError("Dask's workers read the table themselves. Give its path or URL.")
    location = parse_location(data)
    if not isinstance(location, Url):
        location = location.absolute()
    source = open_source(location, build_labelled_read_options(options, schema))
    # Every worker must read the same version of a Delta table.
    options = replace(options, table_version=source.layout.get("version"))
    if source.sparse or schema.is_sparse:
        raise InputError("--dask cannot fit a sparse table. Retrain without --dask.")

    with connect_to_workers(cluster) as workers:
        if not allow_open_ports:
            check_exposure(workers.client)
        worker_count = len(workers.addresses)
        parts = [
            TablePartition(location, options, index, worker_count) for index in range(worker_count)
        ]
        statistics = TableStatistics()
        for part_statistics in workers.client.gather(
            workers.map(TablePartition.compute_statistics, parts, repeat(schema))
        ):
            statistics.merge(part_statistics)
        retraining.check_labels(
            source.label, statistics.labelled_row_count, statistics.extreme_labels
        )
        _check_memory(statistics, workers)
        if dropped_count := statistics.total_row_count - statistics.labelled_row_count:
            notes.append(f"Left out {dropped_count:,} rows that have no target or are not data.")

        sample = replace_batches(source, statistics.sample)
        table = read_labelled_table(sample, options, schema, [])
        rescaled = update_scaling(
            convert_to_runtime(manifest), table.rows.labels, table.rows.weights, table.rows.offsets
        )
        manifest = convert_from_runtime(rescaled)
        schema = retraining.update_schema(
            schema, table, statistics.category_counts, location, notes
        )
        arrays = _distribute_rows(workers, parts, schema, manifest)
        text = _fit_members(manifest, schema, arrays, workers)
    rows = read_labelled_table(sample, options, schema, []).rows
    return retraining.build_retrained_model(text, [], schema, manifest, rows)


def _check_members(manifest: ModelManifest) -> None:
    if any(member.derived for member in manifest.members):
        raise InputError(
            "This ensemble derives features from all the rows at once, which --dask cannot do. "
            "Retrain without --dask, or search again with --no-derive."
        )
    if any(member.params.get("linear_tree") for member in manifest.members):
        raise InputError("LightGBM fits linear trees on one machine only. Retrain without --dask.")


def _check_memory(statistics: TableStatistics, workers: DaskWorkers) -> None:
    required_bytes = SHARD_COPY_COUNT * statistics.size_bytes / len(workers.addresses)
    free_bytes = workers.measure_min_free_bytes()
    if required_bytes > free_bytes:
        raise InputError(
            f"Each Dask worker needs at least {required_bytes / 1e9:,.2f} GB for its shard of the "
            f"table, and one has {free_bytes / 1e9:,.2f} GB free. Add workers, or raise their "
            "memory limit."
        )


def _distribute_rows(
    workers: DaskWorkers, parts: list[TablePartition], schema: Schema, manifest: ModelManifest
) -> dict[str, da.Array]:
    """Return the keyword arguments of `fit`, as Dask arrays with one chunk on each worker."""
    # An all-to-all shuffle. Rebinding `pieces` frees each step's input, so that a worker never
    # holds three copies of its rows.
    pieces = workers.map(TablePartition.split_into_shards, parts, repeat(schema))
    pieces = [workers.map(getitem, pieces, repeat(part.index)) for part in parts]
    pieces = [workers.map(list, source_pieces) for source_pieces in zip(*pieces, strict=True)]
    shards = workers.map(concatenate_shard, *pieces)
    del pieces
    arguments = workers.map(_build_fit_arguments, shards, repeat(manifest))

    def concatenate_chunks(name: str) -> Any:
        shape = (np.nan, len(schema.feature_names)) if name == "X" else (np.nan,)
        chunks = workers.map(getitem, arguments, repeat(name))
        return da.concatenate([da.from_delayed(chunk, shape, float) for chunk in chunks])

    names = workers.client.submit(list, arguments[0]).result()
    return {name: concatenate_chunks(name) for name in names}


def _build_fit_arguments(rows: Rows, manifest: ModelManifest) -> dict[str, Array]:
    """Validate one worker's `rows`, and return them as keyword arguments of `fit`."""
    if len(rows) < MIN_TRAINING_ROW_COUNT:
        raise InputError("The table is too small for so many workers. Retrain without --dask.")
    # If LightGBM rejected one worker's labels in the fit itself, the others would wait for it.
    no_features = np.zeros((len(rows), 1))
    quiet = {"verbosity": -1}
    for member in manifest.members:
        params = {name: value for name, value in member.params.items() if name in LABEL_PARAMS}
        dataset = lgb.Dataset(no_features, rows.labels, group=rows.query_sizes, params=quiet)
        with retraining.translate_lightgbm_errors():
            lgb.Booster(params | quiet, dataset)
    arguments = {
        "X": rows.features,
        "y": rows.labels,
        "sample_weight": rows.weights,
        "init_score": None if rows.offsets is None else rows.offsets + manifest.intercept,
        "group": rows.query_sizes,
    }
    return {name: values for name, values in arguments.items() if values is not None}


def _fit_members(
    manifest: ModelManifest, schema: Schema, arrays: dict[str, Any], workers: DaskWorkers
) -> str:
    """Fit every member and quantile, and return them merged into one booster's text."""
    # The regressor takes any objective. The classifier would number each worker's classes anew.
    estimator_class = DaskLGBMRanker if schema.task == "ranking" else DaskLGBMRegressor

    def fit_booster(member: MemberDict, params: Params) -> str:
        params = {
            name: value for name, value in params.items() if name not in PARAMS_SET_BY_LIGHTGBM_DASK
        }
        params |= {"n_estimators": member["num_boost_round"], "time_out": SOCKET_TIMEOUT_MINUTES}
        scaling = Scaling.from_member(member)
        scaled_arrays = scaling.transform(*map(arrays.get, SCALED_ARGUMENTS))
        arguments = arrays | dict(zip(SCALED_ARGUMENTS, scaled_arrays, strict=True))
        estimator = estimator_class(client=workers.client, **params)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Parameter n_jobs")  # the estimator's own default
            estimator.fit(
                **arguments,
                feature_name=manifest.feature_names,
                categorical_feature=manifest.categorical_indices,
                callbacks=[build_schedule_callback(member)],
            )
        text = NETWORK_PARAMETER_PATTERN.sub("", estimator.booster_.model_to_string())
        return scaling.restore_model(text, has_offsets="init_score" in arrays)

    runtime_manifest = convert_to_runtime(manifest)
    texts = []
    try:
        for member in runtime_manifest["members"]:
            params_by_output = expand_quantile_params(member["params"], manifest.quantiles)
            texts.append(
                stack_outputs([fit_booster(member, params) for params in params_by_output])
            )
    except lgb.basic.LightGBMError as error:
        raise DistoptError(
            f"LightGBM failed on a Dask worker: {retraining.format_lightgbm_error(error)}. See the "
            "workers' logs, in case one ran out of memory. Restart the workers before you try "
            "again."
        ) from None
    merged_text = merge_models(texts, [member.weight for member in manifest.members])
    return add_output_constants(merged_text, runtime_manifest)
