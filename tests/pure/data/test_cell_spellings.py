"""Column inference keeps distinct values distinct, and reports the spellings that it merges."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_frame

from distopt import InputError
from distopt.api.entry_points import resolve_job_options
from distopt.data.schema import infer_column, parse_column_as
from distopt.data.target import TargetHints
from distopt.runtime.encoders.base import Conventions
from distopt.submission.dataset import build_table


def load_table(data, target="y", **options):
    job_options = resolve_job_options(data, target, options)
    return build_table(job_options, TargetHints(job_options.task))


def infer_from_cells(cells, **options):
    notes = []
    column, values = infer_column(
        "x", pa.chunked_array([cells]), Conventions(), notes=notes, **options
    )
    return column, values, " ".join(notes)


@pytest.mark.parametrize(
    "counts",
    [
        {"AA": 20, "Aa": 20, "aa": 20},
        {"AA": 162, "Aa": 36, "aa": 2},
        {"250.0": 30, "250.00": 30},
        {"250": 20, "250.0": 20, "250.00": 20, "V45": 20},
        {"No.": 30, "No": 30, "m2": 30, "m²": 30},
        {"Ca": 30, "Na": 30},
    ],
)
def test_similar_category_spellings_stay_distinct(counts):
    cells = np.repeat(list(counts), list(counts.values()))
    frame = make_frame("regression", row_count=len(cells))
    table = load_table(frame.assign(a=cells))
    assert table.schema.columns[0].categories == sorted(counts)
    assert np.take(sorted(counts), table.arrays.train.features[:, 0].astype(int)).tolist() == list(
        cells
    )
    assert load_table(frame.assign(y=cells)).schema.target.categories == sorted(counts)


@pytest.mark.parametrize(
    ("cells", "categories", "note"),
    [
        (["red"] * 50 + ["RED", "red.", "blue"], ["blue", "red"], "in 2 rows of 'x'"),
        (["yes"] * 30 + ["Yes"] * 20 + ["no"], ["no", "yes"], "in 20 rows of 'x'"),
        (["1"] * 30 + ["1.0"] * 20 + ["0"], [0, 1], "in 20 rows of 'x'"),
    ],
)
def test_category_spelling_variant_is_merged_with_note(cells, categories, note):
    column, codes, notes = infer_from_cells(cells, categorical=True)
    assert column.categories == categories
    assert note in notes and not np.isnan(codes).any()


def test_trailing_zero_variants_are_merged_with_note():
    cells = ["250.0", "250.00", *(f"{n}.5" for n in range(38))]
    frame = make_frame("regression", row_count=80).assign(a=cells * 2)
    assert any("'a' that differ only in trailing zeros" in note for note in load_table(frame).notes)
    padded = frame.assign(a=[f"{float(cell):.2f}" for cell in cells * 2])
    assert not any("one number" in note for note in load_table(padded).notes)


def test_ambiguous_category_spelling_is_unseen():
    column = infer_from_cells(["AA", "Aa", "aa"] * 9)[0]
    codes, unseen = parse_column_as(column, pa.chunked_array([["aa", "aA"]]), Conventions())
    np.testing.assert_array_equal(codes, [2, np.nan])
    assert unseen == {"aA": 1}


@pytest.mark.parametrize(
    "codes",
    [["12345678901", "98765432109"], ["123456789012345678", "223456789012345678"], ["007", "012"]],
)
@pytest.mark.parametrize("convert", [float, int, lambda code: repr(float(code))])
def test_string_categories_match_numeric_values(codes, convert):
    column = infer_from_cells(codes, categorical=True)[0]
    stored_cells = pa.chunked_array([[convert(codes[1]), None, convert(codes[0])]])
    np.testing.assert_array_equal(
        parse_column_as(column, stored_cells, Conventions())[0], [1, np.nan, 0]
    )


def test_long_integer_category_does_not_match_adjacent_integer():
    column = infer_from_cells(["123456789012345678", "5"], categorical=True)[0]
    assert parse_column_as(column, pa.chunked_array([[123456789012345679]]), Conventions())[1]


@pytest.mark.parametrize(
    ("cell", "timestamp"),
    [
        ("9999-12-31", "9999-12-31"),
        ("0001-01-01", "0001-01-01"),
        ("12/31/9999", "9999-12-31"),
        ("Tue, 02 Apr 2024 10:00:00 GMT", "2024-04-02T10"),
        ("Tue, 2 Apr 2024 10:00:00 -0700 (PDT)", "2024-04-02T17"),
        ("Tue Apr 02 2024 10:00:00 GMT+0200 (Central European Time)", "2024-04-02T08"),
        ("Tue Apr  2 10:00:00 UTC 2024", "2024-04-02T10"),
        ("02/Apr/2024:10:00:00 +0000", "2024-04-02T10"),
        ("April 2nd, 2024 at 12:30 AM", "2024-04-02T00:30"),
        ("2024-03-31T23:30:00+02:00", "2024-03-31T21:30"),
        ("2024-03-31 23:30:00.25 EST", "2024-04-01T04:30:00.25"),
        ("31/03/2024 - 18:05", "2024-03-31T18:05"),
        ("2024-03", "2024-03-01"),
        ("0000-00-00", "NaT"),
    ],
)
def test_date_formats_parse_to_utc_seconds(cell, timestamp):
    column, seconds, _ = infer_from_cells([cell, "1970-01-02T00:00:00Z"])
    expected = (np.datetime64(timestamp, "ms") - np.datetime64(0, "ms")) / np.timedelta64(1, "s")
    assert column.kind == "date"
    np.testing.assert_array_equal(seconds, [expected, 86_400])


def test_text_in_date_column_is_rejected():
    with pytest.raises(InputError, match="holds dates, but also 'pending'"):
        infer_from_cells([*pd.date_range("2024-01-01", periods=60).astype(str), "pending"])


def test_shared_unit_is_stripped_and_mixed_units_are_rejected():
    column, values, _ = infer_from_cells([f"{n}.5 kg" for n in range(30)])
    assert values.tolist() == [n + 0.5 for n in range(30)]
    with pytest.raises(InputError, match="'3 lb'"):
        parse_column_as(column, pa.chunked_array([["2 kg", "3 lb"]]), Conventions())
    with pytest.raises(InputError, match="one currency"):
        infer_from_cells(["$5.00", "€5.00"])
