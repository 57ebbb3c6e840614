"""Pod Security admission: the `baseline` and `restricted` levels, as of Kubernetes 1.34."""

import re
from collections.abc import Iterator, Mapping

from kubesched.manifests.kinds import Json, as_map, values_at

_LEVEL_LABEL = "pod-security.kubernetes.io/enforce"
_VERSION_LABEL = "pod-security.kubernetes.io/enforce-version"
_LATEST = 34

_DEFAULT_CAPABILITIES = (
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
)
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
_CONFINED = ("RuntimeDefault", "Localhost")
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
HANDLERS = (*_PROBES, "lifecycle.postStart", "lifecycle.preStop")
_HOSTS = [f"{each}.{by}.host" for each in HANDLERS for by in ("httpGet", "tcpSocket")]
_CONTEXT = """
    allowPrivilegeEscalation appArmorProfile.type capabilities.add capabilities.drop privileged
    procMount runAsNonRoot runAsUser seLinuxOptions.type seLinuxOptions.user seLinuxOptions.role
    seccompProfile.type sysctls.name windowsOptions.hostProcess"""
_IN_CONTEXT = [f"securityContext.{each}" for each in _CONTEXT.split()]

READ_OF_A_SPEC = " ".join([*_IN_CONTEXT, "hostPID hostIPC os.name volumes.*.*"])
READ_OF_A_CONTAINER = " ".join(_IN_CONTEXT + _HOSTS)


def violation(namespace_labels: Mapping[str, str], pod: Json) -> str | None:
    """Why the namespace refuses the pod, which must have no nulls."""
    level = namespace_labels.get(_LEVEL_LABEL, "privileged")
    if level == "privileged":
        return None
    # Labels that cannot be read mean the strictest level and the latest version.
    level = level if level == "baseline" else "restricted"
    pinned = re.fullmatch(r"v1\.(0|[1-9][0-9]{0,8})", namespace_labels.get(_VERSION_LABEL, ""))
    checks = _checks(pod, int(pinned[1]) if pinned else _LATEST, level == "restricted")
    faults = ", ".join(f"{check} ({', '.join(dict.fromkeys(who))})" for check, who in checks if who)
    version = pinned[0] if pinned else "latest"
    return f'violates PodSecurity "{level}:{version}": {faults}' if faults else None


def _checks(pod: Json, minor: int, restricted: bool) -> Iterator[tuple[str, list[str]]]:
    """Upstream's name for each check, and the parts of the pod that fail it. A restricted check
    takes the place of the baseline check of the same field."""
    spec, annotations = pod["spec"], pod["metadata"].get("annotations", {})
    listed = values_at(spec, "initContainers") + values_at(spec, "containers")
    containers = {f'container "{each.get("name", "")}"': each for each in listed}
    # These two have the security contexts.
    own = {who: as_map(each.get("securityContext")) for who, each in containers.items()}
    every = {"pod": as_map(spec.get("securityContext"))} | own
    linux = minor < 25 or as_map(spec.get("os")).get("name") != "windows"

    yield "host namespaces", [key for key in ("hostNetwork", "hostPID", "hostIPC") if spec.get(key)]
    yield "hostPort", _beyond(containers, "ports.hostPort", 0)
    if minor >= 34:
        probed = [who for who in containers if containers[who].keys() & {*_PROBES, "lifecycle"}]
        hosts = [who for who in probed for path in _HOSTS if any(values_at(containers[who], path))]
        yield "probe or lifecycle host", hosts
    yield "hostProcess", _beyond(every, "windowsOptions.hostProcess", False)
    yield "privileged", _beyond(own, "privileged", False)
    yield "procMount", _beyond(own, "procMount", "Default")
    unconfined = _beyond(every, "appArmorProfile.type", *_CONFINED)
    unconfined += (
        f"annotation {key}"
        for key, value in annotations.items()
        if key.startswith(_APPARMOR_PREFIX) and value and not _confines(value)
    )
    yield "forbidden AppArmor profile", unconfined
    relabelled = _beyond(every, "seLinuxOptions.type", *_allowed(_SELINUX_TYPES_SINCE, minor))
    relabelled += _beyond(every, "seLinuxOptions.user", "")
    yield "seLinuxOptions", relabelled + _beyond(every, "seLinuxOptions.role", "")
    sysctls = map(str, values_at(every["pod"], "sysctls.name"))
    yield "forbidden sysctls", [s for s in sysctls if s not in _allowed(_SYSCTLS_SINCE, minor)]

    volumes = {f'volume "{each.get("name")}"': each for each in values_at(spec, "volumes")}
    if restricted:
        as_root = _beyond(every, "runAsNonRoot", True)
        if not as_root and not every["pod"].get("runAsNonRoot"):
            as_root = _lacking(own, "runAsNonRoot", True)
        yield "runAsNonRoot != true", as_root
        if minor >= 23:
            yield "runAsUser=0", [who for who in every if every[who].get("runAsUser") == 0]
        unsafe = [who for who in volumes if volumes[who].keys() - _SAFE_VOLUME_KEYS]
        yield "restricted volume types", unsafe
    else:
        yield "hostPath volumes", [who for who in volumes if "hostPath" in volumes[who]]
    if restricted and minor >= 8 and linux:
        yield "allowPrivilegeEscalation != false", _lacking(own, "allowPrivilegeEscalation", False)
    if not restricted or minor < 22:
        yield "non-default capabilities", _beyond(own, "capabilities.add", *_DEFAULT_CAPABILITIES)
    elif linux:
        adding = _beyond(own, "capabilities.add", "NET_BIND_SERVICE")
        yield "unrestricted capabilities", _lacking(own, "capabilities.drop", "ALL") + adding
    if minor < 19:
        keys = [_SECCOMP_OF_POD, *(_SECCOMP_PREFIX + each.get("name", "") for each in listed)]
        profiles = {f"annotation {key}": annotations.get(key) for key in keys}
        others = (who for who in profiles if profiles[who] not in (None, "docker/default"))
        yield "seccompProfile", [who for who in others if not _confines(str(profiles[who]))]
    elif linux or not restricted:
        unconfined = _beyond(every, "seccompProfile.type", *_CONFINED)
        if restricted and not values_at(every["pod"], "seccompProfile.type"):
            unconfined += (who for who in own if not values_at(own[who], "seccompProfile.type"))
        yield "seccompProfile", unconfined


def _beyond(parts: Json, path: str, *allowed: object) -> list[str]:
    """Once for each value at the path that is not allowed, the part that has it."""
    field, found = path.partition(".")[0], []
    for who, part in parts.items():
        if field in part:
            found += [who for each in values_at(part, path) if each not in allowed]
    return found


def _lacking(parts: Json, path: str, wanted: object) -> list[str]:
    return [who for who, part in parts.items() if wanted not in values_at(part, path)]


def _allowed(since: Mapping[str, int], minor: int) -> list[str]:
    return [value for value in since if since[value] <= minor]


def _confines(annotation: str) -> bool:
    return annotation == "runtime/default" or annotation.startswith("localhost/")
