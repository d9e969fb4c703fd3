"""The embedded MongoDB: private to this user by default, or open to a cluster over TLS.

Processes, including those of released versions, coordinate through these file locks:

- `users.lock` is shared by clients. The supervisor stops mongod when it gets the exclusive lock.
- `clients.lock` is shared by clients once they have read the state of the current launch.
- `keeper.lock` is held by the supervisor and mongod for as long as they run.
- `start.lock` is held while a client starts the server or creates its user.
"""

import fcntl
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distopt.errors import DistoptError
from distopt.server.mongod import Mongod, find_mongod, install_mongod
from distopt.server.network import LOOPBACK, build_listen_arguments, find_free_port, is_loopback
from distopt.server.state import ServerState, read_server_state, write_server_state
from distopt.system.constants import POLL_SECONDS
from distopt.system.files import create_private_directory, get_home_directory
from distopt.system.locks import can_lock, is_locked, lock_file
from distopt.system.threads import start_thread

USERNAME = "distopt"
START_TIMEOUT_SECONDS = 120  # recovery after a crash can be slow
STOP_TIMEOUT_SECONDS = 5
MAX_RESTART_COUNT = 3  # consecutive restarts that each last less than STABLE_SECONDS
STABLE_SECONDS = 10
LOCAL_CACHE_GIGABYTES = 1  # on one machine, the trials need the rest of the memory


@dataclass(frozen=True)
class NetworkConfig:
    """The address on which a cluster's server listens, and the host names that workers use."""

    bind: str
    port: int
    """0 selects any free port."""
    host_names: list[str]
    """All are in the certificate, and the first is in the workers' address."""

    @classmethod
    def from_advertised_host(cls, host: str) -> NetworkConfig | None:
        """Return the config for workers that connect to `host`, or None if it is loopback."""
        if is_loopback(host):
            return None
        return cls("::" if ":" in host else "0.0.0.0", 0, [host])


class EmbeddedServer:
    """A reference to the server. The first reference starts it, and closing the last stops it."""

    def __init__(self, network: NetworkConfig | None = None, directory: Path | None = None) -> None:
        self._directory = create_private_directory(directory or get_home_directory() / "server")
        self._users_lock = self._directory / "users.lock"
        self._clients_lock = self._directory / "clients.lock"
        self._supervisor_lock = self._directory / "keeper.lock"
        self._start_lock = self._directory / "start.lock"
        self._log_path = self._directory / "mongod.log"
        self._network = network
        self._exit_stack = ExitStack()
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._state = ServerState(password="")  # `start` reads the stored state
        self._is_started = False
        self._watchdog: threading.Thread | None = None
        self._error: BaseException | None = None

    def raise_if_failed(self) -> None:
        """Raise the cause if the server has stopped and could not be restarted."""
        if self._error:
            raise DistoptError(f"The embedded MongoDB has stopped. {self._error}")

    def start(self, may_install: bool = True) -> None:
        """Start the server if it is not running, without waiting for it.

        Do nothing if mongod is not installed and `may_install` is False.
        """
        if self._is_started:
            return
        with ExitStack() as locks:
            locks.enter_context(lock_file(self._users_lock, fcntl.LOCK_SH))
            with lock_file(self._start_lock):
                self._state = read_server_state(self._directory)
                is_running = self._is_running()
                if not (is_running or self._has_clients()):
                    mongod = find_mongod(self._state.series)
                    if mongod is None and not may_install:
                        return
                    self._launch_mongod(mongod or install_mongod(self._state.series))
                elif self._network:
                    raise DistoptError(
                        f"The database in {self._directory} cannot be opened to a cluster while a "
                        "search, a dashboard, a server or a job's handle is using it. End that "
                        "first, or set DISTOPT_HOME to another directory."
                    )
                elif not is_running:  # its clients use the stored port and certificate
                    self._start_supervisor()
                locks.enter_context(lock_file(self._clients_lock, fcntl.LOCK_SH))
            self._exit_stack = locks.pop_all()
            self._is_started = True

    def wait_for_address(self, for_workers: bool = False) -> str:
        """Wait until the server accepts connections, and return its URI with the password."""
        self.start()
        while not self._wait_until_listening():
            if self._supervisor:
                raise self._make_start_error()
            self.close()  # another process had started it, and it was shutting down
            self.start()
        self._create_user_if_missing()
        if self._watchdog is None:
            closed = threading.Event()
            self._exit_stack.callback(closed.set)
            self._watchdog = start_thread(
                partial(self._restart_when_stopped, closed), on_error=self._record_error
            )
        if for_workers and self._network:
            return self._build_uri(self._network.host_names[0])
        return self._build_uri(self._state.host)

    def close(self) -> None:
        """Release the server. The last client waits for it to stop, to leave no process behind."""
        was_started = self._is_started
        self._is_started = False
        self._exit_stack.close()
        self._watchdog = None
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while was_started and self._is_stopping() and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._supervisor:
            start_thread(self._supervisor.wait, on_error=self._record_error)

    def _record_error(self, error: BaseException) -> None:
        self._error = error

    def _is_running(self) -> bool:
        return is_locked(self._supervisor_lock)

    def _has_clients(self) -> bool:
        """Return True if a live process uses the server. Call it with `start.lock` held."""
        return not can_lock(self._clients_lock, fcntl.LOCK_EX)

    def _is_stopping(self) -> bool:
        try:
            with lock_file(self._users_lock, fcntl.LOCK_EX | fcntl.LOCK_NB):
                return self._is_running()
        except BlockingIOError:  # shared by other clients, or exclusive to a stopping supervisor
            return is_locked(self._users_lock)
        except FileNotFoundError:
            return False

    def _restart_when_stopped(self, closed: threading.Event) -> None:
        """Replace a supervisor that has exited, at the same address, until `closed` is set."""
        restart_count = 0
        restarted_at = time.monotonic()
        while not closed.wait(POLL_SECONDS):
            if self._is_running():
                continue
            if time.monotonic() - restarted_at > STABLE_SECONDS:
                restart_count = 0
            if restart_count == MAX_RESTART_COUNT:
                raise self._make_start_error()
            with lock_file(self._start_lock):
                if not (closed.is_set() or self._is_running()):
                    self._start_supervisor()
            restart_count += 1
            restarted_at = time.monotonic()

    def _launch_mongod(self, mongod: Mongod) -> None:
        """Choose a port, store the new state, and start `mongod` under a supervisor."""
        bind = self._network.bind if self._network else LOOPBACK
        state = ServerState(
            password=self._state.password,
            series=mongod.series,
            port=find_free_port(bind, self._network.port if self._network else 0),
            host=bind if is_loopback(bind) else LOOPBACK,
            advertised_host=self._network.host_names[0] if self._network else None,
        )
        command = [mongod.path, "--dbpath", str(create_private_directory(self._directory / "data"))]
        command += ["--logpath", str(self._log_path), "--logappend", "--quiet"]
        command += ["--auth", "--nounixsocket", *build_listen_arguments(bind, state.port)]
        command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
        if self._network is None:
            command += ["--wiredTigerCacheSizeGB", str(LOCAL_CACHE_GIGABYTES)]
        elif not is_loopback(bind):
            from distopt.server.certificates import issue_certificates

            hosts = [LOOPBACK, "localhost", *self._network.host_names]
            authority, identity = issue_certificates(self._directory, hosts)
            state.ca_certificate = authority.read_text()
            command += ["--tlsMode", "requireTLS", "--tlsCertificateKeyFile", str(identity)]
            command += ["--tlsCAFile", str(authority), "--tlsAllowConnectionsWithoutCertificates"]
        state.command = command
        self._state = state
        write_server_state(self._directory, state)
        self._log_path.unlink(missing_ok=True)
        self._start_supervisor()

    def _start_supervisor(self) -> None:
        """Run the stored mongod command under `supervisor.py`. Call it with `start.lock` held."""
        script = Path(__file__).with_name("supervisor.py")
        if self._supervisor:
            self._supervisor.wait()
        with self._supervisor_lock.open("a") as lock, self._log_path.open("a") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the supervisor and mongod inherit it until they exit
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", script, self._users_lock, *self._state.command],
                stdin=lock,
                stdout=log,
                stderr=log,
                start_new_session=True,
                cwd=os.sep,
            )

    def _wait_until_listening(self) -> bool:
        """Return True once the port accepts connections, or False if the server exits first."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self._is_running():
            if time.monotonic() > deadline:
                raise self._make_start_error()
            try:
                socket.create_connection((self._state.host, self._state.port)).close()
            except ConnectionError:
                time.sleep(0.01)
            else:
                return True
        return False

    def _make_start_error(self) -> DistoptError:
        log_text = self._log_path.read_text(errors="replace")
        if "No space left" in log_text or not shutil.disk_usage(self._log_path).free:
            return DistoptError(f"The disk that holds {self._directory} is full. Free some space.")
        return DistoptError(f"MongoDB did not start. Its log, {self._log_path}, has the cause.")

    def _create_user_if_missing(self) -> None:
        marker = self._directory / "data" / "user-created"
        if marker.exists():
            return
        from distopt.storage.database import Database

        with lock_file(self._start_lock):
            if marker.exists():
                return
            anonymous_uri = self._build_uri(self._state.host, with_credentials=False)
            # This fails if an interrupted start created the user, which has the stored password.
            with closing(Database(anonymous_uri)) as database, suppress(DistoptError):
                database.create_first_user(USERNAME, self._state.password)
            with closing(Database(self._build_uri(self._state.host))) as database:
                database.ensure_collections()
            marker.touch()

    def _build_uri(self, host: str, with_credentials: bool = True) -> str:
        from distopt.storage.address import DEFAULT_DATABASE, add_ca_certificate

        state = self._state
        credentials = f"{USERNAME}:{state.password}@" if with_credentials else ""
        if ":" in host:
            host = f"[{host}]"
        uri = f"mongodb://{credentials}{host}:{state.port}/{DEFAULT_DATABASE}?authSource=admin"
        return add_ca_certificate(uri, state.ca_certificate) if state.ca_certificate else uri
