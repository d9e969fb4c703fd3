"""Read the source files that are copied verbatim into a model directory or a printed script."""

import ast
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from pathlib import Path

from distopt import runtime

RUNTIME_DIRECTORY = Path(runtime.__file__).parent
SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")


def read_runtime_sources() -> dict[str, str]:
    """Map the path of each runtime module in a model directory to its source."""
    return {
        f"runtime/{path.relative_to(RUNTIME_DIRECTORY).as_posix()}": path.read_text("utf-8")
        for path in sorted(RUNTIME_DIRECTORY.rglob("*.py"))
    }


def read_required_sources(module_names: Iterable[str]) -> dict[str, str]:
    """Return the entries of `read_runtime_sources` that importing `module_names` requires.

    A name has the form `runtime.encoders.date`.
    """
    sources = read_runtime_sources()
    path_by_module = {
        path.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path
        for path in sources
    }
    required_paths = set()
    pending = list(module_names)
    while pending:
        name = pending.pop()
        path = path_by_module.get(name)
        if path is None or path in required_paths:
            continue
        required_paths.add(path)
        package = path.rpartition("/")[0].replace("/", ".")
        pending += [package, name.rpartition(".")[0]]
        pending += _find_relative_imports(sources[path], package)
    return {path: source for path, source in sources.items() if path in required_paths}


def read_scripts() -> dict[str, str]:
    """Map the file names of predict.py and train.py to their source."""
    return {path.name: path.read_text("utf-8") for path in sorted(SCRIPT_DIRECTORY.glob("*.py"))}


def _find_relative_imports(source: str, package: str) -> Iterator[str]:
    """Yield the absolute name of everything that `source` imports relatively, module or not."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
