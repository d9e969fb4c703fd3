"""The documentation matches the code: its references are current, and its examples run."""

import ast
import re
import runpy
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import BIN_DIRECTORY, REPOSITORY_ROOT, make_frame

from distopt.cli import distopt

PAGES = [
    *sorted(REPOSITORY_ROOT.glob("*.md")),
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
    REPOSITORY_ROOT / "deploy/README.md",
]
REFERENCE = runpy.run_path(REPOSITORY_ROOT / "scripts/write_reference.py")
RUNNABLE_PAGES = [
    "quickstart",
    "validation",
    "spaces",
    "schedules",
    "own-code",
    "ensembles",
    "deciding",
]
RUNNABLE_PAGES += [
    "serving",
    "explaining",
    "repeating",
    "migrating",
    "job-file",
    "python",
    "tables",
]


def find_code_blocks(page, *languages):
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", page.read_text(), re.S | re.M)


def list_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", REFERENCE["PAGES"])
def test_the_references_are_current(name):
    current = REFERENCE["PAGES"][name]()
    assert (REPOSITORY_ROOT / "docs" / name).read_text() == current, (
        "run scripts/write_reference.py"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_parse(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
    for _, block in find_code_blocks(page, "sh"):
        for line in re.findall(r"(?:^|\s)distopt ([a-z].*)", block, re.M):
            name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
            assert distopt.commands[name].make_context(name, arguments).params is not None


def test_the_readme_lists_every_page():
    listed_names = set(
        re.findall(r"\(docs/([\w-]+\.md)\)", (REPOSITORY_ROOT / "README.md").read_text())
    )
    assert listed_names == {page.name for page in REPOSITORY_ROOT.glob("docs/*.md")}


def test_troubleshooting_quotes_messages_that_exist():
    trees = (ast.parse(module.read_text()) for module in REPOSITORY_ROOT.glob("distopt/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quotes = re.findall(
        r'^\| "(.*?)"', (REPOSITORY_ROOT / "docs/troubleshooting.md").read_text(), re.M
    )
    parts = [part.strip() for quote in quotes for part in quote.split("…")]
    assert parts and [part for part in parts if part not in texts] == []


def write_example_tables(directory):
    for seed, table in enumerate(["train.csv", "new.csv", "test.csv"]):
        frame = make_frame(row_count=300, seed=seed).rename(columns={"y": "churn", "a": "tenure"})
        frame = frame.assign(customer=np.arange(300) % 60, day=pd.date_range("2024", periods=300))
        frame.to_csv(directory / table, index=False)
    years = np.arange(300) % 4 / 4 + 0.25
    adjectives = np.where(frame["churn"] == "yes", "good", "poor")
    outcomes = {
        "years": years,
        "claims": np.arange(300) % 3,
        "amount": np.exp(frame["tenure"]) + years,
    }
    frame[["b", "c", "colour"]].assign(**outcomes).to_csv(directory / "policies.csv", index=False)
    reviews = {"review": [f"{word} value" for word in adjectives], "stars": np.arange(300) % 5}
    pd.DataFrame(reviews).to_csv(directory / "reviews.csv", index=False)


def shorten_python_budgets(code):
    code = re.sub(r'time="\w+"', "trials=2", code)
    return re.sub(r"(trials|max_evals)=\d+", r"\1=2", code)


@pytest.mark.parametrize("name", RUNNABLE_PAGES)
def test_a_guides_examples_run(name, local_cluster, mongod, tmp_path):
    """Run the code blocks in order, on a small table, with budgets of two trials."""
    write_example_tables(tmp_path)
    address = f"{mongod.address}/docs_{name}"
    python_code = ""
    for language, block in find_code_blocks(
        REPOSITORY_ROOT / f"docs/{name}.md", "sh", "yaml", "python"
    ):
        if file_header := re.match(r"# (\w+\.(py|yaml))\n", block):
            (tmp_path / file_header[1]).write_text(block)
        elif language == "python":
            if "optuna" not in block:
                python_code += shorten_python_budgets(block)
        else:
            for program, line in re.findall(r"^(distopt|python) (?!dashboard)(.*)", block, re.M):
                arguments = shlex.split(re.sub(r"--time \w+", "--trials 2", line), comments=True)
                if arguments[0] == "run":
                    arguments += ["--trials", "2", "--workers", "1"]
                local_cluster.run(*arguments, program=program, DISTOPT_MONGO=address)
    local_cluster.run("-c", python_code, program="python", DISTOPT_MONGO=address)


def test_the_slurm_script_starts_a_worker_that_exits_when_idle(cluster, tmp_path):
    environment = {
        "IDLE_TIME": "1s",
        "TMPDIR": str(tmp_path),
        "PATH": f"{BIN_DIRECTORY}:{cluster.environment['PATH']}",
    }
    assert (
        "no job to work on"
        in cluster.run(
            REPOSITORY_ROOT / "deploy/worker.sbatch", program="/bin/bash", **environment
        ).err()
    )


def test_the_shell_completes_commands():
    executable = BIN_DIRECTORY / "distopt"
    script = f"""
        eval "$({executable} completion bash)"
        COMP_WORDS=(distopt rep)
        COMP_CWORD=1
        _distopt_completion {executable}
        echo "$COMPREPLY"
    """
    process = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert process.stdout == "report\n"
