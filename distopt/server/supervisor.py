"""Run a mongod for exactly as long as some process needs it.

Each client of the server holds a shared lock on USERS_LOCK. This process waits for the exclusive
lock, which it gets when the last client has exited, even by SIGKILL. Its standard input is another
locked file, `keeper.lock`, which tells clients that the server is running.

    python supervisor.py USERS_LOCK MONGOD ARGUMENT...
"""

import ctypes
import fcntl
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

PR_SET_PDEATHSIG = 1
STABLE_SECONDS = 10  # a mongod that fails sooner has failed to start, and is not restarted
SHUTDOWN_SECONDS = 60  # for mongod to flush its data before it is killed
OPEN_FILE_LIMIT = 64_000  # MongoDB's recommendation; each connection takes a descriptor


def raise_open_file_limit() -> None:
    """Raise the soft limit, which mongod inherits, to `OPEN_FILE_LIMIT` or the hard limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS may have a ceiling below the hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILE_LIMIT)), hard))


def main() -> None:
    users_lock_path, *command = sys.argv[1:]
    users_lock = os.open(users_lock_path, os.O_RDONLY)
    raise_open_file_limit()
    stopping = threading.Event()
    restart_lock = threading.Lock()
    prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: None)

    def start_mongod() -> subprocess.Popen[bytes]:
        # On Linux, mongod gets SIGTERM if this process is killed.
        return subprocess.Popen(command, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM))

    def stop_after_last_client() -> None:
        try:
            fcntl.flock(users_lock, fcntl.LOCK_EX)
        finally:  # if locking fails, no later event would stop mongod
            with restart_lock:
                stopping.set()
                mongod.terminate()
        time.sleep(SHUTDOWN_SECONDS)
        mongod.kill()

    mongod = start_mongod()
    threading.Thread(target=stop_after_last_client, daemon=True).start()
    while True:
        started_at = time.monotonic()
        exit_code = mongod.wait()
        was_killed = exit_code in (0, -signal.SIGKILL, -signal.SIGTERM)
        was_stable = time.monotonic() - started_at > STABLE_SECONDS
        with restart_lock:
            if stopping.is_set() or not (was_killed or was_stable):
                os.close(0)  # release keeper.lock first, or a new client would assume a live server
                return
            mongod = start_mongod()


if __name__ == "__main__":
    main()
