"""What a Job's `podFailurePolicy` makes of a pod that it has lost."""

from collections.abc import Mapping

from kubesched.manifests.kinds import PodFailurePolicy, PodFailureRule
from kubesched.objects import Pod

_MILDEST_FIRST = ("Ignore", "Count", "FailIndex", "FailJob")
# How a container ends on SIGTERM, and on the SIGKILL that follows if it ignores that.
_SIGNAL_EXIT_CODES = (143, 137)


def action_for(policy: PodFailurePolicy, pod: Pod, *, killed: bool) -> str:
    """`killed` says that a kubelet stopped the pod. On a lost node, none reports exit codes.

    Which signal ends a container cannot be known, so the worse outcome counts.
    """
    conditions = {each.type: each.status for each in pod.status.conditions}
    conditions |= {"Ready": "False", "ContainersReady": "False"}
    outcomes = [_reported_exit_codes(pod)]
    if killed and pod.status.phase == "Running":
        names = [each.name for each in pod.spec.containers]
        outcomes = [dict.fromkeys(names, code) | outcomes[0] for code in _SIGNAL_EXIT_CODES]
    rules = [rule for rule in policy.rules if rule.action in _MILDEST_FIRST]
    actions = (
        next((rule.action for rule in rules if _matches(rule, conditions, codes)), "Count")
        for codes in outcomes
    )
    return max(actions, key=_MILDEST_FIRST.index)


def _matches(
    rule: PodFailureRule, conditions: Mapping[str, str], exit_codes: Mapping[str, int]
) -> bool:
    if (wanted := rule.on_exit_codes) is None:
        return any(conditions.get(each.type) == each.status for each in rule.on_pod_conditions)
    return any(
        code and (code in wanted.values) == (wanted.operator == "In")
        for name, code in exit_codes.items()
        if wanted.container_name in (None, name)
    )


def _reported_exit_codes(pod: Pod) -> dict[str, int]:
    status, codes = pod.raw.get("status") or {}, {}
    for field in ("containerStatuses", "initContainerStatuses"):
        for container in status.get(field) or ():
            match container:
                case {"name": str(name), "state": {"terminated": {"exitCode": int(code)}}}:
                    codes[name] = code
    return codes
