"""Walks of a graph of definitions."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node")


def reached_from(start: Node, uses: Callable[[Node], Iterable[Node]]) -> dict[Node, set[Node]]:
    """Each node that is reached, with those that it uses."""
    graph: dict[Node, set[Node]] = {}
    pending = [start]
    while pending:
        if (node := pending.pop()) not in graph:
            graph[node] = set(uses(node))
            pending += graph[node]
    return graph


def leading_to(ends: Iterable[Node], graph: Mapping[Node, set[Node]]) -> set[Node]:
    """With the ends themselves."""
    found = set(ends)
    while more := {node for node, used in graph.items() if used & found} - found:
        found |= more
    return found
