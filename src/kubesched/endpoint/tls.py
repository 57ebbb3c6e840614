"""The endpoint's certificate, and the authorities that it trusts for clients. Both can rotate."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from kubesched.apiclient.credentials import load_certificate
from kubesched.objects import InputError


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


@dataclass
class Tls:
    """The constructor and `reload` raise `InputError`; after a fault the old context is kept."""

    bind_address: str
    tls_cert_file: str = ""
    tls_private_key_file: str = ""
    client_ca_file: str = ""
    tls_min_version: str = ""

    def __post_init__(self) -> None:
        if bool(self.tls_cert_file) != bool(self.tls_private_key_file):
            raise InputError("give both --tls-cert-file and --tls-private-key-file, or neither.")
        self._loaded = (b"", "")
        self.reload()

    def reload(self, cluster_ca: str = "") -> None:
        """`cluster_ca` is used if there is no --client-ca-file."""
        if self.tls_cert_file:
            own = _read("--tls-cert-file", self.tls_cert_file) + b"\n"
            own += _read("--tls-private-key-file", self.tls_private_key_file)
        else:
            own = self._loaded[0] or b"".join(self_signed(address=self.bind_address))
        authorities = cluster_ca
        if self.client_ca_file:
            pem = _read("--client-ca-file", self.client_ca_file)
            authorities = pem.decode("ascii", "ignore") or "\n"
        if (own, authorities) != self._loaded:
            self.context = self._context(own, authorities)
            self._loaded = own, authorities

    def _context(self, own: bytes, authorities: str) -> ssl.SSLContext:
        # Not `create_default_context`, with which any public authority could vouch for a client.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self.tls_min_version == "VersionTLS13":
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        # A resumed session would keep the identity of a certificate that has since expired.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        try:
            load_certificate(context, own)
        except ssl.SSLError as error:
            raise InputError(
                f"{self.tls_cert_file} and {self.tls_private_key_file} are not a "
                "certificate and its key. Give both as PEM, the key without a password."
            ) from error
        if authorities:
            try:
                context.load_verify_locations(cadata=authorities)
            except (ssl.SSLError, TypeError) as error:
                source = self.client_ca_file or "the cluster's client-ca-file"
                raise InputError(f"{source} holds no certificate. Give it as PEM.") from error
            context.verify_mode = ssl.CERT_OPTIONAL
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def _read(flag: str, path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{flag}: cannot read {path}: {error.strerror}.") from error
