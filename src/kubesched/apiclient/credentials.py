"""Turns a kubeconfig's user into headers and a TLS context, and keeps them fresh.

Tokens and certificates rotate and expire, so everything is read again each minute and after
a 401. An exec plugin runs again only when its credential expires or is refused.
"""

import asyncio
import base64
import ipaddress
import json
import math
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import msgspec
import yaml
from yarl import URL

from kubesched.apiclient.kubeconfig import Exec, KubeconfigUser, ServerAndUser
from kubesched.framework import log
from kubesched.objects import InputError
from kubesched.objects.patch import without_nulls

RELOAD_SECONDS = 60.0
RETRY_SECONDS = 1.0
EXEC_TIMEOUT_SECONDS = 120.0
_POLL_SECONDS = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class Identity:
    """What a request presents."""

    headers: bytes
    """Whole lines."""
    tls: ssl.SSLContext
    loaded: float = field(default_factory=time.monotonic)


class _Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None

    @property
    def seconds_left(self) -> float:
        expiry = self.expiration_timestamp
        return math.inf if expiry is None else expiry.timestamp() - time.time()


class Credentials:
    """Shared between threads. The constructor raises `InputError`; later faults are logged."""

    def __init__(self, find: Callable[[], ServerAndUser], *, interactive: bool = False) -> None:
        self._find = find
        self._interactive = interactive
        self._lock = threading.Lock()
        self._issued: _Issued | None = None
        self._tls: tuple[tuple[bytes, ...], ssl.SSLContext] | None = None
        self._reload_at = 0.0
        self.target = find()
        self.identity = self._load(self.target.user)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._reload_at

    async def refresh(self, refused: Identity | None = None) -> None:
        """On a daemon thread, so that a slow exec plugin cannot hold up the process's exit."""
        while not self._lock.acquire(blocking=False):
            await asyncio.sleep(_POLL_SECONDS)
        if not (self.due or refused is self.identity):
            self._lock.release()
            return
        thread = threading.Thread(target=self._refresh, args=(refused,), daemon=True)
        thread.start()
        while thread.is_alive():
            await asyncio.sleep(_POLL_SECONDS)

    def _refresh(self, refused: Identity | None) -> None:
        try:
            if refused is self.identity and time.monotonic() - refused.loaded >= RETRY_SECONDS:
                self._issued = None
            elif not self.due:
                return
            try:
                self.identity = self._load(self._current_user())
            except InputError as error:
                log.error("Cannot renew the credentials; using the old ones", err=str(error))
                self.identity = Identity(self.identity.headers, self.identity.tls)
                self._reload_at = time.monotonic() + 5 * RETRY_SECONDS
        finally:
            self._lock.release()

    def _current_user(self) -> KubeconfigUser:
        with suppress(InputError):
            new, old = self._find(), self.target
            # `kubectl config use-context` must not send another cluster's token to this one.
            if (new.source, new.cluster.server) == (old.source, old.cluster.server):
                self.target = new
        return self.target.user

    def _load(self, user: KubeconfigUser) -> Identity:
        server = URL(self.target.cluster.server)
        if server.scheme == "http" and not is_loopback(server.host or ""):
            user = KubeconfigUser()  # Nothing is sent in the clear.
        token = self._token(user)
        certificate = user.client_certificate_data or self._read(user.client_certificate)
        key = user.client_key_data or self._read(user.client_key)
        lifetime = RELOAD_SECONDS
        if user.exec and not token and not certificate:
            if self._issued is None or self._issued.seconds_left <= RETRY_SECONDS:
                self._issued = self._run_plugin(user.exec)
            token = self._issued.token
            certificate = self._issued.client_certificate_data.encode()
            key = self._issued.client_key_data.encode()
            lifetime = min(lifetime, max(self._issued.seconds_left - RETRY_SECONDS, RETRY_SECONDS))
        headers, material = self._headers(user, token), (self._authority(), certificate, key)
        # Connections are pooled by context, so a new one is made only for new material.
        if self._tls is None or self._tls[0] != material:
            self._tls = material, self.new_tls_context(certificate, key)
        self._reload_at = time.monotonic() + lifetime
        return Identity(headers, self._tls[1])

    def _token(self, user: KubeconfigUser) -> str:
        # As with kubectl, a token stands in for a file that is not there.
        if user.token_file and (not user.token or os.access(user.token_file, os.R_OK)):
            token = self._read(user.token_file).decode("utf-8-sig", errors="replace").strip()
            if not token:
                raise self._fault(f"the token file {user.token_file} is empty. Put a token in it.")
            return token
        if user.token or (provider := user.auth_provider) is None:
            return user.token.strip()
        token = str(provider.config.get("id-token", ""))
        if provider.name != "oidc" or not token or _has_expired(token):
            raise self._fault(
                f"auth-provider {provider.name!r} has no id-token, or an expired one. Replace it "
                "with an exec plugin; for OIDC, that is kubelogin (`kubectl oidc-login setup`)."
            )
        return token

    def _headers(self, user: KubeconfigUser, token: str) -> bytes:
        basic = user.username and basic_auth(user.username, user.password)
        single = {"Authorization": f"Bearer {token}" if token else basic}
        single |= {"Impersonate-User": user.as_user, "Impersonate-Uid": user.as_uid}
        headers = [(name, value) for name, value in single.items() if value]
        headers += [("Impersonate-Group", group) for group in user.as_groups]
        for key, values in user.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        for name, value in headers:
            if not value.isprintable():
                raise self._fault(f"the token or name for {name} must be one line of text.")
        return "".join(f"{name}: {value}\r\n" for name, value in headers).encode()

    def _authority(self) -> bytes:
        cluster = self.target.cluster
        return cluster.certificate_authority_data or self._read(cluster.certificate_authority)

    def new_tls_context(self, certificate: bytes = b"", key: bytes = b"") -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # As in Go, any certificate in the bundle is a root, self-signed or not.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.target.cluster.insecure_skip_tls_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif authority := self._authority():
            try:
                context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
            except (ssl.SSLError, ValueError):
                raise self._fault("certificate-authority is not a PEM certificate.") from None
        else:
            context.load_default_certs()
        if certificate or key:
            try:
                load_certificate(context, certificate + b"\n" + key)
            except ssl.SSLError:
                rule = "must be a matching pair, in PEM and not encrypted"
                raise self._fault(f"client-certificate and client-key {rule}.") from None
            except OSError as error:
                raise self._fault(f"cannot load the client key: {error}. Set TMPDIR.") from None
        return context

    def _run_plugin(self, plugin: Exec) -> _Issued:
        what = f"exec plugin {plugin.command!r}"
        terminal = self._interactive and plugin.interactive_mode != "Never" and sys.stdin.isatty()
        environment = os.environ | {each.name: each.value for each in plugin.env}
        environment["KUBERNETES_EXEC_INFO"] = self._exec_info(plugin, terminal)
        try:
            done = subprocess.run(
                [plugin.command, *plugin.args],
                env=environment,
                stdin=None if terminal else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=None if terminal else EXEC_TIMEOUT_SECONDS,
            )
        except OSError as error:
            hint = plugin.install_hint.strip() or "Install it, or correct exec.command."
            raise self._fault(f"{what}: {error.strerror}. {hint}") from None
        except subprocess.TimeoutExpired:
            raise self._fault(f"{what} gave no answer in {EXEC_TIMEOUT_SECONDS:.0f} s.") from None
        if done.returncode:
            raise self._fault(f"{what} exited with {done.returncode}. Run it by hand to see why.")
        try:
            parse = json.loads if done.stdout.lstrip().startswith(b"{") else yaml.safe_load
            issued = msgspec.convert(without_nulls(parse(done.stdout))["status"], _Issued)
        except (ValueError, LookupError, TypeError, yaml.YAMLError, msgspec.ValidationError):
            issued = _Issued()
        if not issued.token and not issued.client_certificate_data:
            raise self._fault(f"{what} must print an ExecCredential with a token or certificate.")
        return issued

    def _exec_info(self, plugin: Exec, terminal: bool) -> str:
        spec: dict[str, object] = {"interactive": terminal}
        if plugin.provide_cluster_info:
            cluster = msgspec.to_builtins(self.target.cluster)
            cluster.pop("certificate-authority", None)
            cluster["certificate-authority-data"] = self._authority()
            for each in cluster.pop("extensions", ()):
                if each["name"] == "client.authentication.k8s.io/exec":
                    cluster["config"] = each["extension"]
            spec["cluster"] = cluster
        info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        return msgspec.json.encode(info).decode()

    def _read(self, path: str) -> bytes:
        try:
            return Path(path).read_bytes() if path else b""
        except OSError as error:
            raise self._fault(f"cannot read {path}: {error.strerror}.") from None

    def _fault(self, message: str) -> InputError:
        return InputError(f"{self.target.source}: {message}")


def _has_expired(jwt: str) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        claims = json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))
        return bool(claims["exp"] < time.time())
    return False


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_certificate(context: ssl.SSLContext, pem: bytes) -> None:
    """`ssl` reads keys only from files. One in memory also works on a read-only root."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with open(os.memfd_create("client-key"), "wb", buffering=0) as file:
            file.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "client.pem")
        path.write_bytes(pem)
        context.load_cert_chain(path, password="")
