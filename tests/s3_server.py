"""A real S3-compatible server on loopback: rclone, serving each subdirectory as a bucket."""

import asyncio
import shutil
import socket
import subprocess
from pathlib import Path

import platformdirs
from helpers import find_free_port, wait_until

from distopt.system.files import create_private_directory
from distopt.system.locks import lock_file

KEY, SECRET = "dummy-key", "dummy/Secret+42"


def find_or_install_rclone():
    """Return the rclone on PATH, or else conda-forge's, which is installed on first use."""
    if executable := shutil.which("rclone"):
        return executable
    directory = create_private_directory(Path(platformdirs.user_cache_dir("distopt-tests")))
    with lock_file(directory / "install.lock"):
        if not (directory / "ready").exists():
            asyncio.run(_install_rclone(directory))
    return directory / "rclone/bin/rclone"


async def _install_rclone(directory):
    import rattler

    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(
        ["conda-forge"], ["rclone >=1.69"], virtual_packages=virtual_packages
    )
    await rattler.install(records, directory / "rclone", cache_dir=directory / "packages")
    (directory / "ready").touch()


class S3Server:
    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        server_arguments = [
            directory,
            "--addr",
            f"127.0.0.1:{self.port}",
            "--auth-key",
            f"{KEY},{SECRET}",
        ]
        no_cache_arguments = [
            "--config",
            "/dev/null",
            "--dir-cache-time",
            "0s",
            "--etag-hash",
            "",
            "--quiet",
        ]
        self.process = subprocess.Popen(
            [find_or_install_rclone(), "serve", "s3", *server_arguments, *no_cache_arguments]
        )
        wait_until(self._is_listening)

    @property
    def environment(self):
        """The complete AWS SDK configuration, so that the SDK consults no other source."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "no_proxy": "127.0.0.1",
        }

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        self.process.kill()
        self.process.wait()
