"""Parsing of job files and parameter files, and the size limits of options."""

import json

import numpy as np
import pytest
from hyperopt import hp

from distopt import InputError
from distopt.config.builder import build_job_options
from distopt.config.job_file import read_job_file, read_parameter_file


def make_nested_aliases(template, depth):
    """Return YAML in which each of `depth` anchors has nine aliases of the previous anchor."""
    lines = ["a0: &a0 {x: 1}"]
    for index in range(depth):
        aliases = ", ".join([f"*a{index}"] * 9)
        lines.append(f"a{index + 1}: &a{index + 1} {template.format(aliases)}")
    return "\n".join(lines)


INVALID_JOB_FILES = {
    "deep": ("space: " + "[" * 500, "levels"),
    "circular": ("space: &a [*a]", "levels"),
    "aliases": (make_nested_aliases("[{}]", 14), "200,000 values"),
    "merges": (make_nested_aliases("{{<<: [{}]}}", 14), "200,000 values"),
    "long alias": (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 500}]", "200,000 values"),
    # These end in a syntax error, which would be reported if they were parsed before the count.
    "many": (f"drop: [{'1, ' * 300_000}}}", "200,000 values"),
    "many lines": ("drop:\n" + "- 1\n" * 240_000 + "}", "200,000 values"),
    "large": ("#" * 1_000_001, "1,000,000 bytes"),
    "repeated": ("target: a\ntarget: b\n", "duplicate key"),
    "scalar": ("just words", "key: value"),
    "empty": ("", "key: value"),
}


@pytest.mark.parametrize("case", INVALID_JOB_FILES)
def test_invalid_job_file_is_rejected(case, tmp_path):
    content, message = INVALID_JOB_FILES[case]
    path = tmp_path / "job.yaml"
    path.write_text(content)
    with pytest.raises(InputError, match=message):
        read_job_file(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_job_file_uses_yaml_1_2_and_resolves_paths(encoding, tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(
        "data: é.csv\npositive: no\nparams: {<<: {lambda_l1: 1e-3, max_bin: 7}, max_bin: 9}\n",
        encoding,
    )
    assert read_job_file(path) == {
        "data": tmp_path / "é.csv",
        "positive": "no",
        "params": {"lambda_l1": 0.001, "max_bin": 9},
    }


def test_python_options_have_size_limits():
    doubled = hp.uniform("x", 0, 1)
    for _ in range(30):
        doubled = doubled + doubled
    for options in (
        {"space": {"lambda_l1": doubled}},
        {"space": {"num_leaves": {"choice": range(10**12)}}},
        {"params": {"label_gain": np.zeros((1000, 1000))}},
        {"start_from": [{"label_gain": [0] * 300_000}]},
    ):
        with pytest.raises(InputError, match="200,000 values"):
            build_job_options(options)


@pytest.mark.parametrize(
    ("content", "message"),
    [("[" * 100_000, "levels"), (json.dumps({"a": [0] * 300_000}), "200,000"), ("[]", "must hold")],
    ids=["deep", "many", "list"],
)
def test_invalid_parameter_file_is_rejected(content, message, tmp_path):
    path = tmp_path / "start.json"
    path.write_text(content)
    with pytest.raises(InputError, match=message):
        read_parameter_file(path)


def test_parameter_file_accepts_model_params_json(tmp_path):
    params = {"num_leaves": 9}
    path = tmp_path / "start.json"
    for content in (params, {"params": params}, {"members": [{"params": params}]}):
        path.write_text(json.dumps(content))
        assert read_parameter_file(path) == params
