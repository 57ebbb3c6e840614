"""Runs etcd and kube-apiserver, and on request the other programs of a control plane."""

import json
import secrets
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from kubesched.apiclient.client import Client
from kubesched.apiclient.credentials import Credentials
from kubesched.apiclient.kubeconfig import KubeconfigCluster, KubeconfigUser, ServerAndUser
from kubesched.endpoint.tls import self_signed
from kubesched.framework import schema
from kubesched.framework.api import ApiError
from kubesched.sandbox.binaries import program
from kubesched.sandbox.processes import Process, ProcessGroup, SandboxError, free_port
from kubesched.scheduler.offline_loop import OfflineLoop

Json = dict[str, Any]

# etcd asks for no credentials, so it listens only on sockets in the private folder. They are named
# relative to it, since its path may be too long for a socket, and in the host:port form that
# etcd demands.
ETCD_SOCKET = "etcd:2379"
_ETCD_FLAGS = (
    "--data-dir=etcd-data",
    f"--listen-client-urls=unix://{ETCD_SOCKET}",
    f"--advertise-client-urls=unix://{ETCD_SOCKET}",
    "--listen-peer-urls=unix://etcd:2380",
    "--unsafe-no-fsync",
    # Even a single member waits one election time-out before it leads.
    "--heartbeat-interval=20",
    "--election-timeout=100",
)
_PORT_ATTEMPTS = 5


class ControlPlane(ProcessGroup):
    """A real API server on loopback. `kubeconfig` and `token` are the administrator's."""

    def __init__(self, binaries: Path, apiserver_flags: Sequence[str]) -> None:
        self.binaries = binaries.absolute()
        self.token = secrets.token_hex(16)
        self._apiserver_flags = apiserver_flags

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    def connect(self, server: str) -> Client:
        """A client for the running loop. A scheduler's endpoint takes the same credentials."""
        cluster = KubeconfigCluster(server, str(self.certificate))
        target = ServerAndUser(cluster, KubeconfigUser(self.token), "default", "the sandbox")
        return Client(Credentials(lambda: target))

    def answers(self, server: str, path: str = "/readyz") -> bool:
        """Whether a GET succeeds, which it need not while the server starts."""

        async def get() -> bytes:
            async with self.connect(server) as client:
                return await client.request("GET", path, tries=1)

        with OfflineLoop() as loop, suppress(ApiError):
            return bool(loop.run_until_complete(get()))
        return False

    def write_kubeconfig(
        self, *, token: str | None = None, server: str | None = None, **more_servers: str
    ) -> Path:
        """For another token, or another address such as a proxy's. Each server gets a context."""
        servers = {"sandbox": server or self.url, **more_servers}
        trust = {"certificate-authority-data": b64encode(self.certificate.read_bytes()).decode()}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": name, "cluster": {"server": url, **trust}} for name, url in servers.items()
            ],
            "users": [{"name": "sandbox", "user": {"token": token or self.token}}],
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": "sandbox"}} for name in servers
            ],
            "current-context": "sandbox",
        }
        return self.write_json("kubeconfig", config)

    def write_json(self, name: str, content: Json) -> Path:
        """Writes a new file in the scratch folder."""
        path = self.directory / f"{name}-{secrets.token_hex(4)}.json"
        path.write_text(json.dumps(content, indent=2))
        return path

    def serving_flags(self, port: int) -> list[str]:
        tls = [f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self.key}"]
        return ["--bind-address=127.0.0.1", f"--secure-port={port}", *tls]

    def start_controller_manager(
        self, controllers: Sequence[str] = ("*",), flags: Sequence[str] = ()
    ) -> Process:
        """Starts kube-controller-manager with the controllers that `--controllers` would name."""
        return self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--service-account-private-key-file={self.directory / 'accounts.key'}",
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self.directory / 'flex'}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            *flags,
        )

    def start_scheduler(
        self,
        config: Json | None = None,
        flags: Sequence[str] = (),
        *,
        kubeconfig: Path | None = None,
        echo: bool = False,
    ) -> Process:
        """Starts the real kube-scheduler. It takes no Lease unless `config` or `flags` say so."""
        header = {"apiVersion": schema.API_VERSION, "kind": schema.KIND}
        full: Json = header | {"leaderElection": {"leaderElect": False}} | (config or {})
        connection = {"kubeconfig": str(kubeconfig or self.kubeconfig)}
        full["clientConnection"] = (full.get("clientConnection") or {}) | connection
        path = self.write_json("scheduler", full)
        return self._run("kube-scheduler", f"--config={path}", "--secure-port=0", *flags, echo=echo)

    def start_apiserver(self) -> None:
        """Starts kube-apiserver on the plane's port, and waits until it is ready."""
        accounts_key = self.directory / "accounts.key"
        self._apiserver = self._run(
            "kube-apiserver",
            f"--etcd-servers=unix://{ETCD_SOCKET}",
            *self.serving_flags(self.port),
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            f"--service-account-key-file={accounts_key}",
            f"--service-account-signing-key-file={accounts_key}",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged=true",
            *self._apiserver_flags,
            cwd=self.directory,
        )
        self._apiserver.wait_for(partial(self.answers, self.url))

    def _start(self) -> None:
        self.certificate, self.key = self.directory / "server.crt", self.directory / "server.key"
        pair = self_signed()
        self.certificate.write_bytes(pair.certificate)
        self.key.write_bytes(pair.key)
        (self.directory / "accounts.key").write_bytes(self_signed().key)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        etcd = [program(self.binaries, "etcd"), *_ETCD_FLAGS]
        self._etcd_process = self.spawn("etcd", etcd, cwd=self.directory)
        self._etcd_process.wait_for((self.directory / ETCD_SOCKET).exists)
        for attempt in range(1, _PORT_ATTEMPTS + 1):
            self.port = free_port()
            try:
                self.start_apiserver()
                break
            except SandboxError as error:
                if attempt == _PORT_ATTEMPTS or "address already in use" not in str(error):
                    raise
        self.kubeconfig = self.write_kubeconfig()

    def _run(self, name: str, *flags: str, **options: Any) -> Process:
        return self.spawn(name, [program(self.binaries, name), *flags], **options)
