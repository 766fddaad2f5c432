"""Turns a GPU profile into kernel patches whose speed-up is proved. Only `__all__` is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hyperloom.api import StoredRun, analyze, open_run, run, verify
    from hyperloom.errors import HyperloomError
    from hyperloom.records.run import Dispatched, Run
    from hyperloom.records.triage import Triage

__all__ = [
    "Dispatched",
    "HyperloomError",
    "Run",
    "StoredRun",
    "Triage",
    "analyze",
    "open_run",
    "run",
    "verify",
]
_HOMES = {
    "HyperloomError": "errors",
    "Dispatched": "records.run",
    "Run": "records.run",
    "Triage": "records.triage",
}


def __getattr__(name: str) -> Any:
    """On first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'hyperloom' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hyperloom.{_HOMES.get(name, 'api')}"), name)
