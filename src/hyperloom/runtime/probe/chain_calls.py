"""Records calls to chains. The workload runs files in which a call has taken each chain's place."""

import builtins
import dataclasses
import functools
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch

from hyperloom.runtime.blobs import Keeper
from hyperloom.runtime.findings import Findings, Plan, Tally
from hyperloom.runtime.fusion.objects import Reads
from hyperloom.runtime.fusion.purity import Purity
from hyperloom.runtime.fusion.watching import Listing
from hyperloom.runtime.launchers import tensor_type
from hyperloom.runtime.probe.cases import CaseCollector, Key, Snapshot
from hyperloom.runtime.values import UnstorableError, flatten, leaves_of, signature, tensors_in
from hyperloom.runtime.wire import Callee, Chain, Definition, Launch, Site

CAP_BYTES = 64 << 20
"""A chain's time does not depend on its values, so a sample of a large tensor does as well as all of it."""


class ChainRecorder:
    def __init__(self, plan: Plan, hold: Callable[[], None], folder: Path) -> None:
        self._plan, self._hold, self._folder = plan, hold, folder
        self._functions: dict[tuple[str, int], Callable[..., Any]] = {}
        self._reads = {chain.name: Reads() for chain in plan.chains}
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        for chain in plan.chains:
            # A name that its file lacks is sought here, so the file keeps its line numbers.
            setattr(builtins, chain.name, functools.partial(self._call, chain))
            vars(builtins)[chain.name].__module__ = __name__

    def _reset(self) -> None:
        self._busy = threading.Lock()
        self._keeper = Keeper(min(self._plan.cap_bytes, CAP_BYTES), True)
        self._collector = CaseCollector()
        self._objections: dict[Hashable, str | None] = {}
        self._described_in_part = Counter[str]()
        self._calls, self._obstacles = Counter[str](), dict[str, str]()

    def add_to(self, findings: Findings) -> Findings:
        chains = {chain.name: chain for chain in self._plan.chains}
        cases = [
            dataclasses.replace(case, callee=Callee("chain", chain.path, chain.name, chain))
            for case in self._collector.write(self._folder)
            for chain in [chains[case.site.function]]
        ]
        tallies = {name: Tally(self._calls[name], 0, self._obstacles.get(name)) for name in chains}
        return dataclasses.replace(
            findings, cases=(*findings.cases, *cases), tallies=findings.tallies | tallies
        )

    def _call(self, chain: Chain, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            _define_for_dynamo(chain.path, chain.name, chain.definition)
            return _for_dynamo[chain.name](*arguments)
        function = self._function(chain, sys._getframe(1).f_globals)
        # The patch of a chain around this one will not come here, and a watch serves one thread.
        if torch.jit.is_tracing() or not self._busy.acquire(blocking=False):
            return function(*arguments)
        try:
            if call := self._admitted(chain, arguments):
                return self._record(chain, *call, function, arguments)
        finally:
            self._busy.release()
        return function(*arguments)

    def _admitted(self, chain: Chain, arguments: Any) -> tuple[Key, Any] | None:
        self._hold()
        self._calls[chain.name] += 1
        try:
            described = self._reads[chain.name].described(arguments)
            key = _key(chain, described)
            objection = self._of_the_state(described) or self._objections.get((chain.name, key.coarse))
        except UnstorableError as error:
            objection = str(error)
        if objection:
            self._obstacles.setdefault(chain.name, objection)
            return None
        return key, described

    def _record(self, chain: Chain, key: Key, described: Any, function: Any, arguments: Any) -> Any:
        group = self._collector.group(key)
        is_known = (chain.name, key.coarse) in self._objections
        if is_known and (not group or group.key != key or group.latest):
            if group:
                group.calls[chain.name, None] += 1
            return function(*arguments)
        reads, listing, purity = self._reads[chain.name], Listing(), Purity()
        known = len(reads)
        with listing, reads.watching(arguments), purity.watching():
            result = function(*arguments)
        if len(reads) > known:  # The arguments were described in part. The next call will have them whole.
            self._described_in_part[chain.name] += 1
            return result
        objection = (listing.obstacle and f"it runs {listing.obstacle}") or purity.objection()
        if not objection and reads.has_written:
            objection = "it changes a list or a dict that it is given"
        self._objections[chain.name, key.coarse] = objection
        if objection:
            self._obstacles.setdefault(chain.name, objection)
        elif group and listing.names:
            group.calls[chain.name, None] += 1 + self._described_in_part.pop(chain.name, 0)
            if group.key == key:
                snapshot = Snapshot.of(*flatten((described, {})), self._keeper)
                launch = _launch(chain, described, listing, purity)
                group.replace((chain.name, None), snapshot, _site(chain, purity), launch)
        return result

    def _function(self, chain: Chain, scope: dict[str, Any]) -> Callable[..., Any]:
        if (key := (chain.name, id(scope))) not in self._functions:
            self._functions[key] = _defined(chain.name, chain.definition, scope)
        return self._functions[key]

    def _of_the_state(self, described: Any) -> str | None:
        """A patch steps aside in each of these."""
        tensors, has_gpu = list(tensors_in(described)), self._plan.execution == "gpu"
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            return "autograd is on"
        if torch.is_autocast_enabled():
            return "autocast is on"
        if has_gpu and not all(each.is_cuda for each in tensors):
            return "it is given a tensor on the CPU"
        if has_gpu and torch.cuda.is_current_stream_capturing():
            return "it is captured in a graph"
        return None


def _defined(name: str, definition: str, scope: dict[str, Any]) -> Any:
    made: dict[str, Any] = {}
    exec(compile(definition, f"<{name}>", "exec", dont_inherit=True), scope, made)
    return made[name]


def _define_for_dynamo(path: str, name: str, definition: str) -> None:
    """It has no frame to show for the caller. It runs this without tracing it."""
    scopes = (getattr(each, "__dict__", {}) for each in list(sys.modules.values()))
    scope = next(each for each in scopes if os.path.realpath(each.get("__file__") or "") == path)
    _for_dynamo.setdefault(name, _defined(name, definition, scope))


_for_dynamo: dict[str, Any] = {}
vars(_define_for_dynamo)["_dynamo_marked_constant"] = True  # Its decorator would import all of Dynamo.


def _key(chain: Chain, described: Any) -> Key:
    # A float becomes a constant of the kernel.
    floats = tuple(leaf for leaf in leaves_of(described) if type(leaf) is float)
    return Key("chain", chain.name, (signature(described), floats), (signature(described, True), floats))


def _site(chain: Chain, purity: Purity) -> Site:
    return Site(
        chain.path, chain.name, chain.first_line, {str(each): each for each in purity.thresholds()}, {}
    )


def _launch(chain: Chain, described: Any, listing: Listing, purity: Purity) -> Launch:
    tensors = {
        name + "'" * number: tensor_type(tensor)
        for name, value in zip(chain.parameters, described, strict=True)
        for number, tensor in enumerate(tensors_in(value))
    }
    return Launch.outside_triton(
        kernel=Definition(chain.name, chain.path, chain.first_line),
        parameters=chain.parameters,
        tensors=tensors,
        scalars=purity.globals,
        operators=tuple(listing.steps),
    )
