"""`report --html` overwrites an earlier report or an empty file, and no other file."""

from helpers import SINGLE_ROUND_FLAGS


def test_html_report_overwrites_only_a_report_or_an_empty_file(cluster, table, tmp_path):
    cluster.run("run", table, "--target", "y", "--trials", 1, "--workers", 1, *SINGLE_ROUND_FLAGS)
    unrelated_page_path = tmp_path / "index.html"
    unrelated_page_path.write_text("<!doctype html><title>Mine</title>")
    for path in (table, unrelated_page_path):
        original_bytes = path.read_bytes()
        process = cluster.run("report", "--html", path, expected_exit_code=2)
        assert "not overwritten" in process.err()
        assert path.read_bytes() == original_bytes

    report_path = tmp_path / "page.html"
    report_path.touch()
    for _ in range(2):
        cluster.run("report", "--html", report_path)
        assert "All trials" in report_path.read_text()
