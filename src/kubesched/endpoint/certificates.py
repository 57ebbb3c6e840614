"""Self-signed serving certificates, for the endpoint and the sandbox."""

import ipaddress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple


class KeyPair(NamedTuple):
    """Both as PEM."""

    certificate: bytes
    key: bytes


def self_signed(name: str = "localhost", address: str = "127.0.0.1") -> KeyPair:
    """Valid for the name, the address and loopback. Clients trust it as its own authority."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    addresses = map(ipaddress.ip_address, {"127.0.0.1", address})
    hosts = [x509.DNSName(name), *map(x509.IPAddress, addresses)]
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, layout = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    private = key.private_bytes(pem, layout, serialization.NoEncryption())
    return KeyPair(certificate.public_bytes(pem), private)
