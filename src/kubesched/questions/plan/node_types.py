"""The kinds of node that can be bought, and what a provider leaves of them for pods."""

import csv
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from kubesched.framework import log
from kubesched.manifests.documents import API_VERSION, convert_document, faults_error
from kubesched.manifests.kinds import Json
from kubesched.manifests.sources import Source
from kubesched.objects import InputError, Node, Object, Struct, Taint, format_amount
from kubesched.objects.node import ZONE_LABEL
from kubesched.objects.quantity import Quantity, parse_amount
from kubesched.objects.selectors import is_label_value
from kubesched.objects.storage import CSINode, PersistentVolume, StorageClass
from kubesched.questions.configuration import DocumentSource, read_document
from kubesched.scheduler.config import repeated
from kubesched.scheduler.strict import convert
from kubesched.simulate.controllers.provisioner import driver_of
from kubesched.simulate.shapes import Shape

Provider = Literal["eks", "gke", "aks", "none"]

KIND = "NodeTypes"
TYPE_LABEL = "node.kubernetes.io/instance-type"
_MIB = 2**20
_COLUMNS = ("name", "cpu", "memory", "price", "pods", "gpu", "volumes", "storage", "arch")
# 1,536 could be either of two numbers. 0,536 and 1,5 cannot.
_DECIMAL_COMMA = re.compile(r"(?![1-9][0-9]{0,2},[0-9]{3}$)[0-9]+,[0-9]+")
# Each step of a scale: where it starts, and the share that is reserved from there up.
_CPU_SCALE = ((0, 0.06), (1000, 0.01), (2000, 0.005), (4000, 0.0025))
_AKS_CPU_SCALE = ((0, 0.06), (1000, 0.04), (2000, 0.02), (4000, 0.01))
_GKE_MIB_SCALE = ((0, 0.25), (4096, 0.2), (8192, 0.1), (16384, 0.06), (131072, 0.02))
_EVICTION_MIB = 100


class NodeType(Struct, frozen=True):
    name: str
    cpu: Quantity
    memory: Quantity
    price: float
    pods: Quantity = 110
    gpu: Quantity = 0
    volumes: int | None = None
    """How many each storage driver can attach."""
    storage: Quantity = 0
    arch: str = "amd64"
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    resources: dict[str, Quantity] = {}

    @property
    def capacity(self) -> dict[str, str]:
        named = {"cpu": self.cpu, "memory": self.memory, "pods": self.pods}
        named |= {"nvidia.com/gpu": self.gpu, "ephemeral-storage": self.storage}
        return {name: str(each) for name, each in (named | self.resources).items() if each}

    def allocatable(self, provider: Provider) -> dict[str, str]:
        if provider == "none":
            return self.capacity
        cpu, mib = parse_amount("cpu", self.cpu), parse_amount("memory", self.memory) / _MIB
        pods = parse_amount("pods", self.pods)
        cpu -= round(_reserved(cpu, _AKS_CPU_SCALE if provider == "aks" else _CPU_SCALE))
        if provider == "eks":
            mib -= 0.075 * mib + 255 + 11 * pods
        elif provider == "gke":
            mib -= max(255, _reserved(mib, _GKE_MIB_SCALE))
        else:
            mib -= min(20 * pods + 50, mib / 4)
        memory = f"{max(0, math.floor(mib - _EVICTION_MIB))}Mi"
        return self.capacity | {"cpu": format_amount("cpu", cpu), "memory": memory}

    def shape(self, zone: str, provider: Provider, nodes: list[Node], drivers: list[str]) -> Shape:
        """With a provider, a real node of the type shows better than its formula what is left."""
        name = f"{self.name}-{zone}".strip("-").lower().replace("_", "-")
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": self.arch}
        # Storage drivers have zone labels of their own, which their volumes select.
        keys = {key for node in nodes[:1] for key in node.labels if key.endswith("/zone")}
        labels |= dict.fromkeys([ZONE_LABEL, *sorted(keys)] if zone else (), zone)
        room: Json = self.allocatable(provider)
        if provider != "none":
            real = (node for node in nodes if node.labels.get(TYPE_LABEL) == self.name)
            room |= next((node.status.allocatable for node in real), {})
        status = {"capacity": self.capacity, "allocatable": room}
        meta = {"name": name, "labels": labels | {TYPE_LABEL: self.name} | self.labels}
        node = Node.from_dict({"metadata": meta, "spec": {"taints": self.taints}, "status": status})
        limit = {"topologyKeys": [ZONE_LABEL] * bool(zone), "allocatable": {"count": self.volumes}}
        spec = {"drivers": [{"name": each, "nodeID": name, **limit} for each in drivers]}
        csi_node = CSINode.from_dict({"metadata": {"name": name}, "spec": spec})
        return Shape(node, [] if self.volumes is None else [csi_node])

    def faults(self) -> Iterator[str]:
        if not (self.name and is_label_value(self.name)):
            yield f"name: {self.name!r:.80} cannot be a label. Use letters, digits, '-' and '.'."
        if not 0 <= self.price < 1e12:
            yield f"price: is {self.price}. Write a number from 0."
        if (self.volumes or 0) < 0:
            yield f"volumes: is {self.volumes}. Write a number from 0."
        for resource, quantity in (dict.fromkeys(_COLUMNS[1:3], "0") | self.capacity).items():
            try:
                amount = parse_amount(resource, quantity)
            except ValueError as error:
                yield f"{resource}: {error}"
                continue
            if resource in ("memory", "ephemeral-storage") and amount < _MIB:
                yield f"{resource}: {quantity!r} counts bytes. Give its unit, such as 16Gi."
            elif quantity.startswith("-") or (resource == "cpu" and not amount):
                yield f"{resource}: is {quantity}. Write more than 0."


class _NodeTypesDocument(Struct, frozen=True):
    types: tuple[NodeType, ...]
    api_version: str = ""
    kind: str = ""
    metadata: Json = {}


def storage_drivers(objects: Iterable[Object]) -> list[str]:
    names = set()
    for obj in objects:
        if isinstance(obj, StorageClass):
            names.add(driver_of(obj))
        elif isinstance(obj, PersistentVolume) and obj.spec.csi:
            names.add(obj.spec.csi.driver)
    return sorted(names - {"kubernetes.io/no-provisioner"})


def _reserved(amount: float, scale: tuple[tuple[int, float], ...]) -> float:
    reserved = 0.0
    for start, share in reversed(scale):
        reserved += share * max(0, amount - start)
        amount = min(amount, start)
    return reserved


def read_node_types(source: DocumentSource) -> list[NodeType]:
    """From CSV, or from a NodeTypes document. Raises `InputError`."""
    is_path, faults = isinstance(source, str | os.PathLike), list[str]()
    name = str(source) if is_path else "node_types"
    text = "".join(Source(name, Path(name)).chunks()) if is_path else KIND
    if KIND in text or name.endswith((".yaml", ".yml", ".json")):
        raw, name = read_document(source, API_VERSION, KIND, "node_types")
        listed = convert_document(raw, KIND, _NodeTypesDocument, name).types
        types = {f"types[{index}].": each for index, each in enumerate(listed)}
    else:
        rows = _csv_rows(text, name).items()
        types = {at: each for at, row in rows if (each := convert(row, NodeType, at, faults))}
        faults = [fault.replace(": .", ": ", 1) for fault in faults]
    faults += (place + fault for place, each in types.items() for fault in each.faults())
    twice = repeated([each.name for each in types.values()])
    faults += (f"name: {each!r:.80} is there twice. Remove or rename one." for each in twice)
    if faults or not types:
        raise faults_error(name, faults or ["it lists no node type. Add one."])
    return list(types.values())


def _csv_rows(text: str, name: str) -> dict[str, Json]:
    """By their place. Spreadsheets choose the separator, and people put titles above the header."""
    lines = text.splitlines(keepends=True)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            headers = ([cell.strip().lower() for cell in row] for row in reader)
            header = next((row for row in headers if {"name", "cpu"} <= set(row)), None)
            rows = {f"line {reader.line_num}: ": [cell.strip() for cell in row] for row in reader}
        except csv.Error as error:
            raise InputError(f"{name}: line {reader.line_num}: {error}. Save it as CSV.") from error
        if header is not None:
            break
    else:
        raise InputError(f"{name}: it has no header. Start it with: {','.join(_COLUMNS[:4])}")
    if twice := [each for each in repeated(header) if each in _COLUMNS]:
        raise InputError(f"{name}: the column {twice[0]} is there twice. Remove one.")
    if unknown := ", ".join(each for each in header if each and each not in _COLUMNS):
        log.warning(f"{name}: ignored columns: {unknown}. Known are {', '.join(_COLUMNS)}.")
    found: dict[str, Json] = {}
    for place, row in rows.items():
        if any(row[len(header) :]):
            raise InputError(f"{name}: {place}has more cells than the header. Quote any comma.")
        cells = zip(header, row, strict=False)
        if known := {key: _plain(key, cell) for key, cell in cells if cell and key in _COLUMNS}:
            found[place] = known
    numbers = (row.get(key, "") for row in found.values() for key in ("cpu", "price"))
    has_commas = any(map(_DECIMAL_COMMA.fullmatch, numbers))
    for place, known in found.items():
        for key in [key for key in known if key not in ("name", "arch")]:
            known[key] = _value(known[key], has_commas, f"{name}: {place}{key}")
    return found


def _plain(column: str, cell: str) -> str:
    """Without a currency's sign, spaces, or the B of GiB."""
    return cell if column in ("name", "arch") else re.sub(r"[\s$€£¥]|(?<=i)B$", "", cell)


def _value(cell: str, has_commas: bool, place: str) -> Any:
    if ("." if has_commas else ",") in cell:
        fix = "Use one decimal mark throughout, and no separator of thousands."
        raise InputError(f"{place}: {cell!r:.60} is ambiguous. {fix}")
    cell = cell.replace(",", ".")
    if not re.fullmatch(r"[0-9]{0,12}\.?[0-9]+([eE][-+]?[0-9]{1,2})?", cell):
        return cell
    return int(number) if (number := float(cell)).is_integer() else number
