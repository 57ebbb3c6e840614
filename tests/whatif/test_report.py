"""The HTML report, in a real browser."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.manifests import node, pod, pod_spec, workload
from tests.support.whatif import EXAMPLES, running

MARKUP = "</script><script>window.ran = 1</script><!--<img src=x onerror='window.ran = 1'>$style"
REFUSER = f"""
from kubesched import Plugin, Status

class Refuser(Plugin):
    def filter_node(self, state, pod, node):
        return Status.unresolvable({MARKUP!r}) if pod.name == "refused" else None
"""


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("the report's tests need `chromium` on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def report(cli, browser):
    """Runs a command and opens its report, which must log no error and ask for nothing else."""
    context = browser.new_context(offline=True)
    page, path, faults, requests = context.new_page(), cli.folder / "report.html", [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(command, objects, *flags):
        # Playwright keeps an event loop running in this thread.
        with ThreadPoolExecutor() as elsewhere:
            ran = elsewhere.submit(cli.run, command, objects, *flags, "--report", path)
        assert ran.result().exit_code == 0
        page.goto(path.as_uri(), timeout=120_000)
        return page

    yield open_report
    context.close()
    assert (faults, requests) == ([], [path.as_uri()])


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def rows(section):
    return [" ".join(text.split()) for text in section.locator("tbody tr").all_inner_texts()]


def test_users_text_stays_text(cli, report):
    refused = pod("refused", meta={"annotations": {f"note{MARKUP}": "hunter2"}})
    page = report("simulate", [node("n"), refused], "--plugin", cli.file("refuser.py", REFUSER))
    assert MARKUP in card(page, "Pending pods by cause").inner_text()
    card(page, "Pods").get_by_role("button", name="default/refused").click()
    shown = page.get_by_role("dialog").inner_text()
    assert f"note{MARKUP}" in shown
    assert "hunter2" not in page.content()
    assert f"rejected 0/1 nodes are available: 1 {MARKUP}." in shown
    assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [
        None,
        2,
        0,
    ]


def test_it_shows_nodes_causes_the_queue_and_each_pods_story(cli, report):
    objects = [node("small"), node("large", cpu=8), node("old"), running("bare", "old")]
    objects += [
        pod("web", cpu=2),
        pod("huge", cpu=9),
        pod("gated", schedulingGates=[{"name": "g"}]),
    ]
    page = report("simulate", objects, "--drain=old")
    assert page.locator("h1").inner_text() == "2 pods stay pending; 1 placed; 1 pod lost."
    assert rows(card(page, "Utilisation per node"))[0].startswith("large 25% 2 of 8")
    assert "default/bare on old has no owner" in card(page, "Needs attention").inner_text()

    queue = card(page, "Queue depth")
    assert "At most 3 pods" in queue.inner_text()
    queue.get_by_role("button", name="by time").click()
    queue.locator("svg").hover()
    assert "0 active, 0 backoff, 1 unschedulable, 1 gated" in queue.inner_text()

    card(page, "Pending pods by cause").get_by_text("not enough cpu").click()
    assert rows(card(page, "Pods")) == ["default/huge pending not enough cpu 2"]
    card(page, "Utilisation per node").get_by_role("button", name="large").click()
    card(page, "Pods").get_by_role("button", name="default/web").click()
    dialog = page.get_by_role("dialog")
    assert "Ahead of the next best by NodeResourcesFit" in dialog.inner_text()
    assert "TaintToleration 300 300 300" in rows(dialog)
    assert rows(dialog)[-3:] == ["0s arrived", "0s chose large", "0s bound to large"]


def test_the_page_stays_small_with_5000_nodes(report):
    objects = [workload("Deployment", "web", pod_spec(cpu=1), replicas=1000), node("n")]
    page = report("simulate", objects, "--add-nodes=n=4999")
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert "1–15 of 1,000" in card(page, "Pods").inner_text()  # noqa: RUF001
    card(page, "Utilisation per node").get_by_role("searchbox").fill("n-new-4999")
    assert len(rows(card(page, "Utilisation per node"))) == 1


def test_a_comparison_has_the_figures_and_one_run_of_each(report):
    objects = [node("a"), node("b"), pod("one", cpu=2), pod("two", cpu=2), pod("x", cpu=4)]
    page = report("compare", objects, "--config", EXAMPLES / "binpack.yaml", "--seeds=2")
    assert rows(card(page, "Side by side"))[0] == "pods placed 2 3 *"
    assert page.get_by_text("1 pod stays pending; 2 placed.").is_visible()
    page.get_by_role("button", name="binpack.yaml").click()
    assert page.get_by_text("3 pods placed; none pending.").is_visible()
