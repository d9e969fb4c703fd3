"""Convert a model to ONNX, and verify the result against LightGBM with onnxruntime."""

import warnings

import numpy as np

from distopt.data.arrays import Array
from distopt.errors import InputError, require_extra
from distopt.export.float32 import InputType, collect_thresholds, parse_splits, round_thresholds
from distopt.runtime.model_text import (
    CATEGORICAL,
    MISSING_GOES_LEFT,
    NAN_IS_MISSING,
    ModelText,
    Tree,
)
from distopt.runtime.predictor import Predictor
from distopt.schemas.manifest import Float32Rounding, ModelManifest

ZERO_IS_MISSING = 4  # a bit of a split's decision_type
PROBE_ROW_COUNT = 1_000
PROBE_MISSING_FRACTION = 0.1
RELATIVE_TOLERANCE = 1e-4  # of the predictions' magnitude; onnxruntime sums in float32
SPREAD_TOLERANCE = 0.01  # of the predictions' standard deviation
# Among enough continuous values, a few lie within float32's rounding error of any threshold.
MAX_NOISE_STEP_FRACTION = 1e-6  # float32's spacing at the thresholds, over the feature's range
MAX_NOISE_ROW_FRACTION = 1e-3
MIN_UNMEASURED_GAP = 16  # float32 steps between a feature's thresholds, if no rows were measured
FLOAT64_REMEDY = "For float64 input, use --onnx-float64 (in Python, onnx='float64')."


def convert_to_onnx(
    text: str, predictor: Predictor, manifest: ModelManifest, is_float64: bool
) -> bytes:
    """Return the booster `text` as serialized ONNX. Raise InputError if it would predict otherwise.

    With `is_float64`, the input and the thresholds are float64, so no row takes another branch.
    """
    require_extra("onnx", "onnxmltools", "onnxruntime")
    from distopt.export.onnx_graph import build_onnx_model

    model = ModelText.parse(text)
    _check_tree_support(model)
    thresholds = collect_thresholds(model)
    model.trees = [_make_missing_explicit(tree) for tree in model.trees]
    if not is_float64:
        rounding = manifest.float32_rounding
        if rounding is None:
            _check_unmeasured_precision(model, thresholds)
        else:
            _check_measured_precision(model, thresholds, rounding)
        rounded_down = set(rounding.rounded_down if rounding else [])
        is_rounded_down = np.array([name in rounded_down for name in model.features])
        model.trees = [_round_tree(tree, is_rounded_down) for tree in model.trees]
    input_type: InputType = np.float64 if is_float64 else np.float32
    has_offsets = bool(predictor.schema.get("offsets"))
    classes = predictor.classes.tolist()
    serialized = build_onnx_model(model, manifest, classes, has_offsets, input_type)
    inputs = {"input": _generate_probe_rows(model, thresholds, input_type)}
    if has_offsets:
        inputs["offset"] = np.zeros((PROBE_ROW_COUNT, 1), np.float32)
    _check_predictions(serialized, inputs, predictor)
    return serialized


def _check_tree_support(model: ModelText) -> None:
    for tree in model.trees:
        if tree.get("is_linear=") == "1":
            raise InputError("ONNX has no linear trees. Search again without linear_tree.")
        if any(int(kind) & ZERO_IS_MISSING for kind in tree["decision_type="].split()):
            raise InputError("ONNX cannot take 0 as missing. Use --na 0, not zero_as_missing.")


def _check_measured_precision(
    model: ModelText, thresholds: dict[int, Array], rounding: Float32Rounding
) -> None:
    """Refuse a model that routes training rows differently, beyond float32's rounding noise."""
    misrouted = rounding.misrouted
    row_count = rounding.row_count
    for feature, (name, value_range) in enumerate(model.features.items()):
        if not (count := misrouted.get(name)):
            continue
        step = float(np.spacing(np.abs(thresholds[feature]).max().astype(np.float32)))
        bounds = value_range.strip("[]").split(":") if ":" in value_range else thresholds[feature]
        is_fine_step = step < min(1, MAX_NOISE_STEP_FRACTION * np.ptp(np.array(bounds, float)))
        if not is_fine_step or count > max(1, MAX_NOISE_ROW_FRACTION * row_count):
            raise InputError(
                f"ONNX takes float32, which has too few digits for {name!r}: up to "
                f"{min(count, row_count):,} of {row_count:,} training rows would take another "
                f"branch. {FLOAT64_REMEDY}"
            )
    if misrouted:
        warnings.warn(
            f"In ONNX, up to {sum(misrouted.values()):,} of {row_count:,} training rows take "
            "another branch, as a value equals a split's threshold once rounded to float32.",
            stacklevel=4,
        )


def _check_unmeasured_precision(model: ModelText, thresholds: dict[int, Array]) -> None:
    """Refuse features whose adjacent integers, or whose thresholds, float32 may not separate."""
    names = list(model.features)
    for feature, values in thresholds.items():
        values = _merge_close_thresholds(values)
        steps = np.spacing(np.abs(values).astype(np.float32))
        gaps = np.diff(values) / steps[1:]
        is_dense = len(gaps) > 0 and np.quantile(gaps, 0.75) < MIN_UNMEASURED_GAP
        is_derived = "#" in names[feature]  # and so float32 already
        if (is_dense or steps.max() >= 1) and not is_derived:
            raise InputError(
                f"ONNX takes float32, which may have too few digits for {names[feature]!r}. "
                f"{FLOAT64_REMEDY}"
            )


def _merge_close_thresholds(thresholds: Array) -> Array:
    """Round off the last digits, in which one threshold may differ between ensemble members."""
    return np.unique([float(f"{value:.14g}") for value in thresholds])


def _make_missing_explicit(tree: Tree) -> Tree:
    """Make each split state where NaN goes. One that saw no NaN in training treats it as 0."""
    decision_types = []
    for _, decision_type, threshold in parse_splits(tree):
        if decision_type & CATEGORICAL:
            decision_type = CATEGORICAL | NAN_IS_MISSING
        elif not decision_type & NAN_IS_MISSING:
            decision_type = NAN_IS_MISSING
            if threshold >= 0:
                decision_type |= MISSING_GOES_LEFT
        decision_types.append(str(decision_type))
    return tree | {"decision_type=": " ".join(decision_types)}


def _round_tree(tree: Tree, is_rounded_down: Array) -> Tree:
    """Round thresholds to float32. `is_rounded_down` gives the direction for each feature."""
    features = np.array(tree["split_feature="].split(), int)
    exact = np.array(tree["threshold="].split(), float)
    rounded = np.where(
        is_rounded_down[features], round_thresholds(exact, True), round_thresholds(exact, False)
    )
    return tree | {"threshold=": " ".join(map(repr, rounded.tolist()))}


def _generate_probe_rows(
    model: ModelText, thresholds: dict[int, Array], input_type: InputType
) -> Array:
    """Return rows with values on both sides of the thresholds, in every category, and missing."""
    rng = np.random.default_rng(0)
    rows = np.zeros((PROBE_ROW_COUNT, len(model.features)), input_type)
    for feature, feature_info in enumerate(model.features.values()):
        if feature in thresholds:
            cuts = _merge_close_thresholds(thresholds[feature])
            extremes = [cuts[0] - abs(cuts[0]) - 1, cuts[-1] + abs(cuts[-1]) + 1]
            values = np.append((cuts[1:] + cuts[:-1]) / 2, extremes).astype(input_type)
            values = np.setdiff1d(values, cuts.astype(input_type))
            rows[:, feature] = rng.choice(values, PROBE_ROW_COUNT)
        elif not feature_info.startswith(("[", "none")):  # a list of categories, not a range
            codes = [int(code) for code in feature_info.split(":")]
            rows[:, feature] = rng.choice(codes, PROBE_ROW_COUNT)
    rows[rng.random(rows.shape) < PROBE_MISSING_FRACTION] = np.nan
    return rows


def _check_predictions(serialized: bytes, inputs: dict[str, Array], predictor: Predictor) -> None:
    """Raise InputError unless onnxruntime and LightGBM agree on `inputs`."""
    from onnxruntime import InferenceSession

    session = InferenceSession(serialized, providers=["CPUExecutionProvider"])
    actual = session.run(None, inputs)[-1]
    expected = np.asarray(predictor.booster.predict(inputs["input"]))
    expected = predictor.expand_outputs(expected) if actual.shape[1] > 1 else expected[:, None]
    tolerance = RELATIVE_TOLERANCE * (np.abs(expected) + np.abs(expected).mean())
    if not len(predictor.classes) and np.ptp(expected, axis=0).all():
        # For a target such as 1.8e9 ± 20, a small relative error can exceed all of its variation.
        tolerance = np.minimum(tolerance, SPREAD_TOLERANCE * expected.std(axis=0))
    errors = np.abs(actual - expected)
    if (errors > tolerance).any():
        raise InputError(
            f"In ONNX this model's predictions differ by up to {errors.max():.3g}, so nothing was "
            "written. Export without --onnx, and serve it with predict.py."
        )
