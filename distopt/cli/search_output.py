"""Wait for a search to end, then export its model and print its report."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from distopt.api.handle import JobHandle
from distopt.cli.common import print_json_report, print_message
from distopt.cli.interrupts import get_exit_code, protect_cleanup
from distopt.errors import DistoptError
from distopt.reporting import terminal
from distopt.reporting.sentences import format_job_command
from distopt.schemas.report import JobReport
from distopt.storage.errors import retry_on_disconnect
from distopt.system.streams import is_stream_closed

RECONNECT_TIMEOUT_SECONDS = 20.0  # the signal that stops a command may restart its server too


def wait_for_local_job(
    handle: JobHandle, wait: Callable[[], object], output_directory: Path | None, as_json: bool
) -> None:
    """Call `wait` for a job whose workers this process owns. An interrupt cancels the job."""
    try:
        wait()
    except KeyboardInterrupt as interrupt:
        protect_cleanup()
        retry_on_disconnect(handle.cancel, RECONNECT_TIMEOUT_SECONDS)
        print_message("\nStopped. The best so far:\n")
        _write_results(handle, output_directory, as_json)
        raise click.exceptions.Exit(get_exit_code(interrupt)) from None
    _require_finished(_write_results(handle, output_directory, as_json))


def wait_for_cluster_job(handle: JobHandle, output_directory: Path | None, as_json: bool) -> None:
    """Wait for a job that the cluster's workers run. An interrupt leaves the job running."""
    try:
        handle.watch()
    except KeyboardInterrupt as interrupt:
        report_command = format_job_command(handle.build_report(), "report")
        print_message(
            f"\nStopped watching. The job goes on while it has workers. To see it: {report_command}"
        )
        raise click.exceptions.Exit(get_exit_code(interrupt)) from None
    _require_finished(_write_results(handle, output_directory, as_json))


def print_detached_job(handle: JobHandle, as_json: bool) -> None:
    print_message("Submitted.")
    report = handle.build_report()
    _print_outcome(report, None, as_json)
    if handle.view.spec.logs_to_mlflow:
        print_message(
            f"To log it once it has ended: {format_job_command(report, 'report', '--mlflow')}"
        )


def _require_finished(report: JobReport) -> None:
    if report.state != "finished":
        raise DistoptError(report.error or "The job was cancelled.")


def _write_results(handle: JobHandle, output_directory: Path | None, as_json: bool) -> JobReport:
    """Export the best model and print the report, however the job ended. Return the report.

    The export comes first, because printing can fail if stdout is closed.
    """
    protect_cleanup()
    report = retry_on_disconnect(handle.build_report, RECONNECT_TIMEOUT_SECONDS)
    saved_directory = None
    try:
        if output_directory and report.final_model:
            saved_directory = retry_on_disconnect(
                lambda: handle.export(output_directory), RECONNECT_TIMEOUT_SECONDS
            )
    except BaseException:
        with suppress(OSError):
            _print_outcome(report, None, as_json)  # it shows the command that exports the model
        raise
    try:
        _print_outcome(report, output_directory, as_json)
    finally:
        if saved_directory:
            print_message(f"\nThe model is in {saved_directory}")
        elif output_directory:
            print_message(
                f"\nNothing was written to {output_directory}, because the job ended before its "
                "first model."
            )
        handle.log_to_mlflow_if_enabled()
    return report


def _print_outcome(report: JobReport, output_directory: Path | None, as_json: bool) -> None:
    try:
        if as_json:
            print_json_report(report)
        else:
            click.echo(terminal.format_run_summary(report, output_directory))
    except OSError as error:
        if not is_stream_closed(error):
            raise
