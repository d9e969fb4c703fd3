"""Run collective operations on a Dask cluster, which fail if any worker is lost."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from typing import Any

import psutil
from distributed import Client, wait

from distopt.errors import DistoptError, InputError, describe_error, format_names
from distopt.system.constants import POLL_SECONDS
from distopt.system.threads import start_thread

log = logging.getLogger(__name__)


class DaskWorkers:
    """The workers that a cluster has when this is created."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.addresses = sorted(client.nthreads())
        if not self.addresses:
            raise InputError("The Dask cluster has no workers. Start some, then try again.")
        try:
            versions = set(client.run(metadata.version, "distopt").values())
            versions.add(client.run_on_scheduler(metadata.version, "distopt"))
        except metadata.PackageNotFoundError:
            versions = set()
        version = metadata.version("distopt")
        if versions != {version}:
            raise InputError(
                f"Install distopt {version} on the Dask scheduler and on every worker."
            )

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call `function` once on each worker, and return the finished futures.

        Each of `arguments` is an iterable with one value for each worker.
        """
        futures = [
            self.client.submit(function, *values, workers=[address], pure=False)
            for address, *values in zip(self.addresses, *arguments, strict=False)
        ]
        wait(futures)
        try:
            self.client.gather([future for future in futures if future.status == "error"])
        except InputError as error:  # its files and credentials may not be this machine's
            raise InputError(f"On a Dask worker: {error}") from None
        return futures

    def measure_min_free_bytes(self) -> float:
        return float(min(self.client.run(_measure_free_bytes).values()))


@contextmanager
def connect_to_workers(cluster: Any) -> Iterator[DaskWorkers]:
    """Connect to `cluster`, a client or an address. Raise DistoptError if a worker is lost.

    Dask would wait for the lost worker for ever, so the connection is closed to end the wait.
    """
    with _create_client(cluster) as client:
        workers = DaskWorkers(client)
        stop_event = threading.Event()
        lost_addresses: set[str] = set()

        def watch_workers() -> None:
            while not lost_addresses and not stop_event.wait(POLL_SECONDS):
                lost_addresses.update(set(workers.addresses) - set(client.nthreads()))
            if lost_addresses:
                client.close()

        # If the scheduler is lost, Dask ends the wait itself.
        watcher = start_thread(
            watch_workers, on_error=partial(log.debug, "Polling the workers failed: %r")
        )
        try:
            yield workers
        except DistoptError:
            raise
        except Exception as error:
            if lost_addresses:
                cause = f"it lost {format_names(sorted(lost_addresses), 3)}"
            else:
                cause = describe_error(error).rstrip(".")
            raise DistoptError(
                f"The Dask cluster failed: {cause}. See its logs, in case a worker ran out of "
                "memory. Restart the workers before you try again."
            ) from None
        finally:
            stop_event.set()
            watcher.join()


def _create_client(cluster: Any) -> Any:
    if isinstance(cluster, Client):
        return Client(cluster.scheduler.address, security=cluster.security)
    try:
        return Client(cluster)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {cluster} ({describe_error(error)}). Check the address."
        ) from None


def _measure_free_bytes(dask_worker: Any) -> float:
    limit_bytes = dask_worker.memory_manager.memory_limit or psutil.virtual_memory().total
    return float(limit_bytes - psutil.Process().memory_info().rss)
