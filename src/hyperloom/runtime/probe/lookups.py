"""Notes the JSON files that a workload's launchers read or look for.

Frameworks cache such a lookup, so only the first call makes it. It is credited to every case of the launcher.
"""

import dataclasses
import io
import os
from collections.abc import Container
from pathlib import Path
from types import FrameType

from hyperloom.runtime.launches import Call
from hyperloom.runtime.loading.config_files import asker, json_name, package_of
from hyperloom.runtime.wire import Case, Lookup

FUNCTIONS = frozenset({"exists", "isfile", "is_file", "open", "load"})
MODULES = frozenset({"genericpath", "pathlib", "json"})
MOST_LOOKUPS = 256


class Lookups:
    def __init__(self) -> None:
        self._before_launch: dict[FrameType, list[Lookup]] = {}
        self._by_launcher: dict[tuple[str, str], dict[Lookup, None]] = {}
        self._elsewhere: dict[Lookup, None] = {}

    def on_call(self, frame: FrameType, launchers: Container[object]) -> None:
        """For a call to one of `FUNCTIONS`, while the frames in `launchers` are running."""
        if package_of(frame) not in MODULES or not frame.f_code.co_argcount:
            return
        subject = frame.f_locals.get(frame.f_code.co_varnames[0])
        is_file = isinstance(subject, io.IOBase)
        name, reader = json_name(getattr(subject, "name", None) if is_file else subject), asker(frame)
        if not name or package_of(reader) in ("triton", "torch"):  # Their compile caches.
            return
        path = Path(os.path.realpath(Path(name).parent), Path(name).name)
        lookup = Lookup(str(path), reader.f_code.co_filename)
        caller: FrameType | None = reader
        while caller and caller not in launchers:
            caller = caller.f_back
        if caller:
            self._before_launch.setdefault(caller, []).append(lookup)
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
