"""A model directory's options apply to a new job where they can, and are otherwise dropped.

The exception is a missing split column, which is refused.
"""

import json
import random
import shutil

import numpy as np
import pytest
from helpers import make_frame, prepare_test_job, tune_in_process

from distopt import InputError
from distopt.config.builder import build_job_options

NO_DEFAULT_SPACE = {"default_space": False}
SAMPLE_COUNT = 3  # of OPTION_SETS, for each stored set


def make_table(task="regression"):
    frame = make_frame(task, 200)
    rng = np.random.default_rng(0)
    frame = frame.assign(site=rng.integers(20, size=200), size=rng.uniform(1, 2, 200).round(2))
    return frame.assign(y=(frame["y"] > 0).astype(int)) if task == "regression" else frame


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inherited")
    model = tune_in_process(directory, make_table(), trials=1, round_count=5, task="regression")[2]
    return model.save(directory / "model")


@pytest.fixture
def store_options(model_directory, tmp_path):
    """Return a function that makes a model directory which stores these options."""
    directory = shutil.copytree(model_directory, tmp_path / "model")
    schema = json.loads((directory / "schema.json").read_text())

    def write_options(**options):
        previous_schema = prepare_test_job(make_table(), **NO_DEFAULT_SPACE, **options).table.schema
        stored = schema | {"options": previous_schema.options, "task": previous_schema.task}
        (directory / "schema.json").write_text(json.dumps(stored))
        return directory

    return write_options


REGRESSION = {"task": "regression"}
OPTION_SETS = [
    {"metric": "auc", "positive": 0},
    {"metric": "f1", "threshold": 0.3, "validation": "stratified"},
    {"error_costs": [1, 3], "params": {"scale_pos_weight": 2}},
    {"objective": "cross_entropy", "weight": "size"},
    {"task": "multiclass"},
    {"quantiles": [0.1, 0.9]},
    {"exposure": "size"},
    {"objective": "huber", "params": {"alpha": 0.5}},
    {"params": {"objective": "l1", "eta": 0.2}},
    REGRESSION | {"metric": "l2", "offset": "size"},
    {"monotone": {"a": 1}, "keep": "c"},
    {"params": {"monotone_constraints": {"c": -1}}},
    {"params": {"linear_tree": True, "learning_rate": 0.3}},
    {"params": {"boosting": "dart", "drop_rate": 0.2}},
    {"params": {"boosting": "gbdt", "max_leaves": 5}},
    {"space": {"num_leaves": {"int": [2, 9]}}, "patience": 4, "schedule": "cosine"},
    {"params": {"interaction_constraints": [["a", "c"], ["b"]]}},
    {"drop": "a,c", "text": "colour"},
    {"features": ["a", "b", "colour"], "categorical": "colour"},
    {"validation": {"kind": "group", "column": "site", "folds": 3}},
    {"validation": {"kind": "time", "column": "site", "gap": 1}},
    {"validation": {"fraction": 0.3}},
]


STORED_OPTION_SETS = [*OPTION_SETS, {"params": {"feature_contri": [1, 0.5, 1, 1, 1, 1]}}]


@pytest.mark.parametrize("index", range(len(STORED_OPTION_SETS)))
def test_a_valid_job_stays_valid_with_inherited_options(index, store_options):
    directory, table = store_options(**STORED_OPTION_SETS[index]), make_table()
    for options in random.Random(index).sample(OPTION_SETS, SAMPLE_COUNT):
        job = prepare_test_job(table, start_from=directory, **options).options
        expected = build_job_options(options)
        for key in options.keys() - {"params", "monotone", "validation"}:
            assert getattr(job, key) == getattr(expected, key), options
        assert job.params.items() >= expected.params.items(), options
        assert job.monotone.items() >= expected.monotone.items(), options
    has_split_column = "column" in STORED_OPTION_SETS[index].get("validation", "")
    overrides = {"validation": "kfold"} if has_split_column else {}
    job = prepare_test_job(table[["b", "y"]], start_from=directory, **overrides)
    assert job.spec.dataset.feature_names == ["b"]


@pytest.mark.parametrize(
    ("kind", "flag"), [("group", "--group"), ("time", "--time-column"), ("column", "--fold-column")]
)
def test_missing_inherited_split_column_is_refused(kind, flag, store_options):
    directory = store_options(**REGRESSION, validation={"kind": kind, "column": "site"})
    table = make_table().rename(columns={"site": "branch"})
    with pytest.raises(InputError, match=f"{flag} 'site'.*{flag} COLUMN.*--validation kfold"):
        prepare_test_job(table, start_from=directory)
    for remedy in ({"kind": kind, "column": "branch"}, {"kind": "kfold"}):
        validation = prepare_test_job(
            table, start_from=directory, validation=remedy
        ).options.validation
        assert (validation.kind, validation.column) == (remedy["kind"], remedy.get("column"))


def test_only_the_missing_column_is_removed_from_an_inherited_list(store_options):
    directory = store_options(drop="a,c", monotone={"b": 1, "size": -1})
    job = prepare_test_job(make_table().drop(columns=["c", "size"]), start_from=directory)
    assert job.spec.dataset.feature_names == ["b", "colour", "site"]
    assert job.spec.problem.params["monotone_constraints"] == [1, 0, 0]
    assert job.table.schema.options["drop"] == ["a"]
    assert any("Did not reuse drop 'c'" in note for note in job.spec.notes)


def test_a_format_2_drop_still_overrides_its_features(store_options):
    path = store_options() / "schema.json"
    schema = json.loads(path.read_text())
    schema["options"] |= {"features": ["a,b", "c"], "drop": ["a"]}
    path.write_text(json.dumps(schema))
    assert prepare_test_job(make_table(), start_from=path.parent).spec.dataset.feature_names == [
        "b",
        "c",
    ]


def test_an_explicit_option_is_still_refused(store_options):
    directory = store_options(drop="a", monotone={"b": 1})
    for options in ({"drop": "absent"}, {"monotone": {"colour": 1}}):
        with pytest.raises(InputError, match=r"absent|colour"):
            prepare_test_job(make_table(), start_from=directory, **options)


def test_a_fold_count_keeps_the_inherited_groups(store_options):
    directory = store_options(validation={"kind": "group", "column": "site", "fraction": 0.3})
    assert (
        "holdout of 30% by group"
        in prepare_test_job(make_table(), start_from=directory).format_summary()
    )
    job = prepare_test_job(make_table(), start_from=directory, validation=3)
    assert job.spec.dataset.validation_description == "3 folds by group"


@pytest.mark.parametrize(
    ("kind", "column", "expected"),
    [("group", "site", "3 folds by group"), ("holdout", None, "a holdout of 20%")],
)
def test_format_2_validation_keeps_its_meaning(kind, column, expected, store_options):
    path = store_options() / "schema.json"
    schema = json.loads(path.read_text())
    defaults = {"repeats": None, "gap": 0, "fraction": 0.2, "splitter": None}
    schema["options"]["validation"] = {"kind": kind, "column": column, "folds": 3, **defaults}
    path.write_text(json.dumps(schema))
    assert (
        prepare_test_job(make_table(), start_from=path.parent).spec.dataset.validation_description
        == expected
    )


@pytest.mark.parametrize("start_from", ["model", "[model]", "./model/"])
def test_start_from_is_relative_to_the_job_file(start_from, store_options, tmp_path):
    store_options(drop="a")
    make_table().to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "job.yaml").write_text(f"data: table.csv\nstart_from: {start_from}\n")
    spec = prepare_test_job(tmp_path / "job.yaml", None).spec
    assert len(spec.initial_configs) == 1 and "a" not in spec.dataset.feature_names
