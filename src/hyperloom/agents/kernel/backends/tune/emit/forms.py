"""The two forms of a tuning patch: a choice in the launcher, or a decorator on the kernel."""

import ast
import contextlib
import json
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from hyperloom.agents.kernel.backends.tune.emit.choice import Choice, widest_choice
from hyperloom.agents.kernel.backends.tune.emit.copies import Copies, can_copy, import_of
from hyperloom.agents.kernel.backends.tune.emit.globals_read import ReadSettings, differs
from hyperloom.agents.kernel.backends.tune.emit.passing import pass_on
from hyperloom.agents.kernel.backends.tune.emit.pins import identity_test
from hyperloom.agents.kernel.backends.tune.emit.relaunch import Relaunch
from hyperloom.agents.kernel.backends.tune.rewrites import rewrites_for
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import Regrid, Rewrite, Subject
from hyperloom.agents.kernel.backends.tune.space.epilogue import can_split
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob, in_use, option_knobs
from hyperloom.agents.kernel.backends.tune.space.tiles import tile_knobs
from hyperloom.agents.kernel.backends.tune.space.usage import usage_of
from hyperloom.judge.domains.patterns import exact_domain
from hyperloom.parsing.launch_site import LaunchSite, find_launch, launches_in
from hyperloom.parsing.python import names_in, names_taken, parse, unused_name
from hyperloom.patches.diff import lines_of, make_diff, read_text
from hyperloom.patches.editor import WIDTH, Editor
from hyperloom.patches.guards.guarding import takes_heuristics
from hyperloom.patches.guards.python_table import call_to, guard_name, stem_of, write_above
from hyperloom.records.domain import Guard, GuardRow
from hyperloom.runtime.loading.syntax import saved_tensors_of, statements_of
from hyperloom.runtime.wire import Case, Launch, Scalar, Target

COPY = "kernel"
"""Under which a row's config names the rewritten copy that it takes."""


@dataclass(frozen=True)
class GuardedConfig:
    config: Config
    cases: tuple[Case, ...]
    """The first decides which rewrites there are."""


class Form(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def knobs(self) -> list[Knob]: ...

    def rewrites(self, case: Case) -> list[Rewrite]: ...

    def write(self, choices: Sequence[GuardedConfig], root: Path, is_timed: bool) -> tuple[str, Guard | None]:
        """A diff whose guard admits just these cases. The judge widens it. A table has no guard."""


def form_for(cases: Sequence[Case], source: KernelSource, target: Target, read: ReadSettings) -> Form | None:
    """The form that frees the most knobs. All the cases come from one line of one launcher."""
    case, launch, usage = cases[0], cases[0].launch, usage_of(source.kernel, source.helpers)
    options = [knob for knob in option_knobs(usage, target) if knob.name not in launch.parameters]
    if case.callee.is_function:
        text = read_text(Path(case.site.path))
        place = parse(text), case.site.function, case.site.line
        if site := find_launch(*place, launch.parameters, launch.positional, launch.has_helper):
            may_split = all(can_split(source.kernel, each.launch, target) for each in cases)
            tiles = []
            if not launch.is_precompiled:  # A tile would reach a kernel that other calls are given.
                tiles = tile_knobs(site, parse(text), [each.launch for each in cases], usage, may_split)
            if choice := widest_choice(site, text, cases, tiles, read):
                return InLauncher(
                    Path(case.site.path), text, source, choice.tiles + options, site, choice, target
                )
    is_decorated = source.kernel.decorator_list and not source.kernel.col_offset
    if case.callee.kind != "launch" or not is_decorated or not takes_heuristics(case):
        return None
    return OnKernel(source, [knob for knob in options if not knob.first], target)


def _rows(case_configs: Iterable[tuple[Case, dict[str, Scalar]]], is_timed: bool) -> tuple[GuardRow, ...]:
    return tuple(
        GuardRow(domain=exact_domain(case, is_timed), cases=(case.name,), config=config)
        for case, config in case_configs
    )


@dataclass(frozen=True)
class InLauncher:
    path: Path
    text: str
    source: KernelSource
    knobs: list[Knob]
    site: LaunchSite
    choice: Choice
    target: Target
    _rewrites: dict[str, list[Rewrite]] = field(default_factory=dict)
    _subjects: dict[str, Subject] = field(default_factory=dict)

    def rewrites(self, case: Case) -> list[Rewrite]:
        if case.name not in self._rewrites:
            source, site = self.source, self.site
            is_in_reach = source.path == self.path or import_of(source.kernel, source.path, self.text)
            is_possible = is_in_reach and source.is_whole and can_copy(source.kernel, source.text, site)
            self._rewrites[case.name] = rewrites_for(self._subject(case)) if is_possible else []
        return self._rewrites[case.name]

    def write(self, choices: Sequence[GuardedConfig], root: Path, is_timed: bool) -> tuple[str, Guard]:
        site, editor, source, copies = self.site, Editor(self.text), self.source, Copies()
        # Another kernel of this launcher may get a patch too, so each name has the kernel's in it.
        stem = stem_of(choices[0].cases[0].launch.alias or source.kernel.name)
        tuned = unused_name(f"{stem}_config", names_taken(site.function))
        values = [self._values(choice) for choice in choices]
        configs = [
            (
                case,
                own | self._copy_of(choice, copies) | {pin.key: pin.value(case) for pin in self.choice.pins},
            )
            for choice, own in zip(choices, values, strict=True)
            for case in choice.cases
        ]
        guard = Guard(
            name=guard_name(stem, self.text),
            path=self.path,
            target=self.target,
            rows=_rows(configs, is_timed),
            settings=tuple(self.choice.settings),
            is_deterministic=choices[0].cases[0].is_deterministic,
        )
        classes = (node for node in parse(self.text).body if isinstance(node, ast.ClassDef))
        owner = next(
            (each for each in classes if each.lineno < site.function.lineno <= (each.end_lineno or 0)), None
        )
        write_above(editor, owner or site.function, guard, is_timed)
        rewritten = unused_name(f"{stem}_copy", names_taken(site.function)) if copies.names else None
        launch, names = choices[0].cases[0].launch, set[str]().union(*values)
        self._look_up(editor, guard, tuned, rewritten, copies, launch)
        pass_on(site, self.knobs, names, editor, tuned)
        regrids: dict[str, Regrid] = {
            each.knob.name: each.regrid for choice in choices for each in self._used(choice) if each.regrid
        }
        narrow = frozenset(
            name
            for choice in choices
            for name, tensor in choice.cases[0].launch.tensors.items()
            if tensor.dtype in ("float16", "bfloat16")
        )
        Relaunch(site, launch, editor, tuned, rewritten, narrow).write(names, regrids)
        kernel_diff = ""
        if copies.names and source.path == self.path:
            copies.write(editor, source.kernel)
        elif copies.names and (imported := import_of(source.kernel, source.path, self.text)):
            module = "." * imported.level + (imported.module or "")
            editor.insert_above(imported.lineno, [f"from {module} import {', '.join(copies.names)}"])
            copies.write(other := Editor(source.text), source.kernel)
            kernel_diff = make_diff(root, source.path, source.text, other.result())
        return make_diff(root, self.path, self.text, _tidied(editor.result(), tuned)) + kernel_diff, guard

    def _look_up(
        self, editor: Editor, guard: Guard, tuned: str, rewritten: str | None, copies: Copies, launch: Launch
    ) -> None:
        """At the top, where the arguments are still as they were given."""
        site, function = self.site, self.site.function
        found = f"{tuned}_found" if site.is_in_loop else tuned
        first = statements_of(function)[1 if saved_tensors_of(function) else 0]
        call = call_to(guard.name, guard.rows[0].domain.arguments, is_launch=False)
        lines, room = [f"{found} = {call}"], WIDTH - 2 * len(editor.step.expandtabs(4))
        if len(lines[0]) > room:
            opening, _, arguments = lines[0].removesuffix(")").partition("(")
            wrapped = textwrap.wrap(arguments, room, break_long_words=False)
            lines = [f"{opening}(", *(editor.step + line for line in wrapped), ")"]
        editor.insert_above(first.lineno, lines)
        lines = [f"{tuned} = dict({found})"] if site.is_in_loop else []
        tests = [pin.differs(tuned) for pin in self.choice.pins]
        tests += [differs(*setting) for setting in self.choice.settings.items()]
        tests += filter(None, [identity_test(site, launch)])
        if len(tests) == 1:
            lines += [f"if {tuned} and {tests[0]}:", f"{editor.step}{tuned} = {{}}"]
        elif tests:
            listed = [editor.step + ("or " if number else "") + test for number, test in enumerate(tests)]
            lines += [f"if {tuned} and (", *listed, "):", f"{editor.step}{tuned} = {{}}"]
        if rewritten:
            named = ", ".join(f"{json.dumps(name)}: {name}" for name in copies.names)
            lines.append(f"{rewritten} = {{{named}}}.get({tuned}.pop({json.dumps(COPY)}, None))")
        editor.insert_above(site.steps[self.choice.position].statement.lineno, lines)

    def _subject(self, case: Case) -> Subject:
        source, tiles = self.source, frozenset(knob.name for knob in self.knobs if knob.is_tile)
        subject = Subject(
            source.kernel, source.text, source.helpers, self.site, case.launch, tiles, self.target
        )
        return self._subjects.setdefault(case.name, subject)

    def _used(self, choice: GuardedConfig) -> list[Rewrite]:
        return [each for each in self.rewrites(choice.cases[0]) if dict(choice.config).get(each.knob.name)]

    def _values(self, choice: GuardedConfig) -> dict[str, Scalar]:
        launch = choice.cases[0].launch
        passed = [*self.knobs, *(each.knob for each in self._used(choice) if each.is_passed)]
        # With the autotuner bypassed, the rest of its choice has to be spelled out as well.
        autotuned = {name: each for name, each in launch.autotuned.items() if (name, each) != ("num_ctas", 1)}
        values = {**autotuned, **in_use(choice.config, passed, launch)}
        # The patch for another kernel of this launcher may have a better value for a tile that they share.
        shared = {knob.name for knob in self.knobs if knob.is_shared} - autotuned.keys()
        return {
            name: value
            for name, value in values.items()
            if name not in shared or value != launch.constexprs[name]
        }

    def _copy_of(self, choice: GuardedConfig, copies: Copies) -> dict[str, Scalar]:
        used = self._used(choice)
        return {COPY: copies.name_for(self._subject(choice.cases[0]), used)} if used else {}


@dataclass(frozen=True)
class OnKernel:
    """For a launch whose grid is fixed, so that only launch options are free."""

    source: KernelSource
    knobs: list[Knob]
    target: Target

    @property
    def path(self) -> Path:
        return self.source.path

    def rewrites(self, case: Case) -> list[Rewrite]:
        return []

    def write(self, choices: Sequence[GuardedConfig], root: Path, is_timed: bool) -> tuple[str, Guard]:
        source, editor = self.source, Editor(self.source.text)
        rows = _rows(((case, dict(choice.config)) for choice in choices for case in choice.cases), is_timed)
        guard = Guard(
            name=guard_name(choices[0].cases[0].launch.alias or source.kernel.name, source.text),
            path=self.path,
            target=self.target,
            rows=rows,
            is_deterministic=choices[0].cases[0].is_deterministic,
        )
        write_above(editor, source.kernel, guard, is_timed)
        call = call_to(guard.name, rows[0].domain.arguments, is_launch=True)
        names = json.dumps([knob.name for knob in self.knobs])
        decorator = [
            "@triton.heuristics({",
            f"{editor.step}option: lambda args, option=option: {call}.get(option, args.get(option))",
            f"{editor.step}for option in {names}",
            "})",
        ]
        editor.insert_above(source.kernel.decorator_list[-1].lineno, decorator, past_comments=False)
        editor.require_import("triton")
        return make_diff(root, source.path, source.text, editor.result()), guard


def _tidied(text: str, tuned: str) -> str:
    with contextlib.suppress(SyntaxError):  # The judge reports that.
        editor, lines = Editor(text), lines_of(text)
        for statement in parse(text).body:
            if tuned in "".join(lines[statement.lineno - 1 : statement.end_lineno]):
                for call, _ in launches_in(statement):
                    if tuned in names_in(call):
                        editor.spread_out(call)
        return editor.result()
    return text
