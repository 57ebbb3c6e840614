"""The sandbox's control plane, with a client and the means to break and reset it."""

import subprocess
from functools import cached_property

from kubesched.sandbox import SandboxError, plane, wait_until
from kubesched.sandbox.binaries import find_binaries, program
from tests.support.client import BlockingClient
from tests.support.etcd import Etcd

# Each of these waits for a controller or a kubelet that a bare control plane does not have.
NEEDS_CONTROLLERS = ("ServiceAccount", "TaintNodesByCondition", "StorageObjectInUseProtection")

_SYSTEM_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}


class ControlPlane(plane.ControlPlane):
    def __init__(
        self,
        *,
        binaries=None,
        disabled_admission=NEEDS_CONTROLLERS,
        etcd_data=None,
        feature_gates=None,
        runtime_config=(),
        apiserver_flags=(),
    ):
        """`etcd_data` is a folder that outlives the plane, to start another from.

        `feature_gates` go to the API server, the controller manager and kube-scheduler alike.
        `runtime_config` names more API versions to serve, such as `resource.k8s.io/v1alpha3`.
        """
        flags = [f"--runtime-config={api}=true" for api in runtime_config]
        flags += [f"--disable-admission-plugins={','.join(disabled_admission)}", *apiserver_flags]
        super().__init__(binaries or find_binaries(), flags)
        self._gates = [f"--feature-gates={name}={on}" for name, on in (feature_gates or {}).items()]
        self._etcd_data = etcd_data

    def __exit__(self, *exception):
        if "client" in vars(self):
            self.client.close()
        super().__exit__(*exception)

    @cached_property
    def client(self):
        """Acts as the administrator."""
        return BlockingClient(self.port, self.certificate, self.token)

    def _start(self):
        if self._etcd_data:
            self._etcd_data.mkdir(parents=True, exist_ok=True)
            (self.directory / "etcd-data").symlink_to(self._etcd_data.absolute())
        super()._start()
        wait_until(self._has_its_own_objects, "the API server's own objects")
        self._etcd = Etcd(self.directory)
        self._initial_keys = set(self._etcd.read("/registry/", keys_only=True))
        self._initial_namespaces = self._etcd.read("/registry/namespaces/")

    def _run(self, name, *flags, **options):
        return super()._run(name, *self._gates, *flags, **options)

    def _has_its_own_objects(self):
        namespaces = {item["metadata"]["name"] for item in self.client.list("Namespace")}
        return namespaces >= _SYSTEM_NAMESPACES and self.client.find("Service", "kubernetes")

    def service_account_token(self, name: str, namespace: str = "default") -> str:
        """Returns a token of a ServiceAccount, which is created if it does not exist."""
        if not self.client.find("ServiceAccount", name, namespace):
            metadata = {"name": name, "namespace": namespace}
            self.client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        path = f"{self.client.path('ServiceAccount', name, namespace)}/token"
        granted = self.client.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return str(granted["status"]["token"])

    def kubectl(self, *arguments, stdin: str = "") -> str:
        """Runs kubectl as the administrator and returns its output."""
        done = subprocess.run(
            [program(self.binaries, "kubectl"), f"--kubeconfig={self.kubeconfig}", *arguments],
            input=stdin,
            capture_output=True,
            text=True,
            env=self.environment(),
            timeout=180,
        )
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(map(str, arguments))}: {done.stderr.strip()}")
        return done.stdout

    def kill_apiserver(self) -> None:
        self._apiserver.stop()

    def compact(self) -> None:
        """Drops etcd's history. The API server's watch cache keeps its own until it restarts."""
        self._etcd.compact()

    def wipe(self) -> None:
        """Stops all other programs and removes every object created since the start.

        It deletes straight from etcd, so finalizers and grace periods hold nothing up.
        """
        for process in self.processes:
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
