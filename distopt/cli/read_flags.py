"""The flags that say how `predict` and `retrain` read their table."""

from typing import Any

from msgspec.structs import replace

from distopt.cli.job_flags import parse_job_flags
from distopt.config.builder import build_job_options
from distopt.data.labelled_rows import build_labelled_read_options
from distopt.data.readers import open_source
from distopt.data.schema import Schema
from distopt.data.source import ReadOptions
from distopt.submission.option_conflicts import check_read_options


def parse_read_flags(flags: dict[str, Any], table: str, schema: Schema) -> ReadOptions:
    """Return the read options in `flags`. Raise InputError if one does not apply to `table`."""
    explicit_options = parse_job_flags(flags)
    options = build_job_options(explicit_options)
    read_options = ReadOptions.from_job_options(options)
    if explicit_options:
        # The training table's layout resolves what the flags and the file leave ambiguous.
        source = open_source(table, build_labelled_read_options(read_options, schema))
        check_read_options(replace(options, test=source), None)
    return read_options
