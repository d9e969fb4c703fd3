"""The commands that export or fit models without a search."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from distopt.cli.common import (
    json_option,
    mongo_option,
    name_argument,
    open_job,
    print_json,
    print_message,
    trust_option,
)
from distopt.cli.job_flags import READ_FIELDS, add_job_flags, parse_job_flags
from distopt.cli.predict import predict
from distopt.system.imports import import_lightgbm_minimal

if TYPE_CHECKING:
    from distopt.export.model import OnnxOption

SEARCH_ONLY_FIELDS = (
    "name",
    "time",
    "trials",
    "algo",
    "ensemble",
    "derive",
    "start_from",
    "portfolio",
    "racing",
    "default_space",
    "test",
    "test_fraction",
    "trial_timeout",
    "lease",
    "mlflow",
)

output_option = click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A new or empty directory.",
)
onnx_option = click.option(
    "--onnx", is_flag=True, help="Also write model.onnx, checked with onnxruntime."
)
onnx_float64_option = click.option(
    "--onnx-float64",
    is_flag=True,
    help="Like --onnx, but with float64 input, for columns that float32 cannot hold.",
)


@click.command("export")
@name_argument
@output_option
@click.option(
    "--trial",
    metavar="N|small",
    help="Fit this trial instead, or a model a tenth of its size.",
)
@click.option(
    "--oof",
    "out_of_fold",
    is_flag=True,
    help="Also write out-of-fold predictions; fits each fold again.",
)
@onnx_option
@onnx_float64_option
@trust_option
@mongo_option
def export_model(
    name: str | None,
    output_directory: Path,
    trial: str | None,
    out_of_fold: bool,
    onnx: bool,
    onnx_float64: bool,
    trust_code: bool,
    mongo: str | None,
) -> None:
    """Write a job's model as a directory.

    While the job runs, that is the best model so far.
    """
    with open_job(name, mongo) as handle:
        import_lightgbm_minimal()
        onnx_format = _get_onnx_format(onnx, onnx_float64)
        directory = handle.export(output_directory, trial, out_of_fold, trust_code, onnx_format)
        print_message(f"The model is in {directory}")


@click.command("retrain")
@click.argument("model_directory", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("table", type=click.Path())
@output_option
@onnx_option
@onnx_float64_option
@click.option("--trust-code", is_flag=True, help="Run the directory's objective.py, if it has one.")
@click.option(
    "--dask",
    metavar="ADDRESS",
    help="Read and fit the table on this Dask cluster.",
)
@click.option(
    "--allow-open-ports",
    is_flag=True,
    help="With --dask, let LightGBM listen on every network interface, with no password or TLS, "
    "even if the cluster is less exposed.",
)
@add_job_flags(include=READ_FIELDS)
def retrain_model(
    model_directory: Path,
    table: str,
    output_directory: Path,
    onnx: bool,
    onnx_float64: bool,
    trust_code: bool,
    dask: str | None,
    allow_open_ports: bool,
    **flags: Any,
) -> None:
    """Train a model again on a new table, with the same parameters and no search."""
    if dask is None:  # lightgbm.dask needs scikit-learn and pandas
        import_lightgbm_minimal()
    from distopt.cli.read_flags import parse_read_flags
    from distopt.export.model import Model
    from distopt.export.model_directory import check_destination

    check_destination(output_directory)
    original = Model.load(model_directory)
    read_options = parse_read_flags(flags, table, original.schema)
    model = original.retrain(table, trust_code, read_options, dask, allow_open_ports)
    directory = model.save(output_directory, onnx=_get_onnx_format(onnx, onnx_float64))
    for note in model.notes:
        print_message(note)
    print_message(f"The model is in {directory}")


@click.command("schedules")
@click.argument("table", type=click.Path())
@add_job_flags(exclude=SEARCH_ONLY_FIELDS)
@click.option(
    "--plot",
    "plot_path",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Draw loss and rate by round: .png, .svg, .pdf or .html.",
)
@json_option
def show_schedule_comparison(
    table: str, plot_path: Path | None, as_json: bool, **flags: Any
) -> None:
    """Compare learning-rate schedules on the same folds.

    Each starts from a rate of 0.1, beside constant rates of 0.1, 0.05 and 0.01.
    """
    import_lightgbm_minimal()
    from distopt.api.entry_points import resolve_job_options
    from distopt.api.launch import prepare_job
    from distopt.api.schedule_comparison import compare_schedules
    from distopt.reporting import schedule_comparison as comparison
    from distopt.server.connection import Connection

    if plot_path:
        comparison.check_plot_file(plot_path)
    options = resolve_job_options(table, None, parse_job_flags(flags) | {"test_fraction": 0.0})
    prepared = prepare_job(options, Connection(), quiet=False)
    rows = compare_schedules(prepared)
    metric = prepared.spec.problem.metric
    if as_json:
        print_json(rows)
    else:
        click.echo(comparison.format_schedule_comparison(rows, metric))
    if plot_path:
        comparison.plot_schedules(rows, metric, plot_path)
        print_message(f"Wrote {plot_path}")


def _get_onnx_format(onnx: bool, onnx_float64: bool) -> OnnxOption:
    return "float64" if onnx_float64 else onnx


COMMANDS = (export_model, predict, retrain_model, show_schedule_comparison)
