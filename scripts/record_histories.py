"""Run real timed jobs, and store their histories for the scheduler's tests to replay.

python scripts/record_histories.py
"""

import argparse
import gzip
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

import distopt

TESTS_DIRECTORY = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS_DIRECTORY))
from helpers import Cluster, Mongod, make_frame, wait_until  # noqa: E402

JOBS = {  # worker count, row count, options
    "one worker": (1, 3_000, {"time": 4}),
    "sampled rows": (2, 200_000, {"time": 12}),
    "64 workers": (64, 1_000, {"time": 30, "ensemble": True}),
}


def record_job(cluster, worker_count, row_count, options):
    cluster.start_worker(process_count=worker_count)
    wait_until(lambda: cluster.db["distopt.workers"].count_documents({}) == worker_count, 300)
    with distopt.submit(
        make_frame(row_count=row_count), "y", mongo=cluster.address, **options
    ) as handle:
        handle.watch()
        view = handle.view
    documents = list(cluster.db.jobs.find(sort=[("seq", 1)]))
    origin = min(document["started_at"] for document in documents if document.get("started_at"))
    return {
        "setup": view.spec,
        "budget": view.job.budget,
        "slots": worker_count,
        "evaluations": [
            msgspec.structs.replace(
                record, worker="worker" if record.worker else None, started_at=None
            )
            for record in view.records
        ],
        "ends": [(document["refresh_time"] - origin).total_seconds() for document in documents],
    }


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    recorded = {}
    with tempfile.TemporaryDirectory() as directory, closing(Mongod(directory).start()) as mongod:
        for number, (name, job) in enumerate(JOBS.items()):
            with closing(Cluster(f"{mongod.address}/job{number}", Path(directory))) as cluster:
                recorded[name] = record_job(cluster, *job)
    compressed = gzip.compress(msgspec.json.encode(recorded), mtime=0)
    (TESTS_DIRECTORY / "pure/scheduling/histories.json.gz").write_bytes(compressed)


if __name__ == "__main__":
    main()
