"""Rebuild this directory's model with LightGBM, numpy and pandas alone.

    python train.py [TABLE] [OUT]

TABLE is the training table (by default, where it was) and OUT the model file to write (by default,
rebuilt_model.txt). From Python, `train(frame)` returns the Booster.
"""

import runpy
import sys
from pathlib import Path
from typing import Any

MODEL_DIRECTORY = Path(__file__).resolve().parent
LOADER = runpy.run_path(str(MODEL_DIRECTORY / "runtime/loader.py"))
import_runtime_module = LOADER["import_runtime_module"]
directory = import_runtime_module("directory")
rebuild = import_runtime_module("rebuild")
tables = import_runtime_module("tables")

try:
    FILES = directory.read_model_files(MODEL_DIRECTORY)
except directory.DamagedDirectoryError as error:
    if __name__ == "__main__":
        sys.exit(f"Error: {error}")
    raise
SCHEMA = FILES.schema
MANIFEST = FILES.manifest


def read(path: str | Path) -> Any:
    """Read the training file, or a copy of the same table in another format."""
    return tables.read_table(path, SCHEMA, is_training_file=True)


def train(frame: Any) -> Any:
    objective = None
    if (MODEL_DIRECTORY / "objective.py").exists():
        objective = runpy.run_path(str(MODEL_DIRECTORY / "objective.py"))["distopt_objective"]
    rows = rebuild.select_training_rows(frame, SCHEMA)
    return rebuild.train_model(rows, SCHEMA, MANIFEST, objective).booster


if __name__ == "__main__":
    table = sys.argv[1] if sys.argv[1:] else SCHEMA["source"].get("path")
    if not table or not Path(table).exists():
        sys.exit("The training table was not found. Run: python train.py TABLE [OUT]")
    output = sys.argv[2] if sys.argv[2:] else "rebuilt_model.txt"
    try:
        if Path(output).exists() and Path(output).samefile(table):
            raise ValueError("OUT is the table itself, which would be lost. Choose another file.")
        train(read(table)).save_model(output)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {output}")
