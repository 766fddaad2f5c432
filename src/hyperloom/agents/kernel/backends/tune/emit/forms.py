"""The two forms of a tuning patch: a choice in the launcher, or a decorator on the kernel."""

import ast
import contextlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from hyperloom.agents.kernel.backends.tune.emit.choice import Choice, choosing, comment
from hyperloom.agents.kernel.backends.tune.emit.copies import Copies, can_copy, import_of
from hyperloom.agents.kernel.backends.tune.emit.guard import (
    Guard,
    Term,
    equals,
    pinned_names,
    size_range,
    terms_at,
    value_of,
)
from hyperloom.agents.kernel.backends.tune.emit.hoisting import foreseen
from hyperloom.agents.kernel.backends.tune.emit.operands import operand_test
from hyperloom.agents.kernel.backends.tune.emit.relaunch import Relaunch
from hyperloom.agents.kernel.backends.tune.rewrites import rewrites_for
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import Regrid, Rewrite, Subject
from hyperloom.agents.kernel.backends.tune.space.epilogue import can_split
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob, in_use, option_knobs, tile_knobs
from hyperloom.agents.kernel.backends.tune.space.usage import usage_of
from hyperloom.parsing.launch_site import (
    LaunchSite,
    find_launch,
    launches_in,
    names_in,
    names_taken,
    parse,
    same,
    unused_name,
)
from hyperloom.patches.diff import make_diff, read_text
from hyperloom.patches.editor import Editor
from hyperloom.runtime.wire import Case, Launch, Target


@dataclass(frozen=True)
class GuardedConfig:
    guard: Guard
    config: Config
    case: Case
    """One that the guard admits."""


class Form(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def knobs(self) -> list[Knob]: ...

    def rewrites(self, case: Case) -> list[Rewrite]: ...

    def guard(self, case: Case) -> Guard: ...

    def diff(self, branches: Sequence[GuardedConfig], root: Path) -> str: ...


def form_for(cases: Sequence[Case], source: KernelSource, target: Target) -> Form | None:
    """The form that frees the most knobs. All the cases come from one line of one launcher."""
    case, launch, usage = cases[0], cases[0].launch, usage_of(source.kernel, source.helpers)
    options = [knob for knob in option_knobs(usage, target) if knob.name not in launch.parameters]
    if case.level == "launcher":
        text = read_text(Path(case.site.path))
        if site := find_launch(parse(text), case.site.function, case.site.line, launch.parameters):
            may_split = all(can_split(source.kernel, each.launch, target) for each in cases)
            tiles = [
                knob
                for knob in tile_knobs(site, [each.launch for each in cases], usage, may_split)
                if all(each.launch.constexprs.get(knob.name) in knob.values for each in cases)
            ]
            # The choice precedes a knob's first use, and follows all that its guard reads.
            starts = sorted({len(site.steps), *(step for knob in tiles for step, _ in knob.uses)})
            choices = [
                [knob for knob in tiles if all(step >= start for step, _ in knob.uses)] for start in starts
            ]
            for knobs in (each + options for each in [*choices, []]):
                steps = [step for knob in knobs for step, _ in knob.uses]
                position, terms = min(steps, default=len(site.steps) - 1), terms_at(site, cases, knobs, usage)
                if (
                    terms is not None
                    and position >= site.point_of_no_return
                    and all(Editor(text).starts_its_line(site.steps[each].statement) for each in [*steps, -1])
                    and (settled := _readable(terms, site, position)) is not None
                ):
                    return InLauncher(
                        Path(case.site.path), text, source, knobs, site, settled, position, target
                    )
    options = [knob for knob in options if not knob.first]
    return (
        OnKernel(source, options, pinned_names(cases, options, usage), target)
        if source.kernel.decorator_list
        else None
    )


def _readable(terms: Sequence[Term], site: LaunchSite, position: int) -> list[Term] | None:
    """The terms as a guard at this position can read them. None if it cannot read an essential one."""
    found = []
    for term in terms:
        if term.is_essential:
            if not (subject := foreseen(site, term.subject, position)):
                return None
            found.append(replace(term, subject=subject))
        elif site.is_settled(term.subject, position):
            found.append(term)
    return found


@dataclass(frozen=True)
class InLauncher:
    path: Path
    text: str
    source: KernelSource
    knobs: list[Knob]
    site: LaunchSite
    terms: list[Term]
    position: int
    target: Target
    _rewrites: dict[str, list[Rewrite]] = field(default_factory=dict)

    def guard(self, case: Case) -> Guard:
        return tuple(dict.fromkeys(term.on(case) for term in self.terms))

    def rewrites(self, case: Case) -> list[Rewrite]:
        if case.name not in self._rewrites:
            source, site = self.source, self.site
            is_in_reach = source.path == self.path or import_of(source.kernel, source.path, self.text)
            is_possible = is_in_reach and source.is_whole and can_copy(source.kernel, source.text, site)
            self._rewrites[case.name] = [
                each
                for each in (rewrites_for(self._subject(case)) if is_possible else ())
                if all(site.is_settled(tensor, self.position) for tensor, _ in self._cleared(each, case))
            ]
        return self._rewrites[case.name]

    def diff(self, branches: Sequence[GuardedConfig], root: Path) -> str:
        site, editor, source, copies = self.site, Editor(self.text), self.source, Copies()
        tuned, rewritten = (unused_name(each, names_taken(site.function)) for each in ("tuned", "rewritten"))
        choices = [self._choice(branch, copies, rewritten) for branch in branches]
        line = site.steps[self.position].statement.lineno
        start = [comment(self.target), f"{tuned} = {{}}", *[f"{rewritten} = None"] * bool(copies.names)]
        margin = len(editor.indent_of(line))
        editor.insert_above(line, start + choosing(choices, self.target, f"{tuned} =", editor.step, margin))
        launch, names = branches[0].case.launch, {name for each in choices for name in each.values}
        self._pass_on(names, editor, tuned, launch)
        regrids: dict[str, Regrid] = {
            each.knob.name: each.regrid for branch in branches for each in self._used(branch) if each.regrid
        }
        narrow = frozenset(
            name
            for branch in branches
            for name, tensor in branch.case.launch.tensors.items()
            if tensor.dtype in ("float16", "bfloat16")
        )
        Relaunch(site, launch, editor, tuned, rewritten if copies.names else None, narrow).write(
            names, regrids
        )
        editor.require_import("torch")
        kernel_diff = ""
        if copies.names and source.path == self.path:
            copies.write(editor, source.kernel)
        elif copies.names and (imported := import_of(source.kernel, source.path, self.text)):
            module = "." * imported.level + (imported.module or "")
            editor.insert_above(imported.lineno, [f"from {module} import {', '.join(copies.names)}"])
            copies.write(other := Editor(source.text), source.kernel)
            kernel_diff = make_diff(root, source.path, source.text, other.result())
        return make_diff(root, self.path, self.text, _tidied(editor.result(), tuned)) + kernel_diff

    def _subject(self, case: Case) -> Subject:
        source, tiles = self.source, frozenset(knob.name for knob in self.knobs if knob.is_tile)
        return Subject(source.kernel, source.text, source.helpers, self.site, case.launch, tiles, self.target)

    def _used(self, branch: GuardedConfig) -> list[Rewrite]:
        return [each for each in self.rewrites(branch.case) if dict(branch.config).get(each.knob.name)]

    def _cleared(self, rewrite: Rewrite, case: Case) -> list[tuple[ast.expr, str]]:
        """Each with its dtype, which the GPU must be able to add in."""
        names = rewrite.regrid.summed if rewrite.regrid else ()
        return [(self.site.arguments[name], case.launch.tensors[name].dtype) for name in names]

    def _choice(self, branch: GuardedConfig, copies: Copies, rewritten: str) -> Choice:
        used, case = self._used(branch), branch.case
        passed = [*self.knobs, *(each.knob for each in used if each.is_passed)]
        # With the autotuner bypassed, the rest of its choice has to be spelled out as well.
        autotuned = {
            name: each for name, each in case.launch.autotuned.items() if (name, each) != ("num_ctas", 1)
        }
        dtypes = [
            f"{ast.unparse(tensor)}.dtype == torch.{dtype}"
            for each in used
            for tensor, dtype in self._cleared(each, case)
        ]
        return Choice(
            tuple(dict.fromkeys([*branch.guard, *dtypes])),
            autotuned | in_use(branch.config, passed, case.launch),
            (f"{rewritten} = {copies.name_for(self._subject(case), used)}",) if used else (),
        )

    def _pass_on(self, names: set[str], editor: Editor, tuned: str, launch: Launch) -> None:
        site = self.site
        hidden = sorted(names - site.arguments.keys())
        # A name that the call does not spell out is passed as None when untuned, which only options allow.
        by_splat = bool(
            hidden and (site.splats or launch.wrappers or set(hidden) - {"num_warps", "num_stages"})
        )
        is_read_again = launch.has_grid_function and any(knob.uses for knob in self.knobs)
        rest, take = tuned, "pop" if by_splat and not is_read_again else "get"
        if is_read_again and (spelled := sorted(names & site.arguments.keys())):
            rest = f"{{k: v for k, v in {tuned}.items() if k not in {json.dumps(spelled)}}}"
        for knob in (knob for knob in self.knobs if knob.name in names):
            self._thread(knob, editor, tuned, take)
        if by_splat and site.splats:
            editor.wrap(site.splats[-1], "{**", f", **{rest}}}")
        elif hidden:
            added = [f"**{rest}"] if by_splat else [f'{name}={tuned}.get("{name}")' for name in hidden]
            for argument in added:
                editor.add_argument(site.call, argument)

    def _thread(self, knob: Knob, editor: Editor, tuned: str, take: str) -> None:
        """Makes the launch, and all that the launcher derives from the knob, read the tuned value."""
        site, passed = self.site, self.site.arguments.get(knob.name)
        if isinstance(passed, ast.Name) and passed.id in names_in(site.function, ast.Store) and knob.uses:
            sharing = [each for each in self.knobs if same(site.arguments.get(each.name, site.call), passed)]
            if len(sharing) == 1 and not site.is_in_loop:
                line = site.steps[knob.uses[0][0]].statement.lineno
                editor.insert_above(line, [f'{passed.id} = {tuned}.{take}("{knob.name}", {passed.id})'])
                return
        for _, node in knob.uses:
            editor.wrap(node, f'{tuned}.get("{knob.name}", ', ")")
        if passed:
            editor.wrap(passed, f'{tuned}.{take}("{knob.name}", ', ")")


@dataclass(frozen=True)
class OnKernel:
    """For a launch whose grid is fixed, so that only launch options are free."""

    source: KernelSource
    knobs: list[Knob]
    pinned: list[str]
    target: Target

    @property
    def path(self) -> Path:
        return self.source.path

    def rewrites(self, case: Case) -> list[Rewrite]:
        return []

    def guard(self, case: Case) -> Guard:
        terms = [equals(f'args.get("{name}")', value_of(name, case)) for name in self.pinned]
        for name, tensor in list(case.launch.tensors.items())[:1]:
            size = size_range(f'args["{name}"].numel()', max(1, math.prod(tensor.shape)))
            terms = [operand_test(name, f'args["{name}"]', case, is_tensor=False), *terms, size]
        return tuple(terms)

    def diff(self, branches: Sequence[GuardedConfig], root: Path) -> str:
        source, editor = self.source, Editor(self.source.text)
        name, decorators = f"_tuned_{source.kernel.name.lstrip('_')}", source.kernel.decorator_list
        choices = [Choice(branch.guard, dict(branch.config)) for branch in branches]
        body = [comment(self.target), *choosing(choices, self.target, "return", editor.step, 4), "return {}"]
        editor.insert_above(
            decorators[0].lineno, [f"def {name}(args):", *(editor.step + line for line in body), "", ""]
        )
        options = [
            f'"{knob.name}": lambda args: {name}(args).get("{knob.name}", args.get("{knob.name}")),'
            for knob in self.knobs
        ]
        decorator = ["@triton.heuristics({", *(editor.step + option for option in options), "})"]
        editor.insert_above(decorators[-1].lineno, decorator, past_comments=False)
        editor.require_import("torch")
        editor.require_import("triton")
        return make_diff(root, source.path, source.text, editor.result())


def _tidied(text: str, tuned: str) -> str:
    with contextlib.suppress(SyntaxError):  # The judge reports that.
        editor = Editor(text)
        for call, _ in launches_in(parse(text)):
            if tuned in names_in(call):
                editor.spread_out(call)
        return editor.result()
    return text
