"""Read and write a model directory."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa

from distopt.data.output import write_table
from distopt.data.schema import Schema
from distopt.errors import InputError
from distopt.export.manifest import convert_from_runtime, serialize_manifest
from distopt.export.sources import read_runtime_sources, read_scripts
from distopt.runtime.directory import (
    DamagedDirectoryError,
    NewerFormatError,
    compute_digest,
    compute_params_digest,
    read_model_files,
)
from distopt.schemas import FORMAT
from distopt.schemas.manifest import ModelManifest
from distopt.system.urls import require_local_path

STAGING_PREFIX = ".distopt-export-"
ENTRY_NAMES = (
    "params.json",  # moved first, as it marks the directory as this job's
    "model.txt",
    "schema.json",
    "runtime",
    "predict.py",
    "train.py",
    "model.onnx",
    "objective.py",
    "out_of_fold.csv",
    "encoding.py",  # what earlier versions wrote instead of runtime/
    "__pycache__",
)


def read_model_directory(directory: Path) -> tuple[str, Schema, ModelManifest, str | None]:
    """Return the model's text, schema, manifest and custom objective source, for any format."""
    require_local_path(directory, "A model directory")
    try:
        files = read_model_files(directory, FORMAT)
        with _report_damage(directory, "schema.json"):
            schema = msgspec.convert(files.schema, Schema)
        with _report_damage(directory, "params.json"):
            manifest = convert_from_runtime(files.manifest)
    except (DamagedDirectoryError, NewerFormatError) as error:
        raise InputError(str(error)) from None
    objective_path = directory / "objective.py"
    objective_source = objective_path.read_text("utf-8") if objective_path.exists() else None
    return files.text, schema, manifest, objective_source


@contextmanager
def _report_damage(directory: Path, file_name: str) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise DamagedDirectoryError(directory, f"in {file_name}, {error}") from None


def render_model_files(
    text: str, schema: Schema, manifest: ModelManifest, objective_source: str | None
) -> dict[str, bytes]:
    """Map each path in the model directory to its content."""
    contents = {"model.txt": text, "schema.json": _format_json(schema)}
    digests = {name: compute_digest(content) for name, content in contents.items()}
    # The digest must cover the values as a reader will parse them.
    document = json.loads(_format_json({**serialize_manifest(manifest), "format": FORMAT}))
    digests["params.json"] = compute_params_digest(document)
    contents["params.json"] = _format_json({**document, "sha256": digests})
    contents |= read_scripts() | read_runtime_sources()
    if objective_source:
        contents["objective.py"] = objective_source
    return {name: content.encode() for name, content in contents.items()}


def write_model_directory(
    directory: Path, files: dict[str, bytes], out_of_fold: pa.Table | None
) -> None:
    """Write all the files or none, replacing any earlier model.

    An existing `directory` is never renamed: it may be a mount point, a process's working
    directory, or in a read-only parent.
    """
    is_new = not directory.exists()
    staging = (directory.parent if is_new else directory) / f"{STAGING_PREFIX}{os.urandom(4).hex()}"
    try:
        for name, content in files.items():
            path = staging / "new" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        if out_of_fold is not None:
            write_table(iter([out_of_fold]), staging / "new" / "out_of_fold.csv")
        if is_new:
            (staging / "new").rename(directory)
        else:
            _swap_entries(directory, staging / "new", staging / "old")
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap_entries(directory: Path, replacement: Path, backup: Path) -> None:
    """Move the model in `directory` to `backup`, and `replacement`'s in. Undo it on an error."""
    backup.mkdir()
    moves = []
    for name in ENTRY_NAMES:
        if (directory / name).exists():
            moves.append((directory / name, backup / name))
        if (replacement / name).exists():
            moves.append((replacement / name, directory / name))
    with ExitStack() as rollback:
        for source, destination in moves:
            source.rename(destination)
            rollback.callback(destination.rename, source)
        rollback.pop_all()


def check_destination(directory: Path, job_id: str | None = None) -> None:
    """Raise InputError unless `directory` is writable, and is empty or holds `job_id`'s model."""
    require_local_path(directory, "A model directory")
    occupied_message = f"{directory} already holds something else. Choose a new or empty directory."
    if directory.is_file():
        raise InputError(occupied_message)
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.R_OK | os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot create {directory}, as {ancestor} is not a directory that you can write to. "
            "Choose another path."
        )
    names = {path.name for path in directory.iterdir()} if directory.exists() else set()
    # A new ext4 volume has lost+found, and a killed export leaves its staging directory.
    names = {name for name in names - {"lost+found"} if not name.startswith(STAGING_PREFIX)}
    params_path = directory / "params.json"
    is_same_job = (
        job_id
        and params_path.is_file()
        and f'"{job_id}"' in params_path.read_text("utf-8", "replace")
    )
    if names and not (is_same_job and names.issubset(ENTRY_NAMES)):
        raise InputError(occupied_message)


def _format_json(value: object) -> str:
    """Return indented JSON that has each list of numbers on one line."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=1).decode()
    return re.sub(r"(?<=[\[\d])(,?)\n +(?=[-\d\]])", r"\1", text) + "\n"
