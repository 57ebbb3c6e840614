"""Pod affinity and anti-affinity, on probes and on the pods that are already there."""

from tests.differential.generator.draft import HOST, NAMESPACES, RACK, ZONE


def add(draft):
    for kind in ("podAffinity", "podAntiAffinity"):
        for pod in draft.pods(probes=0.35, others=0.07):
            terms = draft.repeat(lambda: _term(draft))
            _rules(pod, kind)["requiredDuringSchedulingIgnoredDuringExecution"] = terms
        for pod in draft.pods(probes=0.4, others=0.2):
            _rules(pod, kind)["preferredDuringSchedulingIgnoredDuringExecution"] = draft.repeat(
                lambda: {"weight": draft.randint(1, 100), "podAffinityTerm": _term(draft)}
            )


def _rules(pod, kind):
    return pod["spec"].setdefault("affinity", {}).setdefault(kind, {})


def _term(draft):
    term = {"topologyKey": draft.one(HOST, HOST, ZONE, RACK)}
    if draft.chance(0.95):
        term["labelSelector"] = {} if draft.chance(0.06) else draft.selector()
        if draft.chance(0.2):
            term[draft.one("matchLabelKeys", "mismatchLabelKeys")] = ["revision"]
    namespaces = draft.one(
        {},
        {"matchLabels": {"team": "a"}},
        {"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]},
    )
    return term | draft.maybe(0.25, namespaces=draft.some(NAMESPACES), namespaceSelector=namespaces)
