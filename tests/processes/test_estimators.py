"""The scikit-learn estimators: estimator checks, label handling and column matching."""

import pickle
from contextlib import closing, nullcontext

import numpy as np
import pytest
from helpers import Cluster, make_frame
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from distopt import DistoptClassifier, DistoptRegressor, InputError, Model

MINIMAL_SEARCH = {
    "trials": 1,
    "validation": "holdout",
    "params": {"num_iterations": 20, "min_data": 2},
}
CHECKS_WITH_TOO_FEW_ROWS = [
    "check_classifier_data_not_an_array",
    "check_classifiers_one_label_sample_weights",
    "check_fit2d_1feature",
    "check_n_features_in_after_fitting",
    "check_regressors_no_decision_function",
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
    "check_sample_weights_not_overwritten",
    "check_sample_weights_pandas_series",
    "check_sample_weights_not_an_array",
    "check_sample_weights_shape",
]


@pytest.fixture(scope="module")
def address(mongod, tmp_path_factory):
    """Return a database address with one worker for all fits, since start-up dominates a fit."""
    directory = tmp_path_factory.mktemp("estimators")
    with closing(Cluster(f"{mongod.address}/{directory.name}", directory)) as cluster:
        cluster.start_worker()
        yield cluster.address


def has_string_names(table):
    return hasattr(table, "columns") and isinstance(table.columns[0], str)


@parametrize_with_checks(
    [DistoptClassifier(**MINIMAL_SEARCH), DistoptRegressor(**MINIMAL_SEARCH)],
    expected_failed_checks=lambda _: dict.fromkeys(
        CHECKS_WITH_TOO_FEW_ROWS, "a search needs 20 rows"
    ),
)
def test_scikit_learn_estimator_checks(estimator, check, address):
    check(clone(estimator).set_params(mongo=address))


@pytest.mark.parametrize(
    ("yes_label", "no_label", "options", "expected_classes"),
    [
        (1, 0, {"positive": 0}, [1, 0]),
        ("bad", "good", {"positive": "bad"}, ["good", "bad"]),
        (True, False, None, [False, True]),
        ("10", "9", None, ["10", "9"]),
        ("NA", "EU", {"positive": "NA"}, ["EU", "NA"]),
    ],
)
def test_classifier_preserves_labels(
    yes_label, no_label, options, expected_classes, address, tmp_path
):
    frame = make_frame()
    labels = frame.pop("y").map({"yes": yes_label, "no": no_label})
    fitted = DistoptClassifier(**MINIMAL_SEARCH, mongo=address, options=options).fit(frame, labels)
    assert fitted.classes_.tolist() == sorted([yes_label, no_label])
    assert roc_auc_score(labels, fitted.predict_proba(frame)[:, 1]) > 0.8
    assert fitted.score(frame, labels) > 0.7
    model = Model.load(fitted.result_.save(tmp_path / "model"))
    assert model.classes == expected_classes
    assert (model.predict(frame).astype(str) == fitted.predict(frame).astype(str)).all()


def test_fit_rejects_ambiguous_input():
    frame = make_frame()
    labels = frame.pop("y")
    with pytest.raises(InputError, match=r"''.* missing"):
        DistoptClassifier().fit(frame, labels.mask(frame["a"] > 1, ""))
    with pytest.raises(InputError, match="Both sample_weight and"):
        DistoptClassifier(options={"weight": "c"}).fit(frame, labels, np.ones(500))
    with pytest.raises(InputError, match=r"target has .* another order"):
        DistoptClassifier().fit(frame, labels[::-1])
    with pytest.raises(InputError, match=r"sample_weight has .* another order"):
        DistoptRegressor().fit(frame, frame["a"], frame["c"].abs()[::-1])


@pytest.mark.parametrize("names", [[2, 0, 1], [0, 2, 1], ["x", "z", "w"]])
@pytest.mark.parametrize("is_fitted_on_array", [False, True])
def test_columns_without_names_are_matched_by_position(names, is_fitted_on_array, address):
    frame = make_frame("regression")
    features = frame[["a", "b", "c"]].set_axis(names, axis=1)
    training_features = features.to_numpy() if is_fitted_on_array else features
    fitted = DistoptRegressor(**MINIMAL_SEARCH, mongo=address).fit(training_features, frame["y"])
    assert fitted.score(training_features, frame["y"]) > 0.3
    expected = fitted.predict(training_features)
    for table in (features, features.to_numpy(), features.set_axis(range(3), axis=1)):
        # scikit-learn warns if only one of the two tables has string column names.
        is_mismatch = has_string_names(table) != has_string_names(training_features)
        with pytest.warns(UserWarning, match="feature names") if is_mismatch else nullcontext():
            assert (fitted.predict(table) == expected).all()


def test_estimators_support_pipelines_cloning_and_pickling(address):
    frame = make_frame("regression")
    pipeline = make_pipeline(SimpleImputer(), DistoptRegressor(**MINIMAL_SEARCH, mongo=address))
    assert cross_val_score(pipeline, frame[["a", "b", "c"]], frame["y"], cv=2).min() > 0.3

    frame = make_frame("multiclass")
    labels, classifier = frame.pop("y"), clone(DistoptClassifier(**MINIMAL_SEARCH, workers=1))
    fitted = pickle.loads(pickle.dumps(classifier.fit(frame, labels, sample_weight=np.ones(500))))
    assert fitted.score(frame, labels) > 0.6
    assert (fitted.classes_[fitted.predict_proba(frame).argmax(1)] == fitted.predict(frame)).all()
