"""Column type inference and encoding: one `ColumnEncoder` per module."""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

from .base import ColumnEncoder


def load_modules(package: str = __name__) -> list[ModuleType]:
    """Import every module of `package`, `base` first, which registers the classes in them."""
    names = [module.name for module in iter_modules(import_module(package).__path__)]
    return [import_module(f"{package}.{name}") for name in sorted(names, key="base".__ne__)]


__all__ = ["ColumnEncoder", "load_modules"]
load_modules()
