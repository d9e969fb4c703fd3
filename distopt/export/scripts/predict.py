"""Predict for raw rows with LightGBM, numpy and pandas alone, exactly as distopt does.

    python predict.py TABLE OUT

OUT is a .csv or .parquet file. From Python, `predict(frame)` gives the same columns as a DataFrame,
and `encode(frame)` the matrix that model.txt takes. A dict is one row.
"""

import runpy
import sys
from pathlib import Path
from typing import Any

import lightgbm as lgb
import pandas as pd

MODEL_DIRECTORY = Path(__file__).resolve().parent
LOADER = runpy.run_path(str(MODEL_DIRECTORY / "runtime/loader.py"))
import_runtime_module = LOADER["import_runtime_module"]
directory = import_runtime_module("directory")
formulas = import_runtime_module("formulas")
frames = import_runtime_module("frames")
tables = import_runtime_module("tables")

try:
    FILES = directory.read_model_files(MODEL_DIRECTORY)
except directory.DamagedDirectoryError as error:
    if __name__ == "__main__":
        sys.exit(f"Error: {error}")
    raise
SCHEMA = FILES.schema
MANIFEST = FILES.manifest
BOOSTER = lgb.Booster(model_str=FILES.text)
PREDICTOR = import_runtime_module("predictor").Predictor(BOOSTER, SCHEMA, MANIFEST)


def encode(frame: Any) -> Any:
    return frames.encode_inputs(PREDICTOR, frame)


def predict(frame: Any) -> pd.DataFrame:
    frame = frames.convert_to_frame(frame, SCHEMA)
    return pd.DataFrame(
        PREDICTOR.build_output_columns(frames.predict_outputs(PREDICTOR, frame)), frame.index
    )


def write_predictions(table: Path, output: Path) -> None:
    if output.exists() and output.samefile(table):
        raise ValueError("OUT is the table itself, which would be lost. Choose another file.")
    predicted = predict(tables.read_table(table, SCHEMA, is_training_file=False))
    if output.suffix.lower() == ".parquet":
        predicted.to_parquet(output, index=False)
    else:
        predicted["prediction"] = predicted["prediction"].map(formulas.escape_formula)
        predicted.to_csv(output, index=False)
    print(f"Wrote {len(predicted):,} rows to {output}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Run: python predict.py TABLE OUT")
    try:
        write_predictions(Path(sys.argv[1]), Path(sys.argv[2]))
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"Error: {error}")
