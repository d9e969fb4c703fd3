"""Distinguish URLs from paths, and remove credentials from them."""

import re

from distopt.errors import InputError

# One slash is enough, since pathlib collapses "://" to ":/".
SCHEME = re.compile(r"[a-z][a-z0-9+.-]+:/", re.I)
# An unescaped password may contain slashes. Only a numeric port shows that a path follows.
LOGIN = re.compile(rf"({SCHEME.pattern}/?+)([^/?]*|[^/:\[]*:(?!\d+/)[^@]*)@", re.I)
QUERY = re.compile(r"[?#]\S+")
AZURE_CONTAINER = re.compile(r"(abfs|wasb)s?://[^:]*")  # container@account is not a login


def is_url(name: object) -> bool:
    return bool(SCHEME.match(str(name)))


def redact_url_secrets(text: str) -> str:
    """Remove the login, query and fragment from `text`: a URL, or a message that quotes one."""
    return QUERY.sub("", LOGIN.sub(_remove_login, text))


def _remove_login(match: re.Match[str]) -> str:
    return match[0] if AZURE_CONTAINER.fullmatch(match[0]) else match[1]


def require_local_path(path: object, description: str) -> None:
    """Raise InputError if `path` is a URL. The message starts with `description`."""
    if is_url(path):
        raise InputError(f"{description} cannot be a URL. Give a path on this machine.")
