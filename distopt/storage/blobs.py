"""Content-addressed tables and models in GridFS, with a bounded LRU cache on each machine."""

import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from bson import ObjectId
from gridfs import GridFSBucket, GridOut, NoFile
from pymongo.database import Database
from pymongo.errors import OperationFailure

from distopt.errors import DistoptError
from distopt.storage.address import Document
from distopt.storage.errors import translate_pymongo_errors
from distopt.system.environment import read_byte_count
from distopt.system.files import get_cache_directory, is_disk_full, replace_atomically
from distopt.system.locks import lock_file

CHUNK_BYTES = 4 << 20  # fewer round trips than GridFS's default of 255 kB
DEFAULT_CACHE_BYTES = 10 * 1000**3
CACHE_FULL_MESSAGE = "the disk that holds the cache is full"
DAMAGED_BLOB_MESSAGE = (
    "The job's data is damaged in the database. Delete the job, and submit it again."
)
MAX_COMPACTION_PASSES = 20
COMPACTION_PAUSE_SECONDS = 0.1
MAX_STORAGE_RATIO = 1.25  # compaction leaves up to a fifth of a file unused
MAX_UNUSED_BYTES = 8 << 20  # in the chunks' file; below this, compaction stops
MIN_EVICTION_AGE = timedelta(minutes=10)
ORPHANED_CHUNK_AGE = timedelta(days=1)

log = logging.getLogger(__name__)


@translate_pymongo_errors
class BlobStore:
    def __init__(self, database: Database[Document], name: str) -> None:
        _get_cache_limit_bytes()  # reject a bad value before any job starts
        self._bucket = GridFSBucket(database, name, CHUNK_BYTES)
        self._files = database[f"{name}.files"]
        self._chunks = database[f"{name}.chunks"]

    def upload_cached_file(self, digest: str) -> None:
        """Upload a cached file unless it is stored. It is visible only after its last chunk."""
        if not self._files.find_one({"filename": digest}, ["_id"]):
            with (
                get_cache_path(digest).open("rb") as file,
                self._bucket.open_upload_stream(digest) as stream,
            ):
                shutil.copyfileobj(file, stream, CHUNK_BYTES)

    def upload_bytes(self, content: bytes) -> str:
        """Upload `content` unless it is stored, and return its hash. The cache may be full."""
        digest = hashlib.sha256(content).hexdigest()
        if not self._files.find_one({"filename": digest}, ["_id"]):
            self._bucket.upload_from_stream(digest, content)
        with _suppress_disk_full():
            cache_bytes(content)
        return digest

    def read_bytes(self, digest: str) -> bytes:
        """Return a blob's content, directly from the database if the cache is full."""
        with _suppress_disk_full():
            return self.fetch_file(digest).read_bytes()
        with self._open_blob(digest) as blob:
            content = blob.read()
        if hashlib.sha256(content).hexdigest() != digest:
            raise DistoptError(DAMAGED_BLOB_MESSAGE)
        return content

    def fetch_file(self, digest: str) -> Path:
        """Return the path of a verified local copy. Only one process on a machine downloads it."""
        path = get_cache_path(digest)
        try:
            with lock_file(path.with_suffix(".lock")):
                if not (path.exists() and _compute_digest(path) == digest):
                    self._download_blob(digest, path)
                os.utime(path)
        except OSError as error:
            error.filename = error.filename or str(path)  # a failed write names no file
            raise
        return path

    def _download_blob(self, digest: str, path: Path) -> None:
        """Download a blob to `path`, resuming from the partial file of an interrupted download."""
        partial_path = path.with_suffix(".part")
        partial_path.touch(0o600)
        with partial_path.open("ab") as file, self._open_blob(digest) as blob:
            blob.seek(file.tell())
            shutil.copyfileobj(blob, file, CHUNK_BYTES)
        if _compute_digest(partial_path) != digest:
            partial_path.unlink()
            raise DistoptError(DAMAGED_BLOB_MESSAGE)
        partial_path.replace(path)
        _trim_cache()

    def _open_blob(self, digest: str) -> GridOut:
        try:
            return self._bucket.open_download_stream_by_name(digest)
        except NoFile:
            raise DistoptError(
                "The job's data is gone from the database. Submit it again."
            ) from None

    def delete_if_unused(self, digest: str, is_used: Callable[[str], bool]) -> None:
        if is_used(digest):
            return
        # Rename the blob, then check again: a concurrent submission is either seen by the second
        # check, or misses the blob and uploads it again.
        tombstone_name = f"{digest}.deleting"
        self._files.update_many({"filename": digest}, {"$set": {"filename": tombstone_name}})
        if is_used(digest):
            self._files.update_many({"filename": tombstone_name}, {"$set": {"filename": digest}})
            return
        for file_id in self._files.distinct("_id", {"filename": tombstone_name}):
            with suppress(NoFile):
                self._bucket.delete(file_id)
        get_cache_path(digest).unlink(missing_ok=True)

    def collect_garbage(self) -> None:
        """Delete orphaned chunks older than `ORPHANED_CHUNK_AGE`, and release unused disk space."""
        cutoff_id = ObjectId.from_datetime(datetime.now(UTC) - ORPHANED_CHUNK_AGE)
        file_ids = self._files.distinct("_id")
        self._chunks.delete_many({"files_id": {"$lt": cutoff_id, "$nin": file_ids}})
        # The user may lack the privilege to compact. The server then reuses the space.
        with suppress(OperationFailure):
            self._compact_chunks()

    def _compact_chunks(self) -> None:
        """Compact until little space is unused. One pass skips blocks that a snapshot pins."""
        database = self._chunks.database
        for _ in range(MAX_COMPACTION_PASSES):
            database.command("compact", self._chunks.name, force=True)
            stats = database.command("collStats", self._chunks.name)
            if stats["storageSize"] - stats["size"] * MAX_STORAGE_RATIO < MAX_UNUSED_BYTES:
                return
            time.sleep(COMPACTION_PAUSE_SECONDS)


def describe_full_cache() -> str:
    cache_root = get_cache_directory("blobs").parent
    return (
        f"{CACHE_FULL_MESSAGE} ({cache_root}); free some space, or set DISTOPT_CACHE to "
        "a directory on another disk"
    )


@contextmanager
def _suppress_disk_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        _log_full_cache()


@cache  # once for each process
def _log_full_cache() -> None:
    log.error("Models are not being cached, because %s.", describe_full_cache())


def _get_cache_limit_bytes() -> int:
    limit = read_byte_count("DISTOPT_CACHE_GB", default_unit="g", base=1000)
    return DEFAULT_CACHE_BYTES if limit is None else limit


def get_cache_path(digest: str) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", digest):  # it comes from the database and names a file
        raise DistoptError("The job's record is damaged. Delete the job, and submit it again.")
    return get_cache_directory("blobs") / digest


def cache_file(file: Path) -> str:
    """Move `file`, which must be on the cache's file system, into the cache. Return its digest."""
    digest = _compute_digest(file)
    file.replace(get_cache_path(digest))
    _trim_cache()
    return digest


def cache_bytes(content: bytes) -> str:
    digest = hashlib.sha256(content).hexdigest()
    with replace_atomically(get_cache_path(digest), 0o600) as temporary_path:
        temporary_path.write_bytes(content)
    return digest


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _trim_cache() -> None:
    """Evict the least recently used files. A process that has one mapped keeps its data."""
    directory = get_cache_directory("blobs")
    cutoff_time = (datetime.now(UTC) - MIN_EVICTION_AGE).timestamp()
    # Scanning thousands of files is slow, and none used since a recent scan could be evicted.
    marker_path = directory.with_suffix(".trimmed")
    if marker_path.exists() and marker_path.stat().st_mtime > cutoff_time:
        return
    marker_path.touch()
    remaining_bytes = _get_cache_limit_bytes()
    stats_by_name = {}
    for entry in os.scandir(directory):
        with suppress(FileNotFoundError):
            if entry.is_file():
                stats_by_name[entry.name] = entry.stat()
    for name, stats in sorted(stats_by_name.items(), key=lambda item: -item[1].st_mtime):
        remaining_bytes -= stats.st_size
        if remaining_bytes < 0 and stats.st_mtime < cutoff_time:
            (directory / name).unlink(missing_ok=True)
