"""--param takes values as a job file or LightGBM writes them."""

import json

import pytest
from click import command
from click.testing import CliRunner
from helpers import make_frame, prepare_test_job

from distopt import InputError
from distopt.cli.job_flags import add_job_flags, parse_job_flags


def parse_params(*items):
    @command()
    @add_job_flags()
    def print_params(**flags):
        print(json.dumps(parse_job_flags(flags)["params"]))

    arguments = [word for item in items for word in ("--param", item)]
    return json.loads(CliRunner().invoke(print_params, arguments, catch_exceptions=False).output)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[[age, net income], [a=b]]", [["age", "net income"], ["a=b"]]),
        ('[["a,b"], ["007"]]', [["a,b"], ["007"]]),
        ("[0,1],[2]", [[0, 1], [2]]),
        ("{age: +1, no: -1}", {"age": 1, "no": -1}),
        ("0,1,3", [0, 1, 3]),
        ("[1]", [1]),
        ("(1, -1)", [1, -1]),
        (".5", 0.5),
        ("1e-3", 0.001),
        ("TRUE", True),
        ("dart", "dart"),
        ("own/loss.py:huber", "own/loss.py:huber"),
    ],
)
def test_param_value_is_parsed(text, expected):
    assert parse_params(f"name={text}") == {"name": expected}


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("a", "NAME=VALUE"),
        ("a=", "NAME=VALUE"),
        ("a=[[b]", "--param a"),
        ("a=" + "[" * 500, "levels"),
    ],
    ids=["bare", "empty", "open", "deep"],
)
def test_malformed_param_is_rejected(item, message):
    with pytest.raises(InputError, match=message):
        parse_params(item)


def test_constraint_column_names_become_indices():
    name = "interaction_constraints"
    for params in (parse_params(f"{name}=[[a, c], [b]]"), {name: [("a", "c"), {"b"}]}):
        assert prepare_test_job(make_frame(), params=params).spec.problem.params[name] == [
            [0, 2],
            [1],
        ]
