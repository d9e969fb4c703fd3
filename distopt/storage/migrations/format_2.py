"""Convert the documents of format 2 (commit 97ecd60) to format 3.

Format 2 had one task record and one result record for all kinds. Keys that a kind does not use
are left in its document, and ignored when it is decoded.
"""

import json
import re
from itertools import zip_longest

from distopt.storage.address import Document

TASK_QUERY = {"order.seq": {"$exists": True}}
"""Matches the tasks that have yet to be converted."""

# Each maps a record's keys in format 2 to those in format 3.
JOB_KEYS = {
    "setup": "spec",
    "lease": "lease_seconds",
    "local": "is_local",
    "spent": "elapsed_seconds",
    "tally": "trial_statistics",
}
BUDGET_KEYS = {
    "trials": "trial_count",
    "spent_before": "elapsed_seconds_at_resume",
    "first_seq": "first_task_index",
}
TRIAL_STATISTICS_KEYS = {
    "trials": "counts_by_state",
    "best_trial": "best_trial_number",
    "is_finishing": "is_finalizing",
}
SPEC_KEYS = {
    "table": "dataset",
    "starts": "initial_configs",
    "rate_is_free": "is_rate_adjustable",
    "portfolio": "uses_portfolio",
    "racing": "uses_pruning",
    "mlflow": "logs_to_mlflow",
}
PROBLEM_KEYS = {
    "task": "problem_type",
    "most_categories": "max_category_count",
    "patience": "early_stopping_rounds",
    "metric_judges_classes": "has_class_metric",
}
DATASET_KEYS = {
    "rows": "row_count",
    "features": "feature_names",
    "model_names": "lightgbm_feature_names",
    "categorical": "categorical_indices",
    "validation": "validation_description",
    "splits": "split_count",
    "all_splits": "total_split_count",
    "split_rows": "train_row_count",
    "held_out_rows": "test_holdout_row_count",
    "test_rows": "test_table_row_count",
    "sampled_from": "source_row_count",
}
CONFIG_KEYS = {"rates": "learning_rates"}
TASK_DOCUMENT_KEYS = {
    "detail": "artifacts",
    "pace": "timing",
    "attempts": "attempt_count",
    "started": "started_at",
    "beat": "heartbeat_at",
}
TASK_KEYS = {
    "seq": "index",
    "trial": "trial_number",
    "first_split": "first_split_index",
    "train_rows": "train_row_limit",
    "timeout": "timeout_seconds",
    "threads": "thread_count",
    "prune_above": "pruning_thresholds",
    "seconds": "time_limit_seconds",
    "sizes": "size_fractions",
    "models": "refit_indices",
}
FIDELITY_KEYS = {"splits": "split_count", "stretch": "round_multiplier", "rows": "row_limit"}
RESULT_KEYS = {
    "unseen": "test_score",
    "rounds": "round_count",
    "leaves": "leaf_count",
    "train_rows": "train_row_count",
    "seconds": "duration_seconds",
    "member_rounds": "member_round_count",
    "rates": "learning_rates",
}
DIAGNOSTICS_KEYS = {
    "rows": "row_count",
    "weight": "total_weight",
    "covered": "quantile_coverage",
    "flagged": "threshold_counts",
}
TASK_KINDS = {"model": "refit", "weighing": "ensemble_selection", "blend": "ensemble_merge"}


def convert_job(job: Document) -> Document:
    job = _rename_keys(job, JOB_KEYS)
    job.pop("parked", None)  # its queued tasks were cancelled, so it needs a coordinator
    job["spec"] = json.dumps(convert_spec(json.loads(job["spec"])))
    job["budget"] = _rename_keys(job["budget"], BUDGET_KEYS)
    if job.get("trial_statistics"):
        job["trial_statistics"] = _rename_keys(job["trial_statistics"], TRIAL_STATISTICS_KEYS)
    return job


def convert_spec(spec: Document) -> Document:
    spec = _rename_keys(spec, SPEC_KEYS)
    return spec | {
        "problem": _rename_keys(spec["problem"], PROBLEM_KEYS),
        "dataset": _rename_keys(spec["dataset"], DATASET_KEYS),
        "baseline": _rename_keys(spec["baseline"], CONFIG_KEYS),
        "initial_configs": [_rename_keys(c, CONFIG_KEYS) for c in spec["initial_configs"]],
    }


def convert_tasks(documents: list[Document], job: Document) -> list[Document]:
    return list(map(_convert_task_document, documents))


def _convert_task_document(document: Document) -> Document:
    document = _rename_keys(document, TASK_DOCUMENT_KEYS)
    document["order"] = _convert_task(document["order"])
    document["outcome"] = _convert_outcome(document["outcome"], document["order"]["kind"])
    if document.get("timing"):
        document["timing"] = _rename_keys(document["timing"], {"seconds_left": "remaining_seconds"})
    if document.get("artifacts"):
        artifacts = _rename_keys(document["artifacts"], {"rounds": "round_numbers"})
        if artifacts.get("model"):
            artifacts["model"] = _rename_keys(artifacts["model"], {"trees": "tree_count"})
        document["artifacts"] = artifacts
    return document


def _convert_task(task: Document) -> Document:
    task = _rename_keys(task, TASK_KEYS)
    task["kind"] = TASK_KINDS.get(task["kind"], task["kind"])
    task["config"] = _rename_keys(task["config"], CONFIG_KEYS)
    fidelity = _rename_keys(task.pop("fidelity"), FIDELITY_KEYS)
    key, input_indices = task.pop("key", ""), task.pop("inputs", [])
    first_input_index = input_indices[0] if input_indices else None
    if task["kind"] == "trial":
        return task | {
            "fidelity": fidelity,
            "config_key": key,
            "ensemble_selection_index": first_input_index,
        }
    task["candidate_id"] = _convert_candidate_key(key)
    if reference_key := task.pop("rival", None):
        task["reference_id"] = _convert_candidate_key(reference_key)
    if task["kind"] == "refit":
        is_validated = fidelity["split_count"] > 0
        return task | {"is_validated": is_validated, "member_trial_index": first_input_index}
    if task["kind"] == "validation":
        split_count = fidelity["split_count"] - task.get("first_split_index", 0)
        return task | {"split_count": split_count, "row_limit": fidelity.get("row_limit")}
    return task | {"split_count": fidelity["split_count"], "trial_indices": input_indices}


def _convert_candidate_key(key: str) -> Document:
    """Format 2 identified a candidate by an English phrase."""
    numbers = re.findall(r"\d+", key)
    match key.split():
        case ["baseline"]:
            return {"role": "baseline", "key": ""}
        case ["a", "tenth", "of", *parent_words]:
            return _convert_candidate_key(" ".join(parent_words)) | {"role": "small"}
        case ["member", trial_index]:
            return {"role": "member", "key": trial_index}
        case ["blend", *_]:  # "blend of [REFIT_INDEX, ...] on SPLIT_COUNT"
            return {"role": "ensemble", "key": ":".join([numbers[-1], *numbers[:-1]])}
        case ["refit", task_index]:
            return {"role": "delivered", "key": task_index}
    return {"role": "tuned", "key": key.replace(" as ", ":")}


def _convert_outcome(outcome: Document, task_kind: str) -> Document:
    if outcome["state"] == "withdrawn":
        return {"kind": "cancellation", "state": "cancelled"}
    if outcome["state"] == "failed":
        return {"kind": "failure", "state": "failed", "error": outcome.get("error") or "unknown"}
    result: Document = _rename_keys(outcome, RESULT_KEYS) | {"kind": task_kind}
    if task_kind == "trial":
        return result
    score_columns = (result.pop(key, []) for key in ("fold_losses", "jackknives", "diagnostics"))
    result["scores"] = [
        _convert_score({"loss": loss, "jackknife": jackknife or [], "diagnostics": diagnostics})
        for loss, jackknife, diagnostics in zip_longest(*score_columns)
    ]
    if result.get("test_score"):
        result["test_score"] = _convert_score(result["test_score"])
    return result


def _convert_score(score: Document) -> Document:
    if not score.get("diagnostics"):
        return score
    return score | {"diagnostics": _rename_keys(score["diagnostics"], DIAGNOSTICS_KEYS)}


def _rename_keys(document: Document, new_keys: dict[str, str]) -> Document:
    return {new_keys.get(key, key): value for key, value in document.items()}
