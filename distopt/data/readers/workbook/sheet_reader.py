"""Read a workbook in a child process that has a memory limit.

Shared strings and repeated rows let a tiny file expand without bound, and calamine aborts its
process when an allocation fails.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distopt.data.limits import get_memory_limit
from distopt.data.readers.workbook import child_process
from distopt.errors import InputError

MEMORY_FRACTION = 1 / 3  # for the child; the parent holds the cells twice, as objects and in Arrow


class WorkbookReader:
    def __init__(
        self, process: subprocess.Popen[bytes], content: bytes, label: str, memory_limit: int
    ) -> None:
        self._process = process
        self._label = label
        self._memory_limit = memory_limit
        self.sheet_names: list[str] = self._send_request(content)

    def read_rows(self, sheet_name: str, **options: Any) -> list[list[Any]]:
        """Return a sheet's rows. `options` are those of calamine's `to_python`."""
        return self._send_request((sheet_name, options))

    def _send_request(self, request: object) -> list[Any]:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            response: list[Any] | str = pickle.load(self._process.stdout)
        except BrokenPipeError, EOFError, pickle.UnpicklingError:
            raise InputError(
                f"{self._label} is damaged, or its cells need more than the "
                f"{self._memory_limit / 1e9:,.1f} GB of memory available for reading it. Save "
                "the sheet as CSV, or with fewer rows or columns."
            ) from None
        if isinstance(response, str):
            raise InputError(
                f"{self._label} is not a readable workbook ({response}). Save it again."
            )
        return response


@contextmanager
def open_workbook(content: bytes, label: str) -> Iterator[WorkbookReader]:
    memory_limit = int(get_memory_limit() * MEMORY_FRACTION)
    command = [sys.executable, "-P", child_process.__file__, str(memory_limit)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        try:
            yield WorkbookReader(process, content, label, memory_limit)
        finally:
            process.kill()
            assert process.stdin
            with suppress(BrokenPipeError):  # an unsent request is still buffered
                process.stdin.close()
