"""The `predict` command."""

from pathlib import Path
from typing import Any

import click

from distopt.cli.common import print_message
from distopt.cli.job_flags import READ_FIELDS, add_job_flags
from distopt.errors import InputError
from distopt.system.imports import import_lightgbm_minimal
from distopt.system.urls import is_url


@click.command()
@click.argument("model_directory", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("table", type=click.Path())
@click.option(
    "--out",
    "output_path",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A .csv, .tsv or .parquet file.",
)
@click.option(
    "--id",
    "id_columns",
    multiple=True,
    metavar="COLUMN",
    help="Copy this column to the output. Repeatable.",
)
@click.option("--explain", is_flag=True, help="Add what each column contributes to the raw score.")
@add_job_flags(include=READ_FIELDS)
def predict(
    model_directory: Path,
    table: str,
    output_path: Path,
    id_columns: tuple[str, ...],
    explain: bool,
    **flags: Any,
) -> None:
    """Predict for each row of a table. It needs no database."""
    import_lightgbm_minimal(with_pyarrow=True)
    from distopt.cli.read_flags import parse_read_flags
    from distopt.data.output import write_table
    from distopt.export.model import Model

    if _is_same_file(table, output_path):
        raise InputError("--out is the table itself, which would be lost. Choose another file.")
    model = Model.load(model_directory)
    read_options = parse_read_flags(flags, table, model.schema)
    notes: list[str] = []
    batches = model.predict_batches(table, read_options, id_columns, notes, explain)
    row_count = write_table(batches, output_path)
    for note in notes:
        print_message(note)
    print_message(f"Wrote {row_count:,} rows to {output_path}")


def _is_same_file(table: str, path: Path) -> bool:
    return path.exists() and not is_url(table) and Path(table).exists() and path.samefile(table)
