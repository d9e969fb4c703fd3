"""Distributed hyperparameter search for LightGBM."""

# The hyperopt hook imports this package at every Python start, so nothing is loaded until used.
__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from distopt import schedules as schedules
    from distopt.api.entry_points import compare as compare
    from distopt.api.entry_points import job as job
    from distopt.api.entry_points import submit as submit
    from distopt.api.entry_points import tune as tune
    from distopt.api.estimators import DistoptClassifier as DistoptClassifier
    from distopt.api.estimators import DistoptRegressor as DistoptRegressor
    from distopt.api.handle import JobHandle as JobHandle
    from distopt.api.result import Result as Result
    from distopt.errors import DistoptError as DistoptError
    from distopt.errors import InputError as InputError
    from distopt.export.model import Model as Model

_MODULE_BY_EXPORT = {
    "DistoptClassifier": "api.estimators",
    "DistoptError": "errors",
    "DistoptRegressor": "api.estimators",
    "InputError": "errors",
    "JobHandle": "api.handle",
    "Model": "export.model",
    "Result": "api.result",
    "compare": "api.entry_points",
    "job": "api.entry_points",
    "submit": "api.entry_points",
    "tune": "api.entry_points",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "schedules":
        return import_module("distopt.schedules")
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'distopt' has no attribute {name!r}")
    return getattr(import_module(f"distopt.{_MODULE_BY_EXPORT[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULE_BY_EXPORT, "schedules", "__version__"]
