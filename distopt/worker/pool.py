"""Start a machine's worker processes, restart those that exit, and release their claims."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from distopt.errors import DistoptError, describe_error
from distopt.system.constants import POLL_SECONDS, SHUTDOWN_TIMEOUT_SECONDS
from distopt.system.resources import get_usable_memory_bytes
from distopt.system.threads import start_thread
from distopt.worker.launcher import (
    ChildProcess,
    ForkedProcess,
    WorkerEntryPoint,
    can_fork,
    spawn_process,
)
from distopt.worker.memory import select_process_to_kill

if TYPE_CHECKING:
    from distopt.storage.database import Database

TERMINATION_EXIT_CODES = (-signal.SIGTERM, -signal.SIGHUP)
RESTART_PAUSE_SECONDS = 1.0  # after a startup failure
MAX_STARTUP_FAILURE_COUNT = 3  # consecutive failures, after which the error is permanent
STARTUP_SECONDS = 10  # exit code 1 within this time is a startup failure


class ProcessSettings(msgspec.Struct, frozen=True):
    address: str
    name_prefix: str
    """Makes worker names unique: containers can share a host name and process ids."""
    process_count: int
    core_count: int
    memory_bytes: int
    job_filter: dict[str, str] | None
    trusts_all_code: bool
    trusted_digest: str | None
    import_path: list[str]


class WorkerPool:
    def __init__(self, size: int, preloaded_entry_point: WorkerEntryPoint | None = None) -> None:
        """Start `size` processes. They import their modules now, and claim tasks after `start`.

        A caller that has those modules, and has not yet run OpenMP, passes `preloaded_entry_point`.
        The processes are then forks, which skip the imports. Their replacements are spawned.
        """
        self.size = size
        self.error = ""
        self._name_prefix = f"{socket.gethostname()}:{os.urandom(2).hex()}"
        self._processes: list[ChildProcess]
        if preloaded_entry_point and can_fork():
            self._processes = [ForkedProcess(preloaded_entry_point, index) for index in range(size)]
        else:
            self._processes = [spawn_process(index) for index in range(size)]
        self._database: Database | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def start(
        self,
        database: Database,
        core_count: int,
        job_filter: dict[str, str] | None,
        trusts_all_code: bool = False,
        trusted_digest: str | None = None,
        memory_bytes: int | None = None,
    ) -> None:
        self._database = database
        usable_bytes = get_usable_memory_bytes()
        memory_bytes = min(memory_bytes or usable_bytes, usable_bytes)
        import_path = []
        if trusted_digest:
            # The user's functions may refer to modules that only the user's process can find.
            import_path = [os.path.abspath(directory) for directory in sys.path]  # noqa: PTH100
        settings = ProcessSettings(
            address=database.address,
            name_prefix=self._name_prefix,
            process_count=self.size,
            core_count=core_count,
            memory_bytes=memory_bytes,
            job_filter=job_filter,
            trusts_all_code=trusts_all_code,
            trusted_digest=trusted_digest,
            import_path=import_path,
        )
        for process_index in range(self.size):
            start_thread(
                partial(self._supervise_process, process_index, settings),
                on_error=self._record_error,
            )
        start_thread(partial(self._watch_memory, memory_bytes), on_error=self._record_error)

    @property
    def worker_names(self) -> list[str]:
        return [f"{self._name_prefix}:{process.pid}" for process in self._processes]

    def close(self) -> None:
        """Kill the processes, and release their tasks."""
        with self._lock:
            self._is_closed = True
        for process in self._processes:
            process.kill()
        for process in self._processes:
            _reap_process(process)
        release_tasks = partial(self._release_claims, self.worker_names, None)
        start_thread(release_tasks, on_error=self._record_error).join(SHUTDOWN_TIMEOUT_SECONDS)

    def _record_error(self, error: BaseException) -> None:
        self.error = f"Worker processes can no longer be supervised ({describe_error(error)})."

    def _supervise_process(self, process_index: int, settings: ProcessSettings) -> None:
        startup_failure_count = 0
        while True:
            process = self._processes[process_index]
            started_at = time.monotonic()
            assert process.stdin is not None
            with suppress(OSError, ValueError):  # it has died already, or the pool has closed
                process.stdin.write(msgspec.json.encode(settings) + b"\n")
            exit_code = _reap_process(process)
            if self._is_closed:
                return
            cause = None if exit_code in TERMINATION_EXIT_CODES else _describe_exit_code(exit_code)
            self._release_claims([self.worker_names[process_index]], cause)
            if exit_code == 1 and time.monotonic() - started_at < STARTUP_SECONDS:
                startup_failure_count += 1
            else:
                startup_failure_count = 0
            if startup_failure_count >= MAX_STARTUP_FAILURE_COUNT:
                self.error = "Worker processes fail as they start; the cause is printed above."
                return
            if startup_failure_count:
                time.sleep(RESTART_PAUSE_SECONDS)
            with self._lock:
                if self._is_closed:
                    return
                self._processes[process_index] = spawn_process(process_index)

    def _watch_memory(self, memory_bytes: int) -> None:
        while not self._is_closed:
            time.sleep(POLL_SECONDS / 2)
            processes = {process.pid: process for process in self._processes}
            if pid := select_process_to_kill(list(processes), memory_bytes):
                processes[pid].kill()

    def _release_claims(self, worker_names: list[str], cause: str | None) -> None:
        """Deregister workers, and requeue their tasks; as failed attempts if there is a `cause`.

        If the database is unreachable, the leases expire and the coordinator requeues the tasks.
        """
        if self._database is None:
            return
        task_store = self._database.tasks
        with suppress(DistoptError):
            for claim in task_store.find_worker_claims(worker_names):
                if cause:
                    task_store.fail_task(claim, cause)
                else:
                    task_store.release_task(claim)
            self._database.workers.remove_workers(worker_names)


def _reap_process(process: ChildProcess) -> int:
    exit_code = process.wait()
    assert process.stdin is not None
    process.stdin.close()
    return exit_code


def _describe_exit_code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"The worker process exited with status {exit_code}."
    hint = ""
    if exit_code == -signal.SIGKILL:
        hint = ", most likely because memory ran out; try fewer --workers or --processes"
    return f"The worker process was ended by {signal.Signals(-exit_code).name}{hint}."
