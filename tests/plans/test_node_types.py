import pytest

from kubesched import InputError, testing
from kubesched.questions.plan.node_types import NodeType, read_node_types

HEADER = "name,cpu,memory,price\n"
SMALL = NodeType("small", 4, "16Gi", 0.19)
YAML = "apiVersion: kubesched/v1\nkind: NodeTypes\ntypes:\n"


def read(tmp_path, text, encoding="utf-8"):
    (file := tmp_path / "types").write_bytes(text.encode(encoding))
    return read_node_types(file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}small,4,16Gi,0.19",
        "Our prices,,\r\n\r\n Price ,Name,CPU,Memory,\r\n$0.19,small,4.0,16 GiB,\r\n,,,,\r\n",
        "sep=;\nname;cpu;memory;price;pods\nsmall;4;16Gi;0,19 €;\n",
        '"name"\t"cpu"\t"memory"\t"price"\r"small"\t"4"\t"16Gi"\t"1.9E-01"\r',
        f"{YAML}- {{name: small, cpu: 4, memory: 16Gi, price: 0.19}}",
    ],
)
def test_as_people_and_spreadsheets_save_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [SMALL]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("small,4,16Gi,0.19", "no header"),
        (HEADER, "no node type"),
        (f"{HEADER}small,4,16,0.19", "line 2: memory: '16' counts bytes"),
        (f"{HEADER}small,four,16Gi,0.19", "line 2: cpu: 'four' is not a quantity"),
        (f"{HEADER}small,0,16Gi,0.19", "line 2: cpu: is 0"),
        (f"{HEADER}small,4,16Gi,", "line 2: price: is required"),
        (f"{HEADER}small,4,16Gi,nan", "line 2: price: must be a number"),
        (f"{HEADER}small,4,16Gi,0,19", "line 2: has more cells"),
        (f'{HEADER}small,4,16Gi,"1,536"', "line 2: price: '1,536' is ambiguous"),
        (f"{HEADER}a b,4,16Gi,1", "line 2: name: 'a b' cannot be a label"),
        (f"{HEADER}a,4,16Gi,1\na,8,16Gi,2", "'a' is there twice"),
        (f"{YAML}- {{name: a, cpu: 4, memory: 1Gi, price: -1}}", r"types\[0\].price: is -1"),
        (f"{YAML}- {{name: a, cpus: 4, memory: 1Gi, price: 1}}", "Did you mean cpu"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("provider", "pods", "cpu", "memory"),
    [
        ("none", 110, "4", "16Gi"),
        ("eks", 58, "3920m", "14162Mi"),
        ("gke", 110, "3920m", "13621Mi"),
        ("aks", 110, "3860m", "14034Mi"),
        ("aks", 250, "3860m", "12188Mi"),
    ],
)
def test_providers_reservations(provider, pods, cpu, memory):
    room = NodeType("m", 4, "16Gi", 1, pods).allocatable(provider)

    assert room == {"cpu": cpu, "memory": memory, "pods": str(pods)}


def test_a_real_node_of_the_type_outranks_the_formula():
    real = testing.node("n", cpu="3500m", labels={"node.kubernetes.io/instance-type": "small"})

    assert SMALL.shape("a", "eks", [real], []).node.allocatable["cpu"] == 3500
