"""The HTML report, in a real browser."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from axe_playwright_python.sync_playwright import Axe
from markdown_it import MarkdownIt

import kubesched
from kubesched.report.html import html_report
from kubesched.report.html import picture as picture_of
from kubesched.report.summary import Entry, Summary
from tests.support import reports
from tests.support.manifests import node, pod, pod_spec, workload
from tests.support.reports import LONG, ZONE
from tests.support.whatif import EXAMPLES, running

DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 360, "height": 700}
CUT_OFF = """[...document.querySelectorAll("main *")].filter((each) =>
  each.checkVisibility() && !each.closest("svg") && each.tagName !== "OPTION" && (
    each.getBoundingClientRect().right > document.documentElement.clientWidth + 1 ||
    each.matches("section, td, th") && each.scrollWidth > each.clientWidth + 1
  )).map((each) => each.outerHTML.slice(0, 80))"""
FOCUS_IN_VIEW = """(() => {
  const { top, bottom } = document.activeElement.getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight + 1;
})()"""
MARKUP = "</script><script>window.ran = 1</script><!--<img src=x onerror='window.ran = 1'>$style"
REFUSER = f"""
from kubesched import Plugin, Status

class Refuser(Plugin):
    def filter_node(self, state, pod, node):
        return Status.unresolvable({MARKUP!r}) if pod.name == "refused" else None
"""


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request):
    if (program := shutil.which(request.param)) is None:
        pytest.skip(f"the report's tests need `{request.param}` on PATH")
    from playwright.sync_api import sync_playwright

    # The channel drives a stock Firefox, where the default needs Playwright's own build.
    channel = "moz-firefox" if request.param == "firefox" else None
    with sync_playwright() as playwright:
        browser = playwright[request.param].launch(executable_path=program, channel=channel)
        page = browser.new_page()
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@pytest.fixture
def show(tab):
    """Opens a report, which must log no error and ask for nothing else."""
    faults, requests = [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(path, size=DESKTOP):
        tab.set_viewport_size(size)
        tab.goto(path.as_uri())
        requests[:] = [each for each in requests if each != path.as_uri()]
        return tab

    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (faults, requests) == ([], [])


def elsewhere(function, *arguments, **keywords):
    """Playwright keeps an event loop running in this thread."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments, **keywords).result()


@pytest.fixture(scope="module")
def drain(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "drain.html"
    return path, elsewhere(reports.simulated, path)


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def words(text):
    return " ".join(text.split())


def rows(section, selector="tbody tr"):
    return list(map(words, section.locator(selector).all_inner_texts()))


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).first.press("Enter")


def panel(page):
    return page.locator("dialog").last


def close(page, leave=lambda page: page.keyboard.press("Escape")):
    depth = page.evaluate("history.state")
    leave(page)
    page.locator("dialog").nth(depth - 1).wait_for(state="detached")
    while page.evaluate("history.state") == depth:
        page.wait_for_timeout(10)


def open_pod(page, name):
    card(page, "Pods").get_by_role("searchbox").fill(name)
    press(card(page, "Pods"), f"default/{name}")
    return panel(page)


def serious_violations(page):
    found = Axe().run(page).response["violations"]
    serious = (each for each in found if each["impact"] in ("serious", "critical"))
    return [(each["id"], each["nodes"][0]["html"]) for each in serious]


def test_json_the_terminal_markdown_and_html_have_the_same_verdict_and_figures(
    show, drain, monkeypatch
):
    path, result = drain
    data, page = result.to_dict(), show(path)
    press(card(page, "Workloads"), "Next")
    later = rows(card(page, "Workloads"))
    press(card(page, "Workloads"), "Previous")
    html = " ".join([words(page.locator("main").inner_text()), *later])
    rendered = MarkdownIt("js-default").render(result.to_markdown())
    markdown = words(re.sub("<[^>]+>", "", rendered))
    monkeypatch.setattr("kubesched.report.summary_page._HEIGHT", 1000)
    monkeypatch.setattr("kubesched.report.summary_page._MOST_ROWS", 1000)
    terminal = words(re.sub("[#.]{20}", "", str(result)))

    assert data["summary"] == {"pending": 10, "scheduled": 5}
    assert data["verdict"] == "10 pods stay pending; 5 placed; 1 eviction blocked by a budget."
    assert data["utilisation"]["cpu"] == {"requested": 2040, "allocatable": 32000}
    expected = [data["verdict"], "cpu 6% 2.04 of 32 13%"]
    expected += [" ".join(map(str, each.values())) for each in data["workloads"]]
    for each in data["pendingCauses"]:
        expected.append(f"{each['pods']} pod{'s' * (each['pods'] > 1)} {each['detail']}")
    for output in (terminal, markdown, html):
        assert [each for each in expected if each not in output] == []
    # Whatever else the summary holds is in all three, word for word.
    summary = json.loads(page.locator("#data").text_content())["summary"]
    texts = list(summary["remarks"])
    for section in summary["sections"]:
        texts += [
            t for each in section["entries"] for t in (each["text"], *each.get("details", ()))
        ]
        for row in section["table"]["rows"] if section["table"] else ():
            texts += [cell["text"] for cell in row if LONG not in cell["text"]]
    for output in (terminal, markdown, html):
        assert [each for each in texts if each not in output] == []


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_reader_follows_a_drain_by_keyboard(show, drain, size):
    page = show(drain[0], size)

    head = words(page.locator(".head").inner_text())
    assert head.startswith("Tried: the given objects; Kubernetes 1.34; default configuration; ")
    assert f"--drain {ZONE}=a;" in head
    assert "by a budget. Not checked (scheduler): Pods name" in head
    assert "Warning: 1 workload(s) name the scheduler" in head
    assert page.title().startswith("✗ 10 pods stay pending")
    assert page.locator(".verdict.bad h1").is_visible()

    titles = page.locator("h2").all_inner_texts()
    assert titles[:4] == ["Pending", "Blocked", "Workloads", "Pending before"]
    spread, disks, huge = rows(card(page, "Pending"), "li")
    assert spread.startswith("3 pods they would break their topology spread")
    assert "Fix: uncordon node-1, and a pod fits there." in disks
    assert "1 cpu short. Fix: lower container app's cpu request from 9 to 8" in huge
    card(page, "Pending").locator("summary").first.press("Enter")
    card(page, "Pending").locator("table").wait_for()
    assert len(rows(card(page, "Pending"))) == 3
    press(page, "their volume is in another zone")
    assert [each.split("-")[1] for each in rows(panel(page))] == ["x", "y"]
    close(page)

    press(page, "default/db keeps default/db-0 on node-1: it allows no more disruptions")
    assert rows(panel(page)) == ["default/db-0 blocked node-1"]
    close(page)

    nodes = card(page, "Nodes")
    assert [each.split()[0] for each in rows(nodes)][:3] == ["node-1", "node-2", "node-10"]
    assert rows(nodes)[0].startswith("node-1 drain unfinished")
    press(nodes, "Node")
    press(nodes, "Node")
    assert [each.split()[0] for each in rows(nodes)][2:] == ["node-10", "node-2", "node-1"]
    press(nodes, "node-10")
    here, gone = (rows(table) for table in panel(page).locator("table").all())
    assert "default/tiny-0 running node-10" in here
    assert gone == ["default/task ended node-10 1 0s"]
    press(panel(page), "default/tiny-0")
    assert "cpu 40m" in panel(page).inner_text()
    close(page, lambda page: page.evaluate("history.back()"))
    assert panel(page).get_attribute("aria-label") == "Node node-10"
    close(page, lambda page: page.evaluate("history.back()"))
    assert page.evaluate("document.activeElement.textContent") == "node-10"
    assert page.evaluate(FOCUS_IN_VIEW)
    for _ in ("hostname", "zone"):
        nodes.get_by_label("Group by").press("ArrowDown")
    assert [each[:5] for each in rows(nodes)] == ["a 1 1", "b 3 0", "c 1 0"]
    press(nodes, "b")
    assert len(rows(panel(page))) == 3
    close(page)

    finder = page.get_by_role("search")
    finder.get_by_role("searchbox").press_sequentially("db")
    assert rows(finder) == ["default/replicaset/db workload", "default/db budget"]
    finder.get_by_role("searchbox").fill("node-1")
    assert rows(finder) == ["node-1 node", "node-10 node"]
    card(page, "Pods").get_by_role("searchbox").fill("old")
    assert all(" old" in each for each in rows(card(page, "Pods")))
    card(page, "Pods").get_by_role("searchbox").fill("")
    press(card(page, "Pods"), "Next")
    assert page.evaluate("document.activeElement.textContent") == "Next"
    assert page.evaluate(FOCUS_IN_VIEW)

    assert rows(card(page, "Scenario"))[0] == "1m apply Pod default/task"
    queue = card(page, "Queue depth")
    queue.locator("svg").wait_for()
    assert queue.locator("line.step").count() == 2
    queue.get_by_role("slider").press("End")
    assert "At 2h: 0 active, 0 backoff, 10 unschedulable, 0 gated" in queue.inner_text()

    history = rows(open_pod(page, "huge"), "li")
    assert history[0] == "0s arrived"
    assert history[1].startswith("0s rejected 0/5 nodes are available")
    assert "more entries left out" in history[7]
    assert "waited 2h" in words(panel(page).inner_text())
    close(page)
    said = words(open_pod(page, "lone").inner_text())
    assert (
        "Only this node was feasible, so none was scored. 3 nodes refused by NodeAffinity" in said
    )
    close(page)
    assert "4 nodes were feasible. Ahead of the runner-up" in open_pod(page, "task").inner_text()
    assert LONG in rows(panel(page), "th")
    assert page.evaluate(CUT_OFF) == []
    assert serious_violations(page) == []
    close(page)
    assert serious_violations(page) == []


def test_an_exact_name_comes_first_and_the_page_stays_small_with_5000_nodes(show, tmp_path):
    cluster = kubesched.load(workload("Deployment", "n", pod_spec(cpu=1), replicas=200), node("n"))
    elsewhere(cluster.simulate, add_nodes="n=4999", report=tmp_path / "report.html")
    page = show(tmp_path / "report.html")
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert "1–10 of 200" in card(page, "Pods").inner_text()  # noqa: RUF001
    card(page, "Nodes").get_by_role("searchbox").fill("n-new-4999")
    assert len(rows(card(page, "Nodes"))) == 1
    page.get_by_role("search").get_by_role("searchbox").fill("n")
    found = rows(page.get_by_role("search"))
    assert found[:3] == ["n node", "default/deployment/n workload", "n-new-1 node"]
    card(page, "Pods").locator("td button").first.press("Enter")
    assert "tied for the top score, and chance picked among them." in panel(page).inner_text()


def test_users_text_stays_text(cli, show):
    refused = pod("refused", meta={"annotations": {f"note{MARKUP}": "hunter2"}})
    flags = "--plugin", cli.file("refuser.py", REFUSER), "--report", cli.folder / "report.html"
    elsewhere(cli.run, "simulate", [node("n"), refused], *flags)
    page = show(cli.folder / "report.html")
    assert MARKUP in card(page, "Pending").inner_text()
    shown = words(open_pod(page, "refused").inner_text())
    assert f"note{MARKUP}" in shown
    assert "hunter2" not in page.content()
    assert f"rejected 0/1 nodes are available: 1 {MARKUP}." in shown
    counts = page.evaluate("[window.ran, document.scripts.length, document.images.length]")
    assert counts == [None, 2, 0]


def test_a_comparison_names_each_loss_and_has_one_run_of_each(show, tmp_path):
    cluster = kubesched.load(EXAMPLES / "cluster.yaml", EXAMPLES / "release.yaml")
    options = {"config": EXAMPLES / "binpack.yaml", "scenario": EXAMPLES / "night.yaml", "seeds": 1}
    result = elsewhere(cluster.compare, report=tmp_path / "report.html", **options)
    page = show(tmp_path / "report.html", PHONE)

    verdict = page.locator("h1").inner_text()
    assert verdict == result.to_dict()["verdict"]
    assert "worse in mean wait 22m21s -> 56m30s, 95th percentile wait" in verdict
    figures = card(page, "Side by side")
    assert "mean wait 22m21s worse: 56m30s" in rows(figures)
    assert "cpu stranded 17.8% better: 5.9%" in rows(figures)
    assert "Stranded is the share that is free" in figures.inner_text()
    for output in (str(result), result.to_markdown().replace("|", "")):
        assert [each for each in (verdict, *rows(figures)) if each not in words(output)] == []
    names = [each.split()[0] for each in rows(card(page, "Workloads"))]
    assert names[2:4] == ["batch/report-1", "batch/report-2"]
    assert "The longest wait for a node was 1h25m." in page.locator(".run").inner_text()
    press(page, "binpack.yaml, seed 0")
    assert "The longest wait for a node was 2h6m." in page.locator(".run").inner_text()
    assert page.evaluate(CUT_OFF) == []
    assert serious_violations(page) == []


# For each canvas, and each of so many columns: how high the column is painted, in tenths.
HEIGHTS = """(columns) => [...document.querySelectorAll("canvas")].map((canvas) => {
  const { width, height } = canvas;
  const copy = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  copy.drawImage(canvas, 0, 0);
  return Array.from({ length: columns }, (_, column) => {
    const { data } = copy.getImageData((column + 0.4) * width / columns, 0, 1, height);
    const pixels = new Uint32Array(data.buffer);
    const painted = pixels.filter((each) => each === pixels.at(-1));
    return pixels.at(-1) ? Math.round(10 * painted.length / height) : null;
  });
})"""


def heights(page, columns):
    page.evaluate(
        "new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))"
    )
    return page.evaluate(HEIGHTS, columns)


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_resilience_shows_the_nodes_before_and_after_each_kind_of_loss(show, tmp_path, size):
    nodes = [node(name, cpu=10, labels={ZONE: name[0]}) for name in ("a1", "b1", "b2")]
    sizes = {"a1": 9, "b1": 3, "b2": 2}
    pods = [running(f"on-{n}", n, owner=f"ReplicaSet/{n}", cpu=cpu) for n, cpu in sizes.items()]
    path = tmp_path / "report.html"
    result = elsewhere(kubesched.load(nodes, pods).resilience, report=path)
    page = show(path, size)
    picture = card(page, "Nodes before and after")

    assert page.locator("h1").inner_text() == result.to_dict()["verdict"]
    picture.get_by_role("combobox").select_option("Without node a1")
    assert rows(picture, "h3") == ["Before: 3 nodes", "After: 2 nodes"]
    assert heights(page, 3) == [[9, 3, 2], [0, 3, 2]]
    picture.get_by_role("combobox").select_option("Without zone b")
    assert heights(page, 3) == [[9, 3, 2], [9, 0, 0]]
    assert rows(picture) == [
        "b1 gone 30%, 3 of 10",
        "b2 gone 20%, 2 of 10",
        "a1 open 90%, 9 of 10 90%, 9 of 10",
    ]
    picture.locator("canvas").last.hover()
    assert picture.locator(".caption").inner_text() == "b1: 30%, 3 of 10 before; gone after"
    press(picture, "pods")
    assert rows(picture)[0] == "b1 gone 1%, 1 of 110"
    failing = card(page, "Cannot fail")
    assert "Cure, verified: 1 more node like a1 in zone a." in failing.inner_text()
    failing.get_by_text("By node (1)").click()
    failing.locator("tbody tr").wait_for()
    assert rows(failing) == ["a1 1 pod left pending default/replicaset/a1: not enough cpu"]
    assert page.evaluate(CUT_OFF) == []
    assert serious_violations(page) == []


def test_a_picture_leaves_a_gap_for_a_node_that_is_yet_to_be_added(show, tmp_path):
    cluster = kubesched.load(node("a", cpu=10), running("web", "a", cpu=8), pod("new", cpu=5))
    before, after = (
        elsewhere(cluster.simulate, add_nodes={"a": more})._outcome.usage for more in (0, 1)
    )
    path = tmp_path / "report.html"
    pictures = [picture_of(MARKUP, before, after)]
    path.write_text(html_report(Summary([Entry("A plan.")]), pictures=pictures))
    page = show(path)

    assert heights(page, 2) == [[8, None], [8, 5]]
    assert rows(card(page, "Nodes before and after"))[0] == "a-new-1 added 50%, 5 of 10"
    assert MARKUP in page.locator("main").inner_text()
