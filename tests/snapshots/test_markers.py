"""What was planted in every text field gets out only where the manual says."""

import base64
import json
import re
from fnmatch import fnmatchcase

from kubesched.manifests.kinds import known_classes
from kubesched.manifests.redaction import Redactor
from kubesched.plugins.coscheduling import PodGroup
from kubesched.sandbox import wait_until
from tests.manifests.test_real_cluster import kubesched
from tests.support.docs import ROOT
from tests.support.endpoint import serve
from tests.support.markers import MARKER, marked_paths, served_classes, with_markers
from tests.support.plane import node, pod, scheduled_condition, wait_for_node

# Their keys in etcd are not their plurals.
STORED_AS = {"Node": "minions", "Service": "services/specs", "ReplicationController": "controllers"}


def test_a_snapshot_keeps_text_only_in_the_fields_that_the_manual_lists(schema):
    page = (ROOT / "docs" / "snapshots.md").read_text()
    listed = re.findall(r"`([^`]+)`", "".join(re.findall(r"(?m)^\|.*", page)))
    filled = {cls: schema.filled(*cls.KIND[:2]) for cls in served_classes().values()}
    assert len(marked_paths(json.dumps(list(filled.values())))) > 1000

    saved = [Redactor().redacted(cls.from_dict(raw)) for cls, raw in filled.items()]
    paths = marked_paths(json.dumps(saved))
    reasons = {path: [each for each in listed if fnmatchcase(path, f"*.{each}")] for path in paths}
    assert [path for path in sorted(paths) if not reasons[path]] == []
    assert set(listed) == {each for found in reasons.values() for each in found}


def test_a_plugins_kind_keeps_only_the_fields_of_its_class():
    meta = {"name": "train", "annotations": {"note": MARKER}}
    group = PodGroup.from_dict({"metadata": meta, "spec": {"minMember": 2, "token": MARKER}})
    saved = Redactor().redacted(group)
    assert saved["spec"] == {"minMember": 2}
    assert MARKER not in json.dumps(saved)


def test_no_other_text_reaches_a_snapshot_a_report_logs_events_or_debug(plane, schema, tmp_path):
    client = plane.client
    served = serve(plane, "--v=10")
    # Markers are not valid in most fields, so they are stored past the server's validation.
    for cls in served_classes().values():
        if cls.KIND.name not in ("Pod", "Node"):
            meta = {"name": "marked", "uid": f"marked-{cls.KIND.plural}"}
            meta |= {"namespace": "default"} if cls.KIND.namespaced else {}
            raw = {"apiVersion": cls.KIND.api_version, "kind": cls.KIND.name, "metadata": meta}
            store(plane, with_markers(raw | sections(cls, schema), schema))
    for each in (node("n1"), pod("fits"), pod("huge", cpu="999")):
        path = client.path(each["kind"], namespace=each["metadata"].get("namespace"))
        valid = client.request("POST", f"{path}?dryRun=All", each)
        # The server validates the status when the scheduler writes its condition.
        status = {"status": valid["status"]} if each["metadata"]["name"] == "huge" else {}
        store(plane, with_markers(valid, schema) | status)
    assert wait_for_node(client, "fits") == "n1"
    wait_until(lambda: len({each["reason"] for each in client.list("Event")}) >= 2, "events")
    wait_until(lambda: scheduled_condition(client.get("Pod", "huge", "default")), "the condition")

    kinds = ",".join(f"{cls.KIND.plural}.{cls.KIND.group}" for cls in served_classes().values())
    dump = tmp_path / "dump.json"
    dump.write_text(plane.kubectl("get", kinds, "-A", "--output=json"))
    marked = {each["kind"] for each in json.loads(dump.read_text())["items"] if MARKER in str(each)}
    assert marked == set(served_classes())

    report, live = tmp_path / "report.html", f"--kubeconfig={plane.kubeconfig}"
    runs = {
        "snapshot": kubesched("snapshot", live),
        "explain": kubesched("explain", "huge", live, "--output=json"),
        "simulate": kubesched(
            "simulate", "-f", dump, "--trace", "--report", report, "--output=json"
        ),
    }
    assert [run.stderr for run in runs.values() if run.returncode] == []
    outputs = {name: run.stdout + run.stderr for name, run in runs.items()}
    outputs["report"] = report.read_text()
    outputs["events"] = json.dumps(client.list("Event"))
    outputs["log"] = served.process.log()
    for path in ("/debug/decisions", "/debug/queue"):
        outputs[path] = served.get(path, plane.token).text
    assert [name for name, text in outputs.items() if "huge" not in text] == []
    assert [name for name, text in outputs.items() if MARKER in text] == []


def sections(cls, schema):
    made = {key: {} for key in ("spec", "status") if key in schema.filled(*cls.KIND[:2])}
    if "template" in schema.filled(*cls.KIND[:2]).get("spec", {}):
        labels = {"app": "marked"}
        selector = labels if cls.KIND.name == "ReplicationController" else {"matchLabels": labels}
        template = {"metadata": {"labels": labels}, "spec": pod("marked")["spec"]}
        made["spec"] = {"selector": selector, "template": template}
    return made


def store(plane, raw):
    kind, meta = known_classes()[raw["kind"]].KIND, raw["metadata"]
    parts = (STORED_AS.get(kind.name, kind.plural), meta.get("namespace"), meta["name"])
    value = base64.b64encode(json.dumps(raw).encode()).decode()
    plane._etcd.write("/".join(filter(None, ("/registry", *parts))), value)
