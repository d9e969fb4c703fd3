"""Each file dialect parses to the same table as the source frame, or raises a specific error."""

import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import make_frame
from hypothesis import given
from hypothesis import strategies as st

from distopt import InputError
from distopt.api.entry_points import resolve_job_options
from distopt.data.target import TargetHints
from distopt.submission.dataset import build_table

RNG = np.random.default_rng(1)
FRAME = make_frame(row_count=120).assign(
    town=RNG.choice(["Málaga", "Köln", "Besançon"], 120),
    day=pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(300, size=120), "D"),
    member=RNG.random(120) < 0.5,
)
CSV_TEXT = FRAME.to_csv(index=False)
HEADER, BODY = CSV_TEXT.split("\n", 1)


def load_table(data, target="y", **options):
    job_options = resolve_job_options(data, target, options)
    return build_table(job_options, TargetHints(job_options.task))


def encode_column(values, **options):
    """Return the inferred column and the encoded values of a column that repeats `values`."""
    frame = pd.DataFrame({"x": np.resize(np.array(values, object), 60), "z": RNG.random(60)})
    table = load_table(frame.assign(y=RNG.random(60)), **options)
    return table.schema.columns[0], table.arrays.train.features[: len(values), 0].tolist()


def make_csv_writer(**options):
    encoding = options.pop("encoding", "utf-8")
    return lambda path: path.write_bytes(FRAME.to_csv(index=False, **options).encode(encoding))


def make_text_writer(content):
    return lambda path: path.write_text(content, "utf-8")


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner.csv", CSV_TEXT)


WRITERS = {
    "tabs.tsv": make_csv_writer(sep="\t"),
    "pipes.txt": make_csv_writer(sep="|"),
    "german.csv": make_csv_writer(sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252"),
    "quoted-commas.csv": make_csv_writer(decimal=","),
    "bom.csv": make_csv_writer(encoding="utf-8-sig", lineterminator="\r\n"),
    "utf16.txt": make_csv_writer(sep="\t", encoding="utf-16"),
    "old-mac.csv": make_csv_writer(lineterminator="\r"),
    "quoted.csv": make_csv_writer(quoting=1),
    "question-marks.csv": make_csv_writer(na_rep="?"),
    "blanks.csv": make_csv_writer(na_rep=" "),
    "us-dates.csv": make_csv_writer(date_format="%m/%d/%Y"),
    "uk-dates.csv": make_csv_writer(date_format="%d/%m/%y"),
    "month-names.csv": make_csv_writer(date_format="%d %b %Y"),
    "spaces.csv": make_text_writer(CSV_TEXT.replace(",", ", ")),
    "title.csv": make_text_writer(f"Customer export\n\n{CSV_TEXT}"),
    "padded-title.csv": make_text_writer(f"Export,,,,,,,\n,,,,,,,\n{CSV_TEXT}"),
    "empty-rows.csv": make_text_writer(f"{HEADER}\n\n{BODY},,,,,,,\n\n,,,,,,,\n"),
    "empty-columns.csv": make_text_writer(CSV_TEXT.replace("\n", ",,\n")),
    "footer.csv": make_text_writer(f"{CSV_TEXT}Total,,,,,,,\n120 rows\n"),
    "uppercase.csv": make_text_writer(f"{HEADER.upper()}\n{BODY.replace('True', 'TRUE')}"),
    "mixed-case.csv": make_text_writer(CSV_TEXT.replace("yes", "Yes", 3).replace("red", "RED", 2)),
    "index.csv": lambda path: FRAME.to_csv(path),
    "table.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV_TEXT.encode())),
    "table.csv.xz": lambda path: path.write_bytes(lzma.compress(CSV_TEXT.encode())),
    "table.zip": write_zip,
    "table.parquet": FRAME.to_parquet,
    "table.feather": FRAME.to_feather,
    "table.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2),
    "table.jsonl": lambda path: FRAME.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_dialect_parses_to_same_table(name, tmp_path):
    WRITERS[name](tmp_path / name)
    expected, actual = load_table(FRAME), load_table(tmp_path / name)
    np.testing.assert_array_equal(actual.arrays.train.features, expected.arrays.train.features)
    np.testing.assert_array_equal(actual.arrays.train.labels, expected.arrays.train.labels)
    assert [item.categories for item in actual.schema.columns] == [
        item.categories for item in expected.schema.columns
    ]


def test_reference_frame_schema_and_features():
    table = load_table(FRAME)
    kinds = [column.kind for column in table.schema.columns]
    assert kinds == ["number"] * 3 + ["category"] * 2 + ["date", "number"]
    features = pd.DataFrame(table.arrays.train.features, columns=table.schema.feature_names)
    np.testing.assert_array_equal(features["b"], FRAME["b"])
    for part, name in {"month": "month", "day": "day", "weekday": "day_of_week"}.items():
        np.testing.assert_array_equal(features[f"day ({part})"], getattr(FRAME["day"].dt, name))
    assert (table.schema.task, table.schema.target.categories) == ("binary", ["no", "yes"])


def test_headerless_file_retains_first_row(tmp_path):
    (path := tmp_path / "bare.data").write_text(BODY, "utf-8")
    assert load_table(path, "4").metadata.row_count == len(FRAME)
    path.write_text(f"0.5,,,,yes,,,\n{BODY}", "utf-8")
    assert load_table(path, "4").metadata.row_count == len(FRAME) + 1


def test_header_starting_with_comment_marker(tmp_path):
    (path := tmp_path / "t.csv").write_text(f"# made today\n# of {CSV_TEXT}", "utf-8")
    assert load_table(path).schema.feature_names[0] == "# of a"


def test_libsvm_reads_sibling_query_file(tmp_path):
    lines = [f"{row % 3} 1:{row * 7 % 11} 4:0.5\n" for row in range(40)]
    (tmp_path / "rank").write_text("".join(lines))
    (tmp_path / "rank.query").write_text("4\n" * 10)
    table = load_table(tmp_path / "rank", None)
    assert table.schema.task == "ranking"
    assert table.arrays.train.query_sizes.tolist() == [4] * 10
    second_row = table.arrays.source_row_indices.tolist().index(1)  # a query's rows are shuffled
    assert table.arrays.train.features[second_row].tolist() == [0, 7, 0, 0, 0.5]


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["007", "7", "012"], ["007", "012", "7"]),
        (["NA", "ZA", "DE"], ["DE", "NA", "ZA"]),
        (["NA", "red", "blue"], ["blue", "red"]),
        (["None", "Brick"], ["Brick", "None"]),
        (["a", "A"], ["A", "a"]),
        (["$", "$$"], ["$", "$$"]),
        (["1\n2", "3"], ["1\n2", "3"]),
        (["café", "café", "cafe\u0301"], ["café"]),
    ],
)
def test_category_values_are_preserved(cells, categories):
    assert encode_column(cells)[0].categories == categories


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,234", "12"], {"decimal": "."}, [1234, 12]),
        (["1,234", "12"], {"decimal": ","}, [1.234, 12]),
        (["1,234.5", "12"], {}, [1234.5, 12]),
        (["1.234,5", "12"], {}, [1234.5, 12]),
        (["$1,200.00", "($3.50)", "−2", "4.5-", "１２"], {}, [1200, -3.5, -2, -4.5, 12]),
        (["-200", "5", "-200.0"], {"na": "-200"}, [np.nan, 5, np.nan]),
        (["18.30.00", "6:15 PM"], {}, [18.5, 18.25]),
        (["01/02/1970", "03/02/1970"], {"date_order": "dmy"}, [31, 33]),
        (["01/02/1970", "03/02/1970"], {"date_order": "mdy"}, [1, 60]),
    ],
)
def test_number_and_date_formats(cells, options, values):
    np.testing.assert_array_equal(encode_column(cells, **options)[1], values)


@pytest.mark.parametrize(
    ("cells", "remedy"),
    [
        (["1,234", "12"], "--decimal"),
        (["01/02/2024", "03/04/2024"], "--date-order"),
        (["13/02/2024", "02/13/2024", "14/02/2024"], "does not fit"),
        ([*map(str, range(100, 130)), "unknown"], "--na 'unknown'"),
    ],
)
def test_ambiguous_cells_are_rejected(cells, remedy):
    with pytest.raises(InputError, match=remedy):
        encode_column(cells)


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)), min_size=2, max_size=30),
    st.booleans(),
)
def test_thousands_separators_round_trip(numbers, is_european):
    cells = [f"{number:,.2f}" for number in numbers]
    cells = [item.translate(str.maketrans(",.", ".,")) for item in cells] if is_european else cells
    assert encode_column(cells, keep="x")[1] == numbers


@given(st.lists(st.text(min_size=1, max_size=6), min_size=2, max_size=5, unique=True))
def test_column_names_round_trip_and_are_unique_for_lightgbm(names):
    frame = pd.DataFrame(RNG.random((30, len(names) + 1)), columns=[*names, "the target"])
    schema = load_table(frame, "the target").schema
    assert schema.feature_names == names
    assert len(set(schema.lightgbm_feature_names)) == len(names)
    assert not set("".join(schema.lightgbm_feature_names)) & set(' ,:[]{}"\n')


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME, {"target": "membre"}, "Did you mean 'member'"),
        (FRAME.assign(y="yes"), {}, "holds only 'yes'"),
        (FRAME.assign(y=[np.inf, *RNG.random(119)]), {}, "inf in row 1"),
        (FRAME[:10], {}, "too few"),
        (FRAME.assign(y=["rare"] + ["usual"] * 119), {}, "only one class"),
        (FRAME.assign(alive=FRAME["y"] == "no"), {}, "--drop 'alive'"),
        (FRAME.assign(y=FRAME["a"] * 3 + 1), {}, "--drop 'a'"),
        (FRAME, {"positive": "yess"}, "Did you mean 'yes'"),
        (FRAME, {"task": "regression"}, "needs numbers"),
        (FRAME, {"weight": "a"}, "0 or more"),
        (
            pd.DataFrame({"x": 1, "y": np.arange(5000) % 1001}),
            {"task": "multiclass"},
            "at most 1,000",
        ),
    ],
)
def test_invalid_table_error_message(frame, options, message):
    with pytest.raises(InputError, match=message):
        load_table(frame, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.csv", b"", "is empty"),
        ("header.csv", b"a,y\n", "no rows"),
        ("ragged.csv", f"{CSV_TEXT}1,2,3\n".encode(), "has 3 cells, not 8"),
        ("cut.parquet", b"PAR1 and no more", "cannot be read"),
        ("cut.csv.gz", gzip.compress(CSV_TEXT.encode())[:300], "cannot be read"),
        ("cut.csv.xz", lzma.compress(CSV_TEXT.encode())[:300], "cannot be read"),
        ("list.json", b'[{"y": 1}]', "not JSON Lines"),
        ("mixed.jsonl", b'{"y": 1}\n5\n', "not JSON Lines"),
        ("empty.jsonl", b"", "no rows"),
        ("text.xlsx", b"a,y\n1,2\n", "not a readable workbook"),
    ],
)
def test_corrupt_file_error_message(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_table(tmp_path / name)


def test_notes_report_dropped_and_suspicious_data():
    frame = FRAME.sort_values("day").assign(
        ticket=[f"t{row}" for row in range(120)],
        customer_id=RNG.integers(30, size=120),
        y=[np.nan, *RNG.random(119)],
    )
    frame["echo"] = frame["y"] + RNG.normal(size=120) / 100
    table = load_table(frame)
    notes = " ".join(table.notes)
    for expected in (
        "1 rows with no target",
        "every row: 'ticket'",
        "'echo' alone",
        "--time-column 'day'",
        "--group 'customer_id'",
    ):
        assert expected in notes
    assert "ticket" not in table.schema.feature_names
    assert "ticket" in load_table(frame, keep="ticket").schema.feature_names


def test_positive_option_selects_positive_class():
    table = load_table(FRAME, positive="no")
    np.testing.assert_array_equal(table.arrays.train.labels, FRAME["y"] == "no")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Temperature(°C)", "cp1252"),
        ("año país", "cp1252"),
        ("цена квартиры", "cp1251"),
        ("商品价格", "gbk"),
    ],
)
def test_legacy_encoding_is_detected_from_one_word(name, encoding, tmp_path):
    make_frame(row_count=3000).rename(columns={"a": name}).to_csv(
        tmp_path / "t.csv", index=False, encoding=encoding
    )
    assert load_table(tmp_path / "t.csv").schema.feature_names[0] == name


@pytest.mark.parametrize("last_cell", ["0.5", "?"])
def test_typed_read_and_string_fallback_agree(last_cell, tmp_path):
    frame = make_frame("regression", row_count=80_000).assign(code=np.arange(80_000) % 50)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    with path.open("a") as file:
        file.write(f"{last_cell},1.5,1.5,red,1.5,007\n")
    table = load_table(path)
    np.testing.assert_array_equal(
        table.arrays.train.features[:, 0], [*frame["a"], 0.5 if last_cell != "?" else np.nan]
    )
    assert "007" in table.schema.columns[-1].categories
