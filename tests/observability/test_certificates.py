"""The endpoint's own certificate, and its clients'."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock, Mock

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from kubesched.apiclient.resources import AccessDecision
from kubesched.endpoint import auth, server
from kubesched.endpoint.tls import Tls
from kubesched.objects import InputError
from kubesched.sandbox import wait_until
from tests.support.endpoint import Served, serve, trusting

PEM = serialization.Encoding.PEM


class Certificate:
    """In one file with its key. With no issuer, it is an authority."""

    def __init__(self, folder, subject, issuer=None, *, days=1, usage=None):
        self.key, self.name = (
            ec.generate_private_key(ec.SECP256R1()),
            x509.Name.from_rfc4514_string(subject),
        )
        signer, now, serial = issuer or self, datetime.now(UTC), x509.random_serial_number()
        builder = (
            x509.CertificateBuilder(signer.name, self.name, self.key.public_key(), serial)
            .not_valid_before(now - timedelta(days=2))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
        )
        if usage:
            builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        self.pem = builder.sign(signer.key, hashes.SHA256()).public_bytes(PEM).decode()
        private = self.key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.path = folder / f"{serial}.pem"
        self.path.write_text(self.pem + private.decode())

    def client(self):
        context = trusting()
        context.load_cert_chain(self.path)
        return context


def test_clients_that_the_cluster_trusts_are_known_by_certificate(plane, tmp_path):
    authority = Certificate(tmp_path, "CN=cluster")
    admin = Certificate(tmp_path, "CN=admin,O=system:masters", authority).client()
    carol = Certificate(tmp_path, "CN=carol,O=guests", authority).client()
    meta = {"name": "extension-apiserver-authentication", "namespace": "kube-system"}
    data = {"client-ca-file": authority.pem}
    plane.client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data})
    ours, theirs = serve(plane), serve(plane, upstream=True)
    wait_until(
        lambda: {each.get("/configz", context=admin).status for each in (ours, theirs)} == {200},
        "both to trust the authority",
    )

    refusal = ours.get("/metrics", context=carol)

    assert refusal == theirs.get("/metrics", context=carol)
    assert 'User "carol" cannot get' in refusal.json()["message"]
    assert ours.get("/livez").text == "ok"


def endpoint(*files, **settings):
    return server.Endpoint(0, Tls("127.0.0.1", *files, **settings), auth.AccessControl(), {})


def test_a_certificate_that_does_not_verify_gets_nowhere(tmp_path):
    authority, subject = Certificate(tmp_path, "CN=cluster"), "CN=admin,O=system:masters"
    bad = [
        Certificate(tmp_path, subject, Certificate(tmp_path, "CN=cluster")),
        Certificate(tmp_path, subject, authority, days=-1),
        Certificate(tmp_path, subject, authority, usage=ExtendedKeyUsageOID.SERVER_AUTH),
    ]
    good = Certificate(tmp_path, subject, authority)
    with endpoint(client_ca_file=str(authority.path)) as running:
        served = Served(None, running.port)
        assert served.get("/x", context=good.client()).status == 404
        for each in bad:
            with pytest.raises((ssl.SSLError, ConnectionError)):
                served.get("/x", context=each.client())
    with endpoint() as running:
        assert Served(None, running.port).get("/x", context=good.client()).status == 403


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(server, "RELOAD_SECONDS", 0.02)
    old, new = Certificate(tmp_path, "CN=old"), Certificate(tmp_path, "CN=new")
    with endpoint(str(old.path), str(old.path)) as running:

        def presented():
            return ssl.get_server_certificate(("127.0.0.1", running.port))

        old.path.write_text("half written")
        wait_until(lambda: "Keeping the endpoint's certificates" in caplog.text, "a warning")
        assert presented() == old.pem
        new.path.replace(old.path)
        wait_until(lambda: presented() == new.pem, "the new certificate")


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (("a", "", ""), "give both --tls-cert-file and --tls-private-key-file"),
        (("a", "missing", ""), "--tls-private-key-file: cannot read .*missing: No such file"),
        (("public", "b", ""), "are not a certificate and its key"),
        (("empty", "empty", ""), "are not a certificate and its key"),
        (("a", "a", "empty"), "empty holds no certificate"),
    ],
)
def test_bad_files_are_named(tmp_path, files, complaint):
    first = Certificate(tmp_path, "CN=a")
    first.path.rename(tmp_path / "a")
    Certificate(tmp_path, "CN=b").path.rename(tmp_path / "b")
    (tmp_path / "public").write_text(first.pem)
    (tmp_path / "empty").touch()

    with pytest.raises(InputError, match=complaint):
        Tls("127.0.0.1", *(name and str(tmp_path / name) for name in files))


def test_cached_answers_are_bounded(monkeypatch):
    monkeypatch.setattr(auth, "review", review := AsyncMock(return_value=AccessDecision()))
    access = auth.AccessControl(authorization=Mock(), denied_ttl=3600)

    async def ask_many():
        for number in [*range(auth.MAX_CACHED + 1), 1, 0]:
            await access.authorize(auth.ANONYMOUS, "get", f"/{number}")

    asyncio.run(ask_many())

    assert (len(access._answers), review.call_count) == (auth.MAX_CACHED, auth.MAX_CACHED + 2)
