"""Translate pymongo's errors into transient and permanent ones, and retry the transient ones."""

import inspect
import logging
import math
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from pymongo import errors

from distopt.errors import DistoptError
from distopt.system.constants import POLL_SECONDS

UNAUTHORIZED_CODE = 13
AUTHENTICATION_FAILED_CODE = 18
OUT_OF_DISK_SPACE_CODE = 14031
# What the server returns during a restart or an election.
TRANSIENT_ERROR_CODES = {43, 91, 136, 175, 189, 237, 262, 11600, 11601, 11602}
TRANSIENT_ERROR_TYPES = (errors.ConnectionFailure, errors.WriteConcernError, errors.BulkWriteError)
MIN_RETRY_DELAY_SECONDS = 0.1
MAX_RETRY_DELAY_SECONDS = POLL_SECONDS

log = logging.getLogger(__name__)


class DatabaseUnreachableError(DistoptError):
    """The database did not answer. A write may or may not have happened."""


def translate_error(error: errors.PyMongoError) -> DistoptError:
    code = getattr(error, "code", None)
    cause = str(error)
    for detail_prefix in (" (configured timeouts", ", Timeout: ", ", full error"):
        cause = cause.partition(detail_prefix)[0]
    if code == AUTHENTICATION_FAILED_CODE:
        return DistoptError(
            "MongoDB refused the user name or password. Check them. If the user belongs to "
            "another database, add ?authSource=admin (or that database) to the address."
        )
    if code == UNAUTHORIZED_CODE:
        return DistoptError(
            "MongoDB refused access. Put a user and password in the address, for a user who has "
            "the readWrite role on this database."
        )
    if (
        code == OUT_OF_DISK_SPACE_CODE
        or "no space left" in cause.lower()
        or "quota" in cause.lower()
    ):
        return DistoptError("MongoDB's disk is full. Free some space, or use distopt delete.")
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return DistoptError(
            f"MongoDB's TLS certificate was not accepted: {cause}. Use the address exactly as "
            "distopt server printed it, or give the right tlsCAFile."
        )
    if (
        isinstance(error, TRANSIENT_ERROR_TYPES)
        or code in TRANSIENT_ERROR_CODES
        or type(error).__name__ == "_OperationCancelled"
    ):
        return DatabaseUnreachableError(
            f"MongoDB cannot be reached: {cause}. Check the address, and that the server is "
            "running."
        )
    return DistoptError(f"MongoDB refused a request: {cause}")


def translate_pymongo_errors[Class: type](cls: Class) -> Class:
    """Make the public methods of `cls` raise `DistoptError` instead of `PyMongoError`."""

    def wrap_method(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call_method(*args: Any, **kwargs: Any) -> Any:
            try:
                return method(*args, **kwargs)
            except errors.PyMongoError as error:
                raise translate_error(error) from None

        return call_method

    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, wrap_method(member))
    return cls


def retry_on_disconnect[Result](
    action: Callable[[], Result], timeout_seconds: float = math.inf
) -> Result:
    """Call the idempotent `action`, retrying with backoff while the database is unreachable.

    Log one warning for the outage. After `timeout_seconds`, raise the last error.
    """
    deadline = time.monotonic() + timeout_seconds
    try:
        return action()
    except DatabaseUnreachableError as error:
        if time.monotonic() > deadline:
            raise
        log.warning("%s Trying again until it answers.", error)

    import tenacity  # only in an outage: it imports tornado if that is installed, as with Dask

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(DatabaseUnreachableError),
        wait=tenacity.wait_random_exponential(
            multiplier=2 * MIN_RETRY_DELAY_SECONDS,
            min=MIN_RETRY_DELAY_SECONDS,
            max=MAX_RETRY_DELAY_SECONDS,
        ),
        stop=tenacity.stop_after_delay(deadline - time.monotonic()),
        reraise=True,
    )
    result = retrying(action)
    log.info("MongoDB is back.")
    return result
