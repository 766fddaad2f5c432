"""Reads the settings that a server keeps for its whole process, such as `get_server_args().enable_x`."""

import ast
import contextlib
import os
import re
import sys
import tokenize
from collections.abc import Sequence

from hyperloom.runtime.loading.syntax import parse_text
from hyperloom.runtime.wire import ProcessSetting

_READ = re.compile(r"(get_\w*(?:args|exec|config|settings))\(\)((?:\.\w+)+)")


def settings_read_by(files: Sequence[str]) -> tuple[ProcessSetting, ...]:
    """Those that are scalars. The judge's workers start no server, and would find none of them."""
    found: dict[tuple[str, str, str], ProcessSetting] = {}
    names = {file.rpartition("/")[2] for file in files}
    for module in list(sys.modules.values()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        if file.rpartition("/")[2] not in names or (path := os.path.realpath(file)) not in files:
            continue
        with tokenize.open(path) as source:
            nodes = [node for node in ast.walk(parse_text(source.read())) if isinstance(node, ast.Attribute)]
        for read in filter(None, (_READ.fullmatch(ast.unparse(node)) for node in nodes)):
            with contextlib.suppress(Exception):
                value = eval(read[0], dict(vars(module)))
                if value is None or type(value) in (bool, int, float, str):
                    found[path, read[1], read[2]] = ProcessSetting(path, read[1], read[2][1:], value)
    return tuple(found.values())
