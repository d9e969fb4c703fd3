"""Read a file, decompressing it according to its suffix."""

import io
import lzma
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from distopt.data.limits import MAX_LINE_BYTES, make_long_line_error
from distopt.data.location import Location
from distopt.errors import InputError, format_names

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
MIN_CONSUMED_BYTES = 256 << 10  # of a compressed file, to estimate its line count from
MAX_SAMPLED_BYTES = 128 << 20  # decompressed for that estimate


def get_format_suffix(path: Location) -> str:
    """Return the suffix of `path` without its compression suffix: '.csv' for 'a.csv.gz'."""
    is_compressed = path.suffix.lower() in (*ARROW_CODECS, ".xz", ".zip")
    return (Path(path.stem) if is_compressed else path).suffix.lower()


@contextmanager
def open_bytes(path: Location) -> Iterator[IO[bytes]]:
    with path.open("rb") as file, _open_decompressed(path, file) as stream:
        yield stream


def read_head(path: Location) -> tuple[bytes, int]:
    """Return the first bytes of a text file, and a low estimate of its line count.

    The estimate is 0 if those bytes are the whole file.
    """
    with path.open("rb") as file, _open_decompressed(path, file) as stream:
        head = stream.read(MAX_LINE_BYTES)
        if len(head) < MAX_LINE_BYTES:
            return head, 0
        line_count = _count_lines(head)
        if not line_count:
            raise make_long_line_error(path)
        # A decompressor reads ahead, so a short sample underestimates a high compression ratio.
        for _ in range(MAX_SAMPLED_BYTES // MAX_LINE_BYTES):
            if file.tell() >= MIN_CONSUMED_BYTES or not (block := stream.read(MAX_LINE_BYTES)):
                break
            line_count += _count_lines(block)
        consumed_bytes = file.tell()
        file_bytes = file.seek(0, os.SEEK_END)
        return head, line_count * file_bytes // consumed_bytes // 2  # later lines may be longer


def read_line_blocks(path: Location, block_bytes: int) -> Iterator[bytes]:
    """Yield blocks of about `block_bytes` that end at line boundaries."""
    with open_bytes(path) as stream:
        while block := stream.read(block_bytes):
            if len(line_remainder := stream.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
                raise make_long_line_error(path)
            yield block + line_remainder


def _count_lines(block: bytes) -> int:
    return block.count(b"\n") or block.count(b"\r")


def _open_decompressed(path: Location, file: IO[bytes]) -> IO[bytes]:
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return lzma.open(file)
    if suffix == ".zip":
        if not zipfile.is_zipfile(file):
            raise InputError(f"{path} is not a complete zip archive. Download or create it again.")
        archive = zipfile.ZipFile(file)
        members = [info for info in archive.infolist() if not _is_archive_metadata(info.filename)]
        if len(members) != 1:
            names = format_names(member.filename for member in members)
            raise InputError(
                f"A zip archive must hold one table, and {path} holds {names or 'nothing'}. Unpack "
                "it, and name the file that you want."
            )
        try:
            return archive.open(members[0])
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"{path} cannot be opened: {error}. Unpack it first.") from None
    if suffix in ARROW_CODECS:
        return io.BufferedReader(pa.input_stream(file, ARROW_CODECS[suffix]))
    return file


def _is_archive_metadata(member: str) -> bool:
    return member.endswith("/") or member.startswith("__MACOSX")
