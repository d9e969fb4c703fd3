"""The commands that inspect, cancel or delete jobs."""

import sys
from pathlib import Path

import click

from distopt.cli.common import (
    json_option,
    mongo_option,
    name_argument,
    open_job,
    print_json,
    print_json_report,
    print_message,
)
from distopt.errors import InputError
from distopt.system.files import replace_atomically
from distopt.system.imports import import_lightgbm_minimal

HTML_REPORT_MARKER = b"distopt</title>"
HTML_HEAD_BYTES = 4_096  # the title comes before any style or script


@click.command("report")
@name_argument
@json_option
@click.option("--params", is_flag=True, help="Print only the best parameters, as JSON.")
@click.option("--code", is_flag=True, help="Print only the Python that trains the model.")
@click.option(
    "--html",
    "html_path",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write the report, with charts, as one web page.",
)
@click.option("--importance", is_flag=True, help="Print only each column's SHAP importance.")
@click.option("--mlflow", is_flag=True, help="Also log the job to MLflow. It must have ended.")
@mongo_option
def show_report(
    name: str | None,
    as_json: bool,
    params: bool,
    code: bool,
    html_path: Path | None,
    importance: bool,
    mlflow: bool,
    mongo: str | None,
) -> None:
    """Show a job's score, best parameters and training code.

    NAME defaults to the latest job. While the job runs, this shows the best so far.
    """
    if code and as_json:
        raise InputError('Give --code or --json, not both. The JSON has the code under "code".')
    if html_path:
        _check_html_destination(html_path)
    with open_job(name, mongo) as handle:
        if html_path or importance:
            import_lightgbm_minimal()
        from distopt.reporting import formatting, terminal

        report = handle.build_report()
        if not (params or code or importance):
            if as_json:
                print_json_report(report)
            else:
                click.echo(terminal.format_report(report))
        if code:
            click.echo(formatting.escape_control_characters(report.code))
        if params:
            print_json(report.params)
        if importance:
            _print_importance(handle.importance(), as_json)
        if mlflow and not handle.log_to_mlflow():
            raise click.exceptions.Exit(1)
        if html_path:
            from distopt.reporting.html.page import render_standalone_page

            with replace_atomically(html_path) as temporary_path:
                temporary_path.write_text(render_standalone_page(handle.view, report), "utf-8")
            print_message(f"\nWrote {html_path}")


def _print_importance(importances: dict[str, float] | None, as_json: bool) -> None:
    from distopt.reporting import formatting, terminal

    if importances is None:
        raise InputError(
            "There is no SHAP importance to show: the job has no model yet, or its model uses "
            "linear_tree, for which LightGBM computes none. distopt report shows which."
        )
    ranked = dict(sorted(importances.items(), key=lambda item: -item[1]))
    if as_json:
        print_json(ranked)
    else:
        rows = [(name, formatting.format_number(value)) for name, value in ranked.items()]
        click.echo(terminal.format_table(("column", "mean absolute SHAP value"), rows))


def _check_html_destination(path: Path) -> None:
    """Raise InputError unless `path` is new, an empty file or an earlier report."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"There is no directory {path.parent}. Create it, or choose another path.")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(HTML_HEAD_BYTES)
        if not head or HTML_REPORT_MARKER in head:
            return
    raise InputError(
        f"{path} exists and is not a distopt report, so it is not overwritten. Give --html another "
        "file name."
    )


@click.command("trials")
@name_argument
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a column for each parameter.")
@mongo_option
def list_trials(name: str | None, as_json: bool, as_csv: bool, mongo: str | None) -> None:
    """List a job's trials.

    A trial is one set of parameters that the search tried. NAME defaults to the latest job.
    """
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    with open_job(name, mongo) as handle:
        from distopt.reporting import terminal
        from distopt.reporting.status import get_view_status
        from distopt.reporting.trial_rows import build_trial_rows, write_trials_csv
        from distopt.schemas.history import History

        view = handle.view
        rows = build_trial_rows(view)
    if as_json:
        print_json(rows)
    elif as_csv:
        write_trials_csv(rows, sys.stdout)
    else:
        click.echo(terminal.format_trial_list(rows, get_view_status(view, History(view.records))))


@click.command("jobs")
@json_option
@mongo_option
def list_jobs(as_json: bool, mongo: str | None) -> None:
    """List the jobs, each with its state and best score."""
    from distopt.server.connection import Connection

    with Connection(mongo) as connection:
        connection.start_server_if_installed()
        from distopt.reporting import listings, terminal

        rows = listings.read_job_rows(connection.database)
    if as_json:
        print_json(rows)
    else:
        click.echo(terminal.format_job_list(rows))


@click.command("compare")
@click.argument("names", metavar="NAME NAME...", nargs=-1)
@json_option
@mongo_option
def compare_jobs_by_name(names: tuple[str, ...], as_json: bool, mongo: str | None) -> None:
    """Compare jobs' models with the first job's."""
    from distopt.api.entry_points import read_job_comparison

    rows = read_job_comparison(names, mongo)
    if as_json:
        print_json(rows)
    else:
        from distopt.reporting.job_comparison import format_job_comparison

        click.echo(format_job_comparison(rows))


@click.command("cancel")
@click.argument("name")
@mongo_option
def cancel_job(name: str, mongo: str | None) -> None:
    """Stop a job. Its trials and best model are kept."""
    with open_job(name, mongo) as handle:
        if handle.cancel():
            from distopt.reporting.sentences import format_job_command

            resume_command = format_job_command(handle.build_report(), "resume")
            print_message(f"Cancelled. To continue it later: {resume_command}")
        else:
            print_message(f"Nothing to cancel: the job has already ended ({handle.state}).")


@click.command("delete")
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@mongo_option
def delete_job(name: str, yes: bool, mongo: str | None) -> None:
    """Delete a job, its model and any data that only it uses."""
    with open_job(name, mongo) as handle:
        if not yes:
            click.confirm(
                f"Delete {handle.state} job {name!r}, with its trials and model?",
                abort=True,
                err=True,
            )
        handle.delete()
        print_message(f"Deleted job {name!r}.")


COMMANDS = (show_report, list_trials, list_jobs, compare_jobs_by_name, cancel_job, delete_job)
