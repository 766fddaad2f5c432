"""Restates the winners of a search as a change to config files."""

import ast
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.tune.config_files.reading import (
    DEVICE_NAME,
    Reading,
    own_lookups,
    reading_of,
)
from hyperloom.agents.kernel.backends.tune.config_files.tables import ConfigEntry, ConfigTable, written
from hyperloom.agents.kernel.backends.tune.emit.forms import Form, InLauncher
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError
from hyperloom.agents.kernel.backends.tune.search.group import Group
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, in_use
from hyperloom.judge.domains.patterns import bucket
from hyperloom.parsing.python import names_in
from hyperloom.patches.diff import make_diff, read_text
from hyperloom.runtime.wire import Case


def as_config_files(
    choices: Sequence[tuple[Group, Config]], form: Form, task: Task, root: Path
) -> str | None:
    """A diff, or None if no config file is involved. Raises `DeclinedError` if one is, and cannot serve."""
    lookups = choices[0][0].cases[0].case.lookups
    if not lookups or not isinstance(form, InLauncher):
        return None
    if all(each.widths is None for each in lookups):
        parameters = {each.arg for each in ast.walk(form.site.function.args) if isinstance(each, ast.arg)}
        if any(names_in(each) & parameters for each in form.site.splats):
            raise DeclinedError(
                "the launcher's caller chooses the config, and may use it for work that was not recorded"
            )
        return None
    try:
        return "".join(
            make_diff(root, path, read_text(path) if path.exists() else None, text)
            for path, text in _texts(choices, form, task, root).items()
        )
    except (OSError, ValueError) as error:
        raise DeclinedError(f"it cannot be read ({error})") from None


def _texts(
    choices: Sequence[tuple[Group, Config]], form: InLauncher, task: Task, root: Path
) -> dict[Path, str]:
    tables: dict[Path, ConfigTable] = {}
    texts = {}
    chosen = {each.case.name: config for group, config in choices for each in group.cases}
    for group, config in choices:
        for case in (each.case for each in group.cases):
            reading = reading_of(case, form.site)
            path, keying, tokens = reading.path, reading.keying, reading.tokens
            _require_shippable(path, root, task)
            allowed = bucket(tokens)
            span = keying.span(reading.table, tokens, allowed)
            if span[0] not in allowed or span[-1] not in allowed:
                raise DeclinedError(f"the entry for {tokens} tokens serves all from {span[0]} to {span[-1]}")
            for other in (each.case for each in task.baseline.cases if chosen.get(each.case.name) != config):
                is_same_file = any(each.path == str(path) for each in own_lookups(other))
                if is_same_file and reading_of(other, form.site).tokens in span:
                    raise DeclinedError("calls that need different configs would share an entry")
            entry = _entry(reading, case, group, config, form)
            tables[path] = keying.with_entry(tables.get(path, reading.table), span, tokens, entry)
            texts[path] = written(tables[path], reading.layout)
    return texts


def _require_shippable(path: Path, root: Path, task: Task) -> None:
    if not path.is_relative_to(root):
        raise DeclinedError(f"{path} lies outside {root}")
    if task.baseline.method is None and DEVICE_NAME in path.name and not path.exists():
        raise DeclinedError(
            "a new file is named after the GPU as its driver spells it, and there is no GPU here"
        )


def _entry(reading: Reading, case: Case, group: Group, config: Config, form: InLauncher) -> ConfigEntry:
    """The entry that the call got, with the winner's changes."""
    shipped, launch = dict(group.shipped), case.launch
    entry = reading.table.get(reading.keying.serving(reading.table, reading.tokens), {})
    launched = launch.constexprs | launch.options
    if not entry or any(launched.get(name, entry[name]) != entry[name] for name in entry.keys() & shipped):
        raise DeclinedError(f"the launcher does not take its config from {reading.path.name} as it stands")
    knobs = {knob.name: knob for knob in form.knobs}
    changes = {
        name: value
        for name, value in in_use(config, group.knobs, launch).items()
        if value != launched.get(name, shipped[name])
    }
    if rewrites := [name for name in changes if name not in knobs]:
        raise DeclinedError(f"the winner needs the rewrite {rewrites[0]}")
    for name in changes.keys() - entry.keys():
        if knobs[name].is_tile or name in form.site.arguments or not form.site.splats:
            raise DeclinedError(f"{name} does not come from the file")
    return entry | changes
