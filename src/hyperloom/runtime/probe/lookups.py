"""Notes the JSON files that a workload's launchers read or look for.

Frameworks cache such a lookup, so only the first call makes it. It is credited to every case of the launcher.
"""

import dataclasses
import os
from collections.abc import Callable, Container
from pathlib import Path
from types import FrameType

from hyperloom.runtime.launches import Call
from hyperloom.runtime.loading.config_files import package_of, redirect
from hyperloom.runtime.wire import Case, Lookup

MOST_LOOKUPS = 256


class Lookups:
    def __init__(
        self, launchers: Callable[[], Container[object]], on_lookup: Callable[[Lookup, FrameType], None]
    ) -> None:
        """`launchers` gives the frames of those that are running."""
        self._launchers, self._on_lookup = launchers, on_lookup
        self._before_launch: dict[FrameType, list[Lookup]] = {}
        self._by_launcher: dict[tuple[str, str], dict[Lookup, None]] = {}
        self._elsewhere: dict[Lookup, None] = {}
        redirect(self._note)

    def _note(self, name: str, reader: FrameType) -> None:
        if package_of(reader) in ("triton", "torch"):  # Their compile caches.
            return
        path = Path(os.path.realpath(Path(name).parent), Path(name).name)
        lookup, files = Lookup(str(path), reader.f_code.co_filename), []
        self._on_lookup(lookup, reader)
        caller: FrameType | None = reader
        while caller and caller not in self._launchers():
            caller = caller.f_back
            files += [caller.f_code.co_filename] if caller else []
        if caller:
            callers = tuple(dict.fromkeys(files))
            self._before_launch.setdefault(caller, []).append(dataclasses.replace(lookup, callers=callers))
        elif "configs" in path.parts and len(self._elsewhere) < MOST_LOOKUPS:
            self._elsewhere[lookup] = None

    def on_launch(self, call: Call) -> None:
        if made := self._before_launch.get(call.caller):
            code, widths = call.caller.f_code, call.describe().widths
            known = self._by_launcher.setdefault((os.path.realpath(code.co_filename), code.co_name), {})
            if len(known) < MOST_LOOKUPS:
                known.update(dict.fromkeys(dataclasses.replace(each, widths=widths) for each in made))

    def on_return(self, launcher: FrameType) -> None:
        self._before_launch.pop(launcher, None)

    def added_to(self, case: Case) -> Case:
        own = self._by_launcher.get((case.site.path, case.site.function), {})
        return dataclasses.replace(case, lookups=(*own, *self._elsewhere))
