"""The pods and claims that controllers make, as JSON that no API server has seen yet."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from kubesched.manifests.defaults import add_once
from kubesched.manifests.identity import digest
from kubesched.manifests.kinds import Json, Workload, as_map, json_of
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

    def __init__(self, workload: Workload, earlier_template: Json | None = None) -> None:
        self.workload, self._earlier_template = workload, earlier_template

    @cached_property
    def template(self) -> Json:
        return self._earlier_template or template_of(self.workload)

    @cached_property
    def revision(self) -> str:
        return template_hash(self.template)

    def is_run_by(self, other: "TemplateVersion") -> bool:
        """Whether a ReplicaSet has this version. Hashing is slow, and most have an exact copy."""
        return self._digest == other._digest or self.revision == other.revision

    @cached_property
    def _digest(self) -> int:
        """Of the template as written, less its hash label. Keeping templates takes memory."""
        written = self._earlier_template or as_map(self.workload.raw.get("spec")).get("template")
        meta = as_map(as_map(written).get("metadata"))
        labels = as_map(meta.get("labels")) | {TEMPLATE_HASH_LABEL: ""}
        parts = labels, meta.get("annotations"), as_map(written).get("spec")
        return digest(msgspec.json.encode(parts, order="sorted").decode(), 16)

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
            if claims := self._claim_templates:
                own = [each for each in spec.get("volumes", ()) if each.get("name") not in claims]
                sources = {each: {"claimName": self._claim_name(each, ordinal)} for each in claims}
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
            claim = from_template(template, self.workload.namespace)
            claim["metadata"]["name"] = self._claim_name(volume, ordinal)
            claim["metadata"]["labels"] |= self.workload.spec.selector.get("matchLabels") or {}
            yield claim

    def replica_set(self, replicas: int, revision: str = "") -> Json:
        """A Deployment's ReplicaSet for this version. `revision` is one that a server gave it."""
        deployment, template, selector = self.workload, self.template, self.workload.spec.selector
        hashed = {TEMPLATE_HASH_LABEL: revision or self.revision}
        labels = template["metadata"]["labels"] | hashed
        made = from_template({"metadata": {"labels": labels}}, deployment.namespace, deployment)
        made["metadata"]["name"] = f"{deployment.name}-{revision or self.revision}"
        made["spec"] = {
            "replicas": replicas,
            "selector": selector | {"matchLabels": (selector.get("matchLabels") or {}) | hashed},
            "template": template | {"metadata": template["metadata"] | {"labels": labels}},
        }
        return made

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
        pod = from_template(self.template, workload.namespace, workload)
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


def from_template(template: Any, namespace: str, owner: Object | None = None) -> Json:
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
