"""The entry points: `tune`, `submit`, `job` and `compare`."""

import time
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from distopt.api.column_values import COLUMN_ROLES, attach_column_values, is_array_like
from distopt.api.engine_job import start_engine_job
from distopt.api.inherited_options import inherit_options, select_portable_options
from distopt.api.launch import start_local_job, submit_job
from distopt.api.option_merging import merge_options
from distopt.config.builder import build_job_options, drop_null_options
from distopt.config.job_file import JOB_FILE_SUFFIXES, read_job_file
from distopt.config.options import JobOptions
from distopt.errors import InputError
from distopt.server.connection import Connection

if TYPE_CHECKING:
    from distopt.api.handle import JobHandle
    from distopt.api.result import Result
    from distopt.schemas.report import JobComparisonRow


def tune(
    data: Any,
    target: Any = None,
    *,
    mongo: str | None = None,
    cluster: Any = None,
    workers: int | None = None,
    quiet: bool = False,
    **options: Any,
) -> Result:
    """Search for the best LightGBM model of `target`, and return it.

    `data` is a table, the path of one, or the path of a job file. `target` is a column's name or
    the labels themselves. `options` are the keys of a job file. Trials run on `workers` processes
    of this machine, by default one for each CPU; given `mongo`, on that cluster's workers alone
    unless `workers` is also given. Given `cluster`, a Dask client or a Spark session, they run
    there as `workers` tasks, by default one for each of its cores. An interrupt returns the best
    model so far.
    """
    started_at = time.monotonic()
    job_options = resolve_job_options(data, target, options)
    if workers is not None and not (isinstance(workers, Integral) and workers >= 0):
        raise InputError(f"workers is {workers!r}. Give a number of processes, or leave it out.")
    if cluster is not None:
        with start_engine_job(job_options, cluster, mongo, workers, quiet) as handle:
            return _wait_for_result(handle)
    with Connection(mongo) as connection:
        if workers == 0 or (mongo and workers is None):
            return _wait_for_result(submit_job(job_options, connection, quiet))
        with start_local_job(
            job_options,
            connection,
            workers,
            quiet=quiet,
            started_at=started_at,
            is_shared=bool(mongo),
        ) as handle:
            return _wait_for_result(handle)


def submit(
    data: Any, target: Any = None, *, mongo: str | None = None, quiet: bool = False, **options: Any
) -> JobHandle:
    """Store a job for workers to take, and return at once. The arguments are those of `tune`."""
    job_options = resolve_job_options(data, target, options)
    connection = Connection(mongo)
    try:
        return submit_job(job_options, connection, quiet)
    except BaseException:
        connection.close()
        raise


def job(name: str | None = None, *, mongo: str | None = None, quiet: bool = False) -> JobHandle:
    """Return a handle on the job `name`, or on the latest job if `name` is None."""
    connection = Connection(mongo)
    try:
        connection.start_server_if_installed()
        from distopt.api.handle import JobHandle

        return JobHandle(connection, connection.database.jobs.find_by_name(name), quiet)
    except BaseException:
        connection.close()
        raise


def compare(*names: str, mongo: str | None = None) -> list[dict[str, Any]]:
    """Return a row for each of the jobs `names`.

    A row's `against_first` is its comparison with the first job, or the reason that there is none.
    """
    return [msgspec.to_builtins(row) for row in read_job_comparison(names, mongo)]


def read_job_comparison(names: tuple[str, ...], mongo: str | None) -> list[JobComparisonRow]:
    if len(names) < 2:
        raise InputError("Name two jobs or more to compare. distopt jobs lists them.")
    with Connection(mongo) as connection:
        connection.start_server_if_installed()
        from distopt.reporting.job_comparison import compare_jobs
        from distopt.storage.view import JobView

        database = connection.database
        views = [JobView(database, database.jobs.find_by_name(name)).refresh() for name in names]
        return compare_jobs(views)


def resolve_job_options(data: Any, target: Any, overrides: dict[str, Any]) -> JobOptions:
    """Merge and validate the options of a job. `data` is a table or the path of a job file.

    `target` and `overrides` take precedence over the job file, and the job file over the options
    inherited from a `start_from` model.
    """
    merged = drop_null_options({"target": target, **overrides})
    if isinstance(data, str | Path) and Path(data).suffix.lower() in JOB_FILE_SUFFIXES:
        merged = merge_options(drop_null_options(read_job_file(Path(data))), merged)
    else:
        merged["data"] = data
    merged, inheritance = inherit_options(merged)
    options = build_job_options(attach_column_values(merged))
    explicit_options = {
        key: getattr(options, key)
        for key, value in merged.items()
        if value is not None and not (key in COLUMN_ROLES and is_array_like(value))
    }
    if options.validation.splitter is not None:
        del explicit_options["validation"]
    return replace(
        options, as_given=select_portable_options(explicit_options), inheritance=inheritance
    )


def _wait_for_result(handle: JobHandle) -> Result:
    """Wait for the job. On an interrupt, cancel it and return its incumbent, if it has one."""
    try:
        return handle.wait(trust_code=True)
    except KeyboardInterrupt:
        handle.cancel()
        if handle.build_report().final_model is None:
            raise
        return handle.result(trust_code=True)
