import lightgbm as lgb
import pytest
from helpers import prepare_test_job

from distopt import Model
from distopt.export.model import add_pandas_categories
from distopt.schemas import Member
from distopt.schemas.manifest import ModelManifest


@pytest.fixture(scope="session")
def fit():
    """Return a function that fits a `Model` with one `lgb.train` call, and no database."""

    def fit(data, params=(), **options):
        table = prepare_test_job(data, **options).table
        schema = table.schema
        rows = table.arrays.train
        class_count = len(schema.target.categories)
        params = {
            "objective": "lambdarank" if schema.task == "ranking" else schema.task,
            "num_class": class_count if class_count > 2 else 1,
            "min_data_in_leaf": 2,
            "num_threads": 1,
            "verbosity": -1,
            **dict(params),
        }
        names = {
            "feature_name": schema.lightgbm_feature_names,
            "categorical_feature": schema.categorical_indices,
        }
        dataset = lgb.Dataset(
            rows.features, rows.labels, weight=rows.weights, group=rows.query_sizes, **names
        )
        text = add_pandas_categories(lgb.train(params, dataset, 5).model_to_string(), schema)
        member = Member(
            trial=0, params=params, schedule={}, learning_rates=[0.1] * 5, extra_seeds=None
        )
        manifest = ModelManifest(
            job_id="7",
            members=[member],
            feature_names=schema.lightgbm_feature_names,
            categorical_indices=schema.categorical_indices,
        )
        return Model(text, schema, manifest)

    return fit
