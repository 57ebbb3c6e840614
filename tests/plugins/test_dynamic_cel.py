"""CEL device selectors mean what they mean to Kubernetes."""

import subprocess
import sys

import msgspec
import pytest

from kubesched.objects.devices import Device
from kubesched.plugins.dynamicresources.cel import CelSelector
from tests.support.devices import DRIVER, GPU, LIBRARY_EXPRESSIONS, device

MEMORY = f'device.capacity["{DRIVER}"].memory'


def typed(memory="40Gi", **attributes):
    return msgspec.convert(device("gpu-0", memory, **attributes), Device)


A100 = typed(
    model="a100", index=3, healthy=True, driver={"version": "1.10.0-rc.2+b7"}, **{"pci.io/numa": 1}
)


@pytest.mark.parametrize(
    "expression",
    [
        f"{GPU}.healthy && {GPU}['index'] == 3 && device.attributes['pci.io'].numa == 1",
        f"{MEMORY} == quantity('40960Mi') && {MEMORY}.isGreaterThan(quantity('42G'))",
        f"{MEMORY}.compareTo(quantity('43G')) == -1 && !{MEMORY}.isLessThan({MEMORY})",
        "quantity('1k').add(24).sub(quantity('1Ki')).asInteger() == 0",
        "!quantity('1500m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5",
        "sign(quantity('-1m')) == -1 && isQuantity('1Gi') && !isQuantity('1GB')",
        f"{GPU}.driver.isGreaterThan(semver('1.9.0')) && {GPU}.driver.isLessThan(semver('1.10.0'))",
        f"{GPU}.driver == semver('1.10.0-rc.2') && {GPU}.driver.minor() == 10",
        "semver('1.0.0-rc.10').isGreaterThan(semver('1.0.0-rc.9'))",
        "semver('1.0.0-a').isGreaterThan(semver('1.0.0-9'))",
        "semver('v01.2', true) == semver('1.2.0') && !isSemver('1.2') && isSemver('1.2', true)",
        f"cel.bind(g, {GPU}, g.model.upperAscii() == 'A100' && g.?absent.orValue(true))",
        "!has(device.attributes['other.io'].x) && !('other.io' in device.attributes)",
        "device.capacity['other' + '.io'].size() == 0 && device.attributes.size() == 2",
        "cel.bind(all, device.attributes, all['other.io'].?x.orValue(1) == 1)",
        "'device.attributes[' == 'device' + '.attributes['",
        "[3, 1].min() == 1 && [3, 1].max() == 3 && [3, 1].sum() == 4 && ![3, 1].isSorted()",
        "['a', 'b', 'a'].lastIndexOf('a') == 2 && [1].indexOf(2) == -1 && 'ab'.indexOf('b') == 1",
        "[2, 1, 2].distinct().sort() == [1, 2] && sets.contains([1, 2], [2])",
        f"{GPU}.exists(name, value, name == 'index' && value == 3)",
        f"{GPU}.model.find('[0-9]+') == '100' && 'a1b22'.findAll('([0-9])+') == ['1', '22']",
        "'x'.find('y') == '' && 'a1b22'.findAll('[0-9]+', 1) == ['1']",
        "'a,b'.split(',')[1] == 'b' && ['a', 'b'].join('-') == 'a-b'",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3') && !cidr('10.0.0.0/8').containsIP(ip('::1'))",
        "cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('::/9').containsCIDR('::/8')",
        "string(cidr('10.1.2.3/8').masked()) == '10.0.0.0/8' && cidr('::1/64').ip().isLoopback()",
        "ip('10.0.0.1').isGlobalUnicast() && ip('ff02::1').isLinkLocalMulticast()",
        "!ip.isCanonical('2001:DB8::1') && !isIP('::ffff:1.2.3.4') && !isCIDR('10.0.0.1')",
        f"size({GPU}.model) > 3.5",
        "!device.allowMultipleAllocations",
        *LIBRARY_EXPRESSIONS,
        f"{GPU}.absent == 1 || true",
    ],
)
def test_true_expression(expression):
    assert CelSelector(expression).matches(DRIVER, A100) is True
    assert CelSelector(f"!({expression})").matches(DRIVER, A100) is False


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        (f"{GPU}.absent == 1", "CEL runtime error: no such key: absent"),
        ("device.attributes['other.io'].x", "CEL runtime error: no such key: x"),
        (f"{GPU}.model > 1", "CEL runtime error: no such overload"),
        (f"{GPU}.driver.isLessThan(quantity('1'))", "CEL runtime error: no such overload"),
        (f"{GPU}.index", "CEL runtime error: CEL result of type int could not be converted"),
        ("quantity('0.5').asInteger() == 0", "CEL runtime error: cannot convert value to integer"),
        ("lists.range(9999).all(a, lists.range(9999).all(b, true))", "CEL runtime error: "),
        ("device.driver ==", "CEL compile error: compilation failed: "),
        ("authorizer.path('/').check('get').allowed()", "CEL compile error: compilation failed: "),
        ("url('a/b').getHost() == ''", "CEL runtime error: URL parse error during conversion"),
        ("[1, 2].transformMapEntry(i, v, {1: v}) == {}", "CEL runtime error: insert failed"),
    ],
)
def test_an_error_is_never_a_match(expression, error):
    assert CelSelector(expression).matches(DRIVER, A100).startswith(error)


@pytest.mark.parametrize(
    "expression",
    [
        f"{GPU}.serial == 1",
        f"{GPU}.?serial.orValue(0) == 1",
        f"{GPU}['serial'] == 1",
        f"{GPU}['ser' + 'ial'] == 1",
        f"{GPU}.exists(name, {GPU}[name] == 1)",
        f"cel.bind(d, device, d.attributes['{DRIVER}'].serial == 1)",
        f"{GPU}.size() == 1",
        f"{GPU}.size // of the map\n() == 1",
        f"{MEMORY} == quantity('1')",
    ],
)
def test_answers_are_not_shared_by_devices_that_the_selector_tells_apart(expression):
    selector = CelSelector(expression)
    one, two = typed("1", serial=1), typed("2", serial=2, extra=0)
    assert [selector.matches(DRIVER, each) for each in (one, two, one)] == [True, False, True]


def test_devices_that_differ_in_nothing_that_is_read_are_evaluated_once(monkeypatch):
    selector, asked = CelSelector(f"{GPU}.model == 'a100'"), []
    monkeypatch.setattr(selector, "_ask", lambda *arguments: asked.append(arguments))
    for serial in range(20):
        selector.matches(DRIVER, typed(model="a100", serial=serial))
    assert len(asked) == 1


def test_the_runtime_is_not_loaded_with_the_plugin():
    code = "import sys, kubesched.plugins; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
