"""The runtime's conversion of params.json to a list of members."""

from helpers import make_frame

from distopt.export.manifest import convert_from_runtime, serialize_manifest
from distopt.runtime.documents import parse_manifest

MEMBER = {
    "params": {"objective": "regression"},
    "num_boost_round": 1,
    "learning_rates": [0.1],
    "extra_seeds": [],
}


def test_single_model_becomes_one_member_of_weight_1():
    manifest = parse_manifest(MEMBER | {"threshold": None, "job_id": "a"})
    assert manifest == {"threshold": None, "job_id": "a", "members": [MEMBER | {"weight": 1}]}


def test_ensemble_is_unchanged():
    document = {"threshold": None, "members": [MEMBER | {"weight": 0.5}] * 2}
    assert parse_manifest(document) == document


def test_single_model_survives_a_round_trip_through_params_json(fit):
    manifest = fit(make_frame("regression", row_count=40)).manifest
    document = serialize_manifest(manifest)
    assert "members" not in document
    assert convert_from_runtime(parse_manifest(document)) == manifest
