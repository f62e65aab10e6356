"""Self-signed certificates."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_CLOCK_SKEW = timedelta(hours=1)


class KeyPair(NamedTuple):
    """In PEM."""

    certificate: bytes
    key: bytes


def self_signed(hosts: Sequence[str], life: timedelta) -> KeyPair:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    serial = x509.random_serial_number()
    # Two of these sit in one trust bundle during a renewal, so their names must differ.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"hami-operator {serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, plain),
    )


def time_left(pair: KeyPair, host: str) -> timedelta:
    """Nothing, if the pair is damaged or is for another host."""
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        key = serialization.load_pem_private_key(pair.key, None)
        hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, x509.ExtensionNotFound):
        return timedelta()
    if _general_name(host) not in hosts or key.public_key() != certificate.public_key():
        return timedelta()
    return certificate.not_valid_after_utc - datetime.now(UTC)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
