"""MongoDB addresses: standard URIs, which may also embed the server's CA certificate."""

import base64
import hashlib
import re
import ssl
import warnings
from typing import Any

from pymongo import MongoClient
from pymongo.errors import ConfigurationError, InvalidURI

from distopt.errors import DistoptError, InputError
from distopt.system.files import get_cache_directory, write_private_file

Document = dict[str, Any]

ENVIRONMENT_VARIABLE = "DISTOPT_MONGO"
DEFAULT_DATABASE = "distopt"
CA_CERTIFICATE_OPTION = "distoptCA"
DEFAULT_CLIENT_OPTIONS: dict[str, Any] = {
    "w": "majority",
    "serverSelectionTimeoutMS": 5_000,
    "connectTimeoutMS": 5_000,
    "socketTimeoutMS": 20_000,  # detects a frozen or partitioned server
}
# The socket timeout applies to a whole message, which can take any time on a slow link. Without
# it, the driver still aborts a transfer when the server stops answering the driver's heartbeat.
TRANSFER_CLIENT_OPTIONS: dict[str, Any] = {
    "socketTimeoutMS": None,
    "connectTimeoutMS": 20_000,
    "connect": False,
}


def add_ca_certificate(uri: str, certificate: str) -> str:
    """Return `uri`, which must have a query string, with TLS on and the PEM `certificate`."""
    der_bytes = ssl.PEM_cert_to_DER_cert(certificate)
    encoded_certificate = base64.urlsafe_b64encode(der_bytes).decode().rstrip("=")
    return f"{uri}&tls=true&{CA_CERTIFICATE_OPTION}={encoded_certificate}"


def redact_address(address: str) -> str:
    """Return the hosts and database of `address`, without credentials or options."""
    return re.sub(r"^\w[\w+]*://", "", address).rpartition("@")[2].partition("?")[0]


def open_client(address: str, for_transfers: bool = False) -> MongoClient[Document]:
    """Return a client for `address`. With `for_transfers`, its requests have no timeout."""
    uri = address if "://" in address else f"mongodb://{address}"
    base_uri, _, query = uri.partition("?")
    uri_options = [option for option in query.split("&") if option]
    uri_option_names = {option.partition("=")[0].lower() for option in uri_options}
    client_options = {
        name: value
        for name, value in DEFAULT_CLIENT_OPTIONS.items()
        if name.lower() not in uri_option_names
    }
    if for_transfers:
        client_options |= TRANSFER_CLIENT_OPTIONS
    try:
        standard_options = []
        for option in uri_options:
            if option.startswith(f"{CA_CERTIFICATE_OPTION}="):
                client_options["tlsCAFile"] = _write_ca_file(option.partition("=")[2])
            else:
                standard_options.append(option)
        standard_uri = f"{base_uri}?{'&'.join(standard_options)}".rstrip("?")
        with warnings.catch_warnings(action="error", category=UserWarning):
            warnings.filterwarnings("ignore", "You appear to be connected to")  # DocumentDB, Cosmos
            return MongoClient(standard_uri, tz_aware=True, **client_options)
    except InvalidURI, ValueError, UserWarning, OSError:
        # pymongo's own message may quote a part of the password.
        raise InputError(
            "The MongoDB address is not a valid URI. Write mongodb://USER:PASSWORD@HOST:PORT/DB, "
            "with any @ : / ? % in the password percent-encoded, and check its options and files."
        ) from None
    except ConfigurationError as error:
        raise DistoptError(
            f"{redact_address(address)} cannot be used: {error}. Check the address."
        ) from None


def _write_ca_file(encoded_certificate: str) -> str:
    der_bytes = base64.urlsafe_b64decode(encoded_certificate + "==")
    certificate = ssl.DER_cert_to_PEM_cert(der_bytes).encode()
    path = get_cache_directory("authorities") / f"{hashlib.sha256(certificate).hexdigest()}.pem"
    if not path.exists():
        write_private_file(path, certificate)
    return str(path)
