"""Topology spread constraints, and the Services and controllers behind the default ones."""

from tests.differential.generator.draft import HOST, POD_LABELS, RACK, ZONE, reference


def add(draft):
    if draft.chance(0.6):
        # With most pods alike, counts grow large enough for the skew to matter.
        for pod in draft.pods(probes=0.8, others=0.8):
            pod["metadata"]["namespace"] = "default"
            pod["metadata"]["labels"] |= {"app": "web", "tier": "front"}
    for index in range(draft.randint(0, 3)):
        spec = {
            "selector": draft.labels(POD_LABELS, 0.4),
            "ports": [{"port": 80}],
            "clusterIP": "None",
        }
        draft.add("v1", "Service", f"service-{index}", draft.namespace(), spec=spec)
    owners = [
        _controller(draft, kind) for kind in ("ReplicaSet", "StatefulSet", "ReplicationController")
    ]
    for pod in draft.pods(probes=0.5, others=0):
        pod["metadata"]["ownerReferences"] = [
            reference(draft.choice(owners)) | draft.maybe(0.1, controller=False)
        ]
    for pod in draft.pods(probes=0.7, others=0.05):
        pod["spec"]["topologySpreadConstraints"] = [
            rule | _selection(draft) for rule in constraints(draft)
        ]


def constraints(draft):
    """Returns constraints without selectors."""
    kinds = [
        (key, when) for key in (HOST, ZONE, RACK) for when in ("DoNotSchedule", "ScheduleAnyway")
    ]
    return [_constraint(draft, *kind) for kind in draft.some(kinds, 1, 3)]


def _constraint(draft, key, when):
    rule = {"maxSkew": draft.one(1, 1, 1, 2, 5), "topologyKey": key, "whenUnsatisfiable": when}
    if when == "DoNotSchedule":
        rule |= draft.maybe(0.3, minDomains=draft.randint(1, 6))
    return rule | draft.maybe(
        0.35,
        nodeAffinityPolicy=draft.one("Honor", "Ignore"),
        nodeTaintsPolicy=draft.one("Honor", "Honor", "Ignore"),
    )


def _selection(draft):
    if draft.chance(0.05):
        return {}
    selector = {} if draft.chance(0.08) else draft.selector()
    return {"labelSelector": selector, **draft.maybe(0.25, matchLabelKeys=["revision"])}


def _controller(draft, kind):
    labels = {"app": draft.choice(POD_LABELS["app"])}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "main", "image": "pause:3"}]},
    }
    if kind == "ReplicationController":
        return draft.add(
            "v1", kind, "owner", "default", spec={"selector": labels, "template": template}
        )
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return draft.add("apps/v1", kind, "owner", "default", spec=spec)
