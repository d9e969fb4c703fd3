"""Build the ONNX graph of a model.

onnxmltools converts the trees of each output. The nodes after them are built here, since it
supports only some objectives, and no offsets, thresholds or quantiles.
"""

import json
import sys
from typing import Any

import lightgbm as lgb
import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType

from distopt.export.float32 import InputType, parse_splits
from distopt.runtime.links import LOG, LOGIT, SOFTMAX, get_link
from distopt.runtime.model_text import CATEGORICAL, ModelText, Tree
from distopt.schemas.manifest import ModelManifest

# onnxruntime has read these versions since 2021.
OPSET = 13
IR_VERSION = 7
ML_OPSET = 1
FLOAT64_ML_OPSET = 3
RECURSION_LIMIT = 50_000  # in ONNX, a split on a set of categories becomes a chain of splits


class _GraphBuilder:
    def __init__(self, nodes: list[NodeProto]) -> None:
        self.nodes = nodes
        self.constants: list[TensorProto] = []

    def add_node(
        self,
        operator: str,
        *operands: str | float | list[int],
        output_names: tuple[str, ...] = (),
        **attributes: Any,
    ) -> str:
        """Return the name of the node's first output. An operand is a name or a constant."""
        input_names = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in operands
        ]
        output_names = output_names or (f"step_{len(self.nodes)}",)
        self.nodes.append(helper.make_node(operator, input_names, output_names, **attributes))
        return output_names[0]

    def _add_constant(self, value: float | list[int]) -> str:
        name = f"constant_{len(self.constants)}"
        array = np.array(value, np.int64 if isinstance(value, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def build_onnx_model(
    model: ModelText,
    manifest: ModelManifest,
    classes: list[Any],
    has_offsets: bool,
    input_type: InputType,
) -> bytes:
    """Return `model` as serialized ONNX. `classes` is empty unless it is a classifier."""
    output_count = int(model.header["num_class="])
    tree_nodes = [
        _convert_trees(model, index, output_count, input_type) for index in range(output_count)
    ]
    builder = _GraphBuilder(list(tree_nodes))
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(input_type))
    inputs = [_declare_matrix("input", len(model.features), element_type)]
    raw_score = builder.add_node("Concat", *[node.name for node in tree_nodes], axis=1)
    if "average_output" in model.header:
        raw_score = builder.add_node("Div", raw_score, len(model.trees) / output_count)
    if has_offsets:
        inputs.append(_declare_matrix("offset", 1))
        raw_score = builder.add_node("Add", raw_score, "offset")
    prediction = _add_inverse_link(builder, raw_score, model.header.get("objective=", "regression"))

    if classes:
        _add_class_outputs(builder, prediction, output_count, manifest.threshold)
        outputs = [
            _declare_matrix("label", 1, TensorProto.INT64),
            _declare_matrix("probabilities", len(classes)),
        ]
    else:
        name = "quantiles" if manifest.quantiles else "prediction"
        # TopK sorts the quantiles, which may cross.
        builder.add_node(
            "TopK", prediction, [output_count], output_names=(name, "ranks"), largest=0
        )
        outputs = [_declare_matrix(name, output_count)]

    ml_opset = FLOAT64_ML_OPSET if input_type is np.float64 else ML_OPSET
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ml_opset)]
    graph = helper.make_graph(builder.nodes, "model", inputs, outputs, builder.constants)
    onnx_model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    metadata = {
        "features": list(model.features),
        "classes": classes,
        "quantiles": manifest.quantiles,
    }
    helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
    return bytes(onnx_model.SerializeToString())


def _declare_matrix(
    name: str, column_count: int, element_type: int = TensorProto.FLOAT
) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, [None, column_count])


def _add_inverse_link(builder: _GraphBuilder, raw_score: str, objective_line: str) -> str:
    """Transform `raw_score` as `objective_line`, such as `binary sigmoid:1`, specifies."""
    objective, *settings = objective_line.split()
    for setting in settings:
        if setting.startswith("sigmoid:") and objective != "multiclass":
            raw_score = builder.add_node("Mul", raw_score, float(setting.removeprefix("sigmoid:")))
    if "sqrt" in settings:
        return builder.add_node("Mul", raw_score, builder.add_node("Abs", raw_score))
    if objective == "multiclassova":
        scores = builder.add_node("Sigmoid", raw_score)
        return builder.add_node("Div", scores, builder.add_node("ReduceSum", scores, [1]))
    for link, operator in [(LOG, "Exp"), (LOGIT, "Sigmoid"), (SOFTMAX, "Softmax")]:
        if get_link(objective) is link:
            return builder.add_node(operator, raw_score)
    return raw_score


def _add_class_outputs(
    builder: _GraphBuilder, probabilities: str, output_count: int, threshold: float | None
) -> None:
    if output_count == 1:
        threshold = 0.5 if threshold is None else threshold
        is_positive = builder.add_node("Greater", probabilities, threshold)
        builder.add_node("Cast", is_positive, output_names=("label",), to=TensorProto.INT64)
        complement = builder.add_node("Sub", 1.0, probabilities)
        probabilities = builder.add_node("Concat", complement, probabilities, axis=1)
    else:
        builder.add_node("ArgMax", probabilities, output_names=("label",), axis=1)
    builder.add_node("Identity", probabilities, output_names=("probabilities",))


def _convert_trees(
    model: ModelText, output_index: int, output_count: int, input_type: InputType
) -> NodeProto:
    """Return the node that sums the trees of the output `output_index`."""
    indices: dict[float, int] = {}  # onnxmltools would round the thresholds themselves to float32
    trees = [
        _replace_thresholds_by_indices(tree, indices)
        for tree in model.trees[output_index::output_count]
    ]
    feature_count = len(model.features)
    regressor = ModelText.from_trees(trees, [f"f{index}" for index in range(feature_count)], 1)
    regressor.header["objective="] = "regression"
    input_types = [("input", FloatTensorType([None, feature_count]))]
    previous_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(previous_limit, RECURSION_LIMIT))
    try:
        booster = lgb.Booster(model_str=str(regressor))
        nodes: list[NodeProto] = convert_lightgbm(booster, initial_types=input_types).graph.node
    finally:
        sys.setrecursionlimit(previous_limit)
    (node,) = (node for node in nodes if node.op_type == "TreeEnsembleRegressor")
    _restore_thresholds(node, list(indices), input_type)
    node.name = node.output[0] = f"trees_{output_index}"
    return node


def _replace_thresholds_by_indices(tree: Tree, indices: dict[float, int]) -> Tree:
    """Replace each numerical threshold by its entry in `indices`, adding those that it lacks."""
    values = [
        int(value) if decision_type & CATEGORICAL else indices.setdefault(value, len(indices))
        for _, decision_type, value in parse_splits(tree)
    ]
    return tree | {"threshold=": " ".join(map(str, values))}


def _restore_thresholds(node: NodeProto, thresholds: list[float], input_type: InputType) -> None:
    """Undo `_replace_thresholds_by_indices` in a converted node."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    splits = zip(attributes["nodes_modes"].strings, attributes["nodes_values"].floats, strict=True)
    values = [thresholds[int(value)] if mode == b"BRANCH_LEQ" else value for mode, value in splits]
    node.attribute.remove(attributes["nodes_values"])
    if input_type is np.float64:
        tensor = numpy_helper.from_array(np.array(values, np.float64))
        node.attribute.append(helper.make_attribute("nodes_values_as_tensor", tensor))
    else:
        node.attribute.append(helper.make_attribute("nodes_values", values))
