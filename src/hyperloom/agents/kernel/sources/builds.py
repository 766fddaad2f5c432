"""By which route a C++ kernel can be rebuilt, or what is missing for that."""

import functools
import re
from pathlib import Path

from hyperloom.agents.kernel.sources.index import Match
from hyperloom.agents.kernel.sources.scan import parse_file, read_source
from hyperloom.records.triage import HotKernel, Profile, RouteName
from hyperloom.settings import Settings

_SGLANG_JIT = re.compile(r"/sglang/(jit_kernel|kernels/jit)/")
_LOADS = re.compile(r"\bload(_inline)?\(")
NEAR = 3
"""How many folders up from a source its loader is looked for."""
IN_A_STRING = "its source is a string in a Python file; move it to a file of its own, and load that"
AHEAD_OF_TIME = "it is built ahead of time; give its build command as a [[builds]] table in hyperloom.toml"


class Builds:
    def __init__(self, profile: Profile, settings: Settings) -> None:
        self._libraries, self._commands = profile.libraries, settings.builds

    @functools.cached_property
    def loaded(self) -> list[Match]:
        """The kernels of the libraries that the workload was seen to load."""
        files = dict.fromkeys(file for each in self._libraries for file in each.files)
        return [Match(file, each) for file in files for each in parse_file(file).definitions]

    def route(self, path: Path, framework: str | None) -> tuple[RouteName | None, str | None]:
        if path.suffix == ".py":
            return None, IN_A_STRING
        if library := next((each for each in self._libraries if path in each.files), None):
            return library.route, None
        if any(path.is_relative_to(each.root.resolve()) for each in self._commands):
            return "command", None
        if framework == "aiter":
            return "aiter_jit", None
        if _SGLANG_JIT.search(path.as_posix()):
            return "sglang_jit", None
        if any(_loads(script, path) for folder in path.parents[:NEAR] for script in _scripts(folder)):
            return "torch_extension", None
        return None, AHEAD_OF_TIME


def with_library_kernels(profile: Profile) -> Profile:
    """Without a GPU no profiler names them, so each kernel of a library that was called is listed."""
    listed = {
        definition.function: HotKernel(name=definition.function, calls=library.calls, time_us=0)
        for library in profile.libraries
        for file in (library.files if library.calls else ())
        for definition in parse_file(file).definitions
        if not definition.macros
    }
    return profile.model_copy(update={"kernels": (*profile.kernels, *listed.values())})


@functools.lru_cache(maxsize=256)
def _scripts(folder: Path) -> list[str]:
    texts = map(read_source, sorted(folder.glob("*.py")))
    return [text for text in texts if "cpp_extension" in text and _LOADS.search(text)]


def _loads(script: str, source: Path) -> bool:
    return bool(re.search(rf"""["'/]{re.escape(source.stem)}\.(cu|hip|cpp|cuh|h)["']""", script))
