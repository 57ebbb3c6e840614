"""Helm hooks, no-break spaces, and users' text in messages."""

import re

import pytest

from kubesched import InputError
from kubesched.cli.output import warn
from kubesched.manifests import load
from tests.support.manifests import dumped, of_kind, pod

POD = """apiVersion: v1
kind: Pod
metadata:
  name: a
  labels: {app: a, tier: b}
spec:
  nodeSelector:
    pool: a # the usual one
  containers:
  - name: c
    image: "app:1"
    resources:
      requests:
        cpu: 1
"""


@pytest.mark.parametrize(
    ("hooks", "runs"),
    [
        ("test", False),
        ("test-success", False),
        ("pre-delete, post-rollback", False),
        ("pre-rollback, Pre-Upgrade", True),
        ("post-install", True),
    ],
)
def test_only_the_hooks_of_an_install_or_upgrade_take_room(hooks, runs):
    hook = pod("a", meta={"annotations": {"helm.sh/hook": hooks}})
    loaded = load([hook])
    assert bool(of_kind(loaded.objects, "Pod")) == runs
    assert any("hook" in each for each in loaded.warnings) != runs
    assert of_kind(load([dumped(hook)]).objects, "Pod")


@pytest.mark.parametrize("lines_before", [0, 20_000])
def test_a_no_break_space_is_named_wherever_it_stands(lines_before, tmp_path):
    path = tmp_path / "pod.yaml"
    for space in re.finditer(r"(?<!the)(?<!usual)(?<!#) |(?<!one)(?=\n)", POD):
        text = f"{POD[: space.start()]}\xa0{POD[space.end() :]}"
        path.write_text(f"#{'-' * 60}\n" * lines_before + text, "utf-8")
        with pytest.raises(InputError, match="no-break space"):
            load([path])


def test_free_text_may_have_no_break_spaces():
    given = pod("a", meta={"annotations": {"note": "10\xa0km"}})
    given["spec"]["containers"][0] |= {"args": ["\xa0"], "env": [{"name": "A", "value": "\xa0"}]}
    assert load([given]).objects[0].annotations == {"note": "10\xa0km"}


@pytest.mark.parametrize("text", ["x" * 100_000, "x " * 50_000, "x\n" * 50_000], ids=len)
def test_users_text_is_cut_and_escaped(text, capsys):
    with pytest.raises(InputError) as error:
        load([pod(f"a\u202e{text}", cpu="lots")])
    warn(f"Pod a\u202e{text}: Do this.")
    for message, end in ((str(error.value), "is not a quantity"), (capsys.readouterr().err, "Do")):
        assert "a\\u202ex" in message
        assert end in message[-200:]
        assert len(message) < 6100
        assert max(map(len, message.splitlines())) < 820
