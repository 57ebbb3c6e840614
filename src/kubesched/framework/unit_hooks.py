"""Asks a profile's plugin which pods form a unit, and where to try one."""

from collections.abc import Sequence
from dataclasses import dataclass

from kubesched.cluster import Nodes
from kubesched.framework.hooks import Hook, wrong
from kubesched.framework.status import Status
from kubesched.framework.units import Domain, Unit
from kubesched.objects import Pod


@dataclass
class Units:
    """Both methods raise `PluginError`: a gang must never be taken for single pods."""

    _unit_of: Hook
    _domains: Hook | None = None

    @property
    def plugin(self) -> str:
        return self._unit_of.name

    def of(self, pod: Pod) -> Unit | None:
        unit = self._unit_of.call(pod)
        if unit is None or isinstance(unit, Unit):
            return unit
        raise self._unit_of.error(wrong(unit, "None or a Unit"))

    def domains(self, unit: Unit, pods: Sequence[Pod], nodes: Nodes) -> list[Domain] | Status:
        if (hook := self._domains) is None:
            return [unit.domain]
        answer: list[Domain] | Status = hook.call(unit, pods, nodes)
        if not isinstance(answer, Status):
            answer = hook.call(answer, function=list)
        if isinstance(answer, Status) and answer.rejected:
            return answer
        if isinstance(answer, list) and all(isinstance(each, Domain) for each in answer):
            return answer
        raise hook.error(wrong(answer, "a rejection, or a list of Domain"))
