"""Build a `ModelManifest`, and convert it to and from its JSON forms."""

from typing import cast

import msgspec

from distopt.runtime.documents import ManifestDict
from distopt.runtime.links import LOG, get_link
from distopt.schemas import JobSpec, Member, ModelMetadata, is_ensemble
from distopt.schemas.manifest import ModelManifest

KEYS_OMITTED_IF_NONE = (
    "job",
    "job_id",
    "intercept",
    "target_magnitude",
    "ensemble",
    "single",
    "float32",
)


def build_manifest(
    metadata: ModelMetadata, spec: JobSpec, threshold: float | None, shifts: list[float]
) -> ModelManifest:
    """Describe a fitted model. `threshold` and `shifts` are those that its validation tuned."""
    dataset, problem = spec.dataset, spec.problem
    target_magnitude = None
    if problem.units and problem.units.target_mean is not None:
        has_log_link = get_link(metadata.members[0].params["objective"]) is LOG
        target_magnitude = (
            problem.units.target_mean if has_log_link else problem.units.target_spread
        )
    return ModelManifest(
        members=metadata.members,
        feature_names=dataset.lightgbm_feature_names,
        categorical_indices=dataset.categorical_indices,
        tree_count=metadata.tree_count,
        threshold=threshold or problem.threshold,
        is_shortened=metadata.shortened,
        feature_importance=dict(zip(dataset.feature_names, metadata.importance, strict=True)),
        quantiles=problem.quantiles,
        shifts=shifts,
        intercept=problem.intercept,
        target_magnitude=target_magnitude,
        ensemble_cost=metadata.ensemble,
        single_cost=metadata.single if metadata.ensemble else None,
    )


def serialize_manifest(manifest: ModelManifest) -> dict[str, object]:
    """Return the documented JSON of params.json and of the report's `final`.

    An ensemble has the key `members`. A single booster has its member's keys at the top level.
    """
    has_members_key = is_ensemble([member.weight for member in manifest.members])
    document: dict[str, object] = {}
    for key, value in convert_to_runtime(manifest).items():
        if key == "members" and not has_members_key:
            document |= _serialize_member(manifest.members[0])
        else:
            document[key] = value
    return document


def convert_from_runtime(manifest: ManifestDict) -> ModelManifest:
    """Invert `convert_to_runtime`.

    Raise msgspec.ValidationError if a key is missing or has a value of the wrong type.
    """
    return msgspec.convert(manifest, ModelManifest)


def convert_to_runtime(manifest: ModelManifest) -> ManifestDict:
    """Return `manifest` as `distopt.runtime` takes it: builtins only, and always with `members`."""
    document = msgspec.to_builtins(manifest)
    document["members"] = [_serialize_member(member) for member in manifest.members]
    for key in KEYS_OMITTED_IF_NONE:
        if document[key] is None:
            del document[key]
    if not manifest.quantiles:
        del document["quantiles"], document["shifts"]
    return cast(ManifestDict, document)


def _serialize_member(member: Member) -> dict[str, object]:
    document = {"num_boost_round": len(member.learning_rates), **msgspec.to_builtins(member)}
    if not member.derived:
        del document["derived"]
    if member.scaling is None:
        del document["scaling"]
    return document
