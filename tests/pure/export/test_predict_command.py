"""The `predict` command: its rows can always be matched with those of its input."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import make_frame

from distopt import InputError
from distopt.cli.predict import predict
from distopt.data.readers import delimited

FRAME = make_frame("regression", row_count=200)
FRAME["colour"] = FRAME["colour"].replace({"red": "Århus", "green": "Tromsø", "blue": "Ñuñoa"})
LINES = FRAME[:30].to_csv(index=False).splitlines()


@pytest.fixture(scope="module")
def model(fit, tmp_path_factory):
    FRAME.to_csv(path := tmp_path_factory.mktemp("table") / "t.csv", index=False, encoding="cp1252")
    return fit(path, encoding="cp1252")


@pytest.fixture
def run_predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")

    def run_predict(lines, *flags, encoding="utf-8"):
        (tmp_path / "new.csv").write_text("\n".join(lines) + "\n", encoding)
        arguments = ["model", "new.csv", "--out", "p.csv", *flags]
        output = CliRunner().invoke(predict, arguments, catch_exceptions=False).output
        return pd.read_csv("p.csv", dtype={"id": str}), output

    return run_predict


def test_predict_keeps_row_order_and_escapes_formulas_in_ids(model, run_predict, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1_000)
    ids = ["=cmd()", *(f"{row:07}" for row in range(199))]
    predictions, _ = run_predict(
        FRAME.assign(id=ids).to_csv(index=False).splitlines(), "--id", "id"
    )
    assert predictions["id"].tolist() == ["'=cmd()", *ids[1:]]
    np.testing.assert_allclose(predictions["prediction"], model.predict(FRAME))


@pytest.mark.parametrize("line", [",,,,", "see below", LINES[0], "Total,,,,12"])
@pytest.mark.parametrize("block_bytes", [200, 10_000])
def test_predict_keeps_row_indices_around_a_non_data_row(
    line, block_bytes, model, run_predict, monkeypatch
):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    predictions, _ = run_predict([*LINES[:13], line, *LINES[13:]])
    np.testing.assert_allclose(predictions["prediction"].drop(12), model.predict(FRAME[:30]))


def test_predict_drops_trailing_non_data_rows_with_a_note(run_predict):
    predictions, output = run_predict([*LINES, ",,,,", "Total,,,,12", ",,,,"])
    assert len(predictions) == 30
    assert "row 32" in output and "3 empty rows" in output


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("colour", ["Århus", "Tromsø", "Ñuñoa"])
def test_predict_reads_unicode_or_the_training_encoding(colour, encoding, model, run_predict):
    row = FRAME[FRAME["colour"] == colour][:1]
    predictions, output = run_predict(row.to_csv(index=False).splitlines(), encoding=encoding)
    np.testing.assert_allclose(predictions["prediction"], model.predict(row))
    assert "never saw" not in output


def test_predict_keeps_the_existing_output_on_failure(run_predict, tmp_path):
    (tmp_path / "p.csv").write_text("previous")
    with pytest.raises(InputError, match="lacks the columns"):
        run_predict(["other", "1"])
    assert (tmp_path / "p.csv").read_text() == "previous"
