"""Nodes as rows of columns.

Rows have no gaps: when a node goes, the last row takes its place. So a plugin's arrays
need no mask for deleted nodes, and all nodes are a slice rather than a copy.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from kubesched.cluster.cache import Cache
from kubesched.cluster.columns import CodedColumn, Column
from kubesched.cluster.guard import guarded
from kubesched.objects import Node

Reader = Callable[[Node], Any]


class NodeTable:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.row_of: dict[str, int] = {}
        self.capacity = 64
        self.version = 0
        """Rises when a node comes, goes or changes, but not on a heartbeat."""
        self.removals = 0
        self.annotations_matter = False
        """Whether those count as a change. No plugin that ships works anything out from them."""
        self.allocatable: dict[str, Column] = {}
        self.zeros: CodedColumn[Any] = CodedColumn(self.capacity)
        self.coded: Cache[Hashable, tuple[Reader, CodedColumn[Any]]] = Cache(128)
        self._label_keys: Counter[str] = Counter()

    def put(self, node: Node) -> int:
        row = self.row_of.get(node.name)
        if row is None:
            row = self.row_of[node.name] = len(self.nodes)
            if row == self.capacity:
                self.capacity *= 2
                for column in self._columns():
                    column.grow(self.capacity)
            self.nodes.append(node)
            self.version += 1
        else:
            old, self.nodes[row] = self.nodes[row], node
            self._clear(row, old)
            self.version += self._typed_fields(old) != self._typed_fields(node)
        self._label_keys.update(node.labels.keys())
        for resource, amount in node.allocatable.items():
            if resource not in self.allocatable:
                self.allocatable[resource] = Column(self.capacity)
            self.allocatable[resource].data[row] = amount
        for read, coded in self.coded.values():
            coded.set(row, read(node))
        return row

    def remove(self, name: str) -> None:
        row = self.row_of.pop(name)
        self._clear(row, self.nodes[row])
        for _, coded in self.coded.values():
            coded.set(row, None)
        last = self.nodes.pop()
        if last.name != name:
            self.nodes[row] = last
            self.row_of[last.name] = row
            for column in self._columns():
                column.move(len(self.nodes), row)
        self.removals += 1
        self.version += 1

    def label(self, key: str) -> CodedColumn[str]:
        if key not in self._label_keys:
            return self.zeros
        return self.coded.get(key, lambda: self._build(lambda node: node.labels.get(key)))[1]

    def column(self, read: Reader) -> CodedColumn[Any]:
        return self.coded.get(read, lambda: self._build(partial(_hashable, read)))[1]

    def _build(self, read: Reader) -> tuple[Reader, CodedColumn[Any]]:
        column: CodedColumn[Any] = CodedColumn(self.capacity)
        for row, node in enumerate(self.nodes):
            if (value := read(node)) is not None:
                column.set(row, value)
        return guarded(read, None), column

    def _clear(self, row: int, node: Node) -> None:
        for column in self.allocatable.values():
            column.data[row] = 0
        for key in node.labels:
            self._label_keys[key] -= 1
            if not self._label_keys[key]:
                del self._label_keys[key]

    def _typed_fields(self, node: Node) -> object:
        """Leaves out the resource version, which is all of them that a heartbeat changes."""
        kept = node.metadata.annotations if self.annotations_matter else {}
        return replace(node.metadata, resource_version="", annotations=kept), node.spec, node.status

    def _columns(self) -> list[Column]:
        return [self.zeros, *self.allocatable.values(), *(each for _, each in self.coded.values())]


@dataclass(frozen=True, slots=True)
class NodeMask:
    """Some nodes, in a bit each, and all that are gone. Removing one moves rows, and voids bits."""

    table: NodeTable = field(compare=False)
    removals: int
    bits: bytes

    def holds(self, name: str) -> bool:
        if (row := self.table.row_of.get(name)) is None:
            return True
        if self.removals != self.table.removals or row >= 8 * len(self.bits):
            return False
        return bool(self.bits[row >> 3] & 128 >> (row & 7))


def _hashable(read: Reader, node: Node) -> Any:
    hash(value := read(node))
    return value
