"""An import hook that patches `hyperopt.mongoexp` in any program that imports it.

`hook.start` (`hook.pth` on Python 3.14) calls `install_hook` at every interpreter start, so that
the stock `hyperopt-mongo-worker` runs on pymongo 4. This module must therefore import nothing that
Python has not already loaded.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _MongoexpFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name != "hyperopt.mongoexp":
            return None
        from importlib.machinery import PathFinder

        module_spec: Any = PathFinder.find_spec(name, path)
        execute_module = module_spec.loader.exec_module

        def execute_and_patch_module(module: Any) -> None:
            from distopt.storage.hyperopt_adapter import patch_mongoexp

            execute_module(module)
            patch_mongoexp(module)

        module_spec.loader.exec_module = execute_and_patch_module
        return module_spec


def install_hook() -> None:
    if _MongoexpFinder not in sys.meta_path:
        sys.meta_path.insert(0, _MongoexpFinder)
