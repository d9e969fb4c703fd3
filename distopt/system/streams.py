"""Keep a process working after its standard streams are closed."""

import errno
import io
import os
import sys
from collections.abc import Buffer
from typing import TextIO


class _BestEffortFile(io.FileIO):
    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return memoryview(data).nbytes


def ignore_write_errors(stream: TextIO) -> TextIO:
    """Return a stream to the descriptor of `stream` that drops the output it cannot write."""
    file = io.BufferedWriter(_BestEffortFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(file, stream.encoding, "backslashreplace", line_buffering=True)


def is_stream_closed(error: OSError) -> bool:
    """Return True if a write to a standard stream failed because its pipe or terminal is gone."""
    return error.errno in (errno.EPIPE, errno.EIO)


def open_missing_streams() -> None:
    """Open the null device on each closed standard descriptor, so that no socket reuses it."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest free number
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))
