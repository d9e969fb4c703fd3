"""Totals, unit rows, footnotes, cover sheets and saved indices are excluded, with a note."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame

from distopt import InputError
from distopt.api.entry_points import resolve_job_options
from distopt.data.target import TargetHints
from distopt.submission.dataset import build_table

SALES = make_frame("regression", row_count=60).assign(day=pd.date_range("2024-01-01", periods=60))
SALES = SALES[["day", "colour", "a", "y"]].assign(y=(SALES["y"].abs() * 100).round(1))
LINES = SALES.to_csv(index=False).splitlines()
A_TOTAL, Y_TOTAL = round(SALES["a"].sum(), 4), round(SALES["y"].sum(), 1)


def load_table(data, target="y", **options):
    job_options = resolve_job_options(data, target, options)
    return build_table(job_options, TargetHints(job_options.task))


def load_lines(directory, lines, name="t.csv", **options):
    if name.endswith(".xlsx"):
        cells = pd.DataFrame([line.split(",") for line in lines])
        cells.to_excel(directory / name, header=False, index=False)
    else:
        (directory / name).write_text("\n".join(lines) + "\n", "utf-8")
    return load_table(directory / name, **options)


def assert_tables_equal(table, expected):
    assert table.schema.feature_names == expected.schema.feature_names
    np.testing.assert_array_equal(table.arrays.train.features, expected.arrays.train.features)
    np.testing.assert_array_equal(table.arrays.train.labels, expected.arrays.train.labels)


def make_lines_with_subtotals():
    lines = LINES[:1]
    for start in range(0, 60, 20):
        lines += [*LINES[1 + start : 21 + start], f",Subtotal,,{SALES['y'][start:][:20].sum():.1f}"]
    return [*lines, f"Grand Total,,,{Y_TOTAL}"]


LINES_BY_CASE = {
    "total": [*LINES, f"Total,,,{Y_TOTAL}"],
    "stale total": [*LINES, "TOTAL:,,,12.5"],
    "total and mean": [
        *LINES,
        ",,,",
        f",Total,{A_TOTAL},{Y_TOTAL}",
        ",Average,0.1,99.5",
        "Source: the till,,,",
    ],
    "total in any language": [*LINES, f"Yhteensä,,{A_TOTAL},{Y_TOTAL}"],
    "unlabelled total": [*LINES, f",,,{Y_TOTAL}"],
    "statistics": [*LINES, f",Sum,{A_TOTAL},{Y_TOTAL}", "Min,red,0,1", "Max,red,3,400"],
    "total on top": [LINES[0], f"Total,,,{Y_TOTAL}", *LINES[1:]],
    "subtotals": make_lines_with_subtotals(),
    "header again": [*LINES[:30], LINES[0], *LINES[30:]],
    "units": [LINES[0], ",,kg,EUR", *LINES[1:]],
    "descriptions and units": [LINES[0], "Sold,Paint,Mass,Price", "", ",,1000 kg,€", *LINES[1:]],
    "units in brackets": [LINES[0], "(date),(name),[-],(€)", *LINES[1:]],
}


@pytest.mark.parametrize(
    ("case", "name"),
    [*((case, "t.csv") for case in LINES_BY_CASE), ("total", "t.xlsx"), ("units", "t.xlsx")],
)
def test_non_data_rows_are_dropped_with_note(case, name, tmp_path):
    table = load_lines(tmp_path, LINES_BY_CASE[case], name)
    assert_tables_equal(table, load_table(SALES))
    assert any(re.match("Left out .* of (totals|units)", note) for note in table.notes)
    assert not any("no target" in note for note in table.notes)


def test_total_row_is_dropped_from_dataframe():
    numbers = SALES[["a", "y"]]
    assert_tables_equal(
        load_table(pd.concat([numbers, numbers.sum().to_frame().T])), load_table(numbers)
    )


def test_stale_total_row_is_dropped(tmp_path):
    frame = SALES[["colour", "y"]]
    lines = [*frame.to_csv(index=False).splitlines(), f"Total,{Y_TOTAL * 1.2}"]
    assert_tables_equal(load_lines(tmp_path, lines), load_table(frame))


def test_invalid_cell_in_first_row_is_not_a_unit_row(tmp_path):
    with pytest.raises(InputError, match="'oops'"):
        load_lines(tmp_path, ["name,y", "Ann,oops", *(f"n{n % 3},{n}.5" for n in range(30))])


def test_footnote_is_not_a_target_class(tmp_path):
    frame = make_frame(row_count=60)[["y", "a", "c"]]
    lines = [*frame.to_csv(index=False).splitlines(), "Provisional,,"]
    assert load_lines(tmp_path, lines).schema.target.categories == ["no", "yes"]


@pytest.mark.parametrize(
    ("label", "rows"),
    [
        ("Total", [59]),
        ("Total", [5, 30, 59]),
        ("Total", range(52, 60)),
        ("average", [3, 59]),
        ("Max", [59]),
    ],
)
def test_category_named_like_a_total_is_retained(label, rows):
    frame = SALES[["colour", "day", "a", "y"]].copy()
    frame.loc[list(rows), "colour"] = label
    assert load_table(frame).metadata.row_count == 60


def test_last_row_with_coincidental_sum_is_retained():
    assert load_table(SALES.assign(size=2.0 ** np.arange(60))).metadata.row_count == 60


def test_row_indices_include_empty_and_comment_rows(tmp_path):
    table = load_lines(tmp_path, [*LINES[:3], ",,,", "", "see below", *LINES[3:]])
    assert table.arrays.source_row_indices[:4].tolist() == [0, 1, 4, 5]
    assert table.notes[0].endswith("row numbers in t.csv: 5.")


@pytest.mark.parametrize("index", [None, "row"])
@pytest.mark.parametrize("name", ["t.feather", "t.parquet", "directory"])
def test_saved_dataframe_index_is_not_a_feature(name, index, tmp_path):
    frame = SALES.set_axis(pd.Index(np.arange(60) // 2 * 3, name=index))
    if name == "directory":
        (tmp_path / name).mkdir()
        frame[:30].to_parquet(tmp_path / name / "0.parquet", index=True)
        frame[30:].to_parquet(tmp_path / name / "1.parquet", index=True)
    else:
        getattr(frame, f"to_{name[2:]}")(tmp_path / name)
    assert_tables_equal(table := load_table(tmp_path / name), load_table(SALES))
    assert "index" in table.notes[0]
    if index:
        assert index in load_table(tmp_path / name, keep=index).schema.feature_names


def test_cover_sheet_is_skipped(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"column": ["a", "y"], "meaning": ["size", "price"]}).to_excel(
            book, sheet_name="Cover"
        )
        SALES.to_excel(book, sheet_name="Sales", index=False)
    assert_tables_equal(table := load_table(path), load_table(SALES))
    assert "'Sales'" in table.notes[0]
    with pytest.raises(InputError, match="'Cover', 'Sales'"):
        load_table(path, "cost")


def test_numeric_workbook_cells_ignore_decimal_comma(tmp_path):
    frame = SALES.assign(a=np.arange(60) % 7 + 1.125, b=[f"{n},5" for n in range(60)])
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    assert load_table(tmp_path / "t.xlsx").arrays.train.features[1, -2:].tolist() == [2.125, 1.5]
