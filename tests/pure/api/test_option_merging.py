"""Every option in a job file, a flag or a keyword takes effect or is rejected."""

import itertools
import random

import click
import msgspec
import numpy as np
import pytest
from helpers import make_frame, prepare_test_job

from distopt import InputError
from distopt.api.entry_points import resolve_job_options
from distopt.cli.job_flags import add_job_flags, parse_job_flags
from distopt.data.arrays import TRAIN, VALID
from distopt.submission.pipeline import prepare_job

ROW_COUNT = 240
NO_SEARCH_SPACE = {"default_space": False}


def make_table(seed=0):
    rows = np.arange(ROW_COUNT)
    columns = {"site": np.random.default_rng(0).integers(30, size=ROW_COUNT), "fold": rows % 4}
    return make_frame("regression", ROW_COUNT, seed).assign(step=rows // 2, **columns)


def parse_flags(*arguments):
    @click.command()
    @add_job_flags()
    def read_flags(**flags):
        return parse_job_flags(flags)

    return read_flags(list(map(str, arguments)), standalone_mode=False)


@pytest.fixture
def write_job_file(tmp_path):
    make_table().to_parquet(tmp_path / "table.parquet")

    def write(text="", **options):
        lines = [f"{key}: {msgspec.json.encode(value).decode()}" for key, value in options.items()]
        path = tmp_path / "job.yaml"
        path.write_text("\n".join(["data: table.parquet", "target: y", *lines, text]))
        return path

    return write


VALIDATION_FLAGS = {
    "folds": ("--folds", 3),
    "repeats": ("--repeats", 2),
    "holdout": ("--holdout", 0.4),
    "gap": ("--gap", 7),
    "group": ("--group", "site"),
    "time": ("--time-column", "step"),
    "fold_column": ("--fold-column", "fold"),
    "kfold": ("--validation", "kfold"),
    "kind_holdout": ("--validation", "holdout"),
}


def parse_validation_flags(names):
    return parse_flags(*(word for name in names for word in VALIDATION_FLAGS[name]))


def assert_validation_applies(names, options, table):
    prepared_job = prepare_job(options, None)
    metadata = prepared_job.spec.dataset
    splits = prepared_job.table.arrays.splits.roles[: metadata.split_count]
    repeat_count = options.validation.repeats or 1
    if "folds" in names:
        assert metadata.split_count == 3 * repeat_count
    if "repeats" in names:
        assert repeat_count == 2 and metadata.split_count % 2 == 0
    if {"holdout", "kind_holdout"} & {*names}:
        assert metadata.split_count == repeat_count
    for roles in splits:
        train, valid = table[roles == TRAIN], table[roles == VALID]
        if "holdout" in names:
            assert len(valid) / ROW_COUNT == pytest.approx(0.4, abs=0.09)
        if "group" in names:
            assert not set(train["site"]) & set(valid["site"])
        if {"time", "gap"} & {*names}:
            assert valid["step"].min() - train["step"].max() > (7 if "gap" in names else 0)
        if "fold_column" in names:
            assert valid["fold"].nunique() == 1
    if "kfold" in names:
        assert options.validation.kind == "kfold"


def test_validation_flag_pair_applies_or_is_rejected():
    table = make_table()
    accepted = set()
    for names in itertools.combinations(VALIDATION_FLAGS, 2):
        if names == ("kfold", "kind_holdout"):  # one flag, repeated
            continue
        try:
            options = resolve_job_options(
                table, "y", parse_validation_flags(names) | NO_SEARCH_SPACE
            )
            assert_validation_applies(names, options, table)
        except InputError:
            continue
        accepted.add(names)
    assert accepted >= {("holdout", "group"), ("holdout", "time"), ("group", "kind_holdout")}
    assert accepted >= {("folds", "repeats"), ("folds", "group"), ("gap", "time")}


def test_validation_flag_overrides_job_file(write_job_file):
    file_flags = [("folds", "repeats"), ("holdout",), ("kind_holdout",), ("fold_column",)]
    file_flags += [("group", "folds"), ("time", "gap"), ("time", "holdout")]
    flags = sorted(VALIDATION_FLAGS.keys() - {"gap", "repeats"})
    for file_options, flag in itertools.product(file_flags, flags):
        path = write_job_file(**parse_validation_flags(file_options), **NO_SEARCH_SPACE)
        options = resolve_job_options(path, None, parse_validation_flags([flag]))
        names = [flag]
        if flag in ("folds", "holdout"):  # these keep the file's groups and time order
            names += {"group", "time", "gap"}.intersection(file_options)
        assert_validation_applies(names, options, make_table())


@pytest.mark.parametrize("file_options", [None, 5, "kfold", {"folds": None}, {"kind": "holdout"}])
def test_fold_count_overrides_job_file_validation(file_options, write_job_file):
    options = resolve_job_options(
        write_job_file(validation=file_options), None, {"validation": np.int64(3)}
    )
    assert prepare_job(options, None).spec.dataset.split_count == 3


def test_keywords_take_precedence_over_job_file(write_job_file):
    choices = {
        "seed": [1, 2],
        "metric": ["l1", "l2"],
        "racing": [True, False],
        "drop": [["a"], ["b"]],
        "params": [{"max_depth": 3}, {"max_depth": 4, "max_bin": 15}, {}],
        "monotone": [{"c": 1}, {"c": -1, "step": 1}, {}],
    }
    rng = random.Random(0)
    for _ in range(40):
        file_options, keywords = (
            {key: rng.choice([None, *choices[key]]) for key in rng.sample(sorted(choices), 4)}
            for _ in range(2)
        )
        options = resolve_job_options(write_job_file(**file_options), None, keywords)
        for key in choices:
            values = [
                layer[key] for layer in (file_options, keywords) if layer.get(key) is not None
            ]
            if values and isinstance(values[0], dict):
                assert getattr(options, key) == values[0] | values[-1]
            elif values:
                assert getattr(options, key) == values[-1]


def test_param_flag_merges_with_null_params(write_job_file):
    options = resolve_job_options(
        write_job_file("params:"), None, parse_flags("--param", "max_depth=3")
    )
    assert prepare_job(options, None).spec.problem.params["max_depth"] == 3


def test_column_flag_overrides_opposite_job_file_key(write_job_file):
    path = write_job_file(drop="a,b", monotone={"c": 1})

    def get_feature_names(*arguments):
        options = resolve_job_options(path, None, parse_flags(*arguments))
        return prepare_job(options, None).spec.dataset.feature_names

    feature_names = get_feature_names("--keep", "a")
    assert "a" in feature_names and "b" not in feature_names
    assert "c" not in get_feature_names("--drop", "c")


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("params: 3", {"params": {"max_depth": 3}}, "Give a mapping"),
        ("params: {max_depth: 3}", {"params": "max_depth=4"}, "Give a mapping"),
        ("monotone: [a]", {"monotone": {"b": 1}}, "Give a mapping"),
        ("metrc:", {}, "Did you mean 'metric'"),
        ("validation: {fold: }", {}, "Did you mean 'folds'"),
        ("as_given: {}", {}, "Unknown option"),
    ],
)
def test_malformed_options_are_rejected(text, keywords, message, write_job_file):
    with pytest.raises(InputError, match=message):
        resolve_job_options(write_job_file(text), None, keywords)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "regression", "positive": 1}, "--positive"),
        ({"metric": "rmse", "positive": 1}, "--positive"),
        ({"patience": 5, "params": {"boosting": "dart"}}, "--patience"),
        ({"keep": "a", "drop": "A"}, "--keep and --drop"),
        ({"keep": "y"}, "cannot be a feature"),
        ({"sheet": "Sales"}, "--sheet"),
        ({"sep": ";"}, "--sep"),
        ({"header": False}, "--no-header"),
        ({"encoding": "cp1252"}, "--encoding"),
        ({"valid": make_table(seed=1), "validation": {"fraction": 0.3}}, "--valid"),
        ({"validation": {"splitter": [([0], [1])], "folds": 3}}, "splitter defines"),
        ({"validation": {"splitter": [([0], [1])], "kind": "time"}}, "splitter defines"),
        ({"validation": {"fraction": 0}}, "fraction"),
    ],
)
def test_option_without_effect_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        prepare_test_job(make_table(), **options)


def test_read_option_must_apply_to_at_least_one_table(tmp_path):
    make_table(seed=1).to_csv(path := tmp_path / "test.csv", sep=";", index=False)
    assert (
        prepare_test_job(make_table(), test=path, sep=";").spec.dataset.test_table_row_count
        == ROW_COUNT
    )
    with pytest.raises(InputError, match="--sheet applies only to a workbook"):
        prepare_test_job(path, sheet="Sales")


@pytest.mark.parametrize(("text", "expected"), [("auto", "auto"), ("AUTO", "auto"), ("0.3", 0.3)])
def test_threshold_flag_accepts_probability_or_auto(text, expected):
    assert (
        resolve_job_options("table.csv", "y", parse_flags("--threshold", text)).threshold
        == expected
    )
