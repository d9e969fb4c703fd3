"""The read flags of `predict` and `retrain`, and the ONNX flags."""

import onnx
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import make_frame, tune_in_process

from distopt.cli import distopt

FRAME = make_frame("regression", 120)
OUTPUT_NAME_BY_COMMAND = {"predict": "predictions.csv", "retrain": "retrained"}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands")
    _, _, model = tune_in_process(directory, FRAME, trials=1, round_count=5)
    return model.save(directory / "model")


@pytest.fixture
def invoke_command(model_directory, tmp_path):
    """Return a function that runs a command on a table, and returns its result and output path."""
    FRAME.to_parquet(tmp_path / "table.parquet")
    FRAME.to_csv(tmp_path / "table.csv", sep=";", index=False)

    def invoke(command, table_name, *flags):
        output_path = tmp_path / OUTPUT_NAME_BY_COMMAND[command]
        arguments = [command, model_directory, tmp_path / table_name, "--out", output_path, *flags]
        result = CliRunner().invoke(distopt, list(map(str, arguments)), catch_exceptions=False)
        return result, output_path

    return invoke


@pytest.mark.parametrize("command", OUTPUT_NAME_BY_COMMAND)
@pytest.mark.parametrize(
    ("table_name", "flags"),
    [
        ("table.parquet", ["--sheet", "Sales"]),
        ("table.parquet", ["--sep", ";"]),
        ("table.parquet", ["--encoding", "cp1252"]),
        ("table.parquet", ["--no-header"]),
        ("table.csv", ["--sheet", "Sales"]),
    ],
)
def test_read_flag_for_another_format_is_rejected(command, table_name, flags, invoke_command):
    result, output_path = invoke_command(command, table_name, *flags)
    assert result.exit_code == 2
    assert f"{flags[0]} applies only to" in result.stderr
    assert not output_path.exists()


@pytest.mark.parametrize(
    ("table_name", "flags"),
    [
        ("table.csv", ["--sep", ";", "--encoding", "cp1252"]),
        ("table.parquet", ["--header", "--encoding", "utf-8"]),
    ],
)
def test_predict_accepts_applicable_read_flags(table_name, flags, invoke_command):
    result, output_path = invoke_command("predict", table_name, *flags)
    assert result.exit_code == 0, result.stderr
    assert len(pd.read_csv(output_path)) == len(FRAME)


@pytest.mark.parametrize(
    ("flag", "expected_type"),
    [("--onnx", onnx.TensorProto.FLOAT), ("--onnx-float64", onnx.TensorProto.DOUBLE)],
)
def test_onnx_flag_selects_input_type(flag, expected_type, invoke_command):
    result, output_path = invoke_command("retrain", "table.csv", "--sep", ";", flag)
    assert result.exit_code == 0, result.stderr
    graph = onnx.load(output_path / "model.onnx").graph
    assert graph.input[0].type.tensor_type.elem_type == expected_type
