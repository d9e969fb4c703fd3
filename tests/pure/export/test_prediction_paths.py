"""Tables, single rows, predict.py and retrained models give consistent predictions."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest
from helpers import load_exported_script, make_frame, tune_in_process
from hypothesis import given
from hypothesis import strategies as st

from distopt import InputError
from distopt.data.source import ReadOptions
from distopt.export.model import Model

WORDS = ["late", "broken", "fine", "fast", "the", "parcel", "was", "very"]


def make_table(task, row_count=240, seed=0):
    rng, frame = np.random.default_rng(seed), make_frame(task, row_count, seed)
    frame["day"] = pd.date_range("2020", periods=row_count, freq="17h").astype(str)
    frame["remark"] = [" ".join(rng.choice(WORDS, 7)) for _ in range(row_count)]
    frame["years"] = rng.uniform(0.2, 1, row_count).round(2)
    return frame.assign(y=np.exp(frame["y"] / 2).round()) if task == "regression" else frame


JOBS = {
    "threshold": ("binary", {"error_costs": "1,4"}),
    "classes": ("multiclass", {"ensemble": True, "trials": 7}),
    "exposure": ("regression", {"exposure": "years", "ensemble": True, "trials": 7}),
    "quantiles": ("regression", {"quantiles": [0.1, 0.5, 0.9], "offset": "years"}),
}


@pytest.fixture(scope="module", params=JOBS)
def prediction_case(request, tmp_path_factory):
    (task, options), directory = JOBS[request.param], tmp_path_factory.mktemp("job")
    model = tune_in_process(directory, make_table(task), round_count=10, **options)[2]
    new = make_table(task, 30, seed=1).drop(columns="y")
    expected = pd.concat(batch.to_pandas() for batch in predict_batches(model, new))
    return model, directory, new, expected, make_table(task)


def predict_batches(model, rows, explain=False):
    return model.predict_batches(rows, ReadOptions(), (), [], explain)


def test_predict_script_matches_the_model(prediction_case):
    model, directory, new, expected, _ = prediction_case
    script = load_exported_script(model, directory, "predict.py")
    pd.testing.assert_frame_equal(script["predict"](new), expected, check_dtype=False)
    np.testing.assert_array_equal(script["encode"](new), model.encode(new))
    assert model.encode(new).shape[1] == model.booster.num_feature()
    new.rename(columns=str.upper).to_csv(directory / "new.csv", index=False, sep=";")
    read = script["tables"].read_table(directory / "new.csv", script["SCHEMA"], False)
    pd.testing.assert_frame_equal(script["predict"](read), expected, check_dtype=False)


def test_train_script_and_retrain_reproduce_the_model(prediction_case):
    model, directory, new, _, train = prediction_case
    inputs = model.encode(new)
    for booster in (
        load_exported_script(model, directory, "train.py")["train"](train),
        model.retrain(train).booster,
    ):
        np.testing.assert_allclose(
            booster.predict(inputs), model.booster.predict(inputs), rtol=1e-6
        )


def test_predict_takes_a_dict_or_series_as_one_row(prediction_case):
    model, _, new, expected, _ = prediction_case
    for rows in (new.to_dict("records"), [row for _, row in new.iterrows()]):
        assert [model.predict(row)[0] for row in rows] == expected["prediction"].tolist()
    assert pickle.loads(pickle.dumps(model)).predict(new).tolist() == model.predict(new).tolist()


def test_explain_gives_contributions_by_column_that_sum_to_the_raw_score(prediction_case):
    model, _, new, expected, _ = prediction_case
    explained = model.explain(new)
    assert list(explained) == [f"contribution_{name}" for name in [*new, "base"]]
    raw = model.booster.predict(model.encode(new), raw_score=True)
    if "quantile_0.5" in expected:
        raw = expected["prediction"]
    elif model.schema.offsets:
        raw = np.log(expected["prediction"])
    np.testing.assert_allclose(
        explained.sum(axis=1), raw.max(1) if raw.ndim > 1 else raw, atol=1e-9
    )
    (written,) = predict_batches(model, new, explain=True)
    np.testing.assert_array_equal(written.to_pandas()[list(explained)], explained)


@pytest.fixture(scope="module")
def plain_model(fit):
    return fit(
        make_table("regression").assign(code=np.arange(240) % 3), categorical="code", na=["-1"]
    )


@pytest.mark.filterwarnings("ignore:Generating overly large repr")  # of the `plain_model` argument
@pytest.mark.filterwarnings("ignore:Column .* is missing in")  # only for some of the examples
@given(
    st.sampled_from(
        [1, 2.5, -1, "3.5", " 4 ", None, np.nan, "", "NA", True, np.float32(0.1), pd.NA]
    ),
    st.sampled_from(["red", " red", "RED", None, np.nan, "", "?"]),
    st.datetimes().map(str) | st.dates(date(1700, 1, 1), date(2200, 1, 1)) | st.just("3 May 2021"),
    st.sampled_from([1, 2.0, "1", np.int8(2), None]),
    st.sampled_from(["Very LATE, very", "", None, "ＦＡＳＴ"]),
)
def test_encode_gives_a_single_row_the_same_values_as_a_table(
    plain_model, a, colour, day, code, remark
):
    row = make_table("regression", 1).iloc[0].to_dict()
    row |= {"a": a, "colour": colour, "day": day, "code": code, "remark": remark}
    expected = plain_model.encode(pd.DataFrame([row], dtype=object))
    np.testing.assert_allclose(plain_model.encode(row), expected, rtol=1e-14, atol=1e-7)


def test_predict_reports_new_categories_and_invalid_cells_of_a_single_row(plain_model):
    row = make_table("regression", 1).iloc[0].to_dict() | {"code": 1}
    with pytest.warns(UserWarning, match="never saw.*'mauve'"):
        plain_model.predict(row | {"colour": "mauve"})
    with pytest.raises(InputError, match="held numbers in training, but here has 'many'"):
        plain_model.predict(row | {"a": "many"})
    with pytest.raises(InputError, match="no column 'a'"):
        plain_model.predict({name: cell for name, cell in row.items() if name != "a"})


def test_retrain_learns_new_categories_and_reports_drift(fit, tmp_path):
    old, new = make_frame("regression", 600), make_frame("regression", 600, seed=1)
    model = fit(old)
    assert model.retrain(new).notes == ["No column has drifted from the training table."]
    new["colour"] = new["colour"].replace("blue", "mauve")
    new = new.assign(c=new["c"] + 1, y=new["y"] + 4 * (new["colour"] == "mauve"))
    retrained = model.retrain(new)
    drifted = {note.split("'")[1] for note in retrained.notes if "drifted" in note}
    assert drifted == {"c", "colour", "y"} and "'mauve'" in retrained.notes[0]
    predicted = pd.Series(Model.load(retrained.save(tmp_path / "new")).predict(new))
    assert predicted.groupby(new["colour"]).mean().idxmax() == "mauve"
    with pytest.raises(InputError, match="already holds something else"):
        retrained.save(model.save(tmp_path / "old"))


def test_retrain_requires_trust_code_for_a_custom_objective(fit):
    model = fit(make_frame("regression"))
    model.objective_source = "raise SystemExit"
    with pytest.raises(InputError, match="--trust-code"):
        model.retrain(make_frame("regression"))
