"""Shorten the startup of distopt's processes by skipping their libraries' unused imports."""

import sys
from importlib import import_module
from types import ModuleType

# Each takes 0.1 s or more to import, and is rarely used.
LAZY_MODULE_NAMES = ("hyperopt.atpe", "hyperopt.tpe", "networkx", "numpy.f2py", "numpy.testing")


class _LazyModule(ModuleType):
    """A proxy that imports its module on first use. importlib's LazyLoader would on `import`."""

    def __getattr__(self, name: str) -> object:
        if name in ("__file__", "__wrapped__"):  # `inspect` reads these from every module
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


class _ImportBlocker:
    """A meta path finder that makes scikit-learn and pandas appear not to be installed."""

    def find_spec(self, name: str, path: object, target: object = None, /) -> None:
        if name in ("sklearn", "pandas"):
            raise ModuleNotFoundError(name=name)


def import_lightgbm_minimal(with_pyarrow: bool = False) -> None:
    """Import LightGBM without its optional scikit-learn and pandas, which take a second.

    Call this only in distopt's own processes: it makes `lightgbm.LGBMClassifier` unusable.
    """
    for name in LAZY_MODULE_NAMES:
        module = sys.modules.setdefault(name, _LazyModule(name))
        if name.startswith("numpy."):  # scipy reads all of numpy's attributes
            vars(import_module("numpy"))[name.removeprefix("numpy.")] = module
    spark_stub = ModuleType("hyperopt.spark")  # the real module imports all of pyspark
    vars(spark_stub)["SparkTrials"] = None
    sys.modules.setdefault(spark_stub.__name__, spark_stub)
    blocker = _ImportBlocker()
    sys.meta_path.insert(0, blocker)
    try:
        __import__("lightgbm")
        if with_pyarrow:  # pyarrow tries to import pandas for its first array, then only on demand
            __import__("pyarrow").array([0])
    finally:
        sys.meta_path.remove(blocker)
