"""A table at a URL reads the same as at a path, and the URL's secrets are never exposed."""

import json
import shutil
import sys
import traceback
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import quote

import bson
import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import SINGLE_ROUND_FLAGS, make_frame, prepare_test_job
from s3_server import KEY, SECRET, S3Server
from sklearn.datasets import dump_svmlight_file

from distopt import InputError
from distopt.data import location
from distopt.data.readers import open_source
from distopt.data.source import ReadOptions

FRAME = make_frame("regression", 200)
LOGIN = f"{KEY}:{quote(SECRET, safe='')}@"
WRITERS = {
    "t.csv": lambda path: FRAME.to_csv(path, index=False),
    "Köln 2024.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "t.csv.zip": lambda path: FRAME.to_csv(path, index=False),
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "t.feather": FRAME.to_feather,
    "t.parquet": lambda path: FRAME.to_parquet(path, row_group_size=70),
    "partitioned/": lambda path: FRAME.to_parquet(path, partition_cols=["colour"]),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(S3Server(tmp_path_factory.mktemp("s3"))) as server:
        (server.directory / "bucket").mkdir()
        for name, write in WRITERS.items():
            write(server.directory / "bucket" / name)
        yield server


@pytest.fixture(autouse=True)
def bucket(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server.directory / "bucket"


def read_features(data, target="y"):
    return prepare_test_job(data, target).table.arrays.train.features


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_read_as_from_a_path(name, bucket):
    np.testing.assert_array_equal(
        read_features(f"s3://bucket/{name}"), read_features(bucket / name)
    )


def test_libsvm_reads_sibling_query_file(bucket):
    dump_svmlight_file(FRAME[["a", "c"]], FRAME["y"] > 0, str(bucket / "rank.train"))
    (bucket / "rank.train.query").write_text("10\n" * 20)
    rows = prepare_test_job("s3://bucket/rank.train?region=us-east-1", None).table.arrays.train
    assert rows.query_sizes.tolist() == [10] * 20


def test_fsspec_opens_schemes_unknown_to_pyarrow(bucket, monkeypatch):
    url = f"local://{bucket}/partitioned"
    np.testing.assert_array_equal(read_features(url), read_features(bucket / "partitioned"))
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InputError, match=r"\[cloud\]"):
        read_features(url)


def test_first_batch_does_not_download_whole_file(bucket, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).random((1_500_000, 2)))
    frame.rename(columns=str).to_parquet(bucket / "long.parquet", row_group_size=100_000)
    readinto = location._RemoteFile.readinto
    sizes = []

    def record_read_size(file, buffer):
        sizes.append(readinto(file, buffer))
        return sizes[-1]

    monkeypatch.setattr(location._RemoteFile, "readinto", record_read_size)
    assert (
        len(next(open_source("s3://bucket/long.parquet", ReadOptions()).iter_batches())) == 100_000
    )
    assert sum(sizes) < (bucket / "long.parquet").stat().st_size / 3


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"s3://{LOGIN}bucket/none.csv", "no file at s3://bucket/none.csv"),
        (f"s3://{LOGIN}none/t.csv", "no file at s3://none/t.csv"),
        (f"s3://{KEY}:wrongSecret@bucket/t.csv", "s3://bucket/t.csv cannot be read.*credentials"),
        (f"s3://{KEY}:{SECRET}@bucket/t.csv", "s3://bucket/t.csv cannot be read"),
        (f"s3://{LOGIN}bucket/t.csv?token=Secret", "Unexpected query parameter"),
        (f"s3://{LOGIN}bucket/job.yaml", "job file cannot be a URL"),
        (f"s3:/{LOGIN}bucket/t.csv", "two slashes"),
        (f"s4://{LOGIN}bucket/t.csv", "not known: s4"),
        ("{endpoint}/bucket/t.csv?X-Amz-Signature=Secret", r"no file at http.*/t\.csv\. "),
    ],
)
def test_error_message_omits_secret(url, message, server):
    url = url.replace("{endpoint}", server.endpoint)
    with pytest.raises(InputError, match=message) as caught:
        prepare_test_job(url)
    assert "Secret" not in "".join(traceback.format_exception(caught.value))


def test_commands_take_urls_and_store_no_secret(cluster, bucket, tmp_path):
    make_frame("regression", 60, seed=1).to_csv(bucket / "valid.csv", index=False)
    make_frame("regression", 60, seed=2).to_csv(bucket / "test.csv", index=False)
    url = f"s3://{LOGIN}bucket"
    job = {"data": f"{url}/partitioned/?region=us-east-1", "valid": f"{url}/valid.csv"}
    (job_file := tmp_path / "job.yaml").write_text(json.dumps(job | {"target": "y"}))
    cluster.environment["AWS_SECRET_ACCESS_KEY"] = "not the one in the URL"
    search = ["--test", f"{url}/test.csv", "--trials", 1, "--workers", 1, *SINGLE_ROUND_FLAGS[:2]]
    cluster.run("run", job_file, *search, "--out", "model")
    cluster.run("report", "partitioned", "--html", "report.html")
    cluster.run("retrain", "model", f"{url}/t.csv", "--out", "again")
    cluster.run("predict", "again", f"{url}/t.feather", "--out", "p.csv")
    assert len(pd.read_csv(tmp_path / "p.csv")) == len(FRAME)
    refused = cluster.run(
        "predict", "again", f"{url}/t.csv", "--out", f"{url}/p.csv", expected_exit_code=2
    )
    assert "cannot be a URL" in refused.err()

    schema = json.loads((tmp_path / "again/schema.json").read_text())
    assert schema["source"]["path"] == "s3://bucket/t.csv"
    job_file.unlink()
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for name in cluster.db.list_collection_names():
        written += map(bson.encode, cluster.db[name].find())
    assert not any(KEY.encode() in content or b"Secret%2B" in content for content in written)


def read_rows(data):
    return open_source(data, ReadOptions()).read_table(ReadOptions())[0].to_pylist()


@pytest.mark.parametrize("name", ["parquet_partitioned", "csv_partitioned", "csv_gzip", "json"])
def test_spark_output_is_read_as_from_a_path(name, bucket):
    if not (bucket / "spark").exists():
        archive = Path(__file__).parents[1] / "pure/data/spark_output.zip"
        shutil.unpack_archive(archive, bucket / "spark")
    assert read_rows(f"s3://bucket/spark/{name}") == read_rows(bucket / "spark" / name)


@contextmanager
def serve_http(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http_server:
        Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{http_server.server_port}"
        finally:
            http_server.shutdown()


@pytest.fixture
def conforming_endpoint(server, bucket, monkeypatch):
    """A proxy that corrects rclone's status for a range to 206, which `deltalake` requires."""

    class RangeStatusProxy(BaseHTTPRequestHandler):
        def do_GET(self):
            with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
                connection.request(self.command, self.path, headers=self.headers)
                response = connection.getresponse()
                is_partial = response.status == 200 and "Content-Range" in response.headers
                self.send_response_only(206 if is_partial else response.status)
                for name, value in response.getheaders():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(response.read())

        do_HEAD = do_GET

    with serve_http(RangeStatusProxy) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
        yield


def test_delta_table_is_read_as_from_a_path(bucket, conforming_endpoint, monkeypatch):
    write_deltalake(bucket / "delta", FRAME, partition_by=["colour"])
    DeltaTable(bucket / "delta").delete("a < 0")
    expected = read_rows(bucket / "delta")
    assert len(expected) == (~(FRAME["a"] < 0)).sum()
    assert read_rows("s3://bucket/delta/") == read_rows(f"file://{bucket}/delta") == expected
    with pytest.raises(InputError, match="subdirectory of a table in Delta format"):
        read_rows("s3://bucket/delta/colour=red")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the one in the URL")
    assert read_rows(f"s3://{LOGIN}bucket/delta?region=us-east-1") == expected


@pytest.mark.parametrize("is_redirected", [False, True])
def test_signed_url_is_sent_unmodified(is_redirected, bucket):
    signed_path = "/day%3D1/t.csv?Credential=key%2F2027%2Fs3&Signature=a%2Bb%3D%7e"
    content = (bucket / "t.csv").read_bytes()

    class SignatureChecker(BaseHTTPRequestHandler):
        def do_GET(self):
            body = content if self.path == signed_path else b""
            self.send_response({signed_path: 200, "/latest.csv": 302}.get(self.path, 403))
            self.send_header("Location", signed_path)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with serve_http(SignatureChecker) as endpoint:
        rows = read_rows(endpoint + ("/latest.csv" if is_redirected else signed_path))
    assert rows == read_rows(bucket / "t.csv")
