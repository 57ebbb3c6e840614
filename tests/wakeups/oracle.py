"""What must hold once all is at rest, judged from nothing but the API server's objects."""

from collections import Counter, defaultdict

from kubesched import Node, Pod
from kubesched.explain.evaluator import Evaluator
from kubesched.objects.devices import ResourceClaim, ResourceSlice
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.scheduler.decide import decide


class Violation(Exception):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


async def check(scheduler, api, config):
    _nothing_is_left_over(scheduler, api)
    _nothing_is_given_twice(api)
    _no_device_is_overdrawn(api)
    waiting = [pod for pod in api.objects(Pod) if _is_pending(pod) and not pod.terminating]
    if not waiting:
        return
    fresh = Evaluator(config)
    # A scheduler that starts now drops a terminating pod, and its nomination, at first sight.
    fresh.load(
        each
        for kind in fresh.cluster.kinds
        for each in api.objects(kind)
        if not (kind is Pod and _is_pending(each) and each.terminating)
    )
    for pod in waiting:
        if (queued := scheduler.queue.get(pod)) is None:
            raise Violation("forgotten", f"{pod.key} is not in the queue")
        verdicts, chance = await _evaluate(fresh.framework_for(pod), pod)
        if chance:
            wakers = sorted(queued.rejected.wakers)
            raise Violation("lost wake-up", f"{pod.key} {chance}, but waits for {wakers}")
        kept, _ = await _evaluate(queued.framework, pod, verdicts_only=True)
        if kept != verdicts:
            raise Violation("stale index", f"{pod.key} gets {kept}, but afresh {verdicts}")


def always_fails(world, queued):
    world.checking = True
    verdicts, _ = world.complete(_evaluate(queued.framework, queued.pod, verdicts_only=True))
    world.checking = False
    return verdicts == "error"


def overfull_nodes(api):
    """Those with too many pods or too much CPU requested, or with a port taken twice."""
    used = defaultdict(Counter)
    for pod in api.objects(Pod):
        if pod.spec.node_name and not pod.finished:
            ports = {port.host_port: 1 for port in pod.spec.containers[0].ports}
            used[pod.spec.node_name].update({"pods": 1, "cpu": pod.requests.get("cpu", 0)} | ports)
    return {
        node.name
        for node in api.objects(Node)
        if any(amount > node.allocatable.get(what, 1) for what, amount in used[node.name].items())
    }


async def _evaluate(framework, pod, verdicts_only=False):
    """Each node's reasons, and how the pod could get a node, if it could."""
    decision = await decide(framework, pod, pick=False, preview=not verdicts_only)
    if (search := decision.search) is None:
        return "error", None
    names, verdicts = search.diagnosis.nodes.names, defaultdict(set)
    for verdict in search.diagnosis.first_verdicts:
        for position in verdict.positions.tolist():
            verdicts[names[position]].update(verdict.status.reasons)
    if verdicts_only or framework.requeueing.gate(pod) is not None:
        return dict(verdicts), None
    if search.feasible:
        return dict(verdicts), f"fits {search.feasible[0].name}"
    node = decision.nominated_node or None
    return dict(verdicts), node and f"could preempt on {node}"


def _nothing_is_left_over(scheduler, api):
    sizes = scheduler.sizes()
    under_way = "assumed_pods", "in_flight_events", "binding_cycles", "waiting_pods", "inbox"
    left = [name for name in under_way if sizes[name]]
    left += [
        f"a look for {group.head.pod.key}" for group in scheduler.queue.pool if group.representative
    ]
    pending = {pod.uid for pod in api.objects(Pod) if _is_pending(pod)}
    left += [each.pod.key for each in scheduler.queue if each.pod.uid not in pending]
    for kind in scheduler.kinds:
        believed = {each.key: each.raw for each in scheduler.cluster.objects(kind) if kind != Pod}
        if kind is not Pod and believed != {each.key: each.raw for each in api.objects(kind)}:
            left.append(f"an assumed {kind.KIND.name}")
    if left:
        raise Violation("left over", ", ".join(left))


def _nothing_is_given_twice(api):
    given = Counter(each.spec.volume_name for each in api.objects(PersistentVolumeClaim))
    for claim in api.objects(ResourceClaim):
        taken = claim.status.allocation.taken if claim.status.allocation else ()
        given.update(each.id for each in taken if not each.share_id)
    if twice := [what for what, times in given.items() if what and times > 1]:
        raise Violation("given twice", f"{twice}")


def _no_device_is_overdrawn(api):
    results = [each for claim in api.objects(ResourceClaim) for each in claim.results]
    for spec in (each.spec for each in api.objects(ResourceSlice)):
        cores = sum(int(each.counters["cores"].value) for each in spec.shared_counters)
        for device in spec.devices:
            uses = [each for each in results if each.id[1:] == (spec.pool.name, device.name)]
            for each in device.consumes_counters if uses else ():
                cores -= int(each.counters["cores"].value)
            memory = sum(int(each.consumed_capacity["memory"]) for each in uses if each.share_id)
            if cores < 0 or (memory and memory > int(device.capacity["memory"].value)):
                raise Violation("overdrawn", f"{spec.pool.name}/{device.name}")


def _is_pending(pod):
    return not (pod.spec.node_name or pod.finished)
