from kubesched.objects import Pod, parsed
from tests.support.plane import pod


def totals(name):
    return Pod.from_dict(pod(name, cpu="123m")).totals


def test_replicas_that_come_one_by_one_share_their_requests():
    first = totals("first")

    for index in range(3):
        parsed.forget_unused()
        assert totals(f"later-{index}") is first


def test_what_nobody_asks_for_is_forgotten():
    first = totals("first")
    assert parsed.count_remembered() > 0

    parsed.forget_unused()
    parsed.forget_unused()

    assert parsed.count_remembered() == 0
    assert totals("later").wanted == first.wanted == {"cpu": 123}
