"""The cause that is stored with a job whose search raised an exception."""

from distopt.errors import DistoptError, describe_error


def describe_search_error(error: BaseException) -> str:
    if isinstance(error, DistoptError):
        return str(error)
    return (
        f"The search stopped on an unexpected error ({describe_error(error)}). Its trials are "
        "kept, and distopt resume tries again."
    )
