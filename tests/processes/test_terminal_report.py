"""The terminal report of each kind of job starts with its score, and uses no internal terms."""

import re
import shlex

import pandas as pd
import pytest
from helpers import make_frame

import distopt
from distopt.reporting import terminal
from distopt.reporting.details_section import build_detail_sections
from distopt.reporting.formatting import format_number
from distopt.reporting.overview_section import build_overview

SMALL_JOB_OPTIONS = {"trials": 3, "validation": 2, "params": {"num_iterations": 30}, "quiet": True}
INTERNAL_WORDS = r"\b(rung|fidelity|stretch|weighing|slot|standing|recipe|nothing|None|nan)\b"


def read_report(name, address):
    with distopt.job(name, mongo=address) as handle:
        return handle.build_report()


@pytest.mark.parametrize(
    ("problem_type", "options", "expected"),
    [
        ("binary", {"metric": "f1", "test_fraction": 0.2}, "on 100 test rows that the search"),
        ("multiclass", {"ensemble": True}, "Classification into 3 classes"),
        ("regression", {"quantiles": [0.1, 0.9]}, "Regression of the quantiles 0.1, 0.9"),
        ("ranking", {"query": "search"}, "NDCG@10; higher is better"),
    ],
)
def test_report_of_each_problem_type_has_score_and_params(
    cluster_address, tmp_path, problem_type, options, expected
):
    path = tmp_path / "sales.csv"
    make_frame(problem_type).to_csv(path, index=False)
    result = distopt.tune(path, "y", mongo=cluster_address, **SMALL_JOB_OPTIONS, **options)
    report = read_report(result.name, cluster_address)
    overview = build_overview(report)
    lines = dict(overview.lines)
    assert overview.title == "Predicting 'y' from sales.csv" and "3 trials" in overview.subtitle
    assert expected in " ".join(lines.values())
    score = (report.test or report.model_score).score
    assert lines["Score"].startswith(f"{format_number(score)} for ")
    namespace = {}
    exec(overview.parameters, namespace)
    assert namespace["params"] == result.report["params"]
    assert all(sentence for _, details in build_detail_sections(report) for _, sentence in details)
    assert not re.search(INTERNAL_WORDS, terminal.format_run_summary(report, None))


def test_scores_in_time_order_name_their_period(cluster_address):
    frame = make_frame("regression").assign(day=pd.date_range("2024", periods=500))
    validation = {"kind": "time", "column": "day", "folds": 3}
    options = SMALL_JOB_OPTIONS | {"validation": validation, "test_fraction": 0.2}
    result = distopt.tune(frame, "y", mongo=cluster_address, **options)
    report = read_report(result.name, cluster_address)
    assert "never saw (2025-02-04 to 2025-05-14)" in dict(build_overview(report).lines)["Score"]
    validated = dict(dict(build_detail_sections(report))["The model"])["Validation"]
    assert "3 validation periods (2024-04-10 to 2025-02-03)" in validated


def test_suggested_command_quotes_the_job_name(cluster_address, local_cluster):
    result = distopt.tune(
        make_frame(), "y", mongo=cluster_address, name="Ann's $HOME", **SMALL_JOB_OPTIONS
    )
    _, *words, placeholder = shlex.split(
        dict(build_overview(read_report(result.name, cluster_address)).commands)["Save the model"]
    )
    assert placeholder == "URL"
    local_cluster.run(*words, cluster_address)
    assert (local_cluster.directory / "model/model.txt").exists()
    code = local_cluster.run("report", result.name, "--code", "--mongo", cluster_address).out()
    assert code.strip() == result.report["code"]
