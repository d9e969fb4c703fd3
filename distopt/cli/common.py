"""Options and output functions that several commands share."""

import sys
from typing import TYPE_CHECKING

import click
import msgspec
from click.core import ParameterSource

if TYPE_CHECKING:
    from distopt.api.handle import JobHandle
    from distopt.schemas.report import JobReport

mongo_option = click.option(
    "--mongo",
    metavar="URL",
    help="The MongoDB that holds the jobs. Default: $DISTOPT_MONGO, or a private local one.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
name_argument = click.argument("name", required=False)
trust_option = click.option(
    "--trust-code", is_flag=True, help="Allow a job's custom metric, objective or schedule to run."
)
workers_option = click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Worker processes on this machine. Default: one for each CPU.",
)


def open_job(name: str | None, mongo: str | None) -> JobHandle:
    """Return a handle on the job `name`, or on the latest job if `name` is None."""
    from distopt.api.entry_points import job

    return job(name, mongo=mongo)


def get_explicit_flags(*parameter_names: str) -> list[str]:
    """Return the flags of those `parameter_names` that are on the current command line."""
    context = click.get_current_context()
    return [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name in parameter_names
        and context.get_parameter_source(parameter.name) == ParameterSource.COMMANDLINE
    ]


def print_message(message: str) -> None:
    """Print `message` to stderr, with its control characters escaped."""
    from distopt.reporting.formatting import escape_control_characters

    click.echo(escape_control_characters(message), err=True)


def print_error(message: str) -> None:
    print_message(f"Error: {message}")


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.flush()


def print_json_report(report: JobReport) -> None:
    """Print `report` as JSON to stdout, and its notices to stderr."""
    from distopt.reporting.serialization import serialize_report

    print_json(serialize_report(report))
    for notice in report.notices:
        print_message(notice)
