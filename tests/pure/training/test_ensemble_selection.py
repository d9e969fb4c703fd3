"""Temperature scaling, ensemble weights, and pruning against the current ensemble."""

import numpy as np
import pandas as pd
import pytest
from helpers import build_datasets, prepare_test_job
from sklearn.datasets import load_digits

from distopt.data.arrays import Rows
from distopt.schemas import Fidelity, TrialTask
from distopt.search_space.configs import make_config
from distopt.training.cross_validation import run_trial
from distopt.training.ensemble_selection import select_ensemble_weights
from distopt.training.temperature_scaling import fit_temperature

PIXELS, DIGITS = load_digits(return_X_y=True)
FRAME = pd.DataFrame(PIXELS[::3]).add_prefix("p").assign(y=DIGITS[::3] % 2)
RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 2, 20_000)
ROWS = Rows(LOGITS, (RNG.logistic(size=len(LOGITS)) < LOGITS).astype(float))


@pytest.fixture(scope="module")
def datasets():
    return build_datasets(prepare_test_job(FRAME, ensemble=True))


@pytest.mark.parametrize("overconfidence", [0.9, 1.5, 2.5])
def test_fit_temperature_corrects_known_overconfidence(overconfidence):
    scale, _ = fit_temperature(overconfidence * LOGITS, ROWS)
    assert scale == pytest.approx(1 / overconfidence, rel=0.04)


def test_selection_weights_independent_errors_equally_and_drops_noise(datasets):
    model_scores = [
        LOGITS + RNG.normal(size=len(LOGITS)),
        2 * (LOGITS + RNG.normal(size=len(LOGITS))),
    ]
    model_scores.append(RNG.normal(size=len(LOGITS)) * 9)
    scorer = datasets.create_scorer(datasets.problem.params)
    weights = select_ensemble_weights(scorer, model_scores, [0.3, 0.3, 0.1], ROWS)
    assert weights.keys() == {0, 1} and weights[0] == pytest.approx(2 * weights[1], rel=0.1)
    size_limited_weights = select_ensemble_weights(scorer, model_scores, [0.6, 0.6, 0.6], ROWS)
    assert len(size_limited_weights) == 1


@pytest.mark.parametrize(("metric", "is_overtrained"), [("logloss", True), ("auc", False)])
def test_members_train_past_the_best_round_only_under_log_loss(metric, is_overtrained):
    datasets = build_datasets(prepare_test_job(FRAME, ensemble=True, metric=metric))
    values = {"num_leaves": 16, "min_data_in_leaf": 3, "feature_fraction": 0.4}
    config = make_config(values, datasets.problem)
    task = TrialTask(trial_number=1, fidelity=Fidelity(split_count=5), config=config)
    result = run_trial(datasets, task, lambda _: None).result
    assert (result.member_round_count > result.round_count) == is_overtrained


def test_trial_is_pruned_if_it_does_not_improve_the_ensemble(datasets):
    config = make_config({}, datasets.problem)
    task = TrialTask(trial_number=1, fidelity=Fidelity(split_count=2), config=config)
    labels = datasets.concatenate_validation_rows([0], None).labels
    for ensemble_scores, expected_state in ((8 * labels - 4, "pruned"), (0 * labels, "done")):
        assert (
            run_trial(datasets, task, lambda _: None, {"0": ensemble_scores}).result.state
            == expected_state
        )
