"""Translate between a space and hyperopt's `hp.*` expressions."""

from typing import Any, TypedDict

from hyperopt import hp

from distopt.config.limits import MAX_NESTING_DEPTH
from distopt.errors import InputError, format_names
from distopt.schemas import Point
from distopt.search_space.distributions import FUNCTIONS, Call, Choice, Draw, Fixed, Group, Node

DISTRIBUTION_ARGUMENTS = {
    "uniform": ("low", "high"),
    "loguniform": ("low", "high"),
    "normal": ("mu", "sigma"),
    "lognormal": ("mu", "sigma"),
    "randint": ("low", "high"),
}


class TrialMisc(TypedDict):
    """The `misc` field of a hyperopt trial document. An inactive label has empty lists."""

    tid: int
    idxs: dict[str, list[int]]
    vals: dict[str, list[float]]


def to_hyperopt_expression(node: Node, expressions_by_label: dict[str, Any] | None = None) -> Any:
    """Return an expression with the labels of `node` and their conditions, without constants."""
    if expressions_by_label is None:
        expressions_by_label = {}  # hyperopt requires a single node for a repeated label
    if isinstance(node, Fixed):
        return None
    if isinstance(node, Group | Call):
        children = node.entries.values() if isinstance(node, Group) else node.args
        return [
            to_hyperopt_expression(child, expressions_by_label)
            for child in children
            if not isinstance(child, Fixed)
        ]
    if node.label in expressions_by_label:
        return expressions_by_label[node.label]
    if isinstance(node, Choice):
        options = [to_hyperopt_expression(option, expressions_by_label) for option in node.options]
        if len(set(node.weights)) == 1:
            expression = hp.choice(node.label, options)
        else:
            expression = hp.pchoice(node.label, list(zip(node.weights, options, strict=True)))
    elif node.distribution == "randint":
        expression = hp.randint(node.label, int(node.a), int(node.b))
    elif node.q:
        expression = getattr(hp, f"q{node.distribution}")(node.label, node.a, node.b, node.q)
    else:
        expression = getattr(hp, node.distribution)(node.label, node.a, node.b)
    return expressions_by_label.setdefault(node.label, expression)


def build_trial_misc(tid: int, point: Point, labels: list[str]) -> TrialMisc:
    """Return `point` as the `misc` field of the hyperopt trial document with the id `tid`."""
    # hyperopt indexes choices with these values, so 2.0 must be stored as 2.
    values = {
        label: int(value) if float(value).is_integer() else value for label, value in point.items()
    }
    return {
        "tid": tid,
        "idxs": {label: [tid] if label in point else [] for label in labels},
        "vals": {label: [values[label]] if label in point else [] for label in labels},
    }


def from_hyperopt_expression(expression: Any, depth: int = 0) -> Node:
    """Convert a hyperopt expression to a tree. Raise InputError if it cannot be serialized."""
    if depth > MAX_NESTING_DEPTH:
        raise InputError(
            f"The space nests past the limit of {MAX_NESTING_DEPTH} levels. Flatten it."
        )
    name, args = expression.name, expression.pos_args

    def convert_child(child: Any) -> Node:
        return from_hyperopt_expression(child, depth + 1)

    if name == "literal":
        return Fixed(_to_builtin(expression.obj))
    if name == "dict":
        return Group({key: convert_child(value) for key, value in expression.named_args})
    if name == "pos_args":
        return Call("list", [convert_child(arg) for arg in args])
    if name == "hyperopt_param":
        return _convert_distribution(args[0].obj, args[1])
    if name == "switch" and args[0].name == "hyperopt_param":
        label, index_distribution = args[0].pos_args
        options = [convert_child(option) for option in args[1:]]
        weights = [1.0] * len(options)
        if index_distribution.name == "categorical":
            weights = [
                float(_get_literal(weight, label.obj))
                for weight in index_distribution.pos_args[0].pos_args
            ]
        return Choice(label.obj, options, [weight / sum(weights) for weight in weights])
    if name == "float" and args[0].name == "hyperopt_param":
        return convert_child(args[0])
    if name in FUNCTIONS and not expression.named_args:
        return Call(name, [convert_child(arg) for arg in args])
    raise InputError(
        f"The search space uses {name!r}, which distopt cannot send to workers. Use only hp.* "
        "distributions, choices, arithmetic, and scope's "
        f"{format_names(['int', 'float', 'exp', 'log', 'min', 'max'])}."
    )


def _convert_distribution(label: str, call: Any) -> Draw:
    distribution: Any = call.name.removeprefix("q")
    if distribution not in DISTRIBUTION_ARGUMENTS:
        raise InputError(
            f"The search space draws {label} from {call.name!r}, which distopt does not support. "
            "Use another, such as hp.uniform, hp.loguniform or hp.quniform."
        )
    names = (*DISTRIBUTION_ARGUMENTS[distribution], "q")
    arguments = {**dict(zip(names, call.pos_args, strict=False)), **dict(call.named_args)}
    a, b, q = (_get_literal(arguments.get(name), label) for name in names)
    if distribution == "randint" and b is None:
        a, b = 0, a
    if not (b > 0 if distribution.endswith("normal") else a < b):
        raise InputError(f"The range for {label} is ({a}, {b}). Put the lower end first.")
    return Draw(label, distribution, a, b, q)


def _get_literal(expression: Any, label: str) -> Any:
    if expression is None:
        return None
    if expression.name != "literal":
        raise InputError(f"The bounds of {label} use {expression.name!r}. Give plain numbers.")
    return _to_builtin(expression.obj)


def _to_builtin(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is not None and not isinstance(value, str | int | float | list):
        raise InputError(
            f"The search space holds {value!r}, which distopt cannot send to workers. Use numbers, "
            "text, booleans and lists of them."
        )
    return value
