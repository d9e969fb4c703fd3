"""Load a job's stored model as a `Model`, and compute its feature importance."""

from functools import lru_cache

from msgspec.structs import replace

from distopt.data.array_files import load_matrix
from distopt.data.schema import Schema
from distopt.errors import InputError
from distopt.export.manifest import build_manifest, convert_to_runtime
from distopt.export.model import Model, add_pandas_categories
from distopt.reporting.model_summary import read_model_metadata
from distopt.runtime.refit import add_output_constants
from distopt.scheduling.incumbent import find_incumbent
from distopt.schemas import CandidateId, JobSpec, ModelMetadata, RefitTask
from distopt.schemas.candidate import Candidate
from distopt.schemas.history import History
from distopt.storage.view import JobView
from distopt.training.blobs import unpack_model


def build_model_from_blob(
    blob: bytes,
    metadata: ModelMetadata,
    calibration_source: Candidate | RefitTask,
    spec: JobSpec,
    schema: Schema,
    origin: dict[str, str],
) -> Model:
    """`calibration_source` has the threshold and the shifts; `origin` has `job_id` and `job`."""
    text, derived = unpack_model(blob)
    manifest = build_manifest(
        metadata, spec, calibration_source.threshold, calibration_source.shifts
    )
    manifest = replace(manifest, job_id=origin["job_id"], job_name=origin.get("job"))
    text = add_pandas_categories(add_output_constants(text, convert_to_runtime(manifest)), schema)
    return Model(text, replace(schema, derived=derived), manifest)


def build_job_model(
    view: JobView, blob: bytes, metadata: ModelMetadata, calibration_source: Candidate | RefitTask
) -> Model:
    origin = {"job": view.job.name, "job_id": view.job.id}
    model = build_model_from_blob(
        blob, metadata, calibration_source, view.spec, view.schema, origin
    )
    model.objective_source = view.objective_source
    return model


def load_incumbent_model(view: JobView) -> Model | None:
    candidate = find_incumbent(History(view.records))
    if candidate is None or candidate.model is None:
        return None
    blob = view.database.blobs.read_bytes(candidate.model.result.blob or "")
    return build_job_model(view, blob, read_model_metadata(view, candidate), candidate)


def compute_feature_importance(view: JobView) -> dict[str, float] | None:
    """Return each column's mean absolute SHAP value on training rows, or None if unavailable."""
    candidate = find_incumbent(History(view.records))
    return _compute_cached_importance(view, candidate.id) if candidate else None


@lru_cache(8)
def _compute_cached_importance(
    view: JobView, _candidate_id: CandidateId
) -> dict[str, float] | None:
    """`_candidate_id` is only a cache key, which changes with the incumbent."""
    model = load_incumbent_model(view)
    blobs = view.job.blobs
    matrix = load_matrix(view.database.blobs.fetch_file(blobs.sample or blobs.features))
    try:
        return model.compute_matrix_importance(matrix) if model else None
    except InputError:  # LightGBM has no SHAP values for linear trees
        return None
