"""Which file a recorded call takes its config from, and how."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from hyperloom.agents.kernel.backends.tune.config_files.expressions import evaluate
from hyperloom.agents.kernel.backends.tune.config_files.tables import (
    ConfigEntry,
    ConfigTable,
    Keying,
    Nearest,
    aiter_keying,
    parsed,
)
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import names_in
from hyperloom.patches.diff import read_text
from hyperloom.runtime.loading.syntax import nearest_choice
from hyperloom.runtime.wire import Case, Lookup

DEVICE_NAME = "device_name="
FOR_ONE_GPU_AND_LAYER = re.compile(
    rf"(/gfx\d\w+/(\w+/){{3}}|/(?=MI\d|gfx\d|[^/]*{DEVICE_NAME}))[^/]*=\d[^/]*$"
)
"""A file's name is all that guards it, or in AITER's nested layout the name and a folder above it."""
NESTED_DEFAULT = "DEFAULT.json"


@dataclass(frozen=True)
class Reading:
    path: Path
    table: ConfigTable
    """For a file that does not exist yet, one that would change nothing."""
    layout: str
    keying: Keying
    tokens: int


def own_lookups(case: Case) -> list[Lookup]:
    return [each for each in case.lookups if each.widths == case.launch.widths]


def reading_of(case: Case, site: LaunchSite) -> Reading:
    specific = [each for each in own_lookups(case) if FOR_ONE_GPU_AND_LAYER.search(each.path)]
    if not specific:
        raise DeclinedError(
            "no file that the launcher looks for is named for this GPU and these widths alone"
        )
    lookup = next((each for each in specific if Path(each.path).exists()), specific[-1])
    path, choice = Path(lookup.path), nearest_choice(site.function)
    if path.is_symlink():
        raise DeclinedError(f"{path.name} is a link to a file that others may read")
    readers = [Path(file) for file in dict.fromkeys((lookup.reader, *lookup.callers))]
    if not choice and (other := _other_user(path, readers)):
        raise DeclinedError(f"{other.name} may read {path.name} too, for calls that were not judged")
    keying = Nearest() if choice else aiter_keying(*(read_text(file) for file in readers if file.is_file()))
    tokens = evaluate(choice, case) if choice else case.site.integers.get("M")
    if not keying or not tokens:
        raise DeclinedError(f"the way in which an entry of {path.name} is chosen is not a known one")
    # AITER falls back on a file for all widths: its folder's default, or one whose name starts this one's.
    general = [
        other
        for other in (Path(each.path) for each in case.lookups)
        if path.name.startswith(f"{other.stem}-") or other == path.with_name(NESTED_DEFAULT)
    ]
    if source := next((each for each in (path, *general) if each.exists()), None):
        text = read_text(source)
        return Reading(path, parsed(text), text, keying, tokens)
    return Reading(path, {"1": _default(site, case)}, "{}\n", keying, tokens)


def _other_user(path: Path, readers: list[Path]) -> Path | None:
    """AITER's shared reader takes a family's name, and several kernels may give it the same one."""
    tree = next((folder.parent for folder in path.parents if folder.name == "configs"), None)
    family = '"' + re.sub(r"^(gfx|MI)\w+-|-\w+=.*", "", path.stem) + '"'
    naming = {file: text for file in readers if file.is_file() and family in (text := read_text(file))}
    if not tree or not naming:
        return None
    # Another kernel names it too, or borrows the function that does. The shared reader's importers need not.
    signs = [family, *(f".{file.stem} import" for file, text in naming.items() if "M_LEQ_{" not in text)]
    others = (file for file in sorted(tree.rglob("*.py")) if file not in readers and file.is_file())
    return next((file for file in others if any(sign.encode() in file.read_bytes() for sign in signs)), None)


def _default(site: LaunchSite, case: Case) -> ConfigEntry:
    """The config that the launcher spells out for when there is no file, if all its calls get that one."""
    launched = case.launch.constexprs | case.launch.options
    for node in ast.walk(site.function):
        match node:
            case ast.If(test=test, orelse=[ast.Assign(value=ast.Dict() as default)]) if nearest_choice(node):
                in_name = names_in(site.definition(test))
                keys = [each.value for each in default.keys if isinstance(each, ast.Constant)]
                if names_in(default) <= in_name and len(launched.keys() & keys) == len(default.keys):
                    return {
                        str(key): value.value if isinstance(value, ast.Constant) else launched[str(key)]
                        for key, value in zip(keys, default.values, strict=True)
                    }
    raise DeclinedError("a new file would also replace the default config of other calls, which may differ")
