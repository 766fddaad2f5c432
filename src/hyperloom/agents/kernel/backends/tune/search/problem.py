"""Describes a group of recorded calls as the tuning database knows problems."""

import ast
import hashlib
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.tune.emit.forms import Form
from hyperloom.agents.kernel.backends.tune.space.epilogue import epilogue_of
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource
from hyperloom.judge.domains.patterns import INDICES, call_of, leaves, shape_of, widths_of
from hyperloom.parsing.python import Function, function_at, names_in, parse
from hyperloom.patches.diff import read_text
from hyperloom.records.domain import Pattern
from hyperloom.records.tuning import ShapeClass, TritonProblem
from hyperloom.runtime.wire import Case, Launch


class Problems:
    """Reads the sources once, for all the calls from one line of one launcher."""

    def __init__(self, task: Task, form: Form, source: KernelSource, case: Case) -> None:
        self._task, self._form = task, form
        self._kernel = source.kernel
        parts = [*_with_what_it_names(source.kernel, parse(source.text)), *source.helpers]
        if case.callee.is_function:
            site = case.site
            parts += filter(None, [function_at(parse(read_text(Path(site.path))), site.function, site.line)])
        self._source_hash = hashlib.sha256(ascii(list(map(ast.unparse, parts))).encode()).hexdigest()

    def of(self, cases: Sequence[Case]) -> TritonProblem:
        # Not the heaviest case: that depends on timing, and the key must come out the same next time.
        launch = max(cases, key=lambda case: (case.size, repr(case.launch.tensors))).launch
        epilogues = [epilogue_of(self._kernel, case.launch) for case in cases]
        outputs = {
            case.launch.tensors[name].dtype
            for case, epilogue in zip(cases, epilogues, strict=True)
            for name in epilogue.outputs
        }
        constants = [self._constants(case.launch) for case in cases]
        shape = ShapeClass(
            sizes={name: tuple(map(_rounded_up, each.shape)) for name, each in launch.tensors.items()},
            constants={
                name: "|".join(sorted({each.get(name, "") for each in constants}))
                for name in sorted(set[str]().union(*constants))
            },
            widths=widths_of(cases[0]),
        )
        return TritonProblem(
            kernel=self._kernel.name,
            source_hash=self._source_hash,
            arch=self._task.target.arch,
            compute_units=self._task.target.compute_units,
            triton=self._task.triton,
            dtypes={name: each.dtype for name, each in launch.tensors.items()},
            shape=shape,
            output_dtypes=tuple(sorted(outputs)),
            has_linear_epilogue=all(each.is_linear for each in epilogues),
        )

    def likeness(self, case: Case) -> str:
        """The same for cases that can share a config: they differ only in sizes of one power of two."""
        launch = case.launch
        supplied = {name for wrapper in launch.wrappers for name in wrapper.supplies}
        # Like an index, a scale that is broadcast over the sequences is no work.
        arguments = leaves(call_of(case, False))
        dense = [shape_of(leaf) for leaf in arguments if not _is_broadcast(leaf)]
        broadcast = [shape_of(leaf) for leaf in arguments if shape_of(leaf) not in dense]
        tensors = {
            name: (each.dtype, () if is_small else tuple(map(_rounded_up, each.shape)))
            for name, each in launch.tensors.items()
            for is_small in [each.dtype in INDICES or list(each.shape) in broadcast]
        }
        constants = {name: value for name, value in self._constants(launch).items() if name not in supplied}
        return repr((tensors, constants, widths_of(case)))

    def _constants(self, launch: Launch) -> dict[str, str]:
        chosen = {knob.name for knob in self._form.knobs} | launch.autotuned.keys()
        layout = {
            name: 1 for name, value in launch.scalars.items() if "stride" in name.lower() and value == 1
        }
        return {
            name: ascii(value) for name, value in (launch.constexprs | layout).items() if name not in chosen
        }


def _is_broadcast(leaf: Pattern) -> bool:
    return bool(leaf.strides and not any(stride.factor for stride in leaf.strides))


def _rounded_up(size: int) -> int:
    return size and 1 << (size - 1).bit_length()


def _with_what_it_names(kernel: Function, module: ast.Module) -> list[ast.stmt]:
    """The kernel, and the helpers and constants of its file that it reaches."""
    found: list[ast.stmt] = [kernel]
    defining = [
        (node, {node.name} if isinstance(node, Function) else names_in(node, ast.Store))
        for node in module.body
        if isinstance(node, Function | ast.Assign | ast.AnnAssign)
    ]
    for user in found:
        used = names_in(user) - names_in(user, ast.Store)
        found += [node for node, names in defining if names & used and node not in found]
    return found
