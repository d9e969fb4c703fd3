"""Import this package by its path. A script gets `import_runtime_module` from `runpy.run_path`."""

import hashlib
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType


def import_runtime_module(name: str) -> ModuleType:
    """Import the module `name` of the package that holds this file.

    The package's name is a digest of its path and source, so that one process can load several
    model directories, whichever versions wrote them.
    """
    directory = Path(__file__).resolve().parent
    digest = hashlib.sha256(bytes(directory))
    for path in sorted(directory.rglob("*.py")):
        digest.update(path.read_bytes())
    package = f"model_runtime_{digest.hexdigest()[:16]}"
    if package not in sys.modules:
        spec = spec_from_file_location(package, directory / "__init__.py")
        assert spec is not None and spec.loader is not None
        sys.modules[package] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[package])
    return import_module(f"{package}.{name}")
