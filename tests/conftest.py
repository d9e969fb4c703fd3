"""Every test that needs a database gets one of its own on a real mongod."""

import os

# Tests run in parallel, and spin-waiting threads would starve each other.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")

import signal
import uuid
from contextlib import closing

import pytest
from helpers import REPOSITORY_ROOT, Cluster, Mongod, ensure_mongod, make_frame
from hypothesis import HealthCheck, settings

os.environ.pop("DISTOPT_MONGO", None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_directories(request, tmp_path_factory):
    """Put mongod on PATH before DISTOPT_CACHE changes, so that it is installed at most once."""
    if not all(
        item.path.is_relative_to(REPOSITORY_ROOT / "tests/pure") for item in request.session.items
    ):
        os.environ["PATH"] += os.pathsep + str(ensure_mongod().parent)
    os.environ["DISTOPT_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["DISTOPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def mongod(tmp_path_factory):
    with closing(Mongod(tmp_path_factory.mktemp("mongod")).start()) as server:
        yield server


@pytest.fixture
def cluster(mongod, tmp_path):
    database_name = f"t{uuid.uuid4().hex[:8]}"
    with closing(Cluster(f"{mongod.address}/{database_name}", tmp_path)) as cluster:
        yield cluster
    with mongod.open_client() as client:  # or every checkpoint would sync all earlier tests' files
        client.drop_database(database_name)


@pytest.fixture(scope="session")
def cluster_address(mongod, tmp_path_factory):
    """The address of a database with a running --trust-code worker, to save start-up time."""
    directory = tmp_path_factory.mktemp("shared_cluster")
    with closing(Cluster(f"{mongod.address}/shared_cluster", directory)) as cluster:
        cluster.start_worker("--trust-code")
        yield cluster.address


@pytest.fixture
def local_cluster(tmp_path):
    """Runs commands with no database address and a separate DISTOPT_HOME."""
    with closing(Cluster(None, tmp_path, DISTOPT_HOME=str(tmp_path / "home"))) as cluster:
        yield cluster


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "train.csv"
    make_frame().to_csv(path, index=False)
    return path
