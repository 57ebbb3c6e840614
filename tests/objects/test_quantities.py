import pytest

from kubesched.objects import format_amount, parse_quantity, to_amount
from kubesched.objects.duration import parse_duration
from kubesched.objects.quantity import MAX_AMOUNT


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "100m", 100),
        ("cpu", "0.1", 100),
        ("cpu", 0.1, 100),
        ("cpu", 2, 2000),
        ("cpu", "1500u", 2),
        ("cpu", ".5", 500),
        ("memory", "1Gi", 2**30),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "1G", 10**9),
        ("memory", "7892e6", 7892 * 10**6),
        ("memory", "1E3", 1000),
        ("memory", "256m", 1),
        ("memory", "9007199254740993", 9007199254740993),
        ("memory", "50E", MAX_AMOUNT),
        ("memory", "1e999999999", MAX_AMOUNT),
        ("memory", "1e-999999999", 1),
    ],
)
def test_a_quantity_is_exact_and_rounds_up(resource, quantity, amount):
    assert to_amount(resource, parse_quantity(quantity)) == amount


@pytest.mark.parametrize("text", ["512MB", "1gi", "", "Gi", "1 Gi", "1,5", "1e", "0x10", "٣"])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("resource", "text"),
    [("cpu", "250m"), ("cpu", "3"), ("memory", "512Mi"), ("memory", "2G"), ("a.io/gpu", "1024")],
)
def test_an_amount_is_written_as_people_write_it(resource, text):
    assert format_amount(resource, to_amount(resource, parse_quantity(text))) == text


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("1h30m", 5400), ("1.5s", 1.5)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "-1s", "1d", "s"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)
