"""Makes a launch, and all that its launcher derives from a tile, read the tuned values."""

import ast
import copy
import json
from collections.abc import Mapping, Sequence

from hyperloom.agents.kernel.backends.tune.space.knobs import InHelper, Knob
from hyperloom.parsing.launch_site import LaunchSite, launches_in
from hyperloom.parsing.python import names_in, names_taken, same, unused_name
from hyperloom.patches.editor import Editor
from hyperloom.runtime.loading.syntax import parse_expression


def pass_on(site: LaunchSite, knobs: Sequence[Knob], names: set[str], editor: Editor, tuned: str) -> None:
    """`tuned` is the launcher's variable for the config, which holds some of these `names`."""
    hidden, spelled = names - site.arguments.keys(), sorted(names & site.arguments.keys())
    chosen = [knob for knob in knobs if knob.name in names]
    wrapped = [knob for knob in chosen if not knob.helper and not _may_assign(site, knob, knobs)]
    is_read_again = site.is_in_loop or any(
        knob.is_shared or (knob.uses and site.may_have_grid_function) for knob in wrapped
    )
    # What the launch spells out must be gone from the config before the rest is handed over.
    rest, take = tuned, f"{tuned}.pop" if hidden and not is_read_again else f"{tuned}.get"
    if is_read_again and spelled:
        rest = f"{{k: v for k, v in {tuned}.items() if k not in {json.dumps(spelled)}}}"
    for knob in chosen:
        if knob in wrapped:
            _wrap_uses(site, knob, editor, tuned, take)
        elif not knob.helper:
            variable = ast.unparse(site.arguments[knob.name])
            editor.insert_above(_first_line(site, knob), [f'{variable} = {take}("{knob.name}", {variable})'])
    for statement in dict.fromkeys(knob.helper.statement for knob in chosen if knob.helper):
        own = {knob: knob.helper for knob in chosen if knob.helper and knob.helper.statement is statement}
        _hand_to_helper(statement, own, editor, tuned, take)
    if hidden and site.splats:
        editor.wrap(site.splats[-1], "{**", f", **{rest}}}")
    elif hidden:
        editor.add_argument(site.call, f"**{rest}")


def _may_assign(site: LaunchSite, knob: Knob, knobs: Sequence[Knob]) -> bool:
    """Whether one new value for a variable does what a change to each of its uses would."""
    variable = site.arguments.get(knob.name)
    if not isinstance(variable, ast.Name) or not knob.uses or site.is_in_loop:
        return False
    parameters = {node.arg for node in ast.walk(site.function.args) if isinstance(node, ast.arg)}
    return (
        variable.id in names_in(site.function, ast.Store) | parameters
        and sum(same(site.arguments.get(other.name, site.call), variable) for other in knobs) == 1
        and all(same(node, variable) for _, node in knob.uses)
        and not any(same(node, variable) for node in site.handed_back)
    )


def _wrap_uses(site: LaunchSite, knob: Knob, editor: Editor, tuned: str, take: str) -> None:
    for _, node in knob.uses:
        editor.wrap(node, f'{tuned}.get("{knob.name}", ', ")")
    if passed := site.arguments.get(knob.name):
        editor.wrap(passed, f'{take}("{knob.name}", ', ")")
    elif knob.is_shared:  # Another launch may be given the same `**config`.
        entry = f'{{k: v for k, v in {tuned}.items() if k == "{knob.name}"}}'
        calls = (call for call, _ in launches_in(site.function) if call.lineno >= _first_line(site, knob))
        for keyword in (keyword for call in calls if call is not site.call for keyword in call.keywords):
            if keyword.arg is None and any(same(keyword.value, splat) for splat in site.splats):
                editor.wrap(keyword.value, "{**", f", **{entry}}}")


def _hand_to_helper(
    statement: ast.Assign, helpers: Mapping[Knob, InHelper], editor: Editor, tuned: str, take: str
) -> None:
    # The patch for the other launch may want to change that call too, so this one makes it again.
    is_made_again = any(knob.is_shared for knob in helpers)
    is_made_again &= names_in(statement).isdisjoint(names_in(statement, ast.Store))
    again = copy.deepcopy(statement)
    assert isinstance(again.value, ast.Call)
    for knob, helper in helpers.items():
        parameter = unused_name(f"tuned_{helper.variable.lower()}", names_taken(helper.function))
        value = f'{take}("{knob.name}", None)'
        if is_made_again:
            again.value.keywords.append(ast.keyword(parameter, parse_expression(value)))
        else:
            editor.add_argument(helper.call, f"{parameter}={value}")
        editor.add_parameters(helper.function, [f"{parameter}=None"])
        editor.insert_above(helper.line, [f"{helper.variable} = {parameter} or {helper.variable}"])
    if is_made_again:
        indent, test = (
            editor.indent_of(statement.lineno),
            " or ".join(f'"{knob.name}" in {tuned}' for knob in helpers),
        )
        editor.insert_below(
            statement.end_lineno or 0, [f"{indent}if {test}:", indent + editor.step + ast.unparse(again)]
        )


def _first_line(site: LaunchSite, knob: Knob) -> int:
    return site.steps[knob.uses[0][0]].statement.lineno
