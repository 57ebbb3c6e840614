"""Spread constraints and affinity terms in one line, and random clusters that are full of them."""

from kubesched.objects import Namespace, Service
from kubesched.objects.node import HOSTNAME_LABEL as HOST
from kubesched.objects.node import ZONE_LABEL as ZONE
from kubesched.testing import node, pod

RACK = "example.com/rack"
NAMESPACES = ("default", "shop")
APPS = ("a", "b", "c")
TERMINATING = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["x/y"]}}

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def term(app, key=HOST, **more):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **more}


def spread(app, key=ZONE, **more):
    return {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | term(app, key, **more)


def member(name, app, *, spreads=(), near=(), apart=(), likes=(), dislikes=(), spec=None, **more):
    """A pod of an app. `near` and `apart` are required terms; the others are (weight, term)."""

    def rules(required, preferred):
        weighted = [{"weight": weight, "podAffinityTerm": each} for weight, each in preferred]
        return {_REQUIRED: list(required), _PREFERRED: weighted}

    own = {
        "topologySpreadConstraints": list(spreads),
        "affinity": {
            "podAffinity": rules(near, likes),
            "podAntiAffinity": rules(apart, dislikes),
        },
    }
    labels = {"app": app} | more.pop("labels", {})
    return pod(name, labels=labels, spec=own | (spec or {}), **more)


def namespace(name, **labels):
    return Namespace.from_dict({"metadata": {"name": name, "labels": labels}})


def service(name, **selector):
    meta = {"name": name, "namespace": "default"}
    return Service.from_dict({"metadata": meta, "spec": {"selector": selector}})


def feasible(cluster, probe):
    nodes = cluster.explain(probe)["nodes"]
    return [name for name, result in nodes.items() if not result["rejections"]]


def scores(cluster, probe, plugin):
    """Weighted, by node; None where the plugin gave none."""
    nodes = cluster.explain(probe)["nodes"]
    return {name: result.get("scores", {}).get(plugin) for name, result in nodes.items()}


def random_labels(random):
    """Of a node. None removes a label in a patch."""
    return {
        ZONE: random.choice(["z1", "z1", "z2", "z2", "z3", None]),
        RACK: random.choice(["r1", "r2", "", None]),
        "disk": random.choice(["ssd", "ssd", None]),
    }


def random_node(random, name):
    taints = ["busy"] if random.random() < 0.2 else []
    return node(name, labels=random_labels(random), taints=taints)


def random_pod(random, name, *, rules=0.5, **more):
    """`rules` is the chance of each kind of required rule."""

    def some(make):
        count = random.choice([1, 1, 2]) if random.random() < rules else 0
        return [make(key) for key in random.sample([HOST, ZONE, RACK], count)]

    def a_spread(key):
        return spread(
            random.choice([app, app, *APPS]),
            key,
            maxSkew=random.choice([1, 1, 2]),
            minDomains=random.choice([1, 1, 1, 3]),
            nodeAffinityPolicy=random.choice(["Honor", "Ignore"]),
            nodeTaintsPolicy=random.choice(["Honor", "Ignore"]),
        )

    def a_term(key, of):
        by_team = {"namespaceSelector": {"matchLabels": {"team": "x"}}}
        return term(of, key, **random.choice([{}, {}, by_team, {"namespaceSelector": {}}]))

    app = random.choice(APPS)
    peer = random.choice([app, random.choice(APPS)])
    return member(
        name,
        app,
        namespace=random.choice(["default", "default", *NAMESPACES]),
        spreads=some(a_spread),
        near=some(lambda key: a_term(key, peer)),
        apart=some(lambda key: a_term(key, random.choice(APPS))),
        node_selector=random.choice([None, None, {"disk": "ssd"}]),
        **more,
    )
