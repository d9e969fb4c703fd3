"""A missing value in a column that had none in training is imputed, with a warning."""

import numpy as np
import pandas as pd
import pytest
from helpers import load_exported_script, prepare_test_job, tune_in_process
from scipy import sparse

from distopt.data.source import ReadOptions

ROW_COUNT = 401
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "income": RNG.normal(60_000, 15_000, ROW_COUNT).round(),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(300, size=ROW_COUNT), "D"),
        "start": [f"{hour}:30" for hour in RNG.integers(6, 20, ROW_COUNT)],
        "smoker": np.where(RNG.random(ROW_COUNT) < 0.2, "yes", "no"),
        "gaps": np.where(RNG.random(ROW_COUNT) < 0.2, np.nan, RNG.random(ROW_COUNT)),
    }
)
FRAME["y"] = 5.0 * (FRAME["income"] < 45_000) + 5 * (FRAME["smoker"] == "yes")
FRAME["y"] += RNG.normal(size=ROW_COUNT)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tune_in_process(tmp_path_factory.mktemp("imputation"), FRAME, trials=1)[2]


@pytest.mark.parametrize("name", ["income", "day", "start", "smoker"])
def test_missing_value_is_imputed_with_median_in_every_encoder(model, name, tmp_path):
    expected = model.encode(FRAME)
    is_filled = [feature.startswith(name) for feature in model.schema.feature_names]
    expected[:, is_filled] = np.median(expected[:, is_filled], axis=0)
    incomplete = FRAME.assign(**{name: FRAME[name].mask(FRAME.index >= 0)})
    script = load_exported_script(model, tmp_path, "predict.py")
    for encode in (model.encode, script["encode"]):
        with pytest.warns(UserWarning, match=f"'{name}' is missing in {ROW_COUNT} rows"):
            np.testing.assert_array_equal(encode(incomplete), expected)

    predictions = model.booster.predict(expected)
    for cell in (None, np.nan, pd.NA, pd.NaT, "", "NA"):
        with pytest.warns(UserWarning, match=f"'{name}' is missing in 1 row,"):
            assert model.predict(FRAME.iloc[0].to_dict() | {name: cell}) == predictions[0]

    incomplete.to_csv(tmp_path / "new.csv", index=False)
    notes = []
    (batch,) = model.predict_batches(tmp_path / "new.csv", ReadOptions(), (), notes)
    np.testing.assert_array_equal(batch["prediction"], predictions)
    assert f"'{name}' is missing" in " ".join(notes)

    for option in ("valid", "test"):
        table = prepare_test_job(FRAME, **{option: incomplete.assign(y=FRAME["y"] + 1)}).table
        np.testing.assert_array_equal(getattr(table.arrays, option).features, expected)
        assert f"'{name}' is missing" in " ".join(table.notes)


def test_sparse_missing_value_is_imputed_with_median(tmp_path):
    rng = np.random.default_rng(0)
    incomes = rng.normal(60_000, 15_000, (2601, 1))
    other_columns = sparse.random(2601, 2000, density=0.001, rng=rng)
    matrix = sparse.hstack([incomes, other_columns], "csr")
    labels = (incomes[:, 0] < 45_000) + rng.normal(size=2601)
    _, _, model = tune_in_process(tmp_path, matrix, target=labels, trials=1, round_count=3)
    incomplete = sparse.hstack([np.full_like(incomes, np.nan), other_columns], "csr")
    assert model.schema.is_sparse
    with pytest.warns(UserWarning, match="'0' is missing in 2,601 rows"):
        assert (model.encode(incomplete)[:, 0].toarray() == np.median(incomes)).all()
    assert np.isnan(incomplete[0, 0])


@pytest.mark.filterwarnings("error")
def test_column_with_missing_training_values_is_not_imputed(model):
    assert np.isnan(model.encode(FRAME.assign(gaps=np.nan))[:, -1]).all()


def test_retrain_relearns_fill_values(model):
    is_missing = FRAME.index % 4 == 0
    frame = FRAME.assign(income=FRAME["income"].mask(is_missing), gaps=7.0)
    retrained = model.retrain(frame.assign(y=FRAME["y"] + 100 * is_missing))
    assert retrained.predict(frame)[is_missing].min() > retrained.predict(frame)[~is_missing].max()
    with pytest.warns(UserWarning, match="'gaps' is missing"):
        assert (retrained.encode(FRAME.assign(gaps=np.nan))[:, -1] == 7).all()
