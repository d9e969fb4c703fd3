"""Search an unmodified hyperopt space with TPE, on scikit-learn's diabetes table.

python examples/diabetes_tpe.py
"""

import numpy as np
from hyperopt import hp
from hyperopt.pyll import scope
from sklearn.datasets import load_diabetes

import distopt

space = {
    "boosting": hp.choice(
        "boosting",
        [
            {"boosting": "gbdt", "subsample": hp.uniform("subsample", 0.5, 1)},
            {"boosting": "goss"},
        ],
    ),
    "max_depth": scope.int(hp.quniform("max_depth", 3, 10, 1)),
    "num_leaves": hp.quniform("num_leaves", 15, 150, 1),
    "learning_rate": hp.loguniform("learning_rate", np.log(0.005), np.log(0.5)),
    "subsample_for_bin": 1000 * hp.quniform("subsample_for_bin", 20, 300, 20),
    "feature_fraction": hp.uniform("feature_fraction", 0.6, 1),
    "min_data_in_leaf": hp.qloguniform("min_data_in_leaf", 0, 6, 1),
    "min_child_weight": hp.loguniform("min_child_weight", -16, 5),
    "lambda_l1": hp.uniform("lambda_l1", 0, 1),
    "lambda_l2": hp.uniform("lambda_l2", 0, 1),
}

frame = load_diabetes(as_frame=True).frame
result = distopt.tune(
    frame[:353],
    target="target",
    valid=frame[353:],
    space=space,
    params={"num_iterations": 1000},
    patience=50,
    algo="tpe",
    trials=100,
    workers=1,
)
print(result)
print(f"Best RMSE: {result.best_score:.2f}")
