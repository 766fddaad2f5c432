"""The two forms of a tuning patch: a choice in the launcher, or a decorator on the kernel."""

import ast
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hyperloom.agents.kernel.backends.tune.editor import WIDTH, Editor
from hyperloom.agents.kernel.backends.tune.guard import (
    Guard,
    Term,
    architecture_guard,
    equals,
    pinned_names,
    size_range,
    terms_at,
    value_of,
)
from hyperloom.agents.kernel.backends.tune.knobs import Config, Knob, option_knobs, tile_knobs
from hyperloom.agents.kernel.backends.tune.usage import Usage, usage_of
from hyperloom.agents.kernel.launch_site import (
    Function,
    LaunchSite,
    find_launch,
    function_at,
    launches_in,
    names_in,
    parse,
)
from hyperloom.patches.diff import read_text
from hyperloom.runtime.wire import Case, Scalar, Target, Wrapper


@dataclass(frozen=True)
class Branch:
    guard: Guard
    config: Config
    case: Case
    """One that the guard admits."""


class Form(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def text(self) -> str: ...
    @property
    def knobs(self) -> list[Knob]: ...

    def guard(self, case: Case) -> Guard: ...

    def render(self, branches: Sequence[Branch]) -> str:
        """The file's text with the branches in it."""


def form_for(cases: Sequence[Case], target: Target) -> Form | None:
    """The form that frees the most knobs. All the cases come from one line of one launcher."""
    case, launch = cases[0], cases[0].launch
    kernel_text = read_text(Path(launch.kernel.path))
    kernel = function_at(parse(kernel_text), launch.kernel.function, launch.kernel.line)
    if kernel is None:
        return None
    usage = usage_of(kernel)
    options = [knob for knob in option_knobs(usage, target) if knob.name not in launch.parameters]
    if case.level == "launcher":
        text = read_text(Path(case.site.path))
        if site := find_launch(parse(text), case.site.function, case.site.line, launch.parameters):
            tiles = [
                knob
                for knob in tile_knobs(site, launch, usage)
                if all(_is_tile(knob, each) for each in cases)
            ]
            late = [knob for knob in tiles if all(step == len(site.steps) - 1 for step, _ in knob.uses)]
            for knobs in (tiles + options, late + options, options):
                if form := _in_launcher(site, text, cases, knobs, usage, target):
                    return form
    if not kernel.decorator_list:
        return None
    pinned = pinned_names(cases, options, usage)
    return OnKernel(Path(launch.kernel.path), kernel_text, options, kernel, pinned, target)


def _is_tile(knob: Knob, case: Case) -> bool:
    return case.launch.constexprs.get(knob.name) in knob.values


def _in_launcher(
    site: LaunchSite, text: str, cases: Sequence[Case], knobs: list[Knob], usage: Usage, target: Target
) -> "InLauncher | None":
    steps = [step for knob in knobs for step, _ in knob.uses]
    position = min(steps, default=len(site.steps) - 1)
    terms = terms_at(site, cases, knobs, usage)
    if terms is None or not all(
        Editor(text).starts_its_line(site.steps[each].statement) for each in [*steps, -1]
    ):
        return None
    if not all(site.is_settled(term.subject, position) for term in terms if term.is_essential):
        return None
    settled = [term for term in terms if site.is_settled(term.subject, position)]
    return InLauncher(Path(cases[0].site.path), text, knobs, site, settled, position, target)


@dataclass(frozen=True)
class InLauncher:
    path: Path
    text: str
    knobs: list[Knob]
    site: LaunchSite
    terms: list[Term]
    position: int
    target: Target

    def guard(self, case: Case) -> Guard:
        return tuple(dict.fromkeys(term.on(case) for term in self.terms))

    def render(self, branches: Sequence[Branch]) -> str:
        site, editor = self.site, Editor(self.text)
        wrappers = branches[0].case.launch.wrappers
        tuned = _unused("tuned", site.function)
        line = site.steps[self.position].statement.lineno
        choice = _choice(branches, self.target, f"{tuned} =", editor.step, len(editor.indent_of(line)))
        editor.insert_above(line, [_comment(self.target), f"{tuned} = {{}}", *choice])
        hidden = [knob.name for knob in self.knobs if knob.name not in site.arguments]
        # A name that the call does not spell out is passed as None when untuned, which only options allow.
        by_splat = bool(hidden and (site.splats or wrappers or set(hidden) - {"num_warps", "num_stages"}))
        for knob in self.knobs:
            self._thread(knob, editor, tuned, "pop" if by_splat else "get")
        if by_splat and site.splats:
            editor.wrap(site.splats[-1], "{**", f", **{tuned}}}")
        elif hidden:
            added = [f"**{tuned}"] if by_splat else [f'{name}={tuned}.get("{name}")' for name in hidden]
            for argument in added:
                editor.add_argument(site.call, argument)
        kernel = editor.text_of(site.kernel)
        name = _unused("kernel", site.function)
        if (bare := _without_tuning(name, wrappers, {knob.name for knob in self.knobs}, tuned)) != name:
            lines = [f"{name} = {kernel}", f"{name} = {bare} if {tuned} else {name}"]
            editor.insert_above(
                site.steps[-1].statement.lineno, ["# A tuned choice replaces the kernel's own.", *lines]
            )
            editor.replace(site.kernel, name)
            if "triton." in bare:
                editor.require_import("triton")
        editor.require_import("torch")
        return _tidied(editor.result(), tuned)

    def _thread(self, knob: Knob, editor: Editor, tuned: str, take: str) -> None:
        """Makes the launch, and all that the launcher derives from the knob, read the tuned value."""
        site, passed = self.site, self.site.arguments.get(knob.name)
        is_local = isinstance(passed, ast.Name) and passed.id in names_in(site.function, ast.Store)
        if isinstance(passed, ast.Name) and is_local and knob.uses and not site.is_in_loop:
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

    path: Path
    text: str
    knobs: list[Knob]
    kernel: Function
    pinned: list[str]
    target: Target

    def guard(self, case: Case) -> Guard:
        terms = [equals(f'args.get("{name}")', value_of(name, case)) for name in self.pinned]
        for name, tensor in list(case.launch.tensors.items())[:1]:
            size = size_range(f'args["{name}"].numel()', max(1, math.prod(tensor.shape)))
            terms = [f'args["{name}"].dtype == torch.{tensor.dtype}', *terms, size]
        return tuple(terms)

    def render(self, branches: Sequence[Branch]) -> str:
        editor, decorators = Editor(self.text), self.kernel.decorator_list
        name = f"_tuned_{self.kernel.name.lstrip('_')}"
        body = [
            _comment(self.target),
            *_choice(branches, self.target, "return", editor.step, 4, False),
            "return {}",
        ]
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
        return editor.result()


def _tidied(text: str, tuned: str) -> str:
    editor = Editor(text)
    for call, _ in launches_in(parse(text)):
        if tuned in names_in(call):
            editor.spread_out(call)
    return editor.result()


def _comment(target: Target) -> str:
    return f"# Tuned for {target.name}. Other GPUs and shapes launch as before."


def _unused(name: str, function: Function) -> str:
    taken = (
        names_in(function)
        | names_in(function, ast.Store)
        | {each.arg for each in ast.walk(function) if isinstance(each, ast.arg)}
    )
    while name in taken:
        name += "_"
    return name


def _choice(
    branches: Sequence[Branch], target: Target, verb: str, step: str, margin: int, with_autotuned: bool = True
) -> list[str]:
    """An `if` on all that the branches have in common, around an `if` for each."""

    def condition(keyword: str, terms: Sequence[str], depth: int) -> list[str]:
        line = f"{keyword} {' and '.join(terms)}:"
        if margin + 4 * depth + len(line) <= WIDTH:
            return [step * depth + line]
        lines = [f"{keyword} (", step + terms[0], *(f"{step}and {term}" for term in terms[1:]), "):"]
        return [step * depth + each for each in lines]

    def action(branch: Branch, depth: int) -> list[str]:
        # With the autotuner bypassed, the rest of its choice has to be spelled out as well.
        autotuned = branch.case.launch.autotuned if with_autotuned else {}
        values: Mapping[str, Scalar] = {
            k: v for k, v in autotuned.items() if (k, v) != ("num_ctas", 1)
        } | dict(branch.config)
        items = [f"{json.dumps(name)}: {value!r}" for name, value in values.items()]
        line = f"{verb} {{{', '.join(items)}}}"
        lines = (
            [line]
            if margin + 4 * depth + len(line) <= WIDTH
            else [f"{verb} {{", *(f"{step}{each}," for each in items), "}"]
        )
        return [step * depth + each for each in lines]

    common = [term for term in branches[0].guard if all(term in each.guard for each in branches)]
    lines = condition("if", [*architecture_guard(target), *common], 0)
    if len(branches) == 1:
        return lines + action(branches[0], 1)
    for number, branch in enumerate(branches):
        own = [term for term in branch.guard if term not in common]
        lines += condition("elif" if number else "if", own, 1) + action(branch, 2)
    return lines


def _without_tuning(kernel: str, wrappers: Sequence[Wrapper], knobs: set[str], tuned: str) -> str:
    """An expression for the kernel without its autotuner, and without the heuristics that set a knob."""
    if not any(wrapper.kind == "autotune" or knobs & set(wrapper.supplies) for wrapper in wrappers):
        return kernel
    inner = _without_tuning(f"{kernel}.fn", wrappers[1:], knobs, tuned)
    if wrappers[0].kind == "autotune":
        return inner
    values = f"{kernel}.values"
    if knobs & set(wrappers[0].supplies):
        values = f"{{k: v for k, v in {values}.items() if k not in {tuned}}}"
    return f"triton.heuristics({values})({inner})"
