"""The commands that start or resume a search. `search_launch` implements them."""

import time
from pathlib import Path
from typing import Any

import click

from distopt.cli.common import (
    get_explicit_flags,
    json_option,
    mongo_option,
    trust_option,
    workers_option,
)
from distopt.cli.job_flags import add_job_flags
from distopt.errors import InputError

# The interpreter's start-up counts against --time.
PROCESS_STARTED_AT = time.monotonic() - time.process_time()

table_argument = click.argument("table", metavar="TABLE|JOB.yaml", type=click.Path())
output_option = click.option(
    "--out",
    "output_directory",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Save the model in this directory.",
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show how the table and options were read, but do not search."
)
detach_option = click.option(
    "--detach", is_flag=True, help="Do not wait for the job; workers run it without this command."
)


@click.command("run")
@table_argument
@add_job_flags()
@workers_option
@output_option
@dry_run_option
@json_option
@mongo_option
def run_search(
    table: str,
    worker_count: int | None,
    output_directory: Path | None,
    dry_run: bool,
    as_json: bool,
    mongo: str | None,
    **flags: Any,
) -> None:
    """Search for the best parameters on this machine.

    \b
    For example:
      distopt run train.csv --target churn --time 60s --out model

    It needs no server. Without --time or --trials, it takes 60 seconds. Ctrl-C or SIGTERM stops
    it and keeps the best model so far.
    """
    from distopt.cli import search_launch

    options = search_launch.build_options_from_flags(table, flags)
    if dry_run:
        search_launch.print_dry_run(
            options, is_local=True, output_directory=output_directory, as_json=as_json, mongo=mongo
        )
    else:
        search_launch.run_local_search(
            options,
            started_at=PROCESS_STARTED_AT,
            worker_count=worker_count,
            output_directory=output_directory,
            as_json=as_json,
            mongo=mongo,
        )


@click.command("submit")
@table_argument
@add_job_flags()
@detach_option
@dry_run_option
@json_option
@mongo_option
def submit_search(
    table: str, detach: bool, dry_run: bool, as_json: bool, mongo: str | None, **flags: Any
) -> None:
    """Search on a cluster: store a job for its workers to run.

    Without --time or --trials, it runs 200 trials. Ctrl-C stops watching, but not the job.
    """
    from distopt.cli import search_launch

    options = search_launch.build_options_from_flags(table, flags)
    if dry_run:
        search_launch.print_dry_run(
            options, is_local=False, output_directory=None, as_json=as_json, mongo=mongo
        )
    else:
        search_launch.submit_search(options, detach=detach, as_json=as_json, mongo=mongo)


@click.command("resume")
@click.argument("name")
@click.option(
    "--time", "duration", metavar="TIME", help="Search for this long from now: 90s, 10m, 2h."
)
@click.option(
    "--trials", "trial_count", type=int, help="Run this many trials from now, and then finish."
)
@workers_option
@click.option(
    "--detach", is_flag=True, help="Give the job to the cluster's workers, and do not wait for it."
)
@output_option
@trust_option
@json_option
@mongo_option
def resume_search(
    name: str,
    duration: str | None,
    trial_count: int | None,
    worker_count: int | None,
    detach: bool,
    output_directory: Path | None,
    trust_code: bool,
    as_json: bool,
    mongo: str | None,
) -> None:
    """Continue a stopped job, or extend a finished one.

    A job from distopt run continues on this machine, and one from distopt submit on its cluster.

    Without --time or --trials, the job uses the rest of its budget. Either flag replaces that
    rest: a job that stopped after 1 of 15 trials ends after 2 with --trials 1.
    """
    from distopt.cli import search_launch

    if detach and (flags := get_explicit_flags("worker_count", "output_directory", "trust_code")):
        raise InputError(
            f"--detach cannot be combined with {' or '.join(flags)}, because it exits before the "
            "job runs. Remove --detach, or use distopt worker and distopt export."
        )
    search_launch.resume_search(
        name,
        duration=duration,
        trial_count=trial_count,
        worker_count=worker_count,
        detach=detach,
        output_directory=output_directory,
        trust_code=trust_code,
        as_json=as_json,
        mongo=mongo,
    )


@click.command("demo")
@click.option(
    "--time",
    "duration",
    default="10s",
    metavar="TIME",
    show_default=True,
    help="Time for the search.",
)
@output_option
@json_option
@mongo_option
def run_demo(
    duration: str, output_directory: Path | None, as_json: bool, mongo: str | None
) -> None:
    """Try distopt on scikit-learn's breast cancer table."""
    from distopt.cli import search_launch

    search_launch.run_local_search(
        search_launch.build_demo_options(duration),
        started_at=PROCESS_STARTED_AT,
        worker_count=None,
        output_directory=output_directory,
        as_json=as_json,
        mongo=mongo,
    )


COMMANDS = (run_search, submit_search, resume_search, run_demo)
