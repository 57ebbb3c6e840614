"""Admission beside the real kube-apiserver: each must refuse what the other does, and why."""

import copy
import itertools
import json
import re

import pytest

from kubesched.framework.api import ApiError
from kubesched.manifests import Refused, load
from kubesched.manifests.admission import Admission
from kubesched.objects import Namespace, Pod
from kubesched.objects.patch import merge_patch
from kubesched.sandbox import wait_until
from tests.support.manifests import manifest, pod, workload

ENFORCE = "pod-security.kubernetes.io/enforce"
HARDENED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
CONFINED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
IN_BOTH = [
    {"runAsNonRoot": False},
    {"runAsNonRoot": None},
    {"runAsUser": 0},
    {"runAsUser": 1},
    {"seccompProfile": {"type": "Unconfined"}},
    {"seccompProfile": {"type": "Localhost", "localhostProfile": "a"}},
    {"seccompProfile": None},
    {"appArmorProfile": {"type": "Unconfined"}},
    {"appArmorProfile": {"type": "RuntimeDefault"}},
    *(
        {"seLinuxOptions": {"type": each}}
        for each in ("spc_t", "container_t", "container_engine_t")
    ),
    *({"seLinuxOptions": {each: "a"}} for each in ("user", "role", "level")),
]
SYSCTLS = ["kernel.msgmax", "kernel.shm_rmid_forced"] + [
    f"net.ipv4.{each}" for each in ("ip_local_reserved_ports", "tcp_fin_timeout", "tcp_rmem")
]
OF_SPEC = [
    {},
    *({"securityContext": each} for each in IN_BOTH),
    *({"securityContext": {"sysctls": [{"name": each, "value": "1"}]}} for each in SYSCTLS),
    *({each: True} for each in ("hostNetwork", "hostPID", "hostIPC")),
    {"hostNetwork": True, "securityContext": {"windowsOptions": {"hostProcess": True}}},
    {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]},
    {"volumes": [{"name": "v", "nfs": {"server": "a", "path": "/"}}]},
    {"volumes": [{"name": "v"}, {"name": "w", "secret": {"secretName": "a"}}]},
    {"initContainers": [{"name": "init", "image": "a", "securityContext": {"privileged": True}}]},
]
OF_CONTAINER = [
    *({"securityContext": each} for each in IN_BOTH),
    {"securityContext": None},
    {"securityContext": {"allowPrivilegeEscalation": True}},
    *(
        {"securityContext": {"capabilities": {"add": [each]}}}
        for each in ("CHOWN", "NET_BIND_SERVICE", "NET_RAW")
    ),
    {"securityContext": {"capabilities": {"drop": ["all"]}}},
    {"ports": [{"containerPort": 80}]},
    {"ports": [{"containerPort": 80, "hostPort": 80}]},
    {"livenessProbe": {"tcpSocket": {"host": "a", "port": 1}}},
    {"lifecycle": {"preStop": {"httpGet": {"host": "a", "port": 1}}}},
]
ANNOTATIONS = [
    {"container.apparmor.security.beta.kubernetes.io/app": "unconfined"},
    {"container.apparmor.security.beta.kubernetes.io/app": "localhost/a"},
    {"container.seccomp.security.alpha.kubernetes.io/app": "unconfined"},
]


def secured(spec=(), container=(), annotations=()):
    raw = pod("p", meta={"annotations": dict(annotations)}, securityContext=CONFINED)
    raw["spec"]["containers"][0]["securityContext"] = HARDENED
    raw = copy.deepcopy(raw)
    merge_patch(raw["spec"], dict(spec))
    merge_patch(raw["spec"]["containers"][0], dict(container))
    return raw


PODS = [
    *(secured(spec=each) for each in OF_SPEC),
    *(secured(container=each) for each in OF_CONTAINER),
    *(secured(annotations=each) for each in ANNOTATIONS),
    secured({"securityContext": None}, {"securityContext": CONFINED}),
    secured({"hostUsers": False}, {"securityContext": {"procMount": "Unmasked", "runAsUser": 0}}),
    pod("p", os={"name": "windows"}, securityContext={"runAsNonRoot": True}),
]


def refusals(client, admission, namespace, raw):
    """The real server's reason and ours; empty for a pod that is admitted."""
    raw = json.loads(json.dumps(raw))
    raw["metadata"]["namespace"] = namespace
    real = ours = ""
    try:
        client.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", raw)
    except ApiError as error:
        real = str(error)
    try:
        admission.admit(Pod, raw)
    except Refused as refused:
        ours = str(refused)
    return real, ours


def failed_checks(reason):
    """Without the details, which are worded differently."""
    checks = re.sub(r" \((?:[^()]|\([^()]*\))*\)", "", reason.partition("PodSecurity ")[2])
    return sorted(re.split(r"[:,] ", checks.replace("profiles", "profile")))


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_pod_security_refuses_what_the_server_refuses(plane, level):
    outcomes = set()
    for version in ("latest", *(f"v1.{n}" for n in (7, 8, 19, 22, 23, 25, 27, 29, 31, 32, 99))):
        name = f"{level}-{version.replace('.', '-')}"
        labels = {ENFORCE: level, f"{ENFORCE}-version": version}
        namespace = manifest("Namespace", name, meta={"labels": labels})
        plane.client.create(namespace)
        admission = Admission([Namespace.from_dict(namespace)])
        for raw in PODS:
            real, ours = refusals(plane.client, admission, name, raw)
            assert not real or "PodSecurity" in real
            assert failed_checks(ours) == failed_checks(real), (version, raw, real)
            outcomes.add(bool(real))
    assert outcomes == {True, False}


def test_requests_and_limits_are_validated_as_by_the_server(plane):
    amounts = {
        "cpu": [1, "1500m"],
        "example.com/gpu": [0, 1, "1000m", "1500m", 2],
        "hugepages-2Mi": ["2Mi", "3Mi", "4Mi"],
        "kubernetes.io/thing": [1, "1500m"],
    }
    outcomes = set()
    for resource, values in amounts.items():
        sides = [{}, *({resource: each} for each in values)]
        for requests, limits, more in itertools.product(sides, sides, ({}, {"memory": "1Gi"})):
            raw = pod("p", resources={"requests": requests | more, "limits": limits})
            real, ours = refusals(plane.client, Admission(), "default", raw)
            assert bool(ours) == bool(real), (raw, real, ours)
            outcomes.add(bool(real))
    assert outcomes == {True, False}


def test_quotas_on_counts_refuse_what_the_server_refuses(plane):
    def plain(kind, name, **fields):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}

    def service(name, kind, ports, **spec):
        ports = [{"name": f"p{port}", "port": port} for port in range(1, ports + 1)]
        return plain("Service", name, spec={"type": kind, "ports": ports, **spec})

    hard = {"configmaps": 2, "count/secrets": 1, "count/deployments.apps": 1, "services": 3}
    hard |= {"services.loadbalancers": 1, "services.nodeports": 2, "replicationcontrollers": 0}
    existing = [
        plain("ConfigMap", "kube-root-ca.crt"),
        manifest("ResourceQuota", "counts", spec={"hard": hard}),
    ]
    release = [
        *(plain(kind, name) for kind in ("ConfigMap", "Secret") for name in "ab"),
        *(workload("Deployment", name) for name in "ab"),
        workload("ReplicationController", "a"),
        service("three-ports", "NodePort", 3),
        service("two-ports", "NodePort", 2),
        service("balanced-with-port", "LoadBalancer", 1),
        *(service(name, "LoadBalancer", 1, allocateLoadBalancerNodePorts=False) for name in "ab"),
        *(service(name, "ClusterIP", 1) for name in "cd"),
    ]
    for each in existing + release:
        each["metadata"]["namespace"] = "counted"
    client = plane.client
    client.create(manifest("Namespace", "counted"))
    client.create_many(existing)
    plane.start_controller_manager(["resourcequota-controller"])
    wait_until(
        lambda: (
            len(client.get("ResourceQuota", "counts", "counted")["status"].get("used", ())) == 7
        ),
        "the quota",
    )
    real = set()
    for each in release:
        try:
            client.create(each)
        except ApiError as error:
            real.add((each["kind"], each["metadata"]["name"], str(error).partition("exceeded")[2]))
    refused = load([existing[1:], release]).refused
    assert len(real) == 8
    assert real == {
        (each.kind, each.name.partition("/")[2], each.reason.partition("exceeded")[2])
        for each in refused
    }
