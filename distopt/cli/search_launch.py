"""Start or resume a search from the command line.

The imports at the top are light, so that the server starts before the slow imports begin.
"""

from pathlib import Path
from typing import Any

import click
import msgspec

from distopt.api.entry_points import resolve_job_options
from distopt.api.launch import apply_default_budget, prepare_job, start_local_job, submit_job
from distopt.cli.common import get_explicit_flags, open_job, print_json, print_message
from distopt.cli.job_flags import parse_job_flags
from distopt.config.builder import build_job_options
from distopt.config.options import JobOptions
from distopt.server.connection import Connection
from distopt.system.imports import import_lightgbm_minimal


def build_options_from_flags(table: str, flags: dict[str, Any]) -> JobOptions:
    return resolve_job_options(table, None, parse_job_flags(flags))


def build_demo_options(duration: str) -> JobOptions:
    from sklearn.datasets import load_breast_cancer

    dataset = load_breast_cancer(as_frame=True)
    frame = dataset.data.assign(diagnosis=dataset.target_names[dataset.target])
    return build_job_options({"data": frame, "target": "diagnosis", "time": duration})


def print_dry_run(
    options: JobOptions,
    *,
    is_local: bool,
    output_directory: Path | None,
    as_json: bool,
    mongo: str | None,
) -> None:
    """Run the checks of a search and print how its table was read, without storing a job."""
    import_lightgbm_minimal(with_pyarrow=True)
    _check_output_directory(output_directory)
    with Connection(mongo) as connection:
        prepared = prepare_job(apply_default_budget(options, is_local), connection, quiet=True)
    if unused_flags := get_explicit_flags("output_directory", "worker_count", "detach"):
        print_message(f"--dry-run starts no job, so it does not use {' or '.join(unused_flags)}.")
    if not as_json:
        click.echo(prepared.format_summary())
        return
    schema = prepared.table.schema
    spec = prepared.spec
    description = {
        "task": schema.task,
        "metric": spec.problem.metric,
        "rows": spec.dataset.row_count,
        "features": spec.dataset.feature_names,
        "validation": spec.dataset.validation_description,
        "target": schema.target,
        "columns": schema.columns,
        "notes": spec.notes,
    }
    print_json(msgspec.to_builtins(description))


def run_local_search(
    options: JobOptions,
    *,
    started_at: float,
    worker_count: int | None,
    output_directory: Path | None,
    as_json: bool,
    mongo: str | None,
) -> None:
    with Connection(mongo) as connection:
        connection.start_server_if_installed()
        # These imports run while the server starts. The workers are forked, and so share them.
        import_lightgbm_minimal(with_pyarrow=True)
        from distopt.worker.process import run_worker_process

        _check_output_directory(output_directory)
        with start_local_job(
            options,
            connection,
            worker_count,
            quiet=False,
            started_at=started_at,
            preloaded_entry_point=run_worker_process,
        ) as handle:
            from distopt.cli.search_output import wait_for_local_job

            wait_for_local_job(handle, handle.watch, output_directory, as_json)


def submit_search(options: JobOptions, *, detach: bool, as_json: bool, mongo: str | None) -> None:
    with Connection(mongo) as connection:
        connection.start_server_if_installed()
        import_lightgbm_minimal(with_pyarrow=True)
        from distopt.cli.search_output import print_detached_job, wait_for_cluster_job

        handle = submit_job(options, connection, quiet=False)
        if detach:
            print_detached_job(handle, as_json)
        else:
            wait_for_cluster_job(handle, None, as_json)


def resume_search(
    name: str,
    *,
    duration: str | None,
    trial_count: int | None,
    worker_count: int | None,
    detach: bool,
    output_directory: Path | None,
    trust_code: bool,
    as_json: bool,
    mongo: str | None,
) -> None:
    with open_job(name, mongo) as handle:
        from distopt.api.handle import require_trusted_code
        from distopt.cli import search_output

        job = handle.view.job
        runs_locally = not detach and (worker_count is not None or job.is_local)
        if runs_locally:
            require_trusted_code(job, trust_code)
        import_lightgbm_minimal(with_pyarrow=True)
        _check_output_directory(output_directory, job.id)
        handle.resume(duration, trial_count, detach=detach)
        if (duration or trial_count) and job.state != "finished":
            print_message(
                "The new budget replaces the rest of the old one, which is what distopt resume "
                "uses without --time or --trials."
            )
        if runs_locally:
            search_output.wait_for_local_job(
                handle, lambda: handle.work(worker_count, trust_code), output_directory, as_json
            )
        elif detach:
            search_output.print_detached_job(handle, as_json)
        else:
            search_output.wait_for_cluster_job(handle, output_directory, as_json)


def _check_output_directory(directory: Path | None, job_id: str | None = None) -> None:
    if directory:
        from distopt.export.model_directory import check_destination

        check_destination(directory, job_id)
