"""The live rows of a Delta Lake table, read with the `deltalake` library."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, unquote

import pyarrow as pa

from distopt.data.frames import make_arrow_source
from distopt.data.location import ARROW_SCHEMES, Location
from distopt.data.source import ReadOptions, Source, coalesce_batches
from distopt.errors import InputError, describe_error
from distopt.runtime.documents import FileLayout
from distopt.runtime.file_formats import DELTA_SESSION_CONFIG
from distopt.system.urls import redact_url_secrets


def open_delta_table(path: Location, options: ReadOptions) -> Source:
    from deltalake import DeltaTable

    uri, storage_options = _get_storage(path)
    with _translate_errors(path):
        table = DeltaTable(uri, options.table_version, storage_options)
        schema = pa.schema(table.schema().to_arrow())
        row_count = table.count()

    def scan_batches() -> Iterator[pa.Table]:
        with _translate_errors(path):
            scan = table.scan(session_config=DELTA_SESSION_CONFIG)
            for batch in pa.RecordBatchReader.from_stream(scan):
                yield pa.Table.from_batches([batch]).cast(schema)

    layout: FileLayout = {"format": "delta", "version": table.version()}
    return make_arrow_source(
        str(path), schema, lambda: coalesce_batches(scan_batches()), layout, row_count
    )


def _get_storage(path: Location) -> tuple[str, dict[str, str]]:
    """Return the URI and storage options for `deltalake` that match those that Arrow uses."""
    if isinstance(path, Path):
        return path.resolve().as_uri(), {}
    url = path.split()
    if url.scheme not in ARROW_SCHEMES:
        raise InputError(
            f"{path} is a Delta table, which cannot be read over {url.scheme}://. Give a local "
            "path, or an s3://, gs://, abfs:// or hdfs:// URL."
        )
    if url.scheme != "s3":
        return str(path), {}
    query = dict(parse_qsl(url.query))
    storage_options = {"AWS_REGION": path.filesystem_and_path[0].region}
    if url.username and url.password:
        storage_options["AWS_ACCESS_KEY_ID"] = unquote(url.username)
        storage_options["AWS_SECRET_ACCESS_KEY"] = unquote(url.password)
    endpoint = query.get("endpoint_override")
    if endpoint and "://" not in endpoint:
        endpoint = f"{query.get('scheme', 'https')}://{endpoint}"
    endpoint = endpoint or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    if endpoint:
        storage_options["AWS_ENDPOINT_URL"] = endpoint
        storage_options["AWS_ALLOW_HTTP"] = str(endpoint.startswith("http://")).lower()
    return str(path), storage_options


@contextmanager
def _translate_errors(path: Location) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # deltalake raises plain Exception, too
        cause = redact_url_secrets(describe_error(error)).partition("\n")[0].rstrip(".")
        raise InputError(
            f"The Delta table {path} cannot be read: {cause}. Check that its log and data files "
            "are complete and accessible, or export its rows as Parquet."
        ) from None
