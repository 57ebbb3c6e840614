"""What a result's summary says, and how Markdown and the terminal draw it."""

import pytest
from markdown_it import MarkdownIt

import kubesched
from kubesched.questions import pending
from kubesched.report.figures import amounts, natural, percent
from kubesched.report.markdown import markdown
from kubesched.report.summary import Cell, Entry, Section, Summary, Table
from tests.support import reports
from tests.support.manifests import node, pod, workload
from tests.support.whatif import EXAMPLES

PARSER = MarkdownIt("js-default", {"html": True})


@pytest.fixture(scope="module")
def drained():
    return kubesched.load(reports.objects()).simulate(drain=f"{reports.ZONE}=a")


def test_pending_pods_are_grouped_by_kind_and_those_from_before_come_last(drained):
    causes = drained.to_dict()["pendingCauses"]
    assert [(each["kind"], each["new"], each["pods"]) for each in causes] == [
        ("spread", True, 3),
        ("volume-zone", True, 2),
        ("resources", True, 1),
        ("node-affinity", False, 4),
    ]
    assert causes[3]["workloads"] == {"default/replicaset/stuck": 4}
    [advice] = causes[2]["advice"]
    assert (advice["nearest"], advice["shortfall"]) == ("node-2", {"cpu": 1000})
    assert advice["fix"]["requests"][0]["to"] == "8"
    start = "\n".join(str(drained).splitlines()[:25])
    assert "3 pods  they would break their topology spread" in start
    assert "2 pods  their volume is in another zone" in start


def test_workloads_have_their_pods_before_and_after(drained):
    counts = {name: rest for name, *rest in map(dict.values, drained.to_dict()["workloads"])}
    assert counts["default/replicaset/web"] == [3, 2, 1, 0]
    assert counts["default/replicaset/db"] == [1, 1, 0, 1]
    assert "default/replicaset/tiny" not in counts


def test_before_is_after_settling():
    cluster = kubesched.load(node("n"), workload("Deployment", "web", replicas=2))
    [web] = cluster.simulate(settle=True, scale="web=5").to_dict()["workloads"]
    assert (web["before"], web["after"]) == (2, 5)


def test_a_node_that_still_holds_a_pod_is_not_drained(drained):
    assert not any(row["drained"] for row in drained.nodes)
    assert drained.to_dict()["drain"]["remaining"] == {"default/db-0": "node-1"}


def test_advice_is_bounded_and_every_group_gets_some(monkeypatch):
    monkeypatch.setattr(pending, "_MOST_ADVICE_WORK", 1)
    tainted = node("t", cpu=1, labels={"a": "b"}, taints=[{"key": "k", "effect": "NoSchedule"}])
    pods = [*(pod(f"big{n}", cpu=5) for n in range(3)), pod("p", nodeSelector={"a": "b"})]
    causes = kubesched.load(node("n"), tainted, pods).simulate().to_dict()["pendingCauses"]
    fixed = {each["kind"]: [bool(one["fix"]) for one in each["advice"]] for each in causes}
    assert fixed == {"resources": [True, False, False], "taint": [True]}


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("simulate", "--trace"),
        ("explain", "--all-namespaces"),
        ("capacity", "web"),
        ("compare", f"--config={EXAMPLES / 'binpack.yaml'}"),
    ],
)
def test_every_offline_command_says_what_was_tried_and_writes_markdown(cli, command, flag):
    given = command, [node("n"), workload("Deployment", "web"), pod("p", cpu=9)], flag
    text = cli.run(*given, "--scale=web=2", "-o", "markdown").stdout
    tried, verdict = text.split("\n\n")[:2]
    table = " ".join(cli.run(*given, "--scale=web=2").stdout.split())
    assert table.startswith(verdict.replace("`", "").lstrip("# ✅❌"))
    for output in (tried.replace("`", ""), table):
        assert "; Kubernetes 1.34; " in output
        assert "; --scale web=2" in output


def everywhere(text, times=1):
    entries = [Entry(text, text, details=[text] * 3)] * times
    table = Table([text] * 2, "<<", [[Cell(text)] * 2] * times)
    sections = [Section(text, text, entries), Section(text, table=table, notes=[text])]
    return Summary(entries, [text], sections, [text], entries)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x> <!-- &amp;",
        "[a](http://b) ![c](d) www.example.com",
        "@team #12 GH-3 :tada: $x$",
        "*a* _b_ ~~c~~ `d ``` e\\",
        "a | b \\| c",
        "1. a",
        "# a",
        "> a",
        "---",
    ],
)
def test_users_text_stays_text_in_markdown(text):
    def parsed(text):
        return PARSER.parse(markdown(everywhere(text), [text, "```"]))

    tokens = parsed(text)
    assert [each.type for each in tokens] == [each.type for each in parsed("plain")]
    for line in (each.children for each in tokens if each.children):
        assert {each.type for each in line} <= {
            "text",
            "code_inline",
            "strong_open",
            "strong_close",
        }
        assert text in "".join(each.content for each in line)
        outside_code = "".join(each.content for each in line if each.type == "text")
        assert not any(each in outside_code for each in ("@", "#", "www.", "GH-", ":t", "$"))


@pytest.mark.parametrize("text", ["x" * 70_000, "` " * 30], ids=["long", "escaped"])
def test_markdown_fits_a_comment_at_any_size(text):
    comment = markdown(everywhere(text, 100), [text] * 600)
    assert len(comment.encode()) < 65_536
    assert "more; see `--report`" in comment


def test_figures_are_readable():
    assert amounts("cpu", 2_313_500, 3_100_000) == "2,313.5 of 3,100"
    assert amounts("cpu", 40, 2000) == "40m of 2"
    assert [percent(each) for each in (0, 0.001, 0.02)] == ["0%", "<1%", "2%"]
    assert sorted(["node-10", "node-2"], key=natural) == ["node-2", "node-10"]
