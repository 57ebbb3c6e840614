"""The endpoint's certificate, and the authorities that it trusts for clients. Both can rotate."""

import ssl
from pathlib import Path
from typing import NamedTuple

from kubesched.apiclient.credentials import load_certificate
from kubesched.endpoint.certificates import self_signed
from kubesched.objects import InputError


class TlsSettings(NamedTuple):
    """The flags of the same names."""

    tls_cert_file: str = ""
    tls_private_key_file: str = ""
    client_ca_file: str = ""
    tls_min_version: str = ""


class Tls:
    """The constructor and `reload` raise `InputError`; after a fault the old context is kept."""

    def __init__(self, settings: TlsSettings, address: str) -> None:
        if bool(settings.tls_cert_file) != bool(settings.tls_private_key_file):
            raise InputError("give both --tls-cert-file and --tls-private-key-file, or neither.")
        self.settings = settings
        self._address = address
        self._loaded = (b"", "")
        self.reload()

    def reload(self, cluster_ca: str = "") -> None:
        """`cluster_ca` is used if there is no --client-ca-file."""
        settings = self.settings
        if settings.tls_cert_file:
            own = _read("--tls-cert-file", settings.tls_cert_file) + b"\n"
            own += _read("--tls-private-key-file", settings.tls_private_key_file)
        else:
            own = self._loaded[0] or b"".join(self_signed(address=self._address))
        authorities = cluster_ca
        if settings.client_ca_file:
            pem = _read("--client-ca-file", settings.client_ca_file)
            authorities = pem.decode("ascii", "ignore") or "\n"
        if (own, authorities) != self._loaded:
            self.context = self._context(own, authorities)
            self._loaded = own, authorities

    def _context(self, own: bytes, authorities: str) -> ssl.SSLContext:
        settings = self.settings
        # Not `create_default_context`, with which any public authority could vouch for a client.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if settings.tls_min_version == "VersionTLS13":
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        # A resumed session would keep the identity of a certificate that has since expired.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        try:
            load_certificate(context, own)
        except ssl.SSLError as error:
            raise InputError(
                f"{settings.tls_cert_file} and {settings.tls_private_key_file} are not a "
                "certificate and its key. Give both as PEM, the key without a password."
            ) from error
        if authorities:
            try:
                context.load_verify_locations(cadata=authorities)
            except (ssl.SSLError, TypeError) as error:
                source = settings.client_ca_file or "the cluster's client-ca-file"
                raise InputError(f"{source} holds no certificate. Give it as PEM.") from error
            context.verify_mode = ssl.CERT_OPTIONAL
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def _read(flag: str, path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{flag}: cannot read {path}: {error.strerror}.") from error
