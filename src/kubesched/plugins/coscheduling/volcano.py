"""Writes the status of Volcano's PodGroups, which that API leaves to the scheduler."""

import asyncio

from kubesched import ApiError, Handle, log
from kubesched.plugins.coscheduling.gangs import Gangs, VolcanoPodGroup, VolcanoStatus


async def keep_statuses(handle: Handle, gangs: Gangs, owns_empty_groups: bool) -> None:
    """Writes a status only when ours changes, so that another writer cannot start a loop."""
    groups = handle.cluster.objects(VolcanoPodGroup)
    looks: asyncio.Queue[dict[VolcanoPodGroup, VolcanoStatus | None]] = asyncio.Queue()
    written: dict[str, VolcanoStatus] = {}

    def status_of(group: VolcanoPodGroup) -> VolcanoStatus | None:
        gang, phase = gangs.named(group.key), group.status.phase
        member = next(iter(gang.waiting.values() or gang.placed.values()), None)
        if not (member.spec.scheduler_name == handle.profile if member else owns_empty_groups):
            return None
        if gang.placed and len(gang.placed) >= group.spec.min_member:
            phase = "Running"
        # Volcano's controller makes no pods before Inqueue. Members that finish leave it Running.
        elif gang.waiting or phase in ("", "Pending"):
            phase = "Inqueue"
        return VolcanoStatus(phase, sum(p.status.phase == "Running" for p in gang.placed.values()))

    while True:
        await asyncio.sleep(1)
        if len(groups):
            # Between cycles, when no trial has members on nodes.
            handle.defer(lambda: looks.put_nowait({group: status_of(group) for group in groups}))
            before, written = written, {}
            for group, new in (await looks.get()).items():
                is_known = new in (before.get(group.uid), group.status)
                if new and (is_known or await _write(handle, group, new)):
                    written[group.uid] = new


async def _write(handle: Handle, group: VolcanoPodGroup, new: VolcanoStatus) -> bool:
    try:
        # The definition has no status subresource.
        await handle.api.patch(group, {"status": {"phase": new.phase, "running": new.running}})
    except ApiError as error:
        log.warning("Cannot write a PodGroup's status", group=group.key, err=str(error))
        return False
    if new.phase != group.status.phase and group.spec.ignored:
        note = f"These fields have no effect: {', '.join(group.spec.ignored)}"
        handle.record_event(group, "Warning", "FieldsIgnored", "Scheduling", note)
    return True
