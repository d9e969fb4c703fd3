"""Find a mongod that can open the stored jobs, or install conda-forge's."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from distopt.errors import DistoptError, describe_error
from distopt.system.constants import MIN_MONGODB_VERSION
from distopt.system.files import get_cache_directory
from distopt.system.locks import lock_file


@dataclass(frozen=True)
class Mongod:
    path: str
    series: str
    """The major and minor version, such as 8.3. Data files need the series that wrote them."""


def find_mongod(series: str | None) -> Mongod | None:
    """Return a mongod of `series`, or of any supported version if `series` is None.

    The one on PATH takes precedence over those that distopt has installed.
    """
    system_path = shutil.which("mongod")
    system_series = _read_series(system_path) if system_path else None
    if system_path and system_series and _is_compatible(system_series, series):
        return Mongod(system_path, system_series)
    # An installation's directory is named for its version, which saves running `mongod --version`.
    for marker in sorted(get_cache_directory("mongodb").glob("*/ready"), reverse=True):
        installed_series = ".".join(marker.parent.name.split(".")[:2])
        path = marker.with_name("bin") / "mongod"
        if _is_compatible(installed_series, series) and path.exists():
            return Mongod(str(path), installed_series)
    return None


def install_mongod(series: str | None) -> Mongod:
    """Install a mongod of `series` into the cache, unless another process already has."""
    directory = get_cache_directory("mongodb")
    with lock_file(directory / "install.lock"):
        if mongod := find_mongod(series):
            return mongod
        print("Installing MongoDB from conda-forge, once (about 135 MB).", file=sys.stderr)
        requirement = f"mongodb {series}.*" if series else f"mongodb >={MIN_MONGODB_VERSION}"
        try:
            import asyncio
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as executor:  # a notebook's thread already has an event loop
                executor.submit(asyncio.run, _install_package(requirement, directory)).result()
            cause = "it does not run on this system"
        except Exception as error:
            cause = describe_error(error)
        if mongod := find_mongod(series):
            return mongod
    raise DistoptError(
        f"{requirement} could not be installed from conda-forge ({cause}). Put a mongod of that "
        "version on PATH, or give the address of a server with --mongo."
    )


async def _install_package(requirement: str, directory: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [requirement], virtual_packages=rattler.VirtualPackage.detect()
    )
    version = next(str(record.version) for record in records if record.name.normalized == "mongodb")
    await rattler.install(
        records, directory / version, cache_dir=directory / "packages", show_progress=True
    )
    shutil.rmtree(directory / "packages", ignore_errors=True)
    if _read_series(str(directory / version / "bin" / "mongod")):
        (directory / version / "ready").touch()


def _is_compatible(series: str, required_series: str | None) -> bool:
    if required_series:
        return series == required_series
    return int(series.split(".")[0]) >= MIN_MONGODB_VERSION


def _read_series(path: str) -> str | None:
    """Return the series of the mongod at `path`, or None if it does not run."""
    try:
        process = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    except OSError:
        return None
    match = re.search(r"db version v(\d+\.\d+)", process.stdout)
    return match[1] if match else None
