"""Finds the callers that choose a launcher's config from a table, and notes what they ask of it.

A *picker* is a function of plain values that reads a JSON table and returns the row nearest to a token count.
A *chooser* calls one and hands the row down to a launcher, so it holds all that depends on the config.
"""

import ast
import dataclasses
import inspect
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType

from hyperloom.runtime.attributes import can_be_recorded, syntax_of
from hyperloom.runtime.frames import upwards
from hyperloom.runtime.launchers import arguments_of, can_be_called_again
from hyperloom.runtime.launches import Call
from hyperloom.runtime.loading.syntax import nearest_choice
from hyperloom.runtime.probe.process_settings import settings_read_by
from hyperloom.runtime.values import UnstorableError, flatten, tensors_in
from hyperloom.runtime.wire import Case, Definition, Lookup, Pick, Picker


@dataclass
class _Table:
    """What is known of one picker."""

    parameter: str
    above: set[CodeType] = field(default_factory=set)
    """All that was on the stack when it looked for a file."""
    paths: dict[Lookup, list[CodeType]] = field(default_factory=dict)
    """With the stack, from the reader up."""
    layers: set[str] = field(default_factory=set)
    """What it was asked for, apart from the token count."""
    obstacle: str | None = None


class Choosers:
    def __init__(self) -> None:
        self.names: set[str] = set()
        """Of all the functions to be traced. A name is quicker to look up than code."""
        self._tables: dict[CodeType, _Table] = {}
        self._choosers: dict[CodeType, tuple[CodeType, Picker]] = {}

    def forget_start_up(self) -> None:
        for table in self._tables.values():
            table.layers.clear()

    def on_lookup(self, lookup: Lookup, reader: FrameType) -> None:
        stack = list(upwards(reader))
        frame = next(filter(_token_parameter, stack), None)
        if frame and can_be_called_again(frame) and not list(tensors_in(arguments_of(frame))):
            table = self._tables.setdefault(frame.f_code, _Table(_token_parameter(frame)))
            table.paths.setdefault(lookup, [each.f_code for each in stack])
            table.above.update(table.paths[lookup])

    def on_launch(self, call: Call) -> None:
        """A chooser is known from its first launch on, so its first call is not recorded."""
        if not self._tables or not is_given_its_config(call):
            return
        stack = list(upwards(call.caller))
        for picker, table in self._tables.items():
            place = next((at for at, frame in enumerate(stack) if frame.f_code in table.above), 0)
            frame, code = stack[place], stack[place].f_code
            if not place or code in self._choosers:
                continue
            if not can_be_recorded(frame):
                table.obstacle = f"`{code.co_name}` cannot be called on its own"
                continue
            to_reader = next(codes[: codes.index(code)] for codes in table.paths.values() if code in codes)
            files = [_file(each) for each in (*to_reader, *(each.f_code for each in stack[: place + 1]))]
            found = Picker(_file(picker), picker.co_name, table.parameter, tuple(dict.fromkeys(files)))
            self._choosers[code] = picker, dataclasses.replace(found, settings=settings_read_by(found.files))
            self.names |= {code.co_name, picker.co_name}

    def is_chooser(self, code: CodeType) -> bool:
        return code in self._choosers

    def give_up(self, chooser: CodeType, reason: str) -> None:
        self._tables[self._choosers[chooser][0]].obstacle = f"`{chooser.co_name}` {reason}"

    def on_call(self, frame: FrameType, running: Container[FrameType]) -> tuple[FrameType, Pick] | None:
        """If it is a picker's, the recorded chooser that asks, and for what."""
        table = self._tables.get(frame.f_code)
        if not table:
            return None
        chooser = next((each for each in upwards(frame) if each.f_code in self._choosers), None)
        if not chooser or self._choosers[chooser.f_code][0] is not frame.f_code:
            caller = frame.f_back.f_code.co_name if frame.f_back else ""
            table.obstacle = f"`{caller}` reads the same table, for work that was not recorded"
            return None
        names, _, _, values = inspect.getargvalues(frame)
        try:
            others, spans = flatten({name: values[name] for name in names if name != table.parameter})
        except UnstorableError as error:
            table.obstacle = str(error)
            return None
        if spans or type(values[table.parameter]) is not int:
            table.obstacle = f"`{frame.f_code.co_name}` is not given a token count and plain values"
            return None
        pick = Pick(self._choosers[chooser.f_code][1], values[table.parameter], others)
        table.layers.add(pick.layer)
        return (chooser, pick) if chooser in running else None

    def whole(self, cases: Sequence[Case]) -> tuple[list[Case], list[str]]:
        """The cases of the tables whose every use is among them, and why the others have none."""
        kept, warnings = list[Case](), list[str]()
        for code, table in self._tables.items():
            own = [
                (case, pick)
                for case in cases
                if (pick := case.site.pick)
                if (pick.picker.path, pick.picker.function) == (_file(code), code.co_name)
            ]
            obstacle, by_kernel = table.obstacle, dict[Definition, set[str]]()
            for case, pick in own:
                by_kernel.setdefault(case.launch.kernel, set()).add(pick.layer)
            # Each kernel's calls are judged apart from the others'.
            if any(table.layers - layers for layers in by_kernel.values()):
                obstacle = obstacle or "some of the layers that read it were not recorded"
            if obstacle:
                warnings.append(f"The table of `{code.co_name}` is neither tuned nor judged: {obstacle}.")
                continue
            for case, _ in own:
                lookups = (dataclasses.replace(each, widths=case.launch.widths) for each in table.paths)
                kept.append(dataclasses.replace(case, lookups=tuple(lookups)))
        return kept, warnings


def is_given_its_config(call: Call) -> bool:
    """Whether a dict among the launcher's arguments names one of the kernel's parameters."""
    args, kwargs = arguments_of(call.caller)
    code = call.function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    return any(type(each) is dict and each.keys() & parameters for each in (*args, *kwargs.values()))


def _token_parameter(frame: FrameType) -> str:
    """The `M` of a picker's `min(configs, key=lambda x: abs(x - M))`. Empty for any other function."""
    code = frame.f_code
    found = syntax_of(code) if "min" in code.co_names else None
    choice = nearest_choice(found[1]) if found else None
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return choice.id if isinstance(choice, ast.Name) and choice.id in parameters else ""


def _file(code: CodeType) -> str:
    return os.path.realpath(code.co_filename)
