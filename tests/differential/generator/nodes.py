"""Taints, cordons, node affinity, host ports and images."""

from tests.differential.generator.draft import NODE_LABELS

_TAINT_KEYS = ["dedicated", "example.com/spot", "maintenance"]
_EFFECTS = ["NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute"]
_IMAGES = {
    "shop/web:latest": 300_000_000,
    "registry.test:5000/db:latest": 900_000_000,
    "model:v2": 4_000_000_000,
    "tiny:1": 5_000_000,
}
_IMAGE_NAMES = [*_IMAGES, "shop/web", "registry.test:5000/db", "model"]


def add(draft):
    for node in draft.nodes:
        node["spec"] |= draft.maybe(0.1, unschedulable=True)
        if draft.chance(0.5):
            node["spec"]["taints"] = [
                {
                    "key": key,
                    "effect": draft.choice(_EFFECTS),
                    **draft.maybe(0.7, value=draft.one("a", "b")),
                }
                for key in draft.some(_TAINT_KEYS, 1, 3)
            ]
        images = draft.some(_IMAGES, 0, 3)
        node["status"]["images"] = [
            {"names": [name], "sizeBytes": _IMAGES[name]} for name in images
        ]
    for pod in draft.pods(probes=0.7, others=0):
        pod["spec"]["tolerations"] = draft.repeat(lambda: _toleration(draft), 1, 3)
    for pod in draft.pods(probes=0.2, others=0):
        pod["spec"]["nodeSelector"] = draft.labels(NODE_LABELS, 0.3)
    for pod in draft.pods(probes=0.6, others=0):
        pod["spec"].setdefault("affinity", {})["nodeAffinity"] = node_affinity(draft, faulty=0.03)
    taken = set()
    for pod in draft.pods(probes=0.3, others=0.3):
        _add_port(draft, pod["spec"], taken)
    for pod in draft.pods(probes=0.7, others=0):
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            container["image"] = draft.choice(_IMAGE_NAMES)


def node_affinity(draft, faulty=0):
    """`faulty` is the chance that a comparison has a bound that is not a number."""
    required = {"nodeSelectorTerms": draft.repeat(lambda: _term(draft, faulty))}
    preferred = draft.repeat(
        lambda: {"weight": draft.randint(1, 100), "preference": _term(draft, faulty)}, 1, 3
    )
    return draft.maybe(
        0.65,
        requiredDuringSchedulingIgnoredDuringExecution=required,
        preferredDuringSchedulingIgnoredDuringExecution=preferred,
    )


def _term(draft, faulty):
    def by_name():
        operator = draft.one("In", "In", "NotIn")
        name = "gone" if draft.chance(0.1) else draft.node_name()
        return {"key": "metadata.name", "operator": operator, "values": [name]}

    expressions = draft.repeat(lambda: _expression(draft, faulty))
    return draft.maybe(0.85, matchExpressions=expressions) | draft.maybe(
        0.2, matchFields=draft.repeat(by_name)
    )


def _expression(draft, faulty):
    operator = draft.one("In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
    if operator in ("Gt", "Lt"):
        bound = "many" if draft.chance(faulty) else draft.one("1", "4", "010")
        return {"key": "generation", "operator": operator, "values": [bound]}
    key = draft.choice(list(NODE_LABELS))
    values = {"values": draft.some(NODE_LABELS[key])} if operator.endswith("In") else {}
    return {"key": key, "operator": operator, **values}


def _toleration(draft):
    effect = draft.maybe(0.5, effect=draft.choice(_EFFECTS))
    if draft.chance(0.15):
        return {"operator": "Exists", **effect}
    key = draft.one(*_TAINT_KEYS, "node.kubernetes.io/unschedulable")
    match = draft.one(
        {"operator": "Exists"}, {"operator": "Equal", "value": "a"}, {"value": "b"}, {}
    )
    return {"key": key, **match, **effect}


def _add_port(draft, spec, taken):
    port = {"containerPort": 80, "hostPort": draft.one(80, 80, 443)} | draft.maybe(
        0.35, protocol=draft.one("UDP", "TCP"), hostIP=draft.one("0.0.0.0", "10.0.0.1", "10.0.0.2")
    )
    if node := spec.get("nodeName"):
        use = (node, port["hostPort"], port.get("protocol", "TCP"), port.get("hostIP", "0.0.0.0"))
        if use in taken:
            return
        taken.add(use)
    if draft.chance(0.8):
        spec["containers"][0]["ports"] = [port]
    else:
        container = {"name": "listener", "image": "pause:3", "ports": [port]}
        spec.setdefault("initContainers", []).append(
            container | draft.maybe(0.6, restartPolicy="Always")
        )
