"""Pod Security admission: the `baseline` and `restricted` levels, as of Kubernetes 1.34."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import field

from kubesched.objects import Pod, Struct

_LEVEL_LABEL = "pod-security.kubernetes.io/enforce"
_VERSION_LABEL = "pod-security.kubernetes.io/enforce-version"
_LATEST = 34

_DEFAULT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_SAFE_VOLUME_KEYS = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
    *("persistentVolumeClaim", "projected", "secret"),
}
# These two give the minor version from which each value is allowed.
_SYSCTLS_SINCE = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}
_SELINUX_TYPES_SINCE = {
    "": 0,
    "container_t": 0,
    "container_init_t": 0,
    "container_kvm_t": 0,
    "container_engine_t": 31,
}
_APPARMOR_PREFIX = "container.apparmor.security.beta.kubernetes.io/"
_SECCOMP_PREFIX = "container.seccomp.security.alpha.kubernetes.io/"
_SECCOMP_OF_POD = "seccomp.security.alpha.kubernetes.io/pod"


class _Named(Struct, frozen=True):
    name: str = ""


class _SecurityProfile(Struct, frozen=True):
    type: str = ""


class _SeLinuxOptions(Struct, frozen=True):
    type: str = ""
    user: str = ""
    role: str = ""


class _Capabilities(Struct, frozen=True):
    add: frozenset[str] = frozenset()
    drop: frozenset[str] = frozenset()


class _WindowsOptions(Struct, frozen=True):
    host_process: bool = False


class _SecurityContext(Struct, frozen=True):
    """Of a pod or of a container."""

    allow_privilege_escalation: bool = True
    app_armor_profile: _SecurityProfile | None = None
    capabilities: _Capabilities = _Capabilities()
    privileged: bool = False
    proc_mount: str = "Default"
    run_as_non_root: bool | None = None
    run_as_user: int | None = None
    se_linux_options: _SeLinuxOptions = _SeLinuxOptions()
    seccomp_profile: _SecurityProfile | None = None
    sysctls: tuple[_Named, ...] = ()
    windows_options: _WindowsOptions = _WindowsOptions()


class _HandlerTarget(Struct, frozen=True):
    host: str = ""


class _ProbeOrHook(Struct, frozen=True):
    http_get: _HandlerTarget = _HandlerTarget()
    tcp_socket: _HandlerTarget = _HandlerTarget()


class _LifecycleHooks(Struct, frozen=True):
    post_start: _ProbeOrHook = _ProbeOrHook()
    pre_stop: _ProbeOrHook = _ProbeOrHook()


class _PortOnHost(Struct, frozen=True):
    host_port: int = 0


class _SecuredContainer(_Named, frozen=True):
    security_context: _SecurityContext = _SecurityContext()
    ports: tuple[_PortOnHost, ...] = ()
    liveness_probe: _ProbeOrHook = _ProbeOrHook()
    readiness_probe: _ProbeOrHook = _ProbeOrHook()
    startup_probe: _ProbeOrHook = _ProbeOrHook()
    lifecycle: _LifecycleHooks = _LifecycleHooks()

    @property
    def names_a_host(self) -> bool:
        probes = (self.liveness_probe, self.readiness_probe, self.startup_probe)
        handlers = (*probes, self.lifecycle.post_start, self.lifecycle.pre_stop)
        return any(each.http_get.host or each.tcp_socket.host for each in handlers)


class SecuredSpec(Struct, frozen=True):
    containers: tuple[_SecuredContainer, ...] = ()
    init_containers: tuple[_SecuredContainer, ...] = ()
    security_context: _SecurityContext = _SecurityContext()
    host_network: bool = False
    host_pid: bool = field(default=False, name="hostPID")
    host_ipc: bool = field(default=False, name="hostIPC")
    os: _Named = _Named()
    volumes: tuple[dict[str, Any], ...] = ()


def violation(namespace_labels: Mapping[str, str], pod: Pod) -> str | None:
    """Why the namespace refuses the pod, which must have no nulls."""
    level = namespace_labels.get(_LEVEL_LABEL, "privileged")
    if level == "privileged":
        return None
    # Labels that cannot be read mean the strictest level and the latest version.
    level = level if level == "baseline" else "restricted"
    pinned = re.fullmatch(r"v1\.(0|[1-9][0-9]{0,8})", namespace_labels.get(_VERSION_LABEL, ""))
    try:
        spec = msgspec.convert(pod.raw["spec"], SecuredSpec)
    except msgspec.ValidationError as error:
        return f"its spec is not valid: {error}"
    checks = _Checks(spec, pod.annotations, int(pinned[1]) if pinned else _LATEST)
    faults = [
        f"{check} ({', '.join(offenders)})"
        for check, offenders in checks.run(restricted=level == "restricted")
        if offenders
    ]
    if not faults:
        return None
    return (
        f'violates PodSecurity "{level}:{pinned[0] if pinned else "latest"}": {", ".join(faults)}'
    )


class _Checks:
    """Each check gives upstream's name for it, and the parts of the pod that fail it."""

    def __init__(self, spec: SecuredSpec, annotations: Mapping[str, str], minor: int) -> None:
        self._spec, self._annotations, self._minor = spec, annotations, minor
        self._containers = {
            f'container "{each.name}"': each for each in spec.init_containers + spec.containers
        }
        self._of_containers = [(who, c.security_context) for who, c in self._containers.items()]
        self._of_all = [("pod", spec.security_context), *self._of_containers]

    def run(self, *, restricted: bool) -> Iterator[tuple[str, list[str]]]:
        """A restricted check takes the place of the baseline check of the same field."""
        minor = self._minor
        linux = minor < 25 or self._spec.os.name != "windows"
        yield from self._host_access()
        yield from self._privileges()
        if restricted:
            yield from self._users()
            yield "restricted volume types", self._volumes(lambda key: key not in _SAFE_VOLUME_KEYS)
        else:
            yield "hostPath volumes", self._volumes(lambda key: key == "hostPath")
        if restricted and minor >= 8 and linux:
            escalating = [who for who, c in self._of_containers if c.allow_privilege_escalation]
            yield "allowPrivilegeEscalation != false", escalating
        if not restricted or minor < 22:
            yield "non-default capabilities", self._adding_beyond(_DEFAULT_CAPABILITIES)
        elif linux:
            keeping = [who for who, c in self._of_containers if "ALL" not in c.capabilities.drop]
            adding = self._adding_beyond({"NET_BIND_SERVICE"})
            yield "unrestricted capabilities", list(dict.fromkeys(keeping + adding))
        if minor < 19:
            yield "seccompProfile", self._seccomp_annotations()
        elif linux or not restricted:
            yield "seccompProfile", self._seccomp(required=restricted)

    def _host_access(self) -> Iterator[tuple[str, list[str]]]:
        spec, containers = self._spec, self._containers.items()
        used = {
            "hostNetwork": spec.host_network,
            "hostPID": spec.host_pid,
            "hostIPC": spec.host_ipc,
        }
        yield "host namespaces", [name for name in used if used[name]]
        yield "hostPort", [who for who, c in containers if any(p.host_port for p in c.ports)]
        if self._minor >= 34:
            yield "probe or lifecycle host", [who for who, c in containers if c.names_a_host]
        yield "hostProcess", [who for who, c in self._of_all if c.windows_options.host_process]

    def _privileges(self) -> Iterator[tuple[str, list[str]]]:
        yield "privileged", [who for who, c in self._of_containers if c.privileged]
        yield "procMount", [who for who, c in self._of_containers if c.proc_mount != "Default"]
        unconfined = [who for who, c in self._of_all if _is_unconfined(c.app_armor_profile)]
        unconfined += (
            f"annotation {key}"
            for key, value in self._annotations.items()
            if key.startswith(_APPARMOR_PREFIX) and value and not _confines(value)
        )
        yield "forbidden AppArmor profile", unconfined
        relabelled = [
            who
            for who, options in ((who, c.se_linux_options) for who, c in self._of_all)
            if options.user or options.role or not self._allows(_SELINUX_TYPES_SINCE, options.type)
        ]
        yield "seLinuxOptions", relabelled
        sysctls = (each.name for each in self._spec.security_context.sysctls)
        yield "forbidden sysctls", [s for s in sysctls if not self._allows(_SYSCTLS_SINCE, s)]

    def _users(self) -> Iterator[tuple[str, list[str]]]:
        as_root = [who for who, c in self._of_all if c.run_as_non_root is False]
        if not as_root and not self._spec.security_context.run_as_non_root:
            as_root = [who for who, c in self._of_containers if not c.run_as_non_root]
        yield "runAsNonRoot != true", as_root
        if self._minor >= 23:
            yield "runAsUser=0", [who for who, c in self._of_all if c.run_as_user == 0]

    def _seccomp(self, *, required: bool) -> list[str]:
        unconfined = [who for who, c in self._of_all if _is_unconfined(c.seccomp_profile)]
        if required and self._spec.security_context.seccomp_profile is None:
            unconfined += (who for who, c in self._of_containers if c.seccomp_profile is None)
        return unconfined

    def _seccomp_annotations(self) -> list[str]:
        keys = [_SECCOMP_OF_POD, *(_SECCOMP_PREFIX + c.name for c in self._containers.values())]
        return [
            f"annotation {key}"
            for key in keys
            if (value := self._annotations.get(key)) is not None
            if value != "docker/default" and not _confines(value)
        ]

    def _adding_beyond(self, allowed: set[str]) -> list[str]:
        return [who for who, c in self._of_containers if c.capabilities.add - allowed]

    def _volumes(self, forbidden: Callable[[str], bool]) -> list[str]:
        volumes = self._spec.volumes
        return [f'volume "{each.get("name")}"' for each in volumes if any(map(forbidden, each))]

    def _allows(self, since: Mapping[str, int], value: str) -> bool:
        return value in since and since[value] <= self._minor


def _is_unconfined(profile: _SecurityProfile | None) -> bool:
    return profile is not None and profile.type not in ("RuntimeDefault", "Localhost")


def _confines(annotation: str) -> bool:
    return annotation == "runtime/default" or annotation.startswith("localhost/")
