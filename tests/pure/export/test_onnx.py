"""An ONNX export predicts as the model does, or is refused."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import make_frame, tune_in_process
from msgspec.structs import replace

from distopt import InputError, Model

ROW_COUNT = 160


def fit_model(directory, frame):
    job, _, model = tune_in_process(directory, frame, trials=1, round_count=6)
    model.measure_float32_rounding(job.table.arrays.train.features)
    return model


def predict_with_onnx(directory, inputs):
    session = onnxruntime.InferenceSession(directory / "model.onnx")
    return session.run(None, {"input": inputs})[-1]


def make_coded_frame(codes):
    """The target depends only on which of `codes` a row has."""
    rng = np.random.default_rng(0)
    indices = rng.integers(len(codes), size=ROW_COUNT)
    noise = rng.normal(size=(2, ROW_COUNT))
    return pd.DataFrame({"code": np.take(codes, indices), "x": noise[0], "y": indices + noise[1]})


@pytest.mark.parametrize("origin", ["job", "loaded", "retrained", "unmeasured"])
@pytest.mark.parametrize(
    "codes", [(20250100, 20250101), (123456789, 123456790, 987654321), (0.5, 0.5 + 1e-9, 7)]
)
def test_onnx_refuses_values_that_float32_merges(codes, origin, tmp_path):
    frame = make_coded_frame(codes)
    model = fit_model(tmp_path, make_coded_frame((1, 2)) if origin == "retrained" else frame)
    if origin == "loaded":
        model = Model.load(model.save(tmp_path / "saved"))
    elif origin == "retrained":
        model = model.retrain(frame)
    elif origin == "unmeasured":
        model.manifest = replace(model.manifest, float32_rounding=None)
    if origin != "unmeasured" or codes[0] > 1:  # without rows, only large values can be detected
        with pytest.raises(InputError, match=r"too few digits for 'code'.*--onnx-float64"):
            model.save(tmp_path / "model", onnx=True)
    actual = predict_with_onnx(model.save(tmp_path / "model", onnx="float64"), model.encode(frame))
    np.testing.assert_allclose(actual[:, 0], model.predict(frame), atol=1e-5)


@pytest.mark.parametrize(
    "codes", [(20250101, 20250102), (2**23 + 1, 2**23 + 2), (123456789, 223456789), (0.1, 0.2)]
)
def test_onnx_matches_on_values_that_float32_keeps_apart(codes, tmp_path):
    frame = make_coded_frame(codes)
    model = fit_model(tmp_path, frame)
    inputs = model.encode(frame).astype("float32")
    actual = predict_with_onnx(model.save(tmp_path / "model", onnx=True), inputs)
    np.testing.assert_allclose(actual[:, 0], model.predict(frame), atol=1e-5)


def test_onnx_refuses_predictions_that_float32_cannot_tell_apart(tmp_path):
    frame = make_frame("regression", ROW_COUNT)
    model = fit_model(tmp_path, frame.assign(y=1.8e9 + 20 * frame["y"]))
    with pytest.raises(InputError, match="predictions differ"):
        model.save(tmp_path / "model", onnx=True)


def test_onnx_warns_of_rounding_noise_and_refuses_more(fit, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=ROW_COUNT)
    frame = pd.DataFrame({"x": values, "y": values + rng.normal(size=ROW_COUNT)})
    model = fit(frame)
    threshold = model.booster.dump_model()["tree_info"][0]["tree_structure"]["threshold"]
    # These two values lie on either side of the threshold, and are equal in float32.
    neighbours = [[threshold], [np.nextafter(threshold, np.inf)]]

    model.measure_float32_rounding(np.vstack([model.encode(frame), neighbours]))
    with pytest.warns(UserWarning, match="up to 1 of 162 training rows take another branch"):
        directory = model.save(tmp_path / "model", onnx=True)
    actual = predict_with_onnx(directory, model.encode(frame).astype("float32"))
    np.testing.assert_allclose(actual[:, 0], model.predict(frame), atol=1e-5)

    model.measure_float32_rounding(np.vstack([model.encode(frame), neighbours, neighbours]))
    with pytest.raises(InputError, match="too few digits for 'x': up to 2 of 164"):
        model.save(tmp_path / "model", onnx=True)
