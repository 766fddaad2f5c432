"""The rewritten copies of a kernel that a patch adds beside it."""

import ast
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hyperloom.agents.kernel.backends.tune.rewrites import rewritten
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import Rewrite, Subject
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import Function, imported_names, names_in, names_taken, parse
from hyperloom.patches.diff import lines_of
from hyperloom.patches.editor import Editor


def can_copy(kernel: Function, kernel_text: str, site: LaunchSite) -> bool:
    """A copy needs a plain, top-level Triton kernel that the launcher names."""
    arguments = kernel.args
    return (
        not kernel.col_offset
        and kernel.body[0].lineno > kernel.lineno
        and [ast.unparse(each).partition("(")[0] for each in kernel.decorator_list[-1:]] == ["triton.jit"]
        and "tl" in imported_names(parse(kernel_text))
        and not (arguments.vararg or arguments.kwarg or arguments.kwonlyargs or arguments.posonlyargs)
        and kernel.name in names_in(site.function)
        and not site.is_wrapped_earlier
        and not any(kernel.name in step.stores for step in site.steps)
    )


def import_of(kernel: Function, kernel_path: Path, launcher_text: str) -> ast.ImportFrom | None:
    """Where a launcher's file takes the kernel straight from the file that defines it."""
    found = [
        node
        for node in ast.walk(parse(launcher_text))
        if isinstance(node, ast.ImportFrom)
        and kernel.name in (each.asname or each.name for each in node.names)
    ]
    is_direct = len(found) == 1 and (found[0].module or "").rpartition(".")[2] == kernel_path.stem
    return found[0] if is_direct else None


@functools.lru_cache(maxsize=32)
def _names_in_file(text: str) -> frozenset[str]:
    return frozenset(names_taken(parse(text)))


@dataclass
class Copies:
    """Shapes that take the same rewrites share a copy."""

    _names: dict[str, str] = field(default_factory=dict)
    _sources: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self._sources)

    def name_for(self, subject: Subject, rewrites: Sequence[Rewrite]) -> str:
        anonymous = rewritten(subject, rewrites, "copy")
        if anonymous not in self._names:
            taken = {*self._sources, *_names_in_file(subject.file_text)}
            choices = (
                f"{subject.launch.alias or subject.kernel.name}_rewritten{f'_{number}' if number > 1 else ''}"
                for number in range(1, 999)
            )
            name = self._names[anonymous] = next(each for each in choices if each not in taken)
            changes = ", ".join(each.knob.name for each in rewrites)
            note = f"# `{subject.kernel.name}` with {changes}, for the calls in its launcher's table.\n"
            self._sources[name] = note + rewritten(subject, rewrites, name)
        return self._names[anonymous]

    def write(self, editor: Editor, kernel: Function) -> None:
        text = "".join(f"\n\n{source}" for source in self._sources.values())
        editor.insert_below(kernel.end_lineno or 0, [line.removesuffix("\n") for line in lines_of(text)])
