"""Start a worker process: as a new interpreter, or as a fork of one that has the imports."""

import gc
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NoReturn

from distopt.system.parallelism import THREAD_ENVIRONMENT_DEFAULTS

type WorkerEntryPoint = Callable[[int], None]
"""Runs the worker with the given process index in the current process."""


class ForkedProcess:
    """A child that runs `entry_point`, with the subset of `Popen`'s interface that a pool uses."""

    def __init__(self, entry_point: WorkerEntryPoint, process_index: int) -> None:
        read_descriptor, write_descriptor = os.pipe()
        gc.freeze()  # or a collection in the child would copy the parent's pages
        with _block_sigint():
            self.pid = os.fork()
            if self.pid == 0:
                _run_child(entry_point, process_index, read_descriptor)
        os.close(read_descriptor)
        self.stdin: IO[bytes] | None = os.fdopen(write_descriptor, "wb", buffering=0)
        self._exit_code: int | None = None
        self._wait_lock = threading.Lock()

    def kill(self) -> None:
        if self._exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        with self._wait_lock:
            if self._exit_code is None:
                _, status = os.waitpid(self.pid, 0)
                self._exit_code = os.waitstatus_to_exitcode(status)
            return self._exit_code


type ChildProcess = ForkedProcess | subprocess.Popen[bytes]


def can_fork() -> bool:
    """Return True if a fork cannot inherit a held lock. macOS's system libraries are never safe."""
    return sys.platform == "linux" and threading.active_count() == 1


def spawn_process(process_index: int) -> subprocess.Popen[bytes]:
    with _block_sigint():
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "distopt.worker.process", str(process_index)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=2,  # what the user's code prints must not mix with results
            env={**THREAD_ENVIRONMENT_DEFAULTS, **os.environ},
        )


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Ctrl-C signals the whole process group. A child inherits this mask, and so ignores it."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_child(
    entry_point: WorkerEntryPoint, process_index: int, stdin_descriptor: int
) -> NoReturn:
    """Give a fork the signal handlers and descriptors of a spawned process, and run the worker."""
    exit_code = 1
    try:
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            if callable(signal.getsignal(signal_number)):
                signal.signal(signal_number, signal.SIG_DFL)
        os.dup2(stdin_descriptor, 0)
        os.dup2(2, 1)
        # These include the embedded server's locks, and the pipes of the other workers.
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        entry_point(process_index)
        exit_code = 0
    except SystemExit as exit_request:
        print(exit_request.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)
