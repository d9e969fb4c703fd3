"""Feature generators: accuracy, absence of target leakage, and export."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from helpers import (
    build_datasets,
    build_incumbent_model,
    make_frame,
    prepare_test_job,
    run_search_in_process,
)

from distopt import Model
from distopt.runtime.generators.base import FeatureGenerator, FeatureSet
from distopt.runtime.model_text import ModelText, build_lookup_tree
from distopt.scheduling.incumbent import find_best_plain_candidate, find_incumbent
from distopt.schemas import CandidateId, EnsembleMergeTask, RefitTask, ValidationTask
from distopt.search_space.configs import GENERATOR_LABEL_PREFIX, make_config
from distopt.search_space.distributions import SearchSpace
from distopt.training.blobs import unpack_model
from distopt.training.refit import run_refit, run_validation

KINDS = sorted(FeatureGenerator.by_kind)
RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame(RNG.normal(size=(900, 12))).add_prefix("x")
FEATURES["shop"], FEATURES["item"] = RNG.integers(12, size=(2, len(FEATURES)))
SIGNALS = {
    "additive_start": FEATURES.filter(like="x").sum(axis=1),
    "pairs": 3 * FEATURES["x0"] * FEATURES["x1"] + FEATURES["x0"] + FEATURES["x1"],
    "projections": 3 * np.tanh(FEATURES.filter(like="x").sum(axis=1)),
    "target_means": 2 * RNG.normal(size=(12, 12))[FEATURES["shop"], FEATURES["item"]]
    + FEATURES["shop"] / 6
    + FEATURES["item"] / 6,
}


def compute_validation_loss(datasets, kinds, round_count=40):
    values = {"num_leaves": 8, "num_iterations": round_count} | {
        f"{GENERATOR_LABEL_PREFIX}{kind}": True for kind in kinds
    }
    config = make_config(values, datasets.problem)
    task = ValidationTask(
        candidate_id=CandidateId("tuned"), trial_number=1, config=config, split_count=2
    )
    return run_validation(datasets, task, lambda _: None).result.loss


@pytest.mark.parametrize("kind", KINDS)
def test_generator_reduces_loss_on_its_signal(kind):
    datasets = build_datasets(
        prepare_test_job(FEATURES.assign(y=SIGNALS[kind] + RNG.normal(0, 0.5, len(FEATURES))))
    )
    assert compute_validation_loss(datasets, [kind]) < 0.85 * compute_validation_loss(datasets, [])


@pytest.mark.parametrize("kind", KINDS)
def test_generator_does_not_leak_a_random_target(kind):
    noise = np.random.default_rng(1).integers(2, size=len(FEATURES))
    frame = FEATURES.assign(y=noise, user=np.arange(len(FEATURES)) % 300)
    assert (
        compute_validation_loss(build_datasets(prepare_test_job(frame, metric="auc")), [kind])
        > -0.57
    )


def test_target_means_exclude_labels_of_the_row_and_its_duplicates():
    frame = FEATURES.assign(
        y=np.random.default_rng(1).normal(size=len(FEATURES)), user=np.arange(len(FEATURES)) % 300
    )
    datasets = build_datasets(prepare_test_job(pd.concat([frame, frame])))
    training = datasets.build_training_data(datasets.problem.params)
    means = FeatureSet(training, ["target_means"]).build_training_matrix()[
        :, FEATURES.shape[1] + 2 :: 2
    ]
    assert max(np.corrcoef(mean, training.labels)[0, 1] for mean in means.T) < 0.12


@pytest.mark.parametrize(
    ("problem_type", "objective"),
    [("binary", None), ("multiclass", None), ("regression", "tweedie")],
)
def test_stored_model_reproduces_validation_loss(problem_type, objective):
    frames = [make_frame(problem_type, 300, seed) for seed in (0, 1)]
    train, valid = (
        frame.assign(y=np.exp(frame["y"] / 2)) if objective else frame for frame in frames
    )
    job = prepare_test_job(train, valid=valid, objective=objective)
    datasets = build_datasets(job)
    values = {"num_iterations": 10} | {f"{GENERATOR_LABEL_PREFIX}{kind}": True for kind in KINDS}
    task = RefitTask(
        candidate_id=CandidateId("tuned"),
        trial_number=1,
        config=make_config(values, datasets.problem),
    )
    text, entries = unpack_model(run_refit(datasets, task, lambda _: None).blob)
    matrix = job.table.arrays.valid.features
    generated = [
        FeatureGenerator.load(entry).generate_features(matrix).astype("f4") for entry in entries
    ]
    features = np.hstack([matrix, *generated])
    raw = lgb.Booster(model_str=text).predict(features, raw_score=True)
    task = task.to_validation(0)
    assert datasets.create_scorer(task.config.params).compute_loss(
        raw, job.table.arrays.valid
    ) == pytest.approx(run_validation(datasets, task, lambda _: None).result.loss)


@pytest.mark.parametrize(
    ("boundaries", "missing_leaf", "values", "expected_leaves"),
    [
        ([0.5, 1.5, 9], 1, [0, 0.5, 1, 2, 10, np.nan], [0, 0, 1, 2, 3, 1]),
        ([40, 0, 3], None, [40, 0, 3, 7, 99, np.nan], [0, 1, 2, 3, 3, 3]),
        ([], 0, [1, np.nan], [0, 0]),
    ],
)
def test_lookup_tree_routes_values_to_expected_leaves(
    boundaries, missing_leaf, values, expected_leaves
):
    leaf_count = len(boundaries) + 1
    tree = build_lookup_tree(
        0, boundaries, list(map(float, range(leaf_count))), [1] * leaf_count, missing_leaf
    )
    booster = lgb.Booster(model_str=str(ModelText.from_trees([tree], ["x"], 1)))
    assert booster.predict(np.array(values)[:, None]).tolist() == expected_leaves


def test_ensemble_with_generated_features_is_monotone_and_has_plain_best_params(tmp_path):
    frame = FEATURES[:400].assign(y=sum(SIGNALS.values())[:400])
    job = prepare_test_job(
        frame, ensemble=True, monotone={"x0": 1}, validation=2, params={"num_iterations": 30}
    )
    history = run_search_in_process(job, 8, tmp_path)
    assert isinstance(find_incumbent(history).task, EnsembleMergeTask)
    assert find_best_plain_candidate(history, job.spec).task.config.is_plain
    model = Model.load(build_incumbent_model(job, history, tmp_path).save(tmp_path / "model"))
    assert model.schema.derived
    predictions = [model.predict(frame.assign(x0=value)) for value in np.linspace(-2, 2, 5)]
    assert (np.diff(predictions, axis=0) >= 0).all() and (predictions[-1] > predictions[0]).any()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ensemble": True, "derive": False},
        {"ensemble": True, "params": {"interaction_constraints": [["x0"], ["x1"]]}},
    ],
)
def test_search_space_omits_generators_when_options_disable_them(options):
    space = SearchSpace.from_builtins(
        prepare_test_job(FEATURES.assign(y=SIGNALS["pairs"]), **options).spec.space
    )
    assert not [label for label in space.index_by_label if label.startswith(GENERATOR_LABEL_PREFIX)]
