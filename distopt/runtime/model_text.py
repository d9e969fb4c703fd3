"""Parse, combine and edit models in LightGBM's text format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice, zip_longest
from typing import Any, Self

Tree = dict[str, str]

# The bits of a split's decision_type.
CATEGORICAL = 1
MISSING_GOES_LEFT = 2
NAN_IS_MISSING = 8


@dataclass
class ModelText:
    header: dict[str, str]
    """The lines before the trees. A key includes the '=', since some lines have none."""
    trees: list[Tree]
    footer: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        body, _, footer = text.partition("\nend of trees\n")
        header, *trees = map(_parse_fields, re.split(r"\nTree=\d+\n", body))
        header.pop("tree_sizes=", None)
        return cls(header, trees, re.sub(r"(?s)^\nfeature_importances:.*?\n\n", "\n", footer))

    @classmethod
    def from_trees(cls, trees: list[Tree], names: list[str], output_count: int) -> Self:
        header = (
            f"tree\nversion=v4\nnum_class={output_count}\nnum_tree_per_iteration={output_count}"
        )
        model = cls(_parse_fields(f"{header}\nlabel_index=0"), trees)
        model.set_features(dict.fromkeys(names, "none"))
        return model

    @property
    def features(self) -> dict[str, str]:
        """The value range of each feature, by name."""
        names, ranges = (self.header[f"feature_{key}="].split(" ") for key in ("names", "infos"))
        return dict(zip(names, ranges, strict=True))

    def set_features(self, features: dict[str, str]) -> None:
        self.header["max_feature_idx="] = str(len(features) - 1)
        self.header["feature_names="] = " ".join(features)
        self.header["feature_infos="] = " ".join(features.values())
        if constraints := self.header.get("monotone_constraints=", "").split():
            padded = constraints + ["0"] * len(features)
            self.header["monotone_constraints="] = " ".join(padded[: len(features)])

    def __str__(self) -> str:
        blocks = [
            f"Tree={index}\n{_format_fields(tree)}\n\n" for index, tree in enumerate(self.trees)
        ]
        header = self.header | {"tree_sizes=": _join_values(list(map(len, blocks)))}
        return f"{_format_fields(header)}\n{''.join(blocks)}end of trees\n{self.footer}"


def count_leaves(text: str) -> int:
    return sum(map(int, re.findall(r"\nnum_leaves=(\d+)", text)))


def merge_models(texts: Sequence[str], weights: Sequence[float]) -> str:
    """Return a model whose raw score is the weighted sum of those of `texts`.

    Features are matched by name.
    """
    if list(weights) == [1]:
        return texts[0]
    models = list(map(ModelText.parse, texts))
    features: dict[str, str] = {}
    for model, weight in zip(models, weights, strict=True):
        features |= {
            name: value_range
            for name, value_range in model.features.items()
            if name not in features
        }
        merged_indices = {name: str(index) for index, name in enumerate(features)}
        new_index_by_old = {
            str(index): merged_indices[name] for index, name in enumerate(model.features)
        }
        for tree in model.trees:
            tree["split_feature="] = " ".join(
                map(new_index_by_old.__getitem__, tree["split_feature="].split())
            )
            for key in tree.keys() & {"leaf_value=", "leaf_const=", "leaf_coeff="}:
                tree[key] = _join_values([float(value) * weight for value in tree[key].split()])
    trees = [tree for model in models for tree in model.trees]
    merged = ModelText(models[0].header, trees, models[0].footer)
    merged.set_features(features)
    return str(merged)


def merge_start_models(text: str, starts: Sequence[str]) -> str:
    """Merge the booster `text` with `starts`, the models that gave its initial scores."""
    return merge_models([text, *starts], [1] * (1 + len(starts)))


def stack_outputs(texts: Sequence[str]) -> str:
    """Return a model with one output for each of `texts`, which must have the same features."""
    if len(texts) == 1:
        return texts[0]
    models = list(map(ModelText.parse, texts))
    first = models[0]
    zero_tree = build_lookup_tree(0, [], [0.0], [1], 0)  # pads a model that has fewer trees
    rounds = zip_longest(*(model.trees for model in models), fillvalue=zero_tree)
    header = first.header | dict.fromkeys(
        ("num_class=", "num_tree_per_iteration="), str(len(texts))
    )
    header.pop("objective=", None)
    return str(ModelText(header, [tree for trees in rounds for tree in trees], first.footer))


def shift_outputs(text: str, constants: Sequence[float]) -> str:
    """Add one of `constants` to each output, in the leaves of that output's first tree."""
    model = ModelText.parse(text)
    if "average_output" in model.header:  # a random forest averages its trees, so each needs it
        constants = list(islice(cycle(constants), len(model.trees)))
    for tree, constant in zip(model.trees, constants, strict=False):
        for key in tree.keys() & {"leaf_value=", "leaf_const="}:
            tree[key] = _join_values([float(value) + constant for value in tree[key].split()])
    return str(model)


def insert_objective(text: str, params: dict[str, object]) -> str:
    """Write the objective into a model trained with a custom one, so that it applies the link."""
    objective = f"{params['objective']} num_class:{params.get('num_class', 1)} sigmoid:1"
    return text.replace("\nfeature_names=", f"\nobjective={objective}\nfeature_names=", 1)


def build_lookup_tree(
    feature_index: int,
    boundaries: list[Any],
    values: list[float],
    counts: list[int],
    missing_leaf: int | None,
) -> Tree:
    """Return a balanced tree with a leaf for each of `values`; `counts` are their row counts.

    `boundaries` are the thresholds between leaves, and NaN goes to the leaf `missing_leaf`. If that
    is None, they are the categories of all leaves but the last, which takes any other value.
    """
    splits: list[dict[str, Any]] = []
    bitsets: list[list[int]] = []

    def add_subtree(first: int, end: int) -> int:
        if end - first == 1:
            return ~first
        middle = (first + end) // 2
        index = len(splits)
        split = {"split_feature": feature_index, "internal_count": sum(counts[first:end])}
        if missing_leaf is None:
            bits = sum(1 << category for category in boundaries[first:middle])
            bitsets.append(
                [bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length(), 32)]
            )
            split |= {"threshold": index, "decision_type": CATEGORICAL | NAN_IS_MISSING}
        else:
            decision_type = NAN_IS_MISSING
            if missing_leaf < middle:
                decision_type |= MISSING_GOES_LEFT
            split |= {"threshold": boundaries[middle - 1], "decision_type": decision_type}
        splits.append(split)
        split |= {"left_child": add_subtree(first, middle), "right_child": add_subtree(middle, end)}
        return index

    add_subtree(0, len(values))
    keys = ("split_feature", "threshold", "decision_type", "left_child", "right_child")
    tree: dict[str, list[Any]] = {"num_leaves": [len(values)], "num_cat": [len(bitsets)]}
    tree |= {key: [split[key] for split in splits] for key in (*keys, "internal_count")}
    tree |= {"split_gain": [0] * len(splits), "leaf_value": values, "leaf_count": counts}
    if bitsets:
        tree["cat_boundaries"] = [sum(map(len, bitsets[:end])) for end in range(len(bitsets) + 1)]
        tree["cat_threshold"] = [word for bitset in bitsets for word in bitset]
    return {f"{key}=": _join_values(items) for key, items in (tree | {"shrinkage": [1]}).items()}


def _parse_fields(block: str) -> dict[str, str]:
    parts = (line.partition("=") for line in block.split("\n") if line)
    return {key + equals: value for key, equals, value in parts}


def _format_fields(fields: dict[str, str]) -> str:
    return "".join(f"{key}{value}\n" for key, value in fields.items())


def _join_values(values: Sequence[object]) -> str:
    return " ".join(map(str, values))
