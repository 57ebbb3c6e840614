"""Runs etcd and kube-apiserver, and on request the other programs of a control plane."""

import base64
import http.client
import json
import secrets
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from kubesched.endpoint.certificates import self_signed
from kubesched.framework.api import ApiError
from kubesched.sandbox.binaries import find_binaries, program
from kubesched.sandbox.client import BlockingClient, Json
from kubesched.sandbox.errors import SandboxError
from kubesched.sandbox.etcd import CLIENT_URL, PEER_URL, Etcd
from kubesched.sandbox.polling import wait_until
from kubesched.sandbox.processes import Process, ProcessGroup, free_port

# Each of these waits for a controller or a kubelet that a bare control plane does not have.
NEEDS_CONTROLLERS = ("ServiceAccount", "TaintNodesByCondition", "StorageObjectInUseProtection")

_SYSTEM_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}
_START_TIMEOUT = 180
_PORT_ATTEMPTS = 5


class ControlPlane:
    """A real API server on loopback, for the length of a `with` block.

    `client` and `kubeconfig` act as the administrator. `directory` is a scratch folder that
    goes away with the plane.
    """

    client: BlockingClient
    kubeconfig: Path
    port: int

    def __init__(
        self,
        *,
        binaries: Path | None = None,
        feature_gates: Mapping[str, bool] | None = None,
        runtime_config: Sequence[str] = (),
        apiserver_flags: Sequence[str] = (),
        disabled_admission: Sequence[str] = NEEDS_CONTROLLERS,
        etcd_data: Path | None = None,
    ) -> None:
        """`binaries` comes from `find_binaries`, and decides the version.

        `feature_gates` go to the API server, the controller manager and kube-scheduler alike.
        `runtime_config` names more API versions to serve, such as `resource.k8s.io/v1alpha3`.
        `etcd_data` is a folder that outlives the plane, to start another from.
        """
        gates = feature_gates or {}
        self._gate_flags = [f"--feature-gates={name}={on}" for name, on in gates.items()]
        self._etcd_data = etcd_data
        self.binaries = binaries or find_binaries()
        self.token = secrets.token_hex(16)
        self._apiserver_flags = [
            f"--disable-admission-plugins={','.join(disabled_admission)}",
            *self._gate_flags,
            *(f"--runtime-config={api}=true" for api in runtime_config),
            *apiserver_flags,
        ]

    def __enter__(self) -> Self:
        self._group = ProcessGroup()
        self.directory = self._group.directory
        self.certificate = self.directory / "server.crt"
        self.key = self.directory / "server.key"
        try:
            self._write_credentials()
            self._start_etcd()
            _retry_if_port_taken(self._start_first_apiserver)
            self.kubeconfig = self.write_kubeconfig()
            self._initial_keys = set(self._etcd.read("/registry/", keys_only=True))
            self._initial_namespaces = self._etcd.read("/registry/namespaces/")
        except BaseException:
            self._group.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self._group.close()

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    def write_kubeconfig(self, *, token: str | None = None, server: str | None = None) -> Path:
        """Writes a kubeconfig for another token, or for another address such as a proxy's."""
        cluster = {
            "server": server or self.url,
            "certificate-authority-data": base64.b64encode(self.certificate.read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token or self.token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        return self.write_json("kubeconfig", config)

    def write_json(self, name: str, content: Json) -> Path:
        """Writes a new file in the scratch folder."""
        path = self.directory / f"{name}-{secrets.token_hex(4)}.json"
        path.write_text(json.dumps(content, indent=2))
        return path

    def service_account_token(self, name: str, namespace: str = "default") -> str:
        """Returns a token of a ServiceAccount, which is created if it does not exist."""
        if not self.client.find("ServiceAccount", name, namespace):
            metadata = {"name": name, "namespace": namespace}
            self.client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        path = f"{self.client.path('ServiceAccount', name, namespace)}/token"
        granted = self.client.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return str(granted["status"]["token"])

    def environment(self) -> dict[str, str]:
        """Returns an environment for a child in which default discovery finds no cluster."""
        return self._group.environment()

    def spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        echo: bool = False,
    ) -> Process:
        """Starts any program, in `environment()` plus `env`, to end with the plane at the latest.

        Its output goes to its log, or with `echo` to our standard error.
        """
        return self._group.spawn(name, command, env=env, echo=echo)

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """Runs kubectl as the administrator and returns its output."""
        done = subprocess.run(
            [program(self.binaries, "kubectl"), f"--kubeconfig={self.kubeconfig}", *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            env=self.environment(),
            timeout=_START_TIMEOUT,
        )
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(map(str, arguments))}: {done.stderr.strip()}")
        return done.stdout

    def start_controller_manager(
        self, controllers: Sequence[str] = ("*",), flags: Sequence[str] = ()
    ) -> Process:
        """Starts kube-controller-manager with the controllers that `--controllers` would name."""
        return self._start(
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
        full: Json = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            **(config or {}),
        }
        full["clientConnection"] = {
            **(full.get("clientConnection") or {}),
            "kubeconfig": str(kubeconfig or self.kubeconfig),
        }
        path = self.write_json("scheduler", full)
        return self._start(
            "kube-scheduler", f"--config={path}", "--secure-port=0", *flags, echo=echo
        )

    def kill_apiserver(self) -> None:
        self._apiserver.stop()

    def start_apiserver(self) -> None:
        """Starts kube-apiserver on the plane's port, and waits until it is ready."""
        accounts_key = self.directory / "accounts.key"
        self._apiserver = self._start_in_folder(
            "kube-apiserver",
            f"--etcd-servers={CLIENT_URL}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            "--authorization-mode=RBAC",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            f"--service-account-key-file={accounts_key}",
            f"--service-account-signing-key-file={accounts_key}",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged=true",
            *self._apiserver_flags,
        )
        wait_for_server(self._apiserver, self._apiserver_is_ready)

    def check_running(self) -> None:
        """Raises if etcd or kube-apiserver has exited."""
        self._etcd_process.check_running()
        self._apiserver.check_running()

    def compact(self) -> None:
        """Drops etcd's history. The API server's watch cache keeps its own until it restarts."""
        self._etcd.compact()

    def wipe(self) -> None:
        """Stops all other programs and removes every object created since the start.

        It deletes straight from etcd, so finalizers and grace periods hold nothing up.
        """
        for process in self._group.processes:
            if process not in (self._etcd_process, self._apiserver):
                process.stop()
        if self._apiserver.poll() is not None:
            self.start_apiserver()
        keys = self._etcd.read("/registry/", keys_only=True)
        self._etcd.delete([key for key in keys if key not in self._initial_keys])
        namespaces = self._etcd.read("/registry/namespaces/")
        for key, value in self._initial_namespaces.items():
            if namespaces.get(key) != value:
                self._etcd.write(key, value)
        wait_until(self._watch_cache_is_empty, "the API server's cache to empty", every=0.01)

    def _watch_cache_is_empty(self) -> bool:
        return not any(self.client.list(kind, resourceVersion="0") for kind in ("Pod", "Node"))

    def _write_credentials(self) -> None:
        pair = self_signed()
        self.certificate.write_bytes(pair.certificate)
        self.key.write_bytes(pair.key)
        (self.directory / "accounts.key").write_bytes(self_signed().key)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")

    def _start(self, name: str, *flags: str, echo: bool = False) -> Process:
        command = [program(self.binaries, name), *self._gate_flags, *flags]
        return self.spawn(name, command, echo=echo)

    def _start_in_folder(self, name: str, *flags: str) -> Process:
        """For the programs that use etcd's sockets."""
        command = [program(self.binaries.absolute(), name), *flags]
        return self._group.spawn(name, command, cwd=self.directory)

    def _start_etcd(self) -> None:
        self._etcd = Etcd(self.directory)
        self._etcd_process = self._start_in_folder(
            "etcd",
            f"--data-dir={self._etcd_data.absolute() if self._etcd_data else 'etcd-data'}",
            f"--listen-client-urls={CLIENT_URL}",
            f"--advertise-client-urls={CLIENT_URL}",
            f"--listen-peer-urls={PEER_URL}",
            "--unsafe-no-fsync",
            # Even a single member waits one election time-out before it leads.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        )
        wait_for_server(self._etcd_process, self._etcd.is_ready)

    def _start_first_apiserver(self) -> None:
        self.port = free_port()
        self.client = BlockingClient(self.port, self.certificate, self.token)
        self.start_apiserver()

    def _apiserver_is_ready(self) -> bool:
        if not self.client.is_ready():
            return False
        namespaces = {item["metadata"]["name"] for item in self.client.list("Namespace")}
        return namespaces >= _SYSTEM_NAMESPACES and bool(self.client.find("Service", "kubernetes"))


def wait_for_server(process: Process, is_ready: Callable[[], bool]) -> None:
    """Waits for `is_ready`, which may fail while the server starts, unless the server exits."""
    try:
        wait_until(partial(_answers, process, is_ready), process.name, timeout=_START_TIMEOUT)
    except TimeoutError as error:
        tail = "\n".join(process.log().splitlines()[-15:])
        raise SandboxError(f"{error}. Its log ends:\n{tail}") from error


def _answers(process: Process, is_ready: Callable[[], bool]) -> bool:
    process.check_running()
    with suppress(OSError, http.client.HTTPException, ApiError, SandboxError):
        return is_ready()
    return False


def _retry_if_port_taken(start: Callable[[], None]) -> None:
    for _ in range(_PORT_ATTEMPTS - 1):
        try:
            return start()
        except SandboxError as error:
            if "address already in use" not in str(error):
                raise
    return start()
