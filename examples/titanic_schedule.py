"""A schedule of your own against three constant rates, with plain `lgb.cv`.

    python examples/titanic_schedule.py titanic.csv

The file is seaborn's Titanic table.
"""

import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from distopt import schedules

CATEGORIES = ["pclass", "sex", "embarked", "adult_male", "deck", "alone"]
PARAMS = {
    "objective": "binary",
    "metric": "binary_logloss",
    "min_data_in_leaf": 10,
    "seed": 42,
    "verbosity": -1,
    "num_threads": 1,
}


def halve_rate(current_lr, eval_history, best_round, is_higher_better):
    """After round 1: 0.05, halved every 20 rounds, down to 0.001."""
    return max(0.001, 0.05 / 2 ** (len(eval_history) // 20))


def compute_losses_by_round(path, rate, callback):
    frame = pd.read_csv(path).drop(columns=["class", "who", "embark_town", "alive"])
    frame = frame.astype(dict.fromkeys(CATEGORIES, "category"))
    data = lgb.Dataset(frame.drop(columns="survived"), frame["survived"])
    splitter = StratifiedKFold(5, shuffle=True, random_state=42)
    folds = list(splitter.split(frame, frame["survived"]))
    history = lgb.cv({**PARAMS, "learning_rate": rate}, data, 500, folds, callbacks=[callback])
    return history["valid binary_logloss-mean"]


if __name__ == "__main__":
    variants = {"halving": (0.1, schedules.custom(halve_rate))}
    variants |= {str(rate): (rate, schedules.constant()) for rate in (0.1, 0.05, 0.01)}
    for name, (rate, callback) in variants.items():
        losses = compute_losses_by_round(sys.argv[1], rate, callback)
        print(f"{name:8} {min(losses):.6f} @ {np.argmin(losses)}")
