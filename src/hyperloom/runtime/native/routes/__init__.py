"""The ways in which frameworks build their C++."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from hyperloom.runtime.native.interception import Interceptor
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.native.routes import aiter_jit, aiter_template, command, sglang_jit, torch_extension
from hyperloom.runtime.wire import Library


class Route(Protocol):
    def hooks(self, interceptor: Interceptor) -> Mapping[str, Callable[[Any], None]]:
        """What to do to each module, once it is imported, so that its libraries pass the interceptor."""

    def build(self, library: Library, mirror: Mirror) -> Path:
        """With the framework's own code and flags, writing only inside the mirror."""

    def open(self, library: Library, built: Path) -> Any:
        """An object whose attributes are the library's functions."""


ROUTES: Mapping[str, Route] = {
    "torch_extension": torch_extension,
    "sglang_jit": sglang_jit,
    "aiter_jit": aiter_jit,
    "aiter_template": aiter_template,
    "command": command,
}
