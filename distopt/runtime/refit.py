"""Retrain the members of a model manifest with plain LightGBM."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import lightgbm as lgb
import numpy as np

from .documents import GeneratorEntry, LightGBMParams, ManifestDict, MemberDict
from .encoders.base import Floats
from .generators.base import FeatureSet, TrainingData
from .links import IDENTITY
from .model_text import (
    insert_objective,
    merge_models,
    merge_start_models,
    shift_outputs,
    stack_outputs,
)
from .scaling import (
    GradientFunction,
    Scaling,
    fit_custom_objective_scaling,
    fit_target_scaling,
    fit_weight_scaling,
)
from .unit_change import adapt_to_units, has_unit_dependent_params

IDENTITY_OBJECTIVES = ("regression", "regression_l1", "huber", "fair", "quantile", "mape")


def refit_members(
    manifest: ManifestDict,
    matrix: Floats,
    labels: Floats,
    weights: Floats | None,
    offsets: Floats | None,
    query_sizes: Any,
    objective: Callable[..., Any] | None,
    thread_count: int = 0,
) -> tuple[str, list[GeneratorEntry]]:
    """Train every member of `manifest`; return the merged model and its schema's `derived`."""
    updated = update_scaling(manifest, labels, weights, offsets, query_sizes, objective)
    members = updated["members"]
    if offsets is not None:
        offsets = offsets + updated["intercept"]
    names, categorical = updated["feature_name"], updated["categorical_feature"]
    unscaled_data = TrainingData(
        matrix, labels, weights, offsets, names, categorical, members[0]["params"]
    )
    # Members with equal scaling share generated features.
    data_by_scaling: dict[str, TrainingData] = {}
    texts = []
    entries: list[GeneratorEntry] = []
    for member in members:
        scaling = Scaling.from_member(member)
        scaled_labels, scaled_weights, scaled_offsets = scaling.transform(labels, weights, offsets)
        if (key := repr(scaling)) not in data_by_scaling:
            data_by_scaling[key] = scale_training_data(unscaled_data, scaling)
        feature_set = FeatureSet(data_by_scaling[key], member.get("derived", []))
        scaling = drop_redundant_scores(scaling, feature_set)
        params = feature_set.extend_constraints(member["params"]) | {"num_threads": thread_count}
        dataset = lgb.Dataset(
            feature_set.build_training_matrix(),
            scaled_labels,
            weight=scaled_weights,
            group=query_sizes,
            init_score=scaling.add_initial_scores(
                feature_set.compute_initial_scores(matrix, scaled_offsets), len(labels)
            ),
            feature_name=feature_set.names,
            categorical_feature=categorical,
            params=params,
        )
        if objective and "scaling" in member:
            params["objective"] = _wrap_objective(objective, labels, scaled_weights, scaling)
        elif objective:
            params["objective"] = objective
        output_texts = []
        for output_params in expand_quantile_params(params, updated.get("quantiles", [])):
            booster = lgb.train(
                output_params,
                dataset,
                member["num_boost_round"],
                callbacks=[build_schedule_callback(member)],
            )
            text = merge_start_models(booster.model_to_string(), feature_set.start_models)
            output_texts.append(scaling.restore_model(text, offsets is not None))
        texts.append(stack_outputs(output_texts))
        entries += [entry for entry in feature_set.entries if entry not in entries]
    text = merge_models(texts, [member["weight"] for member in members])
    if objective:
        text = insert_objective(text, members[0]["params"])
    return add_output_constants(text, updated), entries


def update_scaling(
    manifest: ManifestDict,
    labels: Floats,
    weights: Floats | None,
    offsets: Floats | None,
    query_sizes: Any = None,
    objective: Callable[..., Any] | None = None,
) -> ManifestDict:
    """Return `manifest` with each member's `scaling` fitted to these rows.

    Members that were stored without `scaling` are returned unchanged.
    """
    adapted = adapt_to_units(manifest, labels, weights, offsets)
    members = adapted["members"]
    if "scaling" not in members[0]:
        return adapted
    if offsets is not None:
        offsets = offsets + adapted["intercept"]
    shared_fields = fit_weight_scaling(weights)
    if objective:
        _, weights, _ = Scaling(**shared_fields).transform(labels, weights, None)

        def bind_objective(indices: Any) -> GradientFunction:
            sample_labels = labels[indices]
            sample_weights = None if weights is None else weights[indices]
            features = np.zeros((len(indices), 1))
            dataset = lgb.Dataset(
                features, sample_labels, group=query_sizes, params={"verbosity": -1}
            )
            exact_objective = _wrap_objective(objective, sample_labels, sample_weights, Scaling())
            return lambda raw: exact_objective(raw, dataset.construct())

        params = members[0]["params"]
        shared_fields |= fit_custom_objective_scaling(bind_objective, labels, offsets, params)

    def update_member(member: MemberDict) -> MemberDict:
        params = member["params"]
        fields = shared_fields.copy()
        is_builtin_regression = params["objective"] in IDENTITY_OBJECTIVES and not objective
        if is_builtin_regression and not params.get("reg_sqrt"):
            fields |= fit_target_scaling(params["objective"], labels, offsets)
        if has_unit_dependent_params(params) and "target_divisor" in member["scaling"]:
            fields["target_divisor"] = member["scaling"]["target_divisor"]
        return {**member, "scaling": fields}

    return {**adapted, "members": list(map(update_member, members))}


def scale_training_data(data: TrainingData, scaling: Scaling) -> TrainingData:
    """Apply `scaling` to the rows that feature generators are fitted on.

    Under an identity link, a custom objective's initial score is subtracted too, since generators
    pass the labels to LightGBM's built-in objectives.
    """
    labels, weights, offsets = scaling.transform(data.labels, data.weights, data.offsets)
    if scaling.initial_scores and data.link is IDENTITY:
        labels = labels - scaling.initial_scores[0]
    return replace(data, labels=labels, weights=weights, offsets=offsets)


def drop_redundant_scores(scaling: Scaling, feature_set: FeatureSet | None) -> Scaling:
    """Remove `initial_scores` if a start model of `feature_set` already includes an intercept."""
    if feature_set and feature_set.start_models and feature_set.link is not IDENTITY:
        return replace(scaling, initial_scores=())
    return scaling


def _wrap_objective(
    objective: Callable[..., Any], labels: Floats, weights: Floats | None, scaling: Scaling
) -> Callable[..., Any]:
    """Give `objective` float64 labels and weights, not float32, and scale what it returns."""

    def call_objective(raw: Floats, data: lgb.Dataset) -> Any:
        data.label, data.weight = labels, weights
        return scaling.scale_derivatives(objective(raw, data))

    return call_objective


def build_schedule_callback(member: MemberDict) -> Callable[..., Any]:
    """Return the callback that sets each round's learning rate and `extra_seed`."""
    by_round: dict[str, Any] = {"learning_rate": member["learning_rates"]}
    if member["extra_seeds"]:  # a change of rate restarts extra_trees' random thresholds
        by_round["extra_seed"] = member["extra_seeds"]
    return lgb.reset_parameter(**by_round)


def expand_quantile_params(params: LightGBMParams, quantiles: list[float]) -> list[LightGBMParams]:
    """Return the parameters of each booster: one per quantile, or just `params`."""
    if not quantiles:
        return [params]
    return [params | {"alpha": quantile} for quantile in quantiles]


def add_output_constants(text: str, manifest: ManifestDict) -> str:
    """Add the constants that training left out: the offsets' intercept and the quantile shifts."""
    shifts = manifest.get("shifts") or [0] * len(manifest.get("quantiles", [0]))
    constants = [manifest.get("intercept", 0) + shift for shift in shifts]
    return shift_outputs(text, constants) if any(constants) else text
