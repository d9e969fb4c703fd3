"""Convert the documents of format 1 (commit 4fa8c5a) to format 2."""

import json

from distopt.storage.address import Document
from distopt.storage.tasks import HYPEROPT_COMMAND

TASK_QUERY = {"order.bars": {"$exists": True}}
"""Matches the tasks that have yet to be converted."""


def convert_job(job: Document) -> Document:
    spec = json.loads(job["setup"])
    spec["baseline"]["max_rounds"] = _compute_baseline_round_count(spec)
    return job | {"setup": json.dumps(spec)}


def convert_tasks(documents: list[Document], job: Document) -> list[Document]:
    """Return the converted `documents`, last first: a final model refers to an earlier trial."""
    baseline_round_count = _compute_baseline_round_count(json.loads(job["setup"]))
    by_index = {document["seq"]: document for document in documents}
    return [
        _convert_task(by_index[index], by_index, baseline_round_count)
        for index in sorted(by_index, reverse=True)
    ]


def _compute_baseline_round_count(spec: Document) -> int:
    problem, round_count = spec["problem"], int(spec["baseline"]["max_rounds"])
    if not problem.get("max_trees"):
        return round_count
    return min(round_count, problem["max_trees"] // int(problem["params"].get("num_class", 1)))


def _convert_task(
    document: Document, by_index: dict[int, Document], baseline_round_count: int
) -> Document:
    task, outcome = dict(document["order"]), dict(document["outcome"])
    artifacts = dict(document.get("detail") or {})
    source_trials = task.pop("refits")
    task["prune_above"] = task.pop("bars")
    outcome["rates"] = artifacts.pop("replay", [])
    round_seconds = outcome.pop("round_seconds", 0)

    if task["kind"] == "baseline":
        config = task["config"] | {"max_rounds": baseline_round_count}
        task |= {"kind": "validation", "key": "baseline", "config": config}
        if outcome.get("cut_short"):  # its score is not that of default LightGBM
            outcome = {"state": "withdrawn"}
    elif task["kind"] == "final":
        task |= {"kind": "refit", "key": f"refit {task['seq']}", "fidelity": {"splits": 0}}
        if delivery := artifacts.pop("delivery", None):
            artifacts["model"] = _convert_delivery(delivery)
            outcome["threshold"] = delivery["threshold"]
            trial = by_index[source_trials[0]["seq"]]
            # The trial's scores apply only if the fit was complete and the trial used all rows.
            if not (delivery["shortened"] or trial["order"]["fidelity"]["rows"]):
                outcome["fold_losses"] = trial["outcome"]["fold_losses"]
        if outcome["state"] == "failed":  # this must not exclude the trial from a later refit
            outcome["state"] = "withdrawn"
    return document | {
        "order": task,
        "outcome": outcome,
        "detail": artifacts,
        "pace": {"round_seconds": round_seconds} if round_seconds else None,
        "misc": document["misc"] | {"cmd": HYPEROPT_COMMAND},
    }


def _convert_delivery(delivery: Document) -> Document:
    unchanged_keys = ("trees", "importance", "ensemble", "single", "shortened")
    model = {key: delivery[key] for key in unchanged_keys}
    return model | {"members": delivery["recipes"], "test": delivery["honest"]}
