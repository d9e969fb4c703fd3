"""The location of a table: a local path, or a URL that pyarrow or fsspec opens."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from string import punctuation
from typing import IO, Any, Literal
from urllib.parse import SplitResult, quote, urlsplit

import pyarrow as pa

from distopt.errors import InputError, describe_error, require_extra
from distopt.system.urls import is_url, redact_url_secrets

ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "file")
REQUEST_BYTES = 4 << 20  # each read is a round trip, so small reads are buffered


class Url:
    """The subset of `Path` that the readers use. Its repr and its errors omit credentials."""

    def __init__(self, url: str) -> None:
        self._url_with_secrets = url
        redacted_path = PurePosixPath(str(self))
        self.name = redacted_path.name
        self.stem = redacted_path.stem
        self.suffix = redacted_path.suffix

    def __repr__(self) -> str:
        return redact_url_secrets(self._url_with_secrets)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the URL, so that another machine connects with its own credentials."""
        return Url, (self._url_with_secrets,)

    def with_name(self, name: str) -> Url:
        address, separator, query = self._url_with_secrets.partition("?")
        return Url(address.removesuffix(self.name) + name + separator + query)

    def split(self) -> SplitResult:
        """Return the components of the URL, including its secrets."""
        return urlsplit(self._url_with_secrets)

    def make_child(self, relative_path: str, info: Any) -> Url:
        """Return the URL of a listed file. It shares this directory's filesystem client."""
        address, separator, query = self._url_with_secrets.partition("?")
        escaped_path = quote(relative_path, safe="/= ")
        child = Url(f"{address.rstrip('/')}/{escaped_path}{separator}{query}")
        child.filesystem_and_path = (self.filesystem_and_path[0], info.path)
        child._info = info
        return child

    def exists(self) -> bool:
        return bool(self._info.type.name != "NotFound")

    def is_dir(self) -> bool:
        return bool(self._info.type.name == "Directory")

    def is_file(self) -> bool:
        return bool(self._info.is_file)

    def open(self, mode: Literal["rb"], buffering: int = REQUEST_BYTES) -> IO[bytes]:
        filesystem, path = self.filesystem_and_path
        with self.translate_errors():
            file: Any = _RemoteFile(self, filesystem.open_input_file(path))
        return io.BufferedReader(file, buffering) if buffering else file

    def read_text(self, encoding: str = "utf-8") -> str:
        with self.open("rb") as file:
            return file.read().decode(encoding)

    @cached_property
    def filesystem_and_path(self) -> tuple[Any, str]:
        """Arrow's filesystem, and the path within it."""
        from pyarrow.fs import FileSystem

        scheme = self._url_with_secrets.partition(":")[0]
        # This escapes only spaces and non-ASCII characters.
        uri = quote(self._url_with_secrets, safe=punctuation)
        if scheme not in ARROW_SCHEMES:
            require_extra("cloud", "fsspec")
        with self.translate_errors():
            if scheme.lower() in ("http", "https"):
                return _create_http_filesystem(), uri
            if scheme not in ARROW_SCHEMES:
                uri = f"fsspec+{self._url_with_secrets}"
            filesystem, path = FileSystem.from_uri(uri)
        return filesystem, path

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert any storage library's exception to InputError, redacting the URLs it quotes."""
        try:
            yield
        except MemoryError:
            raise
        except ImportError as error:
            raise InputError(f"{self} needs a package that is not installed: {error}") from None
        except Exception as error:
            cause = redact_url_secrets(describe_error(error)).rstrip(".")
            raise InputError(
                f"{self} cannot be read: {cause}. Check the URL, and that this environment has the "
                "store's address and valid credentials."
            ) from None

    @cached_property
    def _info(self) -> Any:
        filesystem, path = self.filesystem_and_path
        with self.translate_errors():
            return filesystem.get_file_info(path)


def _create_http_filesystem() -> Any:
    """Return a filesystem that never requotes a URL, which would invalidate its signature."""
    from fsspec.implementations.http import HTTPFileSystem
    from pyarrow.fs import FSSpecHandler, PyFileSystem

    http = HTTPFileSystem(encoded=True, client_kwargs={"requote_redirect_url": False})
    return PyFileSystem(FSSpecHandler(http))


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: Url, file: Any) -> None:
        self._url = url
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._url.translate_errors():
            return int(self._file.readinto(buffer))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))


Location = Path | Url  # not a `type` statement, since `isinstance` needs the union itself


def parse_location(name: str | Location) -> Location:
    """Return a `Url` if `name` is a URL, or else a `Path` with `~` expanded."""
    if isinstance(name, Url):
        return name
    if not is_url(name):
        return Path(name).expanduser()
    if "://" not in str(name):
        raise InputError("A URL needs two slashes, as in s3://. In Python, pass a str, not a Path.")
    return Url(str(name))


def format_location(name: str | Location) -> str:
    """Return an absolute path or a URL without secrets, which is safe to store and display."""
    location = parse_location(name)
    return str(location.absolute() if isinstance(location, Path) else location)


def resolve_filesystem(location: Location) -> tuple[Any, str]:
    """Return Arrow's filesystem for `location`, and the absolute path within it."""
    from pyarrow.fs import LocalFileSystem

    if isinstance(location, Url):
        return location.filesystem_and_path
    return LocalFileSystem(), str(location.resolve())


def open_for_arrow(location: Location) -> Any:
    """Open `location` unbuffered, for readers that request exactly the byte ranges they need."""
    return location.open("rb", 0) if isinstance(location, Url) else pa.OSFile(str(location))
