"""A small file that would expand beyond the memory limit is rejected before it is loaded."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from helpers import prepare_test_job
from pyarrow import parquet

from distopt import InputError
from distopt.data import limits
from distopt.data.readers import open_source
from distopt.data.source import ReadOptions


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    monkeypatch.setattr(limits, "get_usable_memory_bytes", lambda: 50_000_000)


@pytest.mark.parametrize(
    ("name", "start", "repeated", "cause"),
    [
        ("t.csv.gz", b"", b"a", "a line that is past the limit"),
        ("t.jsonl.gz", b'{"y": 1}\n', b"a", "a line that is past the limit"),
        ("t.csv.gz", b"a,y\n", b"1.5,2.5\n", "rows or more of 2 columns"),
        ("t.gz", b"", b"1 1:0.5 900:1\n", "rows or more of 901 columns"),
    ],
)
def test_oversized_compressed_text_is_rejected(name, start, repeated, cause, tmp_path):
    megabyte = gzip.compress(repeated * (1_000_000 // len(repeated)))
    (tmp_path / name).write_bytes(gzip.compress(start) + megabyte * 300)
    with pytest.raises(InputError, match=cause):
        prepare_test_job(tmp_path / name)


def test_oversized_parquet_is_rejected_by_row_count(tmp_path):
    zeros = np.zeros(1_000_000, bool)
    parquet.write_table(pa.table({"a": zeros, "y": zeros}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"1,000,000 rows .* GB of memory"):
        prepare_test_job(tmp_path / "t.parquet")


def test_oversized_sheet_extent_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ100000"] = "y", 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="row 100,000 and column 702"):
        prepare_test_job(tmp_path / "t.xlsx")


def test_highly_compressed_file_is_rejected_by_estimated_row_count(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "get_usable_memory_bytes", lambda: 4_000_000_000)
    member = gzip.compress(b'{"a": 1, "y": 2}\n' * 1_000_000)
    (tmp_path / "t.jsonl.gz").write_bytes(member * 600)
    with pytest.raises(InputError, match=r"with \d{3},\d{3},\d{3} rows or more"):
        prepare_test_job(tmp_path / "t.jsonl.gz")


def write_shared_string_workbook(path, row_count):
    """Write a sheet in which each row refers to one string of 30 kB."""
    openpyxl.Workbook().save(template := path.with_name("template.xlsx"))
    cell = '<row><c t="s"><v>0</v></c></row>'
    members = {
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 30_000}</t></si></sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{cell * row_count}</sheetData>"
        "</worksheet>",
    }
    with zipfile.ZipFile(template) as source, zipfile.ZipFile(path, "w") as archive:
        for name, content in (
            {member: source.read(member) for member in source.namelist()} | members
        ).items():
            archive.writestr(name, content)


def write_repeated_rows_workbook(path, row_count):
    """Write a sheet of one repeated row of 90 cells."""
    cells = (
        '<table:table-cell table:number-columns-repeated="90" office:value-type="string">'
        "<text:p>some text</text:p></table:table-cell>"
    )
    sheet = (
        f'<table:table table:name="t"><table:table-row table:number-rows-repeated="{row_count}">'
        f"{cells}</table:table-row></table:table>"
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest></manifest:manifest>")
        archive.writestr("content.xml", f"<office:spreadsheet>{sheet}</office:spreadsheet>")


@pytest.mark.parametrize(
    ("name", "write_workbook", "row_count"),
    [
        ("t.xlsx", write_shared_string_workbook, 200_000),
        ("t.ods", write_repeated_rows_workbook, 1_000_000),
    ],
)
def test_workbook_exceeding_memory_limit_is_rejected(
    name, write_workbook, row_count, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "get_usable_memory_bytes", lambda: 600_000_000)
    write_workbook(tmp_path / name, 5)
    assert len(next(open_source(tmp_path / name, ReadOptions(header=False)).iter_batches())) == 5
    write_workbook(tmp_path / name, row_count)
    with pytest.raises(InputError, match=r"more than the 0\.2 GB of memory"):
        open_source(tmp_path / name, ReadOptions())
