"""Quotas on the number of objects, for the kinds that no simulation holds, such as ConfigMaps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

import msgspec

from kubesched.framework import unchecked
from kubesched.manifests.admission import ObjectRefusal
from kubesched.manifests.amounts import parse_all
from kubesched.manifests.kinds import ResourceQuota
from kubesched.manifests.parser import Undecoded, is_dumped
from kubesched.manifests.quota import CHARGED_KINDS, QuotaUsage, count_names, usage_of
from kubesched.objects import Kind, Object

# The control plane puts these into every namespace.
_IN_EVERY_NAMESPACE = (("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default"))


class ObjectCounts:
    """Only what the input shows is counted, so what is refused here a cluster refuses too."""

    def __init__(self, quotas: Sequence[ResourceQuota]) -> None:
        self._quotas = sorted(quotas, key=lambda quota: quota.name)
        self._dumped: defaultdict[str, list[Object]] = defaultdict(list)
        self._new: defaultdict[str, list[Object]] = defaultdict(list)

    def refusals(self, undecoded: Iterable[Undecoded], namespace: str) -> Iterator[ObjectRefusal]:
        for name, (dumped, new) in self._decode(undecoded, namespace).items():
            usages = [QuotaUsage(each, dumped) for each in self._quotas if each.namespace == name]
            self._dumped[name] += dumped
            for obj in new:
                if reason := next(filter(None, (each.refusal(obj) for each in usages)), None):
                    yield ObjectRefusal(obj.KIND.name, f"{name}/{obj.name}", reason)
                    continue
                self._new[name].append(obj)
                for usage in usages:
                    usage.record(None, obj)

    def note_undecided(self, dumped: Iterable[Object], new: Iterable[Object]) -> None:
        """Where a quota counts objects that the dump lacks, a manifest may or may not be new."""
        for objects, held in ((dumped, self._dumped), (new, self._new)):
            for obj in objects:
                if obj.KIND.name not in CHARGED_KINDS:
                    held[obj.namespace].append(obj)
        for quota in self._quotas:
            seen, added = (_total(held[quota.namespace]) for held in (self._dumped, self._new))
            used = parse_all(quota.status.used)
            for name, hard in parse_all(quota.spec.hard).items():
                if added[name] and used.get(name, 0) > max(seen[name], hard - added[name]):
                    unchecked.add(
                        "admission",
                        f"A quota on {name} refuses the manifests, unless they exist already.",
                        "Add the namespace's objects of that kind to the dump.",
                        [f"ResourceQuota {quota.key}"],
                        kind="ResourceQuota",
                    )

    def _decode(
        self, undecoded: Iterable[Undecoded], default_namespace: str
    ) -> dict[str, tuple[list[Object], list[Object]]]:
        """For each namespace with a quota, the objects that exist and those to be created."""
        limited = {name for quota in self._quotas for name in quota.spec.hard}
        dumped: dict[str, dict[object, Object]] = {}
        new: dict[str, dict[object, Object]] = {}
        for quota in self._quotas:
            new[quota.namespace] = {}
            dumped[quota.namespace] = {
                (kind, name): _class_of("v1", kind)() for kind, name in _IN_EVERY_NAMESPACE
            }
        for index, each in enumerate(undecoded):
            cls = _class_of(each.api_version, each.kind)
            if limited.isdisjoint(count_names(cls.KIND)):
                continue
            with suppress(msgspec.DecodeError):
                obj = cls.from_json(each.entry.data)
                held = (dumped if is_dumped(obj) else new).get(obj.namespace or default_namespace)
                if held is not None:
                    held[each.kind, obj.name or index] = obj
        return {
            name: ([*held.values()], [obj for key, obj in new[name].items() if key not in held])
            for name, held in dumped.items()
        }


def _total(objects: Iterable[Object]) -> Counter[str]:
    total: Counter[str] = Counter()
    for obj in objects:
        total.update(usage_of(obj))
    return total


@cache
def _class_of(api_version: str, kind: str) -> type[Object]:
    """No server is here to name the resource, so it gets the usual plural."""
    name = kind.lower()
    if name.endswith("y") and not name.endswith(("ay", "ey", "oy")):
        plural = f"{name[:-1]}ies"
    elif name == "endpoints":
        plural = name
    else:
        plural = name + ("es" if name.endswith(("s", "x", "ch", "sh")) else "s")
    return type("Counted", (Object,), {"KIND": Kind(api_version, kind, plural)}, frozen=True)
