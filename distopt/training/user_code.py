"""Load, call and pickle the user's custom metric, objective and schedules.

Stored pickles name `Functions`, `Metric` and `Convention` in this module, with their fields, so
those names are part of the stored format.
"""

import ast
import inspect
import io
import pickle
import pkgutil
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from distopt.data.arrays import Array, Rows
from distopt.errors import InputError, describe_error, make_unknown_name_error

PYTHON_VERSION = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
"""Pickled functions load only on the Python that pickled them."""
USER_MODULE_NAME = "distopt_user_code"
"""The `__module__` of a function that was loaded from a file."""


@dataclass(frozen=True)
class Convention:
    """A function in either of LightGBM's styles: (preds, dataset), or (y_true, y_pred)."""

    function: Callable[..., Any]
    takes_dataset: bool

    def call(self, predictions: Array, rows: Rows, **keywords: Any) -> Any:
        if self.takes_dataset:
            return self.function(predictions, _DatasetAdapter(rows))
        if weight_parameter := self.weight_parameter:
            keywords[weight_parameter] = rows.weights
        return self.function(rows.labels, predictions, **keywords)

    @property
    def weight_parameter(self) -> str | None:
        parameters = inspect.signature(self.function).parameters
        return next((name for name in ("sample_weight", "weight") if name in parameters), None)


@dataclass(frozen=True)
class Metric(Convention):
    requires_probabilities: bool = False
    """Whether the function gets probabilities even if the job tunes a threshold."""

    @property
    def takes_classes(self) -> bool:
        return False

    def __call__(self, predictions: Array, rows: Rows) -> tuple[float, bool | None]:
        return self.evaluate(predictions, rows)

    def evaluate(
        self, predictions: Array, rows: Rows, **keywords: Any
    ) -> tuple[float, bool | None]:
        """Return the score, and whether higher is better if the function declares it."""
        result = self.call(predictions, rows, **keywords)
        if isinstance(result, tuple):
            _, score, higher_is_better = result
            return float(score), bool(higher_is_better)
        return float(result), None


@dataclass(frozen=True)
class _DatasetAdapter:
    """The subset of the `lgb.Dataset` interface that (preds, dataset) functions use."""

    rows: Rows

    def get_label(self) -> Array:
        return self.rows.labels

    def get_weight(self) -> Array | None:
        return self.rows.weights

    def get_group(self) -> Array | None:
        return self.rows.query_sizes

    def num_data(self) -> int:
        return len(self.rows)

    label = property(get_label)
    weight = property(get_weight)
    group = property(get_group)


@dataclass
class Functions:
    """The custom functions of a job. It is falsy if there are none."""

    metric: Metric | None = None
    objective: Convention | None = None
    schedules: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.metric or self.objective or self.schedules)

    def add_schedule(self, function: Callable[..., Any]) -> str:
        """Register `function` under a unique name, and return that name."""
        name = get_function_name(function)
        while self.schedules.setdefault(name, function) is not function:
            name += "'"
        return name

    def serialize(self) -> bytes:
        import cloudpickle

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, value: object) -> Any:
                # A ufunc names no module, so pickle would find it in the user's own script.
                if module_name := _find_ufunc_module(value):
                    return pkgutil.resolve_name, (f"{module_name}:{get_function_name(value)}",)
                return super().reducer_override(value)

        buffer = io.BytesIO()
        try:
            Pickler(buffer).dump(self)
            return buffer.getvalue()
        except Exception as error:
            raise InputError(
                f"Your code cannot be sent to workers ({describe_error(error)}). Keep open files, "
                "locks and connections out of what it refers to."
            ) from None


def deserialize_functions(payload: bytes) -> Functions:
    """Unpickle `payload`. This runs code, so call it only for a job that the user trusts."""
    functions: Functions = pickle.loads(payload)
    return functions


def is_function_reference(value: object) -> bool:
    return callable(value) or (isinstance(value, str) and ":" in value)


def get_function_name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def load_function(reference: Any) -> Callable[..., Any]:
    """Return the function that `reference` names: "file.py:name", "module:name" or a callable."""
    if callable(reference):
        return reference  # type: ignore[no-any-return]
    source, _, name = reference.rpartition(":")
    try:
        if source.endswith(".py"):
            # Run, not imported, so that it is pickled by value and workers do not need the file.
            _make_importable(Path(source).absolute().parent)
            namespace = runpy.run_path(source, run_name=USER_MODULE_NAME)
        else:
            _make_importable(Path.cwd())
            namespace = vars(pkgutil.resolve_name(source))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{source} cannot be loaded: {describe_error(error)}. Check that the file runs in "
            "Python and defines that name."
        ) from None
    if not callable(namespace.get(name)):
        raise make_unknown_name_error(
            f"function in {source}:",
            name,
            [candidate for candidate in namespace if callable(namespace[candidate])],
        )
    return namespace[name]  # type: ignore[no-any-return]


def build_objective_source(objective: Convention) -> str:
    """Return Python source that defines `distopt_objective(preds, data)`."""
    function = objective.function
    name = get_function_name(function)
    definitions: dict[str, str] = {}
    if getattr(function, "__module__", None) == USER_MODULE_NAME and name != "lambda":
        definitions[name] = Path(inspect.getfile(function)).read_text("utf-8")
    else:
        name = "objective"
        _add_definition(name, function, definitions)
    arguments = (
        "preds, data" if objective.takes_dataset else "data.get_label().astype(float), preds"
    )
    if not objective.takes_dataset and objective.weight_parameter:
        arguments += f", {objective.weight_parameter}=data.get_weight()"
    wrapper = f"def distopt_objective(preds, data):\n    return {name}({arguments})\n"
    return "\n\n".join([*filter(None, definitions.values()), wrapper])


def _add_definition(name: str, value: Any, definitions: dict[str, str]) -> None:
    """Add source that binds `name` to `value` to `definitions`, after its dependencies."""
    if name in definitions:
        return
    definitions[name] = ""  # a function may refer to itself
    text = f"# The source of {name} was not available. Define it here.\n"
    module = getattr(value, "__module__", None) or ""
    module_path = getattr(sys.modules.get(module), "__file__", None) or ""
    if inspect.ismodule(value):
        text = f"import {value.__name__} as {name}\n"
    elif ufunc_module := _find_ufunc_module(value):
        text = f"from {ufunc_module} import {get_function_name(value)} as {name}\n"
    elif callable(value) and (
        module.partition(".")[0] in sys.stdlib_module_names or "site-packages" in module_path
    ):
        text = f"from {module} import {get_function_name(value)} as {name}\n"
    elif inspect.isfunction(value):
        with suppress(OSError, SyntaxError, StopIteration):
            text = _get_function_source(name, value, definitions)
    else:
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(repr(value))
            text = f"{name} = {value!r}\n"
    del definitions[name]  # reinsert it after its dependencies
    definitions[name] = text


def _get_function_source(name: str, function: Any, definitions: dict[str, str]) -> str:
    """Return the source of `function` as `name`, and add the names it uses to `definitions`."""
    lines, _ = inspect.findsource(function)
    node = next(
        node
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == function.__code__.co_name
        and min(statement.lineno for statement in [node, *getattr(node, "decorator_list", [])])
        == function.__code__.co_firstlineno
    )
    scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    local_names = function.__code__.co_varnames
    for child in ast.walk(node):
        if isinstance(child, ast.Name) and child.id in scope and child.id not in local_names:
            _add_definition(child.id, scope[child.id], definitions)
    if isinstance(node, ast.Lambda):
        return f"{name} = {ast.unparse(node)}\n"
    source = ast.unparse(node) + "\n"
    if name != node.name:
        source += f"\n\n{name} = {node.name}\n"
    return source


def _find_ufunc_module(value: object) -> str | None:
    """Return the name of the module that exports `value`, if it is a numpy or scipy ufunc."""
    if not isinstance(value, np.ufunc):
        return None
    for module_name in ("numpy", "scipy.special"):
        if getattr(sys.modules.get(module_name), get_function_name(value), None) is value:
            return module_name
    return None


def _make_importable(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
