"""Notes and the schema are stored and shared, so they identify excluded rows only by number."""

import msgspec
import pytest
from helpers import make_frame, prepare_test_job

from distopt import InputError

LINES = make_frame("regression", 80)[["y", "a", "c"]].to_csv(index=False).splitlines()


def insert_line(path, index, line):
    path.write_text("\n".join([*LINES[:index], line, *LINES[index:]]) + "\n")
    return path


@pytest.mark.parametrize("sample", [None, 100])
@pytest.mark.parametrize(
    ("index", "line", "expected_number"),
    [
        (40, "Jane Doe has asthma", "t.csv: 41."),
        (81, "Jane Doe has asthma,,", "row 81 of the data"),
        (81, "Total for Jane Doe,,", "row 81 of the data"),
        (1, "Jane,Doe,asthma", "row 2 of the file"),
    ],
)
def test_excluded_row_values_are_not_stored(index, line, expected_number, sample, tmp_path):
    table = prepare_test_job(insert_line(tmp_path / "t.csv", index, line), sample=sample).table
    assert expected_number in " ".join(table.notes)
    assert b"Jane" not in msgspec.json.encode([table.notes, table.schema])


@pytest.mark.parametrize(
    "line", ["1.5;Jane Doe;asthma", "1.5\t2\t3", "a|b|c", '"1.5,2,3"', "1;Jane;2;3"]
)
def test_record_with_different_separator_is_rejected(line, tmp_path):
    with pytest.raises(InputError, match=r"Row 41 of .* has 1 cells, not 3"):
        prepare_test_job(insert_line(tmp_path / "t.csv", 40, line))
