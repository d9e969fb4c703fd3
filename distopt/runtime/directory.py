"""Read and verify a model directory. LightGBM aborts the process on a damaged model.txt."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .documents import ManifestDict, SchemaDict, parse_manifest

REQUIRED_KEYS = ("format", "sha256", "job_id", "threshold", "feature_name", "categorical_feature")
REQUIRED_MEMBER_KEYS = ("params", "num_boost_round", "learning_rates", "extra_seeds", "weight")


class DamagedDirectoryError(ValueError):
    """A file of a model directory is missing, or is not as it was written."""

    def __init__(self, directory: Path, cause: object) -> None:
        super().__init__(
            f"{directory} is not a complete model directory: {cause}. Write it again with "
            "distopt export."
        )


class NewerFormatError(ValueError):
    """The directory's format version is above the highest that the caller can read."""


@dataclass(frozen=True)
class ModelFiles:
    text: str
    """The contents of model.txt."""
    schema: SchemaDict
    manifest: ManifestDict
    """The contents of params.json, always with a list of `members`."""


def read_model_files(directory: Path, max_format: float = float("inf")) -> ModelFiles:
    """Raise DamagedDirectoryError unless the checksums match and params.json has all its keys."""
    try:
        document = _parse_params(directory / "params.json")
        if document.get("format", 0) > max_format:
            raise NewerFormatError(f"A newer distopt wrote {directory}. Upgrade distopt to use it.")
        _require_keys(document, REQUIRED_KEYS)
        text = _read_verified_text(directory / "model.txt", document["sha256"])
        schema = json.loads(_read_verified_text(directory / "schema.json", document["sha256"]))
        manifest = parse_manifest(document)
        _check_manifest(manifest, schema, text)
        _check_params_digest(document)
    except NewerFormatError:
        raise
    except (OSError, ValueError) as error:
        raise DamagedDirectoryError(directory, error) from None
    except (TypeError, AttributeError) as error:
        cause = f"params.json has a value of the wrong type ({error})"
        raise DamagedDirectoryError(directory, cause) from None
    return ModelFiles(text, schema, manifest)


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def compute_params_digest(document: Mapping[str, Any]) -> str:
    """Return a digest of params.json that ignores whitespace, key order and the checksums.

    It also ignores `threshold`, which may be edited.
    """
    covered = {key: value for key, value in document.items() if key not in ("sha256", "threshold")}
    # Some JSON tools write 1.0 as 1.
    normalized = json.loads(json.dumps(covered), parse_int=float)
    return compute_digest(json.dumps(normalized, sort_keys=True))


def _parse_params(path: Path) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads(path.read_text("utf-8"))
    except ValueError as error:
        raise ValueError(f"params.json is not valid JSON ({error})") from None
    return document


def _read_verified_text(path: Path, digests: dict[str, str]) -> str:
    _require_keys(digests, (path.name,))
    text = path.read_text("utf-8", "replace")
    if compute_digest(text) != digests[path.name]:
        raise ValueError(f"{path.name} has changed since it was written")
    return text


def _check_manifest(manifest: ManifestDict, schema: SchemaDict, text: str) -> None:
    """Check the keys of params.json, which has no checksum in formats 1 and 2."""
    members = manifest["members"]
    if not members:
        raise ValueError("params.json has no members")
    for member in members:
        _require_keys(member, REQUIRED_MEMBER_KEYS)
        _require_keys(member["params"], ("objective",))
    if schema.get("offsets"):
        _require_keys(manifest, ("intercept",))
    has_several_outputs = "\nnum_class=1\n" not in text
    if "shifts" in manifest or (has_several_outputs and not schema["target"].get("categories")):
        _require_keys(manifest, ("quantiles", "shifts"))
    threshold = manifest["threshold"]
    if threshold is not None and not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
        raise ValueError(f"params.json has threshold={threshold!r}, which is not a probability")


def _check_params_digest(document: Mapping[str, Any]) -> None:
    expected = document["sha256"].get("params.json")
    if expected and compute_params_digest(document) != expected:
        raise ValueError("params.json has changed since it was written")


def _require_keys(mapping: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in mapping]:
        raise ValueError(f"params.json lacks {', '.join(map(repr, missing))}")
