"""The log's formats."""

import json
import logging
import re

import numpy as np
import pytest

from kubesched import Plugin, log
from kubesched.cli import logs
from kubesched.testing import Cluster, node, pod

ODD = 'x"\nE0101 00:00:00.000000 1 a.py:1] "forged"\r\x1b[2J\x7f\x9b\u2028\u202e\ud800 é'


def set_up_uncaptured(*arguments, daemon):
    """pytest cannot send its own copy of the log between workers if it holds a lone surrogate."""
    logging.getLogger().handlers.clear()
    logs.set_up(*arguments, daemon=daemon)


def test_text_has_the_header_of_klog(capsys):
    logs.set_up(2, daemon=True)

    log.info("Bound", v=2, pod="shop/cart", attempts=2, by={"Fit": 3})
    log.info("Too detailed", v=3)

    header = r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ test_logs\.py:\d+\] "
    rest = '"Bound" pod="shop/cart" attempts=2 by={"Fit":3}\n'
    assert re.fullmatch(header + re.escape(rest), capsys.readouterr().err)


@pytest.mark.parametrize(("form", "daemon"), [("text", True), ("text", False), ("json", True)])
def test_no_text_can_start_a_line_or_steer_a_terminal(capsys, form, daemon):
    set_up_uncaptured(0, form, daemon=daemon)

    log.warning(ODD, value=ODD, nested=[{ODD: ODD}], **{ODD: 1})
    logging.getLogger("a.plugin").info("%s", ODD)
    log.error("Failed", exception=ValueError(ODD))

    lines = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert len([line for line in lines if not line.startswith(("\t", " >"))]) == 3
    assert all(line.removeprefix("\t").isprintable() for line in lines)


def test_json_gives_back_what_was_logged(capsys):
    set_up_uncaptured(4, "json", daemon=True)
    cycle = []
    cycle.append(cycle)

    log.info(ODD, v=4, text=ODD, msg="mine", pod=pod("cart"), cycle=cycle, score=np.int64(7))

    line = json.loads(capsys.readouterr().err)
    assert line.pop("ts") > 1e12
    assert line.pop("caller").startswith("test_logs.py:")
    assert line == {
        "level": "info",
        "msg": ODD,
        "v": 4,
        "text": ODD,
        "msg_": "mine",
        "pod": "default/cart",
        "cycle": "[[...]]",
        "score": 7,
    }


def test_a_daemon_logs_an_error_once_and_then_counts_its_repeats(capsys):
    log_repeats = logs.set_up(4, "json", daemon=True)

    for name in ("a", "b", "c"):
        log.error("Raised", exception=KeyError(name), pod=name)
        log.error("Raised", exception=ValueError(name), pod=name, plugin=name)
        log.warning("Refused", pod=name)
    log_repeats()
    log_repeats()

    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    first, counted = [each for each in lines if each.get("err", "").startswith("KeyError")]
    assert (first["pod"], "traceback" in first, "repeats" in first) == ("a", True, False)
    assert (counted["pod"], "traceback" in counted, counted["repeats"]) == ("c", False, 2)
    assert len(lines) == 2 + 3 + 3


def test_a_library_does_not_get_verbose_with_us(capsys):
    logs.set_up(10, daemon=True)

    logging.getLogger("a.library").debug("Authorization: Bearer 123")

    assert capsys.readouterr().err == ""


def test_a_command_shows_a_plugin_error_once_with_its_traceback(capsys):
    class Broken(Plugin):
        def pre_filter(self, state, pod, nodes):
            return 1 / 0

    logs.set_up()
    with Cluster(node("a"), pod("one"), pod("two"), plugins=[Broken]) as cluster:
        cluster.run_for(seconds=30)

    text = capsys.readouterr().err
    assert text.count('error: Plugin raised an exception plugin="Broken"') == 1
    assert text.count("error: Error scheduling pod") == 1
    assert "return 1 / 0" in text
