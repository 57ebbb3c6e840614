"""Releases that are played for real once, and given to the simulation in several forms."""

import copy

import pytest

from tests.stories.cluster import open_cluster
from tests.stories.comparison import differences
from tests.stories.generator import manifest, node
from tests.stories.outcomes import RealOutcome
from tests.stories.recorder import record

KINDS = ("Deployment", "StatefulSet", "DaemonSet")
TAINT = {"key": "dedicated", "effect": "NoSchedule"}


def story(number, kind, first, later, release):
    """Each version is the requested cpu, and whether the pod tolerates the node's taint."""
    name = f"release-fixed-{number}"

    def version(cpu, tolerant):
        # Stories tell versions by their images, but a release that only removes has no new one.
        pod = {
            "containers": [
                {"name": "a", "image": f"a:{cpu}", "resources": {"requests": {"cpu": cpu}}}
            ]
        }
        pod |= {"nodeSelector": {"story": name}}
        labels = {"app": "web"}
        pod["terminationGracePeriodSeconds"] = 1
        template = {
            "metadata": {"labels": labels},
            "spec": pod | {"tolerations": [TAINT] * tolerant},
        }
        spec = {"selector": {"matchLabels": labels}, "template": template}
        if kind == "Deployment" and not later and first[0] == release[0]:
            spec["strategy"] = {"type": "Recreate"}
        return manifest(kind, "web", f"{name}-x", spec=spec)

    host = node(f"{name}-n0", {"story": name}) | {"spec": {"taints": [TAINT]}}
    return {
        "name": name,
        "objects": [host, manifest("Namespace", f"{name}-x"), version(*first)],
        "later": [version(*later)] if later else [],
        "mishaps": [],
        "change": {"apply": [version(*release)], "scale": {}, "drain": [], "fail": []},
    }


def given(recording, items, release):
    snapshot, change = recording["snapshot"] | {"items": items}, recording["change"]
    return recording | {"snapshot": snapshot, "change": change | {"apply": release}}


@pytest.fixture(scope="module")
def recordings(binaries):
    small, huge, intolerant = ("1", True), ("99", True), ("1", False)
    plots = {("grown", kind): (small, None, huge) for kind in KINDS}
    plots |= {("again", kind): (small, huge, huge) for kind in KINDS}
    plots |= {("removed", kind): (small, None, intolerant) for kind in KINDS[:2]}
    stories = [story(n, kind, *plot) for n, ((_, kind), plot) in enumerate(plots.items())]
    with open_cluster(binaries) as cluster:
        recorded = record(cluster, stories)
    assert all(RealOutcome(each).harms for each in recorded)
    return dict(zip(plots, recorded, strict=True))


def test_releases_end_as_on_a_real_control_plane(recordings):
    for (plot, kind), recording in recordings.items():
        items, [release] = recording["snapshot"]["items"], recording["change"]["apply"]
        forms = {"as recorded": recording, "release first": given(recording, [release, *items], [])}
        if plot == "removed":
            pods = [each for each in items if each["kind"] not in (*KINDS, "ReplicaSet")]
            forms["no workloads"] = given(recording, pods, [release])
        if plot == "grown":
            edited = copy.deepcopy(items)
            pod = next(each for each in edited if each["kind"] == kind)["spec"]["template"]["spec"]
            pod["containers"][0] |= release["spec"]["template"]["spec"]["containers"][0]
            forms["edited in the dump"] = given(recording, edited, [])
        for form, each in forms.items():
            assert differences(recording, each) == [], (plot, kind, form)
