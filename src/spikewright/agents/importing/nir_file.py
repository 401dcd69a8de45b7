"""A NIR file as plain nodes and edges, and the order in which its signal meets them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from spikewright.agents.importing import hdf5
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError, require_extra

MAX_NODES = 1024
SEAL, COPY = "spikewright_digest", "spikewright_agent"
"""In the metadata of our own exports: a digest of the graph, and the bytes of the agent's file."""


def is_nir(path: Path) -> bool:
    if not path.is_file():
        return False
    with storage.blaming(path, "agent"), path.open("rb") as file:
        return file.read(len(hdf5.SIGNATURE)) == hdf5.SIGNATURE or path.suffix.lower() == ".nir"


def digest(nodes: Mapping[str, Mapping[str, Any]], edges: Iterable[Iterable[str]]) -> str:
    content = hashlib.sha256(json.dumps(sorted(map(list, edges))).encode())
    for name, node in sorted(nodes.items()):
        for field, value in sorted(node.items()):
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                content.update(f"{name}.{field}".encode() + value.tobytes())
    return content.hexdigest()


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    fields: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.fields.get("type", "untyped"))

    def __getitem__(self, field: str) -> Any:
        if not isinstance(value := self.fields.get(field), np.ndarray):
            raise SpikewrightError(f"it has no {field}")
        return str(value) if value.dtype.kind == "U" else value

    def get(self, field: str, default: Any) -> Any:
        return self[field] if field in self.fields else default

    def __str__(self) -> str:
        return f"the node {self.name!r:.60} ({self.kind:.40})"


@dataclass(frozen=True)
class Graph:
    """With the nodes of any graph within it as its own."""

    nodes: dict[str, Node]
    edges: list[tuple[str, str]]
    metadata: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> Self:
        require_extra("nir", "h5py")
        try:
            root = hdf5.read(file, storage.MAX_BYTES["agent"]).get("node", {})
            if not isinstance(root, dict) or "nodes" not in root:
                raise ValueError("it holds no graph")
        except ValueError as error:
            raise SpikewrightError(
                f"it is damaged, or is no plain NIR file ({error}); write it again with nir.write"
            ) from None
        graph = cls({}, [], root.get("metadata", {}))
        graph._add(root, "")
        if len(graph.nodes) > MAX_NODES:
            raise SpikewrightError(f"it has more nodes than the limit of {MAX_NODES}")
        return graph

    @property
    def is_unedited_export(self) -> bool:
        fields = {name: node.fields for name, node in self.nodes.items()}
        return str(self.metadata.get(SEAL)) == digest(fields, self.edges)

    def walk(self) -> Iterator[tuple[Node, list[Node] | None]]:
        """From the input to the output: each node, and those of any cycle back to it."""
        following: dict[str, list[str]] = defaultdict(list)
        for start, end in dict.fromkeys(self.edges):
            following[start].append(end)
        name, seen = self._only(list(self.nodes), "Input", outer=True), set[str]()
        while name not in seen:
            cycles = {each: _way_back(each, name, following) for each in following[name]}
            onward = [each for each, way in cycles.items() if way is None]
            ways = [way for way in cycles.values() if way is not None]
            if len(onward) > 1 or len(ways) > 1:
                raise _no_chain(f"{self.nodes[name]} feeds {len(cycles)} others")
            if any(seen.intersection(way) for way in ways):
                raise _no_chain(f"{self.nodes[name]} leads back to an earlier node")
            seen.update([name, *(ways[0] if ways else ())])
            yield self.nodes[name], [self.nodes[each] for each in ways[0]] if ways else None
            if not onward:
                break
            (name,) = onward
        if self.nodes[name].kind != "Output":
            raise _no_chain(f"{self.nodes[name]} leads to no Output")
        for name in self.nodes.keys() - seen:
            raise _no_chain(f"{self.nodes[name]} is not on the way from the Input")

    def _add(self, group: dict[str, Any], prefix: str) -> tuple[str, str]:
        """The result is the names of the group's own input and output."""
        ends, own = {}, []
        for name, fields in group["nodes"].items():
            if (node := Node(prefix + name, fields)).kind == "NIRGraph":
                ends[name] = self._add(fields, f"{node.name}/")
            else:
                self.nodes[node.name], ends[name] = node, (node.name, node.name)
                own.append(node.name)
        for start, end in np.reshape(group["edges"], (-1, 2)).tolist():
            self.edges.append((self._end(start, ends, prefix, 1), self._end(end, ends, prefix, 0)))
        return self._only(own, "Input"), self._only(own, "Output")

    def _end(self, name: str, ends: dict[str, tuple[str, str]], prefix: str, side: int) -> str:
        if name in ends:
            return ends[name][side]
        if (inner := prefix + name.replace(".", "/")) in self.nodes:  # As in "layer.output".
            return inner
        raise ValueError(f"an edge joins {name!r:.60}, which is no node")

    def _only(self, names: list[str], kind: str, outer: bool = False) -> str:
        found = [e for e in names if self.nodes[e].kind == kind and not (outer and "/" in e)]
        if len(found) != 1:
            raise _no_chain(f"it has {len(found)} {kind} nodes")
        return found[0]


def _way_back(name: str, start: str, following: dict[str, list[str]]) -> list[str] | None:
    """The nodes from `name` to `start`, if they are a path with no fork."""
    way: list[str] = []
    while name != start:
        if len(following[name]) != 1 or len(way) > 16:
            return None
        way.append(name)
        (name,) = following[name]
    return way


def _no_chain(fault: str) -> SpikewrightError:
    return SpikewrightError(
        f"{fault}; a graph must be one chain, whose only cycles lead from neurons back to them"
    )
