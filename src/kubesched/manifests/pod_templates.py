"""The pods and claims that controllers make, as JSON that no API server has seen yet."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from kubesched.manifests.defaults import add_once
from kubesched.manifests.kinds import Json, ResourceClaimTemplate, Workload, json_of
from kubesched.manifests.revisions import (
    JOB_NAME_LABELS,
    JOB_UID_LABELS,
    REVISION_LABEL,
    TEMPLATE_HASH_LABEL,
    as_template,
    template_hash,
    template_of,
)
from kubesched.objects import Node, Object, Pod

JOB_INDEX = "batch.kubernetes.io/job-completion-index"
POD_CLAIM_ANNOTATION = "resource.kubernetes.io/pod-claim-name"

_DAEMON_TOLERATIONS = (
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
)
# A rule puts this on a claim's template if its operator names claims after their pods.
_CLAIM_SUFFIX = "kubesched.io/claim-suffix"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class TemplateVersion:
    """Makes the pods of one version of a workload. A Deployment's come from its ReplicaSet."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    @cached_property
    def template(self) -> Json:
        return template_of(self.workload)

    @cached_property
    def revision(self) -> str:
        return template_hash(self.template)

    def is_run_by(self, other: "TemplateVersion") -> bool:
        """Whether a ReplicaSet has this version. Hashing is slow, and most have an exact copy."""
        meta = other.template["metadata"]
        labels = {key: value for key, value in meta["labels"].items() if key != TEMPLATE_HASH_LABEL}
        copied = other.template | {"metadata": meta | {"labels": labels}}
        return self.template == copied or self.revision == other.revision

    def pod(self, *, ordinal: int = 0, node: str = "") -> Json:
        """`ordinal` is for StatefulSets and indexed Jobs, and `node` for DaemonSets."""
        pod: Json = msgspec.json.decode(self._common)
        meta, spec, name = pod["metadata"], pod["spec"], self.workload.name
        kind = self.workload.KIND.name
        if kind == "DaemonSet":
            field = {"key": "metadata.name", "operator": "In", "values": [node]}
            affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
            affinity[_REQUIRED] = {"nodeSelectorTerms": [{"matchFields": [field]}]}
        elif kind == "StatefulSet":
            meta["name"] = spec["hostname"] = f"{name}-{ordinal}"
            spec["subdomain"] = self.workload.spec.service_name
            meta["labels"]["statefulset.kubernetes.io/pod-name"] = meta["name"]
            meta["labels"]["apps.kubernetes.io/pod-index"] = str(ordinal)
            if claims := {each: self._claim_name(each, ordinal) for each in self._claim_templates}:
                own = [each for each in spec.get("volumes", ()) if each.get("name") not in claims]
                sources = {each: {"claimName": claim} for each, claim in claims.items()}
                made = [{"name": each, "persistentVolumeClaim": sources[each]} for each in claims]
                spec["volumes"] = made + own
        elif kind == "Job" and self.workload.spec.completion_mode == "Indexed":
            meta["labels"][JOB_INDEX] = meta["annotations"][JOB_INDEX] = str(ordinal)
            meta["generateName"] = f"{name}-{ordinal}-"
            spec["hostname"] = f"{name}-{ordinal}"
        return pod

    def claims(self, ordinal: int) -> Iterator[Json]:
        """The volume claims of one pod of a StatefulSet."""
        for volume, template in self._claim_templates.items():
            claim = _from_template(template, self.workload.namespace)
            claim["metadata"]["name"] = self._claim_name(volume, ordinal)
            claim["metadata"]["labels"] |= self.workload.spec.selector.get("matchLabels") or {}
            yield claim

    def replica_set(self, replicas: int) -> Json:
        """A Deployment's ReplicaSet for this version."""
        return replica_set(self.workload, self.revision, self.template, replicas)

    def fit_on(self, node: Node) -> tuple[bool, bool]:
        """Whether a DaemonSet starts a pod on the node, and whether it leaves one running."""
        pod = self._probe
        if pod.spec.node_name not in ("", node.name) or not pod.selects(node):
            return False, False
        untolerated = pod.untolerated(node.spec.taints)
        return not untolerated, all(taint.effect != "NoExecute" for taint in untolerated)

    def _claim_name(self, volume: str, ordinal: int) -> str:
        pod = f"{self.workload.name}-{ordinal}"
        suffix = self._claim_templates[volume]["metadata"]["annotations"].get(_CLAIM_SUFFIX)
        return f"{volume}-{pod}" if suffix is None else f"{pod}{suffix}"

    @cached_property
    def _probe(self) -> Pod:
        return Pod.from_json(self._common)

    @cached_property
    def _claim_templates(self) -> dict[str, Json]:
        templates = json_of(self.workload)["spec"].get("volumeClaimTemplates", ())
        return {each.get("metadata", {}).get("name", ""): as_template(each) for each in templates}

    @cached_property
    def _common(self) -> bytes:
        workload, kind = self.workload, self.workload.KIND.name
        pod = _from_template(self.template, workload.namespace, workload)
        meta, spec = pod["metadata"], pod["spec"]
        meta["generateName"] = f"{workload.name}-"
        if kind == "StatefulSet":
            meta["labels"][REVISION_LABEL] = f"{workload.name}-{self.revision}"
        elif kind == "Job" and not workload.spec.manual_selector:
            meta["labels"] |= dict.fromkeys(JOB_NAME_LABELS, workload.name)
            meta["labels"] |= dict.fromkeys(JOB_UID_LABELS, workload.uid)
        elif kind == "DaemonSet":
            meta["labels"][REVISION_LABEL] = self.revision
            meta["labels"]["pod-template-generation"] = str(workload.metadata.generation or 1)
            network = [("network-unavailable", "NoSchedule")] if spec.get("hostNetwork") else []
            for condition, effect in (*_DAEMON_TOLERATIONS, *network):
                key = f"node.kubernetes.io/{condition}"
                toleration = {"key": key, "operator": "Exists", "effect": effect}
                for given in spec.setdefault("tolerations", []):
                    if toleration.items() <= given.items():
                        given.pop("tolerationSeconds", None)
                add_once(spec["tolerations"], toleration)
        return msgspec.json.encode(pod)


def replica_set(deployment: Workload, revision: str, template: Json, replicas: int) -> Json:
    hashed = {TEMPLATE_HASH_LABEL: revision}
    labels = template["metadata"]["labels"] | hashed
    selector = deployment.spec.selector
    return {
        "metadata": {
            "name": f"{deployment.name}-{revision}",
            "namespace": deployment.namespace,
            "labels": labels,
            "ownerReferences": [reference_to(deployment)],
        },
        "spec": {
            "replicas": replicas,
            "selector": selector | {"matchLabels": (selector.get("matchLabels") or {}) | hashed},
            "template": template | {"metadata": template["metadata"] | {"labels": labels}},
        },
    }


def unbound_template(pod: Pod) -> Json:
    """The template that a pod was made from, as far as the pod shows it."""
    template = template_of(pod)
    for field in ("nodeName", "ephemeralContainers"):
        template["spec"].pop(field, None)
    return template


def copy_of(pod: Pod, *, keep_name: bool) -> Json:
    copy = unbound_template(pod)
    meta = json_of(pod)["metadata"]
    copy["metadata"] |= {
        "name": pod.name if keep_name else "",
        "generateName": meta.get("generateName") or f"{pod.name}-",
        "namespace": pod.namespace,
        "ownerReferences": meta.get("ownerReferences", []),
    }
    return copy


def has_ephemeral_volume(pod: Pod) -> bool:
    return any(volume.ephemeral for volume in pod.spec.volumes)


def ephemeral_claims(pod: Pod) -> Iterator[Json]:
    for volume in json_of(pod)["spec"]["volumes"] if has_ephemeral_volume(pod) else ():
        if template := volume.get("ephemeral", {}).get("volumeClaimTemplate"):
            claim = _from_template(template, pod.namespace, pod)
            claim["metadata"]["name"] = f"{pod.name}-{volume.get('name', '')}"
            yield claim


def unmade_device_claims(pod: Pod) -> dict[str, str]:
    """The name of the template for each of the pod's claims that is still to be made."""
    made = {status.name for status in pod.status.resource_claim_statuses}
    return {
        entry.name: entry.resource_claim_template_name
        for entry in pod.spec.resource_claims
        if entry.resource_claim_template_name and entry.name not in made
    }


def device_claim(pod: Pod, entry: str, template: ResourceClaimTemplate) -> Json:
    claim = _from_template(template.raw.get("spec"), pod.namespace, pod)
    claim["metadata"]["generateName"] = f"{pod.name}-{entry}-"
    claim["metadata"]["annotations"][POD_CLAIM_ANNOTATION] = entry
    return claim


def with_device_claims(pod: Pod, claims: dict[str, str]) -> Pod:
    """The pod, with the name of the claim that was made for each entry in its status."""
    statuses = msgspec.to_builtins(list(pod.status.resource_claim_statuses))
    statuses += ({"name": entry, "resourceClaimName": name} for entry, name in claims.items())
    return pod.patched({"status": {"resourceClaimStatuses": statuses}})


def _from_template(template: Any, namespace: str, owner: Object | None = None) -> Json:
    made = as_template(template)
    made["metadata"]["namespace"] = namespace
    if owner is not None:
        made["metadata"]["ownerReferences"] = [reference_to(owner)]
    return made


def reference_to(owner: Object) -> Json:
    return {
        "apiVersion": owner.KIND.api_version,
        "kind": owner.KIND.name,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
