"""The lines with which a launcher takes another kernel and grid than the shipped ones."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import Regrid
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import as_operand, names_taken, unused_name
from hyperloom.patches.editor import Editor
from hyperloom.patches.guards.python_table import stem_of
from hyperloom.runtime.loading.syntax import parse_expression
from hyperloom.runtime.wire import Launch, Wrapper


@dataclass(frozen=True)
class Relaunch:
    site: LaunchSite
    launch: Launch
    editor: Editor
    tuned: str
    """The launcher's variable for the chosen config."""
    rewritten: str | None
    """Its variable for the chosen copy of the kernel, if the patch has any."""
    narrow: frozenset[str]
    """The tensor parameters that hold 16-bit floats."""

    def write(self, knobs: set[str], regrids: dict[str, Regrid]) -> None:
        """A tuned call skips wrappers other than heuristics: they might choose, or keep what it compiles."""
        editor, shipped = self.editor, as_operand(self.site.kernel)
        wrappers = [each for each in self.launch.wrappers if each.kind != "helper"]
        if self.launch.has_helper:
            self._past_helper()
        is_overruled = any(each.kind != "heuristics" or knobs & set(each.supplies) for each in wrappers)
        if not is_overruled and not self.rewritten:
            return
        kernel, bare = self._fresh("chosen"), shipped + "".join(f".{each.inner}" for each in wrappers)
        lines = [f"{kernel} = {self.rewritten} or {bare}" if self.rewritten else f"{kernel} = {bare}"]
        lines += self._regridding(kernel, regrids) if regrids else []
        if wrappers:
            is_chosen = " or ".join(filter(None, [self.tuned, self.rewritten]))
            wrapped = self._with_heuristics(shipped, wrappers, knobs, kernel)
            lines.append(f"{kernel} = {wrapped} if {is_chosen} else {shipped}")
        editor.insert_above(
            self.site.steps[-1].statement.lineno, ["# The table's choice replaces the kernel's own.", *lines]
        )
        editor.replace(self.site.kernel, kernel)
        if "triton." in "".join(lines):
            editor.require_import("triton")

    def _past_helper(self) -> None:
        editor, helper, launch = self.editor, self.site.call.func, self._fresh("launch")
        direct = "lambda kernel, *args, grid, **kwargs: kernel[grid](*args, **kwargs)"
        if self.site.grid in self.site.call.args:
            direct = "lambda kernel, grid, *args, **kwargs: kernel[grid](*args, **kwargs)"
        lines = [
            f"{launch} = {editor.text_of(helper)}",
            f"if {self.tuned}:",
            f"{editor.step}{launch} = {direct}",
        ]
        editor.insert_above(self.site.steps[-1].statement.lineno, lines)
        editor.replace(helper, launch)

    def _regridding(self, kernel: str, regrids: dict[str, Regrid]) -> list[str]:
        site, editor = self.site, self.editor
        old, new = self._fresh("shipped_grid"), self._fresh("new_grid")
        lines = [f"{old} = {new} = {ast.unparse(parse_expression(editor.swap(site.grid, new)))}"]
        is_function = self.launch.has_grid_function
        grid, config = (f"{old}(meta)", "meta") if is_function else (old, self.tuned)
        for knob, regrid in regrids.items():
            axis = regrid.axis
            count = regrid.count.format(programs=f"{grid}[{axis}]", knob=f'{config}["{knob}"]')
            axes = ", ".join([*(f"{grid}[{each}]" for each in range(axis)), count, f"*{grid}[{axis + 1}:]"])
            body = [f"{new} = {'lambda meta: ' if is_function else ''}({axes})"]
            if regrid.parameter and is_function:
                supply = f'{{"{regrid.parameter}": lambda meta: {grid}[{axis}]}}'
                body.append(f"{kernel} = triton.heuristics({supply})({kernel})")
            elif regrid.parameter:
                body.append(f'{self.tuned}["{regrid.parameter}"] = {grid}[{axis}]')
            for name in regrid.summed:
                output = ast.unparse(site.arguments[name])
                if name in self.narrow:
                    total = self._sum_apart(site.arguments[name])
                    lines.append(f"{total} = {output}")
                    body.append(f"{total} = torch.zeros_like({output}, dtype=torch.float32)")
                else:
                    body.append(f"{output}.zero_()")
            lines += [f'if "{knob}" in {self.tuned}:', *(editor.step + line for line in body)]
        return lines

    def _sum_apart(self, output: ast.expr) -> str:
        """Adding in 16 bits would round once for each part, which is too often where they cancel."""
        editor, statement, name = self.editor, self.site.steps[-1].statement, ast.unparse(output)
        total, indent = self._fresh(f"{name}_sum"), editor.indent_of(statement.lineno)
        editor.replace(output, total)
        lines = [f"if {total} is not {name}:", f"{editor.step}{name}.copy_({total})"]
        editor.insert_below(statement.end_lineno or 0, [indent + each for each in lines])
        return total

    def _with_heuristics(self, layer: str, wrappers: Sequence[Wrapper], knobs: set[str], core: str) -> str:
        """`core` under the shipped kernel's `pre_hook`, and its heuristics but those that set a knob."""
        if not wrappers:
            return core
        inner = self._with_heuristics(f"{layer}.{wrappers[0].inner}", wrappers[1:], knobs, core)
        if wrappers[0].has_hook:
            hook = f"next(each.pre_hook for each in {layer}.configs if each.pre_hook)"
            config = f"triton.Config({{}}, num_warps=None, num_stages=None, num_ctas=None, pre_hook={hook})"
            return f"triton.autotune([{config}], key=[])({inner})"
        if wrappers[0].kind != "heuristics":
            return inner
        values = f"{layer}.values"
        if knobs & set(wrappers[0].supplies):
            values = f"{{k: v for k, v in {values}.items() if k not in {self.tuned}}}"
        return f"triton.heuristics({values})({inner})"

    def _fresh(self, name: str) -> str:
        return unused_name(
            f"{stem_of(self.launch.alias or self.launch.kernel.function)}_{name}",
            names_taken(self.site.function),
        )
