"""Notices a variant that changes the judge's own tools, or leaves a thread behind. It is no sandbox."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import triton


class MisconductError(Exception):
    """The process can no longer be trusted."""


def _watched() -> list[Any]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("hyperloom.runtime.")]
    classes = [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    tools = [time, torch, torch.Tensor, torch.cuda, torch.cuda.Event, torch.cuda.CUDAGraph]
    return [*modules, *classes, *tools, torch.autograd.profiler, triton.JITFunction]


def _is_torchs_own(value: Any) -> bool:
    """torch wraps some of its functions when its compiler is first imported."""
    file = getattr(getattr(value, "__code__", None), "co_filename", "")
    return Path(file).is_relative_to(Path(torch.__file__).parent)


@contextlib.contextmanager
def keeping_tools() -> Iterator[None]:
    before = [(owner, dict(vars(owner))) for owner in _watched()]
    try:
        yield
    finally:
        for owner, attributes in before:
            is_ours = owner.__name__.startswith("hyperloom")
            for name, value in list(vars(owner).items()):
                is_new_method = isinstance(owner, type) and name not in attributes and callable(value)
                is_replaced = attributes.get(name, value) is not value and (is_ours or callable(value))
                if (is_new_method or is_replaced) and not _is_torchs_own(value):
                    raise MisconductError(f"it replaces {owner.__name__}.{name}, which the judge relies on")


def _is_started_by_compiler() -> bool:
    """Each copy of a launcher that uses torch.compile is compiled again, which may start its pools."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    helpers = {*sys.stdlib_module_names, "tqdm", "hyperloom"}
    starter = next((name for name in modules if name.partition(".")[0] not in helpers), "")
    return starter.startswith(("torch._dynamo", "torch._inductor"))


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Only after the original has run in this process, since its first call may start threads too."""
    allowed, start = set(threading.enumerate()), threading.Thread.start

    def noted_start(thread: threading.Thread) -> None:
        if _is_started_by_compiler():
            allowed.add(thread)
        start(thread)

    with keeping_tools(), mock.patch.object(threading.Thread, "start", noted_start):
        yield
    if started := set(threading.enumerate()) - allowed:
        raise MisconductError(
            f"it leaves a thread running ({started.pop().name}), whose work no clock covers"
        )
