"""Convert the backslash escapes in Spark's CSV output to doubled quotes while streaming."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from distopt.data.compression import open_bytes
from distopt.data.limits import MAX_LINE_BYTES
from distopt.data.location import Location
from distopt.runtime.part_files import convert_spark_quotes, is_spark_part


@contextmanager
def open_standard_csv(path: Location) -> Iterator[IO[bytes]]:
    """Open `path` as bytes, with Spark's escapes converted if it is a Spark part file."""
    with open_bytes(path) as stream:
        yield io.BufferedReader(_SparkCsvStream(stream)) if is_spark_part(path.name) else stream


class _SparkCsvStream(io.RawIOBase):
    """Converts Spark's escapes. Arrow's `escape_char` would also alter unquoted cells."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._converted = io.BytesIO()
        self._remainder = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (byte_count := self._converted.readinto(buffer)):
            block = self._stream.read(MAX_LINE_BYTES)
            if not block and not self._remainder:
                break
            if block and len(self._remainder) <= MAX_LINE_BYTES:
                converted, self._remainder = convert_spark_quotes(self._remainder + block)
            else:  # an unclosed quote, which the parser reports
                converted = self._remainder + block
                self._remainder = b""
            self._converted = io.BytesIO(converted)
        return byte_count
