"""scikit-learn estimators that run a search when they are fitted."""

from copy import copy
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from distopt.api.column_values import check_index_alignment
from distopt.api.entry_points import tune
from distopt.data.arrays import Array
from distopt.data.frames import open_frame
from distopt.data.target import TargetHints, read_classes
from distopt.errors import InputError, format_names
from distopt.export.model import IMPORTANCE_ROW_COUNT
from distopt.runtime.encoders.base import Conventions


class _SearchEstimator(BaseEstimator):  # type: ignore[misc]
    """`options` takes any other job option. After `fit`, `result_` is the result of `tune`."""

    def __init__(
        self,
        *,
        time: str | float | None = None,
        trials: int | None = None,
        metric: Any = None,
        space: Any = None,
        params: dict[str, Any] | None = None,
        validation: Any = None,
        ensemble: bool = False,
        seed: int = 0,
        workers: int | None = None,
        mongo: str | None = None,
        cluster: Any = None,
        quiet: bool = True,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.time = time
        self.trials = trials
        self.metric = metric
        self.space = space
        self.params = params
        self.validation = validation
        self.ensemble = ensemble
        self.seed = seed
        self.workers = workers
        self.mongo = mongo
        self.cluster = cluster
        self.quiet = quiet
        self.options = options

    def __sklearn_clone__(self) -> Self:
        """Return a clone that shares `cluster`, because a client or session cannot be copied."""
        clone: Self = BaseEstimator.__sklearn_clone__(copy(self))  # `copy` omits `cluster`
        clone.cluster = self.cluster
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """Omit `cluster`, which cannot be pickled and is not needed for prediction."""
        return {**super().__getstate__(), "cluster": None}

    def _validate_fit_input(self, features: Any, labels: Any) -> tuple[Any, Array]:
        features = _convert_to_table(features, min_row_count=2)
        validate_data(self, features, labels, skip_check_array=True)
        check_index_alignment(features, labels, "target")
        return features, np.asarray(column_or_1d(labels, warn=True))

    def _run_search(self, features: Any, labels: Array, weights: Any, problem_type: str) -> Self:
        if weights is not None:
            check_index_alignment(features, weights, "sample_weight")
            weights = np.full(len(labels), weights) if np.isscalar(weights) else np.asarray(weights)
        settings = self.get_params(deep=False)
        options = settings.pop("options") or {}
        _reject_duplicate_options(options, {**settings, "weight": weights})
        settings |= {"task": problem_type, "weight": weights, **options}
        self.result_ = tune(features, labels, **settings)
        self._column_names = open_frame(features[:1], ()).names
        self.best_params_ = self.result_.best_params
        self.best_score_ = self.result_.best_score
        self.booster_ = self.result_.model
        self.feature_importances_ = self._compute_importances(features)
        return self

    def _compute_importances(self, features: Any) -> Array:
        """Return the mean absolute SHAP values, normalized to sum to 1; NaN for linear trees."""
        names = self._column_names
        row_step = features.shape[0] // IMPORTANCE_ROW_COUNT + 1
        try:
            importances = self.result_.importance(features[::row_step])
        except InputError:
            return np.full(len(names), np.nan)
        values = np.array([importances.get(name, 0.0) for name in names])
        return np.asarray(values / (values.sum() or 1))

    def _validate_predict_input(self, features: Any) -> Any:
        check_is_fitted(self)
        features = _convert_to_table(features)
        if hasattr(self, "feature_names_in_") and _has_string_column_names(features):
            return features
        # As in scikit-learn, columns are matched by position unless both tables name them.
        validate_data(self, features, skip_check_array=True, reset=False)
        source = open_frame(features, ())
        source.names = self._column_names
        return source

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.non_deterministic = True
        return tags


class DistoptRegressor(RegressorMixin, _SearchEstimator):  # type: ignore[misc]
    """A LightGBM regressor whose `fit` runs a hyperparameter search."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        features, labels = self._validate_fit_input(X, y)
        return self._run_search(features, labels, sample_weight, "regression")

    def predict(self, X: Any) -> Array:
        features = self._validate_predict_input(X)
        return self.result_.predict(features)


class DistoptClassifier(ClassifierMixin, _SearchEstimator):  # type: ignore[misc]
    """A LightGBM classifier whose `fit` runs a hyperparameter search."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        features, labels = self._validate_fit_input(X, y)
        check_classification_targets(labels)
        classes, first_indices = np.unique(labels, return_index=True)
        if len(classes) < 2:
            raise InputError(
                f"y has only one class, {format_names(classes.tolist())}. Give rows of another."
            )
        stored_classes = _compute_stored_classes(labels, first_indices)
        problem_type = "binary" if len(classes) == 2 else "multiclass"
        self._run_search(features, labels, sample_weight, problem_type)
        # The model keeps the positive class last, and scikit-learn keeps the classes sorted.
        self.classes_ = classes
        self._stored_classes = stored_classes
        return self

    def predict(self, X: Any) -> Array:
        features = self._validate_predict_input(X)
        index_by_label = {label: index for index, label in enumerate(self._stored_classes)}
        indices = [index_by_label[label] for label in self.result_.predict(features).tolist()]
        return np.asarray(self.classes_[indices])

    def predict_proba(self, X: Any) -> Array:
        features = self._validate_predict_input(X)
        columns = [self.result_.classes.index(label) for label in self._stored_classes]
        return self.result_.predict_proba(features)[:, columns]


def _reject_duplicate_options(options: dict[str, Any], settings: dict[str, Any]) -> None:
    """Raise InputError if `options` would override a constructor argument or `sample_weight`."""
    defaults = _SearchEstimator().get_params(deep=False)
    for name in sorted(options.keys() & settings.keys()):
        if settings[name] is not None and settings[name] is not defaults.get(name):
            argument = "sample_weight" if name == "weight" else name
            raise InputError(f"Both {argument} and options[{name!r}] are given. Keep one of them.")


def _has_string_column_names(features: Any) -> bool:
    names = getattr(features, "column_names" if isinstance(features, pa.Table) else "columns", None)
    return names is not None and all(isinstance(name, str) for name in names)


def _convert_to_table(features: Any, min_row_count: int = 1) -> Any:
    """Return a frame unchanged, with its column names and types. Apply `check_array` otherwise."""
    if hasattr(features, "columns"):
        return features
    return check_array(
        features,
        accept_sparse="csr",
        dtype=None,
        ensure_all_finite=False,
        ensure_min_samples=min_row_count,
    )


def _compute_stored_classes(labels: Array, first_indices: Array) -> list[Any]:
    """Return the labels at `first_indices` as the model will store them, such as 1 for 1.0."""
    hints = TargetHints(is_typed=True)
    column, codes = read_classes("y", pa.chunked_array([labels]), Conventions(), hints, [])
    class_codes = codes[first_indices]
    # A missing label's code is NaN, which equals no code. Merged classes have the same code.
    is_lost = (class_codes[:, None] == class_codes).sum(axis=1) != 1
    if is_lost.any():
        lost_classes = labels[first_indices][is_lost].tolist()
        raise InputError(
            f"The classes {format_names(lost_classes)} would be read as missing, or as one class. "
            "Rename them."
        )
    return [column.categories[int(code)] for code in class_codes]
