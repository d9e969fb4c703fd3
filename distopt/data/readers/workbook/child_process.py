"""The child process of `sheet_reader`. It runs as a script, and imports nothing of distopt.

Standard input carries pickles: the workbook's bytes, then (sheet name, options) requests. Standard
output carries the sheet names, then the rows for each request; or an error message, as a str.
"""

import io
import pickle
import resource
import sys
from contextlib import suppress
from functools import lru_cache, partial

from python_calamine import CalamineError, CalamineWorkbook


def send_response(response: object) -> None:
    pickler = pickle.Pickler(sys.stdout.buffer)
    pickler.fast = True  # no memo, which would take more memory than the cells
    pickler.dump(response)
    sys.stdout.buffer.flush()


def serve_requests(memory_limit: int) -> None:
    with suppress(ValueError):  # macOS rejects a limit below the address space in use
        resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(pickle.load(sys.stdin.buffer)))
        load_sheet = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))
        send_response(book.sheet_names)
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            sheet_name, options = pickle.load(sys.stdin.buffer)
            send_response(load_sheet(sheet_name).to_python(**options))
    except CalamineError as error:
        send_response(str(error))


if __name__ == "__main__":
    serve_requests(int(sys.argv[1]))
