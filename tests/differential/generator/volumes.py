"""Claims in every state, volumes to match them, storage capacity and attachment limits."""

from itertools import count

from tests.differential.generator.draft import (
    HOST,
    ZONE,
    ZONES,
    mark_deleted,
    node_selector,
    reference,
)

_STORAGE = "storage.k8s.io/v1"
_BLOCK, _FILE, _EBS = "block.csi.test", "file.csi.test", "ebs.csi.aws.com"
_PROVISIONERS = {
    "local": "kubernetes.io/no-provisioner",
    "tracked": _BLOCK,
    "zonal": _FILE,
    "immediate": _FILE,
}


def add(draft):
    _add_drivers(draft)
    storage = _Storage(draft)
    for _ in range(draft.randint(3, 20)):
        storage.free_volume()
    # Bound pods come first, so that probes can share their claims.
    for pod in reversed(draft.pods(probes=0.95, others=0.5)):
        pod["spec"]["volumes"] = [
            {"name": f"volume-{index}", **storage.source(pod, f"volume-{index}")}
            for index in range(draft.one(1, 1, 1, 2, 3))
        ]


def _add_drivers(draft):
    draft.add(_STORAGE, "CSIDriver", _BLOCK, spec={"storageCapacity": draft.chance(0.85)})
    for name, provisioner in _PROVISIONERS.items():
        mode = "Immediate" if name == "immediate" else "WaitForFirstConsumer"
        added = draft.add(
            _STORAGE, "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode
        )
        if name == "zonal":
            added["allowedTopologies"] = [
                {"matchLabelExpressions": [{"key": ZONE, "values": draft.some(ZONES)}]}
            ]
    for index in range(draft.randint(1, 4)):
        added = draft.add(
            _STORAGE,
            "CSIStorageCapacity",
            f"capacity-{index}",
            "default",
            storageClassName="tracked",
            **draft.maybe(
                0.9,
                capacity=draft.one("8Gi", "30Gi", "1Ti"),
                nodeTopology=draft.one({}, *({"matchLabels": {ZONE: zone}} for zone in ZONES)),
            ),
            **draft.maybe(0.3, maximumVolumeSize=draft.one("5Gi", "50Gi")),
        )
        if draft.features.storage_capacity_score:
            # Of several that suit a node, upstream would score by any one.
            added["nodeTopology"] = {"matchLabels": {ZONE: [*ZONES, "none"][index]}}
            added.setdefault("capacity", "40Gi")
    for node in draft.nodes:
        name = node["metadata"]["name"]
        drivers = [
            {
                "name": driver,
                "nodeID": name,
                **draft.maybe(0.8, allocatable={"count": draft.randint(0, 4)}),
            }
            for driver in draft.some((_BLOCK, _FILE, _EBS), 2, 3)
        ]
        if draft.chance(0.9):
            added = draft.add(_STORAGE, "CSINode", name, spec={"drivers": drivers})
            migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
            added["metadata"] |= draft.maybe(0.6, annotations=migrated)


class _Storage:
    def __init__(self, draft):
        self.draft = draft
        self.serial = count()
        self.claims = []

    def source(self, pod, volume_name):
        draft, namespace = self.draft, pod["metadata"]["namespace"]
        is_bound = "nodeName" in pod["spec"]
        if draft.chance(0.25):
            return self._inline()
        if draft.chance(0.2):
            return self._ephemeral(pod, volume_name, is_bound)
        if draft.chance(0.02):
            return {"persistentVolumeClaim": {"claimName": "missing"}}
        shared = [claim for claim in self.claims if claim["metadata"]["namespace"] == namespace]
        if shared and draft.chance(0.25):
            claim = draft.choice(shared)
        else:
            claim = self._claim(f"claim-{next(self.serial)}", namespace, is_bound)
            self.claims.append(claim)
        return {"persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}}

    def free_volume(self):
        draft = self.draft
        volume = self._volume(draft.one("local", "local", "local", "tracked", "zonal"))
        volume["spec"] |= draft.maybe(0.1, volumeMode="Block")
        if "csi" in volume["spec"]:
            volume["spec"] |= draft.maybe(0.1, volumeAttributesClassName="gold")
        volume["metadata"]["labels"] = draft.labels({"speed": ["fast", "slow"]}, 0.7)
        if draft.chance(0.08):
            volume["status"]["phase"] = "Released"
        elif draft.chance(0.05):
            volume["metadata"]["finalizers"] = ["example.com/hold"]
            mark_deleted(volume)

    def _inline(self):
        draft = self.draft
        disk, read_only = draft.one("disk-1", "disk-2"), draft.maybe(0.5, readOnly=True)
        target = {"targetPortal": "10.0.0.9:3260", "iqn": f"iqn.2025-01.test:{disk}", "lun": 0}
        return draft.one(
            {"gcePersistentDisk": {"pdName": disk, **read_only}},
            {"awsElasticBlockStore": {"volumeID": f"vol-{disk[-1]}", **read_only}},
            {"iscsi": target | read_only},
            {"rbd": {"monitors": draft.some(["m1", "m2", "m3"]), "image": disk, **read_only}},
            {"csi": {"driver": _BLOCK}},
            {"emptyDir": {}},
        )

    def _ephemeral(self, pod, volume_name, is_bound):
        metadata = pod["metadata"]
        if is_bound or self.draft.chance(0.9):
            claim = self._claim(
                f"{metadata['name']}-{volume_name}", metadata["namespace"], is_bound
            )
            if is_bound or self.draft.chance(0.9):
                claim["metadata"]["ownerReferences"] = [reference(pod)]
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        return {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}

    def _claim(self, name, namespace, is_bound):
        draft = self.draft
        spec = {
            "accessModes": [draft.one(*["ReadWriteOnce"] * 4, "ReadWriteMany", "ReadWriteOncePod")],
            # Sizes differ, since upstream matches claims in order of size.
            "resources": {
                "requests": {"storage": f"{draft.one(1, 5, 20) * 1024 + next(self.serial)}Mi"}
            },
            "storageClassName": draft.one(
                *["local", "tracked", "zonal"] * 6, "immediate", "missing"
            ),
        }
        claim = draft.add("v1", "PersistentVolumeClaim", name, namespace, spec=spec)
        if is_bound or draft.chance(0.35):
            self._bind(claim)
        elif draft.chance(0.12):
            claim["metadata"]["annotations"] = {
                "volume.kubernetes.io/selected-node": draft.node_name()
            }
        elif draft.chance(0.12):
            volume = self._volume(spec["storageClassName"])
            volume["spec"]["claimRef"] = {"name": name, "namespace": namespace}
        else:
            spec |= draft.maybe(
                0.08, selector={"matchLabels": {"speed": "fast"}}, volumeMode="Block"
            )
        if draft.chance(0.02):
            claim["metadata"]["finalizers"] = ["example.com/hold"]
            mark_deleted(claim)
        return claim

    def _bind(self, claim):
        draft = self.draft
        volume = self._volume(claim["spec"]["storageClassName"])
        name = volume["metadata"]["name"]
        volume["spec"]["claimRef"] = {
            key: claim["metadata"][key] for key in ("name", "namespace", "uid")
        }
        volume["status"]["phase"] = "Bound"
        if draft.chance(0.45):
            key = draft.one(ZONE, ZONE, "failure-domain.beta.kubernetes.io/zone")
            volume["metadata"]["labels"] = {key: "__".join(draft.some(ZONES))}
        claim["spec"]["volumeName"] = "missing" if draft.chance(0.02) else name
        claim["metadata"] |= draft.maybe(
            0.97, annotations={"pv.kubernetes.io/bind-completed": "yes"}
        )
        claim["status"] = {"phase": "Lost" if draft.chance(0.02) else "Bound"}
        if "csi" in volume["spec"] and draft.chance(0.25):
            spec = {
                "attacher": volume["spec"]["csi"]["driver"],
                "source": {"persistentVolumeName": name},
                "nodeName": draft.node_name(),
            }
            draft.add(_STORAGE, "VolumeAttachment", f"attachment-{name}", spec=spec)

    def _volume(self, storage_class):
        draft, serial = self.draft, next(self.serial)
        spec = {
            "capacity": {"storage": f"{draft.one(2, 10, 40) * 1024 + serial}Mi"},
            "accessModes": draft.one(
                ["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"], ["ReadWriteOncePod"]
            ),
            "storageClassName": storage_class,
        }
        if draft.chance(0.12):
            spec["awsElasticBlockStore"] = {"volumeID": f"vol-{serial}"}
        else:
            spec["csi"] = {"driver": draft.one(_BLOCK, _FILE), "volumeHandle": f"handle-{serial}"}
        if draft.chance(0.6):
            where = draft.one((HOST, draft.node_name()), (ZONE, *draft.some(ZONES)))
            spec["nodeAffinity"] = {"required": node_selector(*where)}
        return draft.add(
            "v1", "PersistentVolume", f"pv-{serial}", spec=spec, status={"phase": "Available"}
        )
