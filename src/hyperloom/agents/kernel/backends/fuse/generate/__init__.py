"""Writes Triton kernels and their launcher from the graph of a chain.

`stages` decides which nodes are stored, and by which kernel. `evaluation` finds a stored element's value by
following its index back through the views to the inputs. The rest is text.
"""

import contextlib
import dataclasses
import keyword
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.fuse.generate.kernel import write_kernels
from hyperloom.agents.kernel.backends.fuse.generate.launcher import write_launcher
from hyperloom.agents.kernel.backends.fuse.generate.memory import Memory
from hyperloom.agents.kernel.backends.fuse.generate.names import RESERVED
from hyperloom.agents.kernel.backends.fuse.generate.stages import plan
from hyperloom.agents.kernel.backends.fuse.generate.tiling import Block, Tile, candidates, cut
from hyperloom.runtime.fusion.graph import ONE, Graph, Node, Size, UnfusableError
from hyperloom.runtime.wire import Target

__all__ = ["Generated", "Tile", "generate", "tiles"]


@dataclass(frozen=True)
class Generated:
    text: str
    parameters: tuple[str, ...]
    """The inputs that the launcher takes, in order."""
    imports: tuple[str, ...]


@contextlib.contextmanager
def _refusing_long_chains() -> Iterator[None]:
    """A value is found by recursion, through every operator that leads to it."""
    try:
        yield
    except RecursionError:
        raise UnfusableError("it has too many operators in a row") from None


@_refusing_long_chains()
def generate(graph: Graph, name: str, tile: Tile, broadcast: Mapping[str, tuple[int, ...]]) -> Generated:
    """`broadcast` has the axes of inputs that may be of length 1, in place of their variable's.

    Offsets have 32 bits. The launcher's caller sees to it that no node has, or spans, 2**31 elements.
    """
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name) or name in RESERVED:
        raise UnfusableError(f"{name!r} is no name for a launcher")
    pairs = {number for number, node in enumerate(graph.nodes) if node.dtype == "complex64"}
    graph = _in_floats(graph)
    stages = plan(graph)
    if not stages:
        raise UnfusableError("it computes nothing")
    stored = [graph.home(root.node).node for stage in stages for root in stage.roots]
    memory = Memory(graph, name, stored, broadcast)
    kernels = write_kernels(stages, tile, memory)
    launcher, parameters = write_launcher(name, kernels, memory, pairs)
    text = "\n\n\n".join([*(each.text for each in kernels), launcher]) + "\n"
    imports = ["import torch"] if "torch." in text else []
    imports += ["import triton", "import triton.language as tl"]
    if "libdevice." in text:
        imports.append("from triton.language.extra import libdevice")
    return Generated(text, parameters, tuple(imports))


@_refusing_long_chains()
def tiles(graph: Graph, target: Target) -> list[Tile]:
    """The best guess first. No two give the same kernels."""
    stages = plan(_in_floats(graph))
    by_effect: dict[tuple[Block, ...], Tile] = {}
    for tile in candidates(target):
        by_effect.setdefault(tuple(cut(stage.outline, tile) for stage in stages), tile)
    return list(by_effect.values())


def _in_floats(graph: Graph) -> Graph:
    """Triton has no complex numbers."""

    def real(node: Node) -> Node:
        shape, strides = (*node.shape, Size(2)), (*(each * Size(2) for each in node.strides), ONE)
        return dataclasses.replace(node, dtype="float32", shape=shape, strides=strides)

    nodes = tuple(real(node) if node.dtype == "complex64" else node for node in graph.nodes)
    return dataclasses.replace(graph, nodes=nodes)
