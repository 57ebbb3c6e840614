"""The summary of a decision's scores, and its lines in the log."""

import asyncio
import json
import logging
import random
from functools import partial

import numpy as np
import pytest

from kubesched import log
from kubesched.cli import logs
from kubesched.cluster import ClusterState
from kubesched.explain.score_summary import ScoreSummary, decider, scored_nodes, summarize
from kubesched.explain.scorelog import score_logs
from kubesched.framework.log import Line, backlog
from kubesched.framework.scoring import Scores
from kubesched.testing import Cluster, node, pod


def scores_of(size, **by_plugin):
    cluster = ClusterState()
    for index in range(size):
        cluster.apply(node(f"n{index}"))
    scores = Scores(cluster.nodes)
    for plugin, each in by_plugin.items():
        scores.add(plugin, each if isinstance(each, int) else np.array(each))
    return scores


def test_a_plugin_that_scores_all_nodes_alike_decides_nothing():
    scores = scores_of(4, Taints=300, Fit=[10, 90, 70, 30], Spread=[0, 20, 25, 5])

    summary = summarize(scores, winner=1)

    assert [(each.name, each.total) for each in summary.best] == [
        ("n1", 410),
        ("n2", 395),
        ("n3", 335),
    ]
    assert summary.means == {"Taints": 300, "Fit": 50, "Spread": 12.5}
    assert summary.decided_by == {"Fit": 20}
    assert summary.leads_over(summary.runner_up) == {"Fit": 20}
    assert summary.leads_over(*scored_nodes(scores, [0])) == {"Fit": 80, "Spread": 20}


def test_ties_are_counted_and_the_runner_up_is_the_best_of_the_rest():
    summary = summarize(scores_of(6, Fit=[9, 9, 2, 9, 9, 7]), winner=4)

    assert [each.name for each in summary.best] == ["n4", "n0", "n1"]
    assert (summary.tied, summary.runner_up.name, summary.decided_by) == (4, "n5", {"Fit": 2})


@pytest.mark.parametrize("by_plugin", [{}, {"Taints": 300}, {"A": [1, 2], "B": [2, 1]}])
def test_nothing_decides_when_all_tie(by_plugin):
    summary = summarize(scores_of(2, **by_plugin), winner=1)

    assert (summary.winner.name, summary.tied, len(summary.best)) == ("n1", 2, 2)
    assert (summary.runner_up, summary.decided_by) == (None, {})


@pytest.mark.parametrize("seed", range(40))
def test_a_summary_agrees_with_sorting_and_survives_json(seed):
    rng = random.Random(seed)
    size, count = rng.randint(1, 12), rng.randint(1, 6)
    columns = {name: [rng.randint(-2, 3) for _ in range(size)] for name in "ABC"}
    scores = scores_of(size, D=7, **columns)
    totals = [7 + sum(each) for each in zip(*columns.values(), strict=True)]
    winner = rng.choice(scores.best.tolist())

    summary = summarize(scores, winner, count)

    assert summary.winner.name == f"n{winner}"
    assert len({each.name for each in summary.best}) == min(size, count)
    assert [each.total for each in summary.best] == sorted(totals, reverse=True)[:count]
    lower = max((each for each in totals if each < max(totals)), default=None)
    assert (summary.runner_up and summary.runner_up.total) == lower
    assert decider(scores, winner) == next(iter(summary.decided_by), "chance")
    data = json.loads(json.dumps(summary.to_json()))
    assert ScoreSummary.from_json(data).to_json() == data


def logged(capsys, verbosity, *objects):
    logs.set_up(verbosity, "json")
    with Cluster(*objects) as cluster:
        cluster._simulation.scheduler.observers.extend(score_logs())
        cluster.run_for(seconds=45)
    return [json.loads(line) for line in capsys.readouterr().err.splitlines()]


NODES = [node(f"n{cpu}", cpu=cpu) for cpu in (2, 4, 8, 16)]


def test_at_level_0_there_is_not_even_an_observer():
    logs.set_up(0)
    assert score_logs() == []


def test_level_1_has_one_line_for_each_bind_and_preemption(capsys):
    nodes = node("small", cpu=2), node("large", cpu=8), node("twin", cpu=8)
    lines = logged(capsys, 1, *nodes[:2], pod("cart", cpu=1), pod("huge", cpu=99))
    lines += logged(capsys, 1, *nodes[1:], pod("cart", cpu=1))
    full = pod("batch", cpu=2, on="small", priority=1), pod("web", cpu=2, priority=9)
    preempting, bound = logged(capsys, 1, nodes[0], *full)

    assert [(each["pod"], each["decider"]) for each in (*lines, bound)] == [
        ("default/cart", "NodeResourcesFit"),
        ("default/cart", "chance"),
        ("default/web", "filters"),
    ]
    assert [preempting[key] for key in ("pod", "priority", "node", "victims", "obstacles")] == [
        "default/web",
        9,
        "small",
        {"default/batch": 1},
        ["Insufficient cpu"],
    ]


def test_level_4_logs_the_best_nodes_with_their_top_plugins(capsys):
    lines = logged(capsys, 4, *NODES, pod("cart", cpu=1), pod("huge", cpu=99))

    [line] = [each for each in lines if each.get("v") == 4]
    assert (line["pod"], line["node"], line["runnerUp"]) == ("default/cart", "n16", "n8")
    assert [each["node"] for each in line["best"]] == ["n16", "n8", "n4"]
    assert line["decidedBy"] == {"NodeResourcesFit": 3, "NodeResourcesBalancedAllocation": 3}
    assert line["best"][0]["plugins"] == {
        "TaintToleration": {"score": 300, "mean": 300},
        "NodeResourcesBalancedAllocation": {"score": 96, "mean": 87.8},
        "NodeResourcesFit": {"score": 95, "mean": 86.8},
    }


def test_level_10_logs_every_score(capsys):
    lines = logged(capsys, 10, *NODES, pod("cart", cpu=1))

    each_node = {each["node"]: each for each in lines if each["v"] == 10}
    assert sorted(each_node) == ["n16", "n2", "n4", "n8"]
    assert each_node["n2"]["scores"]["NodeResourcesFit"] == 74
    assert each_node["n2"]["total"] == sum(each_node["n2"]["scores"].values())


def test_a_lone_feasible_node_is_logged_without_scores(capsys):
    lines = logged(capsys, 4, *NODES, pod("cart", cpu=9))

    assert (lines[0]["msg"], lines[0]["node"]) == ("Chose the only feasible node", "n16")


def test_lines_in_batches_keep_their_order_and_suit_any_handler(caplog):
    caplog.set_level(logging.INFO, "kubesched")

    async def speak():
        with backlog.batching():
            for turn in (1, 2):
                backlog.add(Line(0, "100% done"), partial(dict, turn=turn))
            assert caplog.records == []
            log.warning("After both")
            for _ in range(2):
                backlog.add(Line(0, "Written unasked"), dict)
                count = len(caplog.records)
                await asyncio.sleep(0.2)
                assert len(caplog.records) == count + 1
            backlog.add(Line(0, "Written at the end"), dict)

    asyncio.run(speak())
    first, second, warning, *_, last = caplog.records
    assert (warning.msg, last.msg) == ("After both", "Written at the end")
    line = logging.Formatter("%(levelname)s %(name)s %(module)s %(message)s %(fields)s").format
    assert line(second) == "INFO kubesched test_scores 100% done {'turn': 2}"
    assert first.fields == {"turn": 1}
    assert first.created <= second.created
