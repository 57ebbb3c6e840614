"""Gives pods with no owner to the workload that selects them. Scrubbed dumps have many."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from kubesched.cluster.selectorindex import SelectorIndex
from kubesched.manifests.kinds import Json, Workload
from kubesched.manifests.revisions import TEMPLATE_HASH_LABEL
from kubesched.objects import LabelSelector, Pod, ReplicaSet, Selector, compile_selector
from kubesched.objects.patch import without_nulls
from kubesched.simulate.memory import MemoryApi


def adopt_orphans(api: MemoryApi, workloads: Iterable[Workload]) -> None:
    orphans = [pod for pod in api.objects(Pod) if pod.controller is None and pod.labels]
    namespaces = {pod.namespace for pod in orphans}
    selectors: dict[str, SelectorIndex[tuple[int, Workload]]] = defaultdict(SelectorIndex)
    for rank, workload in enumerate(workloads):
        if workload.namespace in namespaces and (selector := _selector(workload)).requirements:
            selectors[workload.namespace].add((rank, workload), selector)
    for pod in orphans:
        for _, workload in sorted(selectors[pod.namespace].matching(pod.labels)):
            if _adopt(api, workload, pod):
                break


def _selector(workload: Workload) -> Selector:
    raw = without_nulls(workload.spec.selector)
    if workload.KIND.name == "ReplicationController":
        return Selector.from_labels(raw)
    return compile_selector(msgspec.convert(raw, LabelSelector))


def _adopt(api: MemoryApi, workload: Workload, pod: Pod) -> bool:
    kind, name, uid = workload.KIND, workload.name, workload.uid
    if kind.name == "StatefulSet" and pod.name.rpartition("-")[0] != name:
        return False
    if kind.name == "Deployment":
        if TEMPLATE_HASH_LABEL not in pod.labels:
            return False
        kind, name = ReplicaSet.KIND, f"{name}-{pod.labels[TEMPLATE_HASH_LABEL]}"
        stored = api.find(ReplicaSet, name, pod.namespace)
        uid = stored.uid if stored else ""
    owner: Json = {"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid}
    others = pod.raw["metadata"].get("ownerReferences") or []
    api.change(pod, {"metadata": {"ownerReferences": [*others, owner | {"controller": True}]}})
    return True
