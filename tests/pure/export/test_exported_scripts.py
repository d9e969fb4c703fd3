"""The printed script, train.py, predict.py and MLflow's wrapper predict as the model does."""

import csv
import re
import runpy
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame, prepare_test_job, tune_in_process

from distopt.data.source import ReadOptions
from distopt.export.training_script import build_training_script
from distopt.reporting.model_summary import select_best_params

# pandas calls python-calamine with a default that calamine has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells:DeprecationWarning")

ROW_COUNT = 160
MAX_PLAIN_LINE_COUNT = 70
SAMPLE_DIRECTORY = Path("/work/shared/data/files")
INJECTION = "'''\"\"\"\\\n{{ 1 }}'); raise SystemExit #"
DAYS = pd.date_range("2024-01-13", periods=ROW_COUNT)


def write_csv(frame, directory, footer="", **options):
    frame.to_csv(path := directory / "t.csv", index=False, **options)
    with path.open("a") as file:
        file.write(footer)
    return path


def write_with_pandas(file_name, method, frame, directory, **options):
    getattr(frame, method)(directory / file_name, **options)
    return directory / file_name


def write_quoted_padding(frame, directory):
    return write_csv(frame.assign(y=" " + frame["y"]), directory, quoting=csv.QUOTE_NONNUMERIC)


def write_padded_without_header(frame, directory):
    text = frame.to_csv(index=False, header=False, na_rep="?").replace(",", ", ")
    (path := directory / "t.data").write_text(text + "\n")
    return path


def write_with_remark(frame, directory):
    rest = frame[50:].to_csv(index=False, header=False)
    return write_csv(frame[:50], directory, f"see below\n\n7,,,,\n{rest}")


def write_parts(frame, directory):
    for index in range(12):
        (partition := directory / "t" / f"zone=00{index // 6}").mkdir(parents=True, exist_ok=True)
        frame.iloc[index::12].to_parquet(partition / f"part.{index}.parquet", index=False)
    return directory / "t"


def write_delta(frame, directory):
    from deltalake import DeltaTable, write_deltalake

    write_deltalake(directory / "t", frame)
    DeltaTable(directory / "t").delete("a > 1")
    return directory / "t"


# By name: the task, a function that writes the table, job options, and whether pandas suffices.
CASES = {
    "clean": ("binary", write_csv, {}, True),
    "padded": ("binary", write_padded_without_header, {"target": "4"}, True),
    "space_for_missing": ("binary", lambda f, d: write_csv(f, d, na_rep=" "), {}, True),
    "class_none": ("multiclass", lambda f, d: write_csv(f.replace("mid", "None"), d), {}, True),
    "quoted_padding": ("binary", write_quoted_padding, {}, False),
    "padded_header": (
        "binary",
        lambda f, d: write_csv(f.rename(columns={"a": "a "}), d),
        {},
        False,
    ),
    "missing_targets": (
        "regression",
        lambda f, d: write_csv(
            f.assign(y=f["y"].astype(object).mask(f.index == ROW_COUNT - 1, "-")), d
        ),
        {},
        False,
    ),
    "unusual_missing_marker": ("binary", lambda f, d: write_csv(f, d, na_rep="n/a"), {}, False),
    "decimal_commas": ("binary", lambda f, d: write_csv(f, d, sep=";", decimal=","), {}, True),
    "booleans": (
        "binary",
        lambda f, d: write_csv(f.assign(a=f["a"] > 0, y=f["y"] == "yes"), d),
        {},
        True,
    ),
    "integer_codes": (
        "binary",
        lambda f, d: write_csv(f.assign(code=f.index % 12), d),
        {"categorical": ["code"]},
        True,
    ),
    "zero_padded_codes": (
        "binary",
        lambda f, d: write_csv(f.assign(code=(f.index % 12).map("0{}".format)), d),
        {"categorical": ["code"]},
        False,
    ),
    "gzip": ("binary", partial(write_with_pandas, "t.csv.gz", "to_csv", index=False), {}, True),
    "parquet": ("binary", partial(write_with_pandas, "t.parquet", "to_parquet"), {}, True),
    "feather": ("binary", partial(write_with_pandas, "t.feather", "to_feather"), {}, True),
    "workbook": ("binary", partial(write_with_pandas, "t.xlsx", "to_excel", index=False), {}, True),
    "json_lines": (
        "binary",
        partial(write_with_pandas, "t.jsonl", "to_json", orient="records", lines=True),
        {},
        True,
    ),
    "ranking": ("ranking", write_csv, {"query": "search"}, True),
    "tiny_weights": (
        "binary",
        lambda f, d: write_csv(f.assign(w=(f.index % 3 + 1) / 1e4), d),
        {"weight": "w"},
        True,
    ),
    "code_in_names": (
        "binary",
        lambda f, d: write_csv(
            f.rename(columns={"a": INJECTION.replace("\n", "")}).replace("red", INJECTION), d
        ),
        {},
        True,
    ),
    "code_in_names_with_dates": (
        "binary",
        lambda f, d: write_csv(f.assign(**{INJECTION: DAYS}).replace("yes", INJECTION), d),
        {},
        False,
    ),
    "decimal_commas_dates_and_empty_rows": (
        "regression",
        lambda f, d: write_csv(
            f.assign(day=DAYS.strftime("%d/%m/%Y"), y=f["y"].mask(f.index % 9 == 0, -200)),
            d,
            footer=";;;;;\n" * 3,
            sep=";",
            decimal=",",
        ),
        {"na": ["-200"]},
        False,
    ),
    "remark_between_rows": ("regression", write_with_remark, {}, False),
    "currency": (
        "regression",
        lambda f, d: write_csv(f.assign(a=(f["a"] * 1e4).map("${:,.0f}".format)), d),
        {},
        False,
    ),
    "misspelt_category": (
        "binary",
        lambda f, d: write_csv(f.assign(colour=f["colour"].mask(f.index == 3, "RED")), d),
        {},
        False,
    ),
    "large_target": ("regression", lambda f, d: write_csv(f.assign(y=f["y"] + 1e5), d), {}, False),
    "quantiles": ("regression", write_csv, {"quantiles": [0.1, 0.5, 0.9]}, False),
    "partitioned_parts": ("regression", write_parts, {}, False),
    "delta": ("regression", write_delta, {}, False),
}
SAMPLE_OPTIONS = {
    "titanic.csv": {"target": "survived", "drop": ["alive"]},
    "rank.train": {"target": "label"},
    "winequality-red.csv": {"target": "quality"},
    "adult.data": {"target": "14"},
    "Telco-Customer-Churn.csv": {"target": "Churn"},
    "AirQualityUCI.csv": {"target": "CO(GT)", "na": ["-200"]},
    "SeoulBikeData_utf8bom.csv": {"target": "Rented Bike Count"},
    "SeoulBikeData.csv": {"target": "Rented Bike Count"},
    "shanghai_housing_gbk.csv": {"target": "3"},
    "ENB2012_data.xlsx": {"target": "Y1"},
    "CTG.csv": {"target": "NSP", "drop": ["CLASS"]},
    "taxis.csv": {"target": "tip"},
}


def fit_and_print_script(directory, data, **options):
    """Return a small job's training matrix, model and printed script."""
    job, history, model = tune_in_process(directory, data, trials=1, round_count=6, **options)
    params, _ = select_best_params(history, job.spec)
    script = build_training_script(job.table.schema, job.spec, params, model.manifest, None, None)
    return job.table.arrays.train.features, model, script


def run_script(script, **variables):
    with warnings.catch_warnings(action="error", category=UserWarning):
        exec(script, variables)
    return variables


def assert_scripts_match(directory, path, matrix, model, script):
    expected = model.booster.predict(matrix)
    assert np.ptp(expected) > 0
    printed = run_script(script)
    actual = printed["model"].predict(printed["features"](printed["frame"]))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)

    saved = model.save(directory / "model")
    train = runpy.run_path(str(saved / "train.py"))
    np.testing.assert_allclose(train["train"](train["read"](path)).predict(matrix), expected, 1e-9)

    runpy.run_path(str(saved / "predict.py"))["write_predictions"](path, directory / "out.csv")
    batches = model.predict_batches(path, ReadOptions(), (), [])
    expected_table = pd.concat(batch.to_pandas() for batch in batches)
    actual_table = pd.read_csv(directory / "out.csv")
    np.testing.assert_allclose(actual_table.iloc[:, -1], expected_table.iloc[:, -1], rtol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_scripts_match_the_model_on_a_generated_table(name, tmp_path):
    task, write_table, options, is_plain = CASES[name]
    path = write_table(make_frame(task, ROW_COUNT), tmp_path)
    matrix, model, script = fit_and_print_script(tmp_path, path, **options)
    assert (script.count("\n") < MAX_PLAIN_LINE_COUNT) == is_plain
    has_empty_rows = name == "remark_between_rows"
    with pytest.warns(UserWarning, match="is missing in") if has_empty_rows else nullcontext():
        assert_scripts_match(tmp_path, path, matrix, model, script)


@pytest.mark.skipif(not SAMPLE_DIRECTORY.is_dir(), reason="the sample files are absent")
@pytest.mark.filterwarnings("ignore:Column .* is missing in")
@pytest.mark.parametrize("name", SAMPLE_OPTIONS)
def test_scripts_match_the_model_on_a_sample_file(name, tmp_path):
    path = SAMPLE_DIRECTORY / name
    assert_scripts_match(
        tmp_path, path, *fit_and_print_script(tmp_path, path, **SAMPLE_OPTIONS[name])
    )


@pytest.mark.parametrize("more_columns", [{}, {"day": DAYS}], ids=["plain", "embedded"])
def test_printed_script_fills_blanks_and_warns_of_a_changed_table(more_columns, tmp_path):
    frame = make_frame("regression", ROW_COUNT).assign(**more_columns)
    _, model, script = fit_and_print_script(tmp_path, frame)
    printed = run_script(script, frame=frame)
    blanked = frame.assign(a=np.nan, colour=None)
    with pytest.warns(UserWarning, match="is missing in"):
        actual = printed["model"].predict(printed["features"](blanked))
        expected = model.predict(blanked)
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
    with pytest.raises(UserWarning, match="not the delivered model"):
        run_script(script, frame=frame.iloc[1:])


@pytest.mark.parametrize("options", [{}, {"offset": "c"}], ids=["plain", "embedded"])
def test_printed_script_trains_the_params_while_the_job_has_no_model(options):
    frame = make_frame("regression", ROW_COUNT)
    job = prepare_test_job(frame, **options)
    params = {"objective": "regression", "num_iterations": 3, "learning_rate": 0.1, "verbosity": -1}
    script = build_training_script(job.table.schema, job.spec, params, None, None, None)
    assert run_script(script, frame=frame)["model"].num_trees() == 3


def test_printed_script_embeds_only_the_modules_that_it_needs(tmp_path):
    _, _, script = fit_and_print_script(
        tmp_path, make_frame("regression", ROW_COUNT).assign(day=DAYS)
    )
    paths = set(re.findall(r"^'runtime/(.*)\.py': ", script, re.M))
    assert {"rebuild", "encoders/date"} <= paths
    assert paths.isdisjoint({"directory", "tables", "encoders/text", "generators/pairs"})


def test_mlflow_model_predicts_as_the_model_does(tmp_path, monkeypatch):
    import mlflow

    from distopt.integrations.mlflow import PYFUNC_MODEL_SOURCE

    frame = make_frame("multiclass", ROW_COUNT).assign(day=DAYS.strftime("%d/%m/%Y"))
    _, model, _ = fit_and_print_script(tmp_path, frame)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    (tmp_path / "model.py").write_text(PYFUNC_MODEL_SOURCE)
    mlflow.pyfunc.save_model(
        tmp_path / "logged",
        python_model=str(tmp_path / "model.py"),
        artifacts={"folder": str(model.save(tmp_path / "model"))},
        pip_requirements=[],
    )
    actual = mlflow.pyfunc.load_model(str(tmp_path / "logged")).predict(frame)
    assert actual["prediction"].tolist() == model.predict(frame).tolist()
    np.testing.assert_array_equal(actual.iloc[:, 1:], model.predict_proba(frame))
