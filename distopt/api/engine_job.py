"""Start a job whose workers are the tasks of a Dask cluster or a Spark application."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distopt.api.launch import apply_default_budget, prepare_job
from distopt.config.options import JobOptions
from distopt.errors import DistoptError, InputError
from distopt.server.connection import Connection
from distopt.server.temporary import create_temporary_server

if TYPE_CHECKING:
    from distopt.api.handle import JobHandle
    from distopt.integrations.engine import Engine


@contextmanager
def start_engine_job(
    options: JobOptions, cluster: Any, mongo: str | None, task_count: int | None, quiet: bool
) -> Iterator[JobHandle]:
    """Store a job and run `task_count` workers for it on `cluster` until the block ends."""
    if task_count == 0:
        raise InputError("workers=0 would run nothing on the cluster. Leave workers out.")
    engine = _create_engine(cluster)
    with ExitStack() as stack:
        user_connection = stack.enter_context(Connection(mongo))
        user_connection.start_server_if_installed()
        job_connection = user_connection
        # The embedded server's password gives access to every job, so the cluster must not get it.
        if user_connection.is_embedded:
            server = stack.enter_context(create_temporary_server(engine.get_driver_host()))
            job_connection = stack.enter_context(Connection(server=server))
            job_connection.start_server_if_installed()
        from distopt.api.handle import JobHandle
        from distopt.api.mirroring import mirror_job
        from distopt.integrations.engine import EngineWorkerPool
        from distopt.submission import pipeline

        prepared = prepare_job(apply_default_budget(options, is_local=True), user_connection, quiet)
        job_database = job_connection.database
        with _pickle_local_modules_by_value():
            job = pipeline.store_job(prepared, user_connection.database, is_local=True)
        del prepared
        if user_connection.is_embedded:
            stack.enter_context(mirror_job(user_connection.database, job_database, job))
        handle = JobHandle(job_connection, job, quiet)
        address = job_connection.worker_address
        with closing(EngineWorkerPool(engine, job_database, job, address, task_count)) as workers:
            handle.attach_workers(workers)
            try:
                yield handle
            finally:
                with suppress(DistoptError):
                    handle.cancel()  # after an error, the job would stay active without workers


def _create_engine(cluster: Any) -> Engine:
    """Choose the engine by class name, so that neither Dask nor Spark needs to be installed."""
    class_names = {
        (base.__module__.partition(".")[0], base.__name__) for base in type(cluster).__mro__
    }
    if ("distributed", "Client") in class_names:
        from distopt.integrations.dask import DaskEngine

        return DaskEngine(cluster)
    if ("pyspark", "SparkSession") in class_names:
        from distopt.integrations.spark import SparkEngine

        return SparkEngine(cluster)
    raise InputError(
        f"cluster is a {type(cluster).__name__}. Pass a SparkSession or a Dask Client, such as "
        "Client(cluster) or Client(address). A MongoDB address goes in mongo=."
    )


@contextmanager
def _pickle_local_modules_by_value() -> Iterator[None]:
    """Make cloudpickle embed the modules in the working directory or the script's directory.

    Executors have the driver's installed packages, but cannot import these modules.
    """
    import cloudpickle

    local_directories = {Path.cwd()}
    main_module = sys.modules["__main__"]
    if main_module.__spec__ is None and (script := getattr(main_module, "__file__", None)):
        local_directories.add(Path(script).resolve().parent)
    with ExitStack() as stack:
        for name in sys.modules.keys() - {"distopt", *cloudpickle.list_registry_pickle_by_value()}:
            module = sys.modules[name]
            module_spec = getattr(module, "__spec__", None)
            # Registering a package covers its submodules.
            if module_spec is None or module_spec.name != name or "." in name:
                continue
            locations = module_spec.submodule_search_locations or [module_spec.origin or ""]
            if any(Path(location).parent in local_directories for location in locations):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
