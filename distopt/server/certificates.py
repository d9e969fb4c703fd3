"""A private certificate authority for `distopt server`, so that TLS needs no setup."""

import ipaddress
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from trustme import CA

from distopt.system.files import write_private_file

VALIDITY_DAYS = 820  # macOS refuses a server certificate that is valid for over 825 days
CLOCK_SKEW = timedelta(days=2)  # workers' clocks may be behind
SERVER_SUBJECT = x509.Name(
    [
        x509.NameAttribute(NameOID.ORGANIZATION_NAME, "distopt"),
        x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, "server"),
    ]
)


def issue_certificates(directory: Path, hosts: list[str]) -> tuple[Path, Path]:
    """Return the paths of the CA certificate, and of a new server key and certificate for `hosts`.

    The CA is created once per `directory`, so an address that was printed earlier stays valid.
    """
    authority = directory / "authority.pem"
    authority_key = directory / "authority-key.pem"
    identity = directory / "identity.pem"
    if not authority.exists():
        ca = CA(path_length=0, organization_name="distopt", organization_unit_name="authority")
        write_private_file(authority_key, ca.private_key_pem.bytes())
        write_private_file(authority, ca.cert_pem.bytes())
    write_private_file(identity, _create_identity(authority, authority_key, hosts))
    return authority, identity


def _create_identity(authority: Path, authority_key: Path, hosts: list[str]) -> bytes:
    """Return a new private key and its certificate for `hosts`, as PEM.

    trustme's `issue_cert` applies IDNA 2008, which refuses host names such as `gpu_node1`.
    """
    issuer = x509.load_pem_x509_certificate(authority.read_bytes())
    issuer_key = serialization.load_pem_private_key(authority_key.read_bytes(), password=None)
    assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(SERVER_SUBJECT)
        .issuer_name(issuer.subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + timedelta(days=VALIDITY_DAYS))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(issuer_id, critical=False)
        .add_extension(x509.SubjectAlternativeName(_encode_hosts(hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return key_pem + certificate.public_bytes(serialization.Encoding.PEM)


def _encode_hosts(hosts: list[str]) -> list[x509.GeneralName]:
    """Encode `hosts` as Python's `ssl` does. Omit those that it refuses: no client uses them."""
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys(filter(None, hosts)):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            with suppress(UnicodeError):
                names.append(x509.DNSName(host.encode("idna").decode("ascii")))
    return names
