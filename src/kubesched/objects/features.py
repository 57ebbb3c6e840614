"""What differs between releases of Kubernetes. Releases are compared nowhere else."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from kubesched.objects.errors import InputError

RELEASES = ("1.32", "1.33", "1.34", "1.35", "1.36", "1.37")
DEFAULT_RELEASE = "1.34"


def _releases(span: str) -> tuple[str, ...]:
    """Those of "1.33..1.35", where either end may be open; none for an empty text."""
    since, _, until = span.partition("..")
    first, last = RELEASES.index(since or RELEASES[0]), RELEASES.index(until or RELEASES[-1])
    return RELEASES[first : last + 1] if span else ()


def _on(span: str, gate: str = "", settable: str = "..") -> Any:
    """A feature that these releases have by default, and that `gate` switches in `settable`."""
    row = {"on": _releases(span), "gate": gate, "settable": _releases(settable)}
    return field(default=DEFAULT_RELEASE in row["on"], metadata=row)


@dataclass(frozen=True)
class Features:
    """How one release behaves, with its feature gates applied. `Features.of` makes one."""

    release: str = DEFAULT_RELEASE
    """For messages and output. Decide by the other fields."""
    origin: str = field(default="the default", compare=False)
    """Why this release was chosen."""

    # Filters and their texts.
    taint_reason_names_taint: bool = _on("..1.33")
    old_single_pod_claim_reason: bool = _on("..1.33")
    old_volume_affinity_reason: bool = _on("..1.32")
    oversized_request_is_unresolvable: bool = _on("1.34..")
    sidecar_ports: bool = _on("1.34..")
    negative_namespace_selectors_match_all: bool = _on("1.34..")
    node_name_filters_first: bool = _on("1.37..")
    node_declared_features: bool = _on("1.36..", "NodeDeclaredFeatures", "1.35..")

    # Scores.
    balance_skips_empty_pods: bool = _on("1.33..")
    balance_scores_change: bool = _on("1.36..")
    image_volumes_score: bool = _on("1.36..")
    image_volumes_raise_limit: bool = _on("1.37..")
    storage_capacity_score: bool = _on("1.37..", "StorageCapacityScoring", "1.33..")

    # What a bound pod takes up while it is resized.
    resize_counts_status: bool = _on("1.33..", "InPlacePodVerticalScaling", "..1.34")
    resize_compares_totals: bool = _on("1.37..")

    # Fields that the API server accepts in a new pod. In a stored pod they always count.
    pod_level_resources: bool = _on("1.34..", "PodLevelResources")
    comparison_tolerations: bool = _on("", "TaintTolerationComparisonOperators", "1.35..")

    # The queue, preemption and binding.
    queueing_hints: bool = _on("..", "SchedulerQueueingHints", "..1.33")
    pop_from_backoff: bool = _on("1.33..", "SchedulerPopFromBackoffQ", "1.33..")
    async_preemption: bool = _on("1.33..", "SchedulerAsyncPreemption")
    preemption_cancels_pre_bind: bool = _on("1.36..")
    preemption_reports_success: bool = _on("1.37..")
    nominates_while_binding: bool = _on("1.35..", "NominatedNodeNameForExpectation", "1.34..")
    conditions_observe_generation: bool = _on(
        "1.34..", "PodObservedGenerationTracking", "1.33..1.34"
    )

    # Devices.
    dynamic_resources: bool = _on("1.34..", "DynamicResourceAllocation", "1.34..1.34")
    prioritized_list_score: bool = _on("1.35..")
    skips_incomplete_pools: bool = _on("1.35..")
    skips_invalid_pools: bool = _on("1.35..")
    pools_in_name_order: bool = _on("1.36..")
    mixes_up_alternatives_for_all: bool = _on("..1.35")
    """Whether a later alternative that asks for all devices is served like the first."""
    selector_errors_name_device: bool = _on("1.37..")
    compact_allocation_config: bool = _on("1.37..")
    allocation_timeout_is_error: bool = _on("1.36..")
    reports_no_deallocation: bool = _on("..1.36")
    """Whether PostFilter says `no new claims to deallocate` and `still not schedulable`."""
    extended_resources_from_devices: bool = _on("1.36..", "DRAExtendedResource", "1.34..")
    claim_binding_permission: bool = _on("1.36..")
    """Whether allocating a claim also needs rights on `resourceclaims/binding`."""

    @classmethod
    def of(cls, release: str, gates: Mapping[str, bool] | None = None) -> "Features":
        """Raises `InputError` for a gate that cannot be set so in this one of `RELEASES`."""
        values: dict[str, Any] = {name: release in row["on"] for name, row in _ROWS.items()}
        check_gates(gates or {})
        for gate, wanted in (gates or {}).items():
            if (name := _FIELD_OF_GATE.get(gate)) is None or values[name] == wanted:
                continue
            if release not in (settable := _ROWS[name]["settable"]):
                raise InputError(
                    f"--feature-gates: {gate}={str(wanted).lower()} is not supported for "
                    f"Kubernetes {release}, only for {', '.join(settable)}. Remove it, or give "
                    "--emulated-version."
                )
            values[name] = wanted
        return cls(release, **values)


DEFAULT_FEATURES = Features()
_ROWS = {each.name: each.metadata for each in fields(Features) if each.metadata}
_FIELD_OF_GATE = {row["gate"]: name for name, row in _ROWS.items() if row["gate"]}

# Most of these decide whether an API server stores a field or a kind, which counts wherever it is.
_WITHOUT_EFFECT = (
    "ClearingNominatedNodeNameAfterBinding",
    "DRAAdminAccess",
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaintRules",
    "DRADeviceTaints",
    "DRAPartitionableDevices",
    "DRAPrioritizedList",
    "DRAResourceClaimDeviceStatus",
    "DRAResourceClaimGranularStatusAuthorization",
    "ImageVolume",
    "InPlacePodLevelResourcesVerticalScaling",
    "InterPodAffinityHostnameFastPath",
    "OpportunisticBatching",
    "SchedulerAsyncAPICalls",
    "VolumeAttributesClass",
    "VolumeLimitScaling",
)
# Gates that would change decisions, with the only value that is implemented.
_FIXED = {
    "AllAlpha": False,
    "CompositePodGroup": False,
    "CoordinatedLeaderElection": False,
    "DRANodeAllocatableResources": False,
    "DRASchedulerFilterTimeout": True,
    "DRAWorkloadResourceClaims": False,
    "GangScheduling": False,
    "GenericWorkload": False,
    "InPlacePodVerticalScalingSchedulerPreemption": False,
    "MatchLabelKeysInPodTopologySpread": True,
    "NodeInclusionPolicyInPodTopologySpread": True,
    "PodGroupPreemptionPolicy": False,
    "SidecarContainers": True,
    "TopologyAwareWorkloadScheduling": False,
    "WorkloadAwarePreemption": False,
}
KNOWN_GATES = frozenset([*_FIELD_OF_GATE, *_WITHOUT_EFFECT, *_FIXED])


def check_gates(gates: Mapping[str, bool]) -> None:
    """Raises `InputError` for a setting that is implemented for no release."""
    for gate, wanted in gates.items():
        if gate not in KNOWN_GATES or _FIXED.get(gate, wanted) != wanted:
            raise InputError(
                f"--feature-gates: {gate}={str(wanted).lower()} is not supported. Remove it. The "
                f"gates that change decisions here are {', '.join(sorted(_FIELD_OF_GATE))}."
            )


def release_numbers(version: str) -> tuple[int, int] | None:
    """Major and minor of a text such as 1.36 or v1.36.2-eks-4f1b; None if it is no version."""
    found = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9a-zA-Z])", version)
    return (int(found[1]), int(found[2])) if found else None


def newest_version(versions: Iterable[str]) -> str | None:
    known = sorted((numbers, each) for each in set(versions) if (numbers := release_numbers(each)))
    return known[-1][1] if known else None


def nearest_release(numbers: tuple[int, int]) -> str:
    older = [each for each in RELEASES if (release_numbers(each) or numbers) <= numbers]
    return older[-1] if older else RELEASES[0]
