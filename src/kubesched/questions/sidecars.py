"""The marks by which well-known webhooks add a container to a pod as it is created."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubesched.objects import Object, Pod

_OFF = ("", "false", "disabled")
_KUMA = "kuma.io/sidecar-injection"
_OPEN_TELEMETRY = "sidecar.opentelemetry.io/inject"


class Injector(NamedTuple):
    name: str
    container: str
    pod_marks: tuple[str, ...]
    """Keys of labels or annotations. The first that is set decides, a pod's before the rest."""
    namespace_marks: tuple[str, ...] = ()
    namespace_veto: str = ""
    """A mark that, when it is off, keeps the webhook from seeing the namespace's pods."""
    skips_host_network: bool = False

    def is_in(self, pod: Pod) -> bool:
        """A template may name Istio's container, with the image `auto`, only to adjust it."""
        containers = (*pod.spec.init_containers, *pod.spec.containers)
        return any(each.name == self.container and each.image != "auto" for each in containers)


INJECTORS = (
    Injector(
        "Istio",
        "istio-proxy",
        ("sidecar.istio.io/inject", "istio.io/rev"),
        ("istio-injection", "istio.io/rev"),
        "istio-injection",
        skips_host_network=True,
    ),
    Injector(
        "Linkerd",
        "linkerd-proxy",
        ("linkerd.io/inject",),
        ("linkerd.io/inject",),
        "config.linkerd.io/admission-webhooks",
        skips_host_network=True,
    ),
    Injector("Kuma", "kuma-sidecar", (_KUMA,), (_KUMA,), _KUMA),
    Injector("OpenTelemetry", "otc-container", (_OPEN_TELEMETRY,), (_OPEN_TELEMETRY,)),
    Injector("Consul", "consul-dataplane", ("consul.hashicorp.com/connect-inject",)),
    Injector("Dapr", "daprd", ("dapr.io/enabled",)),
    Injector("Vault", "vault-agent-init", ("vault.hashicorp.com/agent-inject",)),
    Injector("GCSFuse", "gke-gcsfuse-sidecar", ("gke-gcsfuse/volumes",)),
)
MARKS = {key for each in INJECTORS for key in (*each.pod_marks, *each.namespace_marks)}
MARKS |= {each.namespace_veto for each in INJECTORS if each.namespace_veto}


def injectors_of(pod: Pod, namespace: Object | None, sibling: Pod | None) -> Iterator[Injector]:
    """`sibling` is a running pod of the same owner. It stands in for an unseen namespace."""
    if sibling is None and not (_is_marked(pod) or _is_marked(namespace)):
        return
    for each in INJECTORS:
        if _switch(namespace, [each.namespace_veto]) is False or each.is_in(pod):
            continue
        on = _switch(pod, each.pod_marks)
        if on is None:
            on = _switch(namespace, each.namespace_marks)
        if on is None and sibling is not None:
            on = each.is_in(sibling) and _switch(sibling, each.pod_marks) is None
        if on and not (each.skips_host_network and pod.spec.host_network):
            yield each


def _is_marked(obj: Object | None) -> bool:
    return bool(obj and not (MARKS.isdisjoint(obj.labels) and MARKS.isdisjoint(obj.annotations)))


def _switch(obj: Object | None, keys: Iterable[str]) -> bool | None:
    """None if none of the marks is set."""
    for key in keys:
        if obj and (value := obj.labels.get(key, obj.annotations.get(key))) is not None:
            return value.lower() not in _OFF
    return None
