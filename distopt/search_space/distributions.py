"""A search space as a serializable tree, which maps a point to parameter values.

A sample has three representations. A unit vector has a coordinate in [0, 1] for each dimension,
and is what samplers work with. A point maps each active hyperopt label to its raw value. Evaluating
the tree at a point gives the parameter values.

The tags and field names of the nodes are stored in `JobSpec.space`, and must not change.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from distopt.data.arrays import Array
from distopt.schemas import Point

NORMAL_SIGMA_COUNT = 3  # standard deviations that [0, 1] covers on each side of the mean
UNIT_CENTER = 0.5


class Fixed(Struct, frozen=True, tag="Fixed"):
    """A constant."""

    value: Any


class Draw(Struct, frozen=True, tag="Draw"):
    """A numeric hyperopt distribution, with hyperopt's arguments.

    `a` and `b` are (low, high), or (mu, sigma) for a normal distribution. For a log distribution
    they are in log space. `q` is the quantization step.
    """

    label: str
    distribution: Literal["uniform", "loguniform", "normal", "lognormal", "randint"]
    a: float
    b: float
    q: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval that [0, 1] maps to, in log space for a log distribution."""
        if self.distribution.endswith("normal"):
            return self.a - NORMAL_SIGMA_COUNT * self.b, self.a + NORMAL_SIGMA_COUNT * self.b
        return self.a, self.b

    @property
    def boundary_coordinates(self) -> list[float]:
        return [0.0, 1.0]

    def decode_coordinate(self, coordinate: float) -> float:
        """Return the value at `coordinate` in [0, 1]."""
        low, high = self.bounds
        value = low + coordinate * (high - low)
        if self.distribution == "randint":
            return min(int(high) - 1, math.floor(value))
        value = math.exp(value) if self.distribution.startswith("log") else value
        return round(value / self.q) * self.q if self.q else value

    def encode_value(self, value: float) -> float:
        """Return the coordinate of `value`, clipped to [0, 1]."""
        low, high = self.bounds
        value = math.log(max(value, 1e-300)) if self.distribution.startswith("log") else value
        return min(1.0, max(0.0, (value - low) / (high - low)))


class Choice(Struct, frozen=True, tag="Choice"):
    """A categorical distribution. Each option takes an interval of [0, 1] as wide as its weight."""

    label: str
    options: list[Node]
    weights: list[float]

    @property
    def boundary_coordinates(self) -> list[float]:
        return [self.encode_value(index) for index in range(len(self.options))]

    def find_option_index(self, coordinate: Any) -> Any:
        """Return the option index for a coordinate, or for each of an array of coordinates."""
        return np.searchsorted(np.cumsum(self.weights)[:-1], coordinate, side="right")

    def decode_coordinate(self, coordinate: float) -> int:
        return int(self.find_option_index(coordinate))

    def encode_value(self, value: float) -> float:
        """Return the midpoint of the interval of the option with the index `value`."""
        return sum(self.weights[: int(value)]) + self.weights[int(value)] / 2


class Group(Struct, frozen=True, tag="Group"):
    """A mapping of names to nodes. Nested in another, it is a branch of conditional parameters."""

    entries: dict[str, Node]


class Call(Struct, frozen=True, tag="Call"):
    """The function `FUNCTIONS[name]`, applied to the values of `args`."""

    name: str
    args: list[Node]


Node = Fixed | Draw | Choice | Group | Call
Dimension = Draw | Choice
ChoicePath = tuple[tuple[str, int], ...]
"""The label and option index of each choice between the root and a node."""


def _snap_to_range(value: float, low: float, high: float, step: float | None) -> float:
    """Round `value` to a step from `low` or to four digits, and clip it to [low, high]."""
    if step:
        max_step_count = math.floor((high - low) / step + 1e-9)
        step_count = min(max(round((value - low) / step), 0), max_step_count)
        return low + step_count * step
    if high - low > abs(value) / 50:  # four digits cannot resolve a narrower range
        value = float(f"{value:.4g}")
    return min(high, max(low, value))


def _compute_power(base: float, exponent: float) -> float:
    # math.pow raises OverflowError where ** would build an integer of unbounded size.
    result = math.pow(base, exponent)
    is_integer = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return int(result) if is_integer else result


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "snap": _snap_to_range,
    "list": lambda *items: list(items),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "truediv": operator.truediv,
    "floordiv": operator.floordiv,
    "neg": operator.neg,
    "pow": _compute_power,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "int": int,
    "float": float,
    "min": min,
    "max": max,
    "minimum": min,
    "maximum": max,
}
CONVERSION_FUNCTIONS = ("snap", "int", "float")


class SearchSpace:
    """A tree of nodes, with conversions between unit vectors, points and parameter values."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.paths_by_label: dict[str, list[ChoicePath]] = {}
        by_label: dict[str, Dimension] = {}
        for node, path in walk_nodes(root):
            if isinstance(node, Draw | Choice):
                by_label[node.label] = node
                self.paths_by_label.setdefault(node.label, []).append(path)
        self.dimensions = list(by_label.values())
        self.index_by_label = {label: index for index, label in enumerate(by_label)}

    @classmethod
    def from_builtins(cls, data: Any) -> SearchSpace:
        return cls(msgspec.convert(data, Node))

    def evaluate_point(self, point: Point) -> Any:
        """Return the parameter values at `point`, with each branch as a nested dict."""
        return _evaluate_node(self.root, lambda dimension: point[dimension.label])

    def decode_vector(self, vector: Array) -> Point:
        """Return the raw value of each label that is active in the unit `vector`."""
        point: Point = {}

        def record_value(dimension: Dimension) -> float:
            coordinate = float(vector[self.index_by_label[dimension.label]])
            return point.setdefault(dimension.label, dimension.decode_coordinate(coordinate))

        _evaluate_node(self.root, record_value)
        return point

    def encode_point(self, point: Point, default: float = UNIT_CENTER) -> Array:
        """Return the unit vector of `point`, with a default coordinate for inactive labels."""
        return np.array(
            [
                dimension.encode_value(point[dimension.label])
                if dimension.label in point
                else default
                for dimension in self.dimensions
            ]
        )

    def encode_params(self, values: Mapping[str, Any], default: float = UNIT_CENTER) -> Array:
        """Return the unit vector whose parameters are closest to `values`."""
        point: Point = {}
        _find_nearest_point(self.root, values, point)
        return self.encode_point(point, default)

    def compute_active_mask(self, vectors: Array) -> Array:
        """Return a boolean mask of the dimensions that are active in each unit vector."""
        selected = {
            dimension.label: dimension.find_option_index(vectors[:, index])
            for index, dimension in enumerate(self.dimensions)
            if isinstance(dimension, Choice)
        }
        is_active = np.zeros(vectors.shape, bool)
        for index, paths in enumerate(self.paths_by_label.values()):
            for path in paths:
                matches = [selected[label] == option_index for label, option_index in path]
                is_active[:, index] |= np.all(matches, axis=0)
        return is_active

    def iter_boundary_points(self, labels: set[str]) -> Iterator[Point]:
        """Yield the center, then a point for each option and each bound among `labels`."""
        center = np.full(len(self.dimensions), UNIT_CENTER)
        yield self.decode_vector(center)
        for index, dimension in enumerate(self.dimensions):
            if dimension.label not in labels:
                continue
            vector = center.copy()
            activating_path = self.paths_by_label[dimension.label][0]
            for label, option_index in activating_path:
                parent_index = self.index_by_label[label]
                vector[parent_index] = self.dimensions[parent_index].encode_value(option_index)
            for coordinate in dimension.boundary_coordinates:
                vector[index] = coordinate
                yield self.decode_vector(vector)


def walk_nodes(node: Node, path: ChoicePath = ()) -> Iterator[tuple[Node, ChoicePath]]:
    """Yield `node` and its descendants depth-first, each with its path."""
    yield node, path
    if isinstance(node, Choice):
        for index, option in enumerate(node.options):
            yield from walk_nodes(option, (*path, (node.label, index)))
    elif isinstance(node, Group | Call):
        for child in node.entries.values() if isinstance(node, Group) else node.args:
            yield from walk_nodes(child, path)


def _evaluate_node(node: Node, get_raw_value: Callable[[Dimension], float]) -> Any:
    match node:
        case Fixed():
            return node.value
        case Draw():
            return get_raw_value(node)
        case Choice():
            return _evaluate_node(node.options[int(get_raw_value(node))], get_raw_value)
        case Group():
            return {
                name: _evaluate_node(entry, get_raw_value) for name, entry in node.entries.items()
            }
        case Call():
            value = FUNCTIONS[node.name](*(_evaluate_node(arg, get_raw_value) for arg in node.args))
            return float(f"{value:.12g}") if isinstance(value, float) else value


def _find_nearest_point(node: Node, target: Any, point: Point) -> float:
    """Update `point` so that `node` evaluates close to `target`, and return their distance."""
    match node:
        case Group():
            targets = target if isinstance(target, Mapping) else {}
            distances = []
            for name, entry in node.entries.items():
                if _has_branches(entry, name):  # `targets` is flat, so it has their parameters
                    distances.append(_find_nearest_point(entry, targets, point))
                elif name in targets:
                    distances.append(_find_nearest_point(entry, targets[name], point))
            return sum(distances)
        case Choice():
            option_points: list[Point] = [{} for _ in node.options]
            distances = [
                _find_nearest_point(option, target, option_point)
                for option, option_point in zip(node.options, option_points, strict=True)
            ]
            best_index = distances.index(min(distances))
            point.update({node.label: best_index, **option_points[best_index]})
            return distances[best_index]
        case Call() if node.name in CONVERSION_FUNCTIONS:
            return _find_nearest_point(node.args[0], target, point)
        case Draw() if isinstance(target, int | float):
            point[node.label] = target
        case Fixed() if node.value != target:
            if isinstance(node.value, int | float) and isinstance(target, int | float):
                return abs(node.value - target) / (abs(node.value) + abs(target))
            return 1.0
    return 0.0


def _has_branches(node: Node, name: str) -> bool:
    return name != "schedule" and any(isinstance(child, Group) for child, _ in walk_nodes(node))
