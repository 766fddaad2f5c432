"""Keeps keys out of a run's messages, which may quote an error that repeats the workload's command."""

from collections.abc import Sequence
from typing import Any

from hyperloom.keys import hide_keys, keys_in
from hyperloom.records.run import Run

MESSAGES = ("advice", "detail", "notes", "remarks", "skipped", "warnings")
"""Names and paths stay whole, since commands rely on them."""


def redacted(run: Run, *commands: Sequence[str]) -> Run:
    keys = keys_in(*commands)

    def hide(node: Any, is_message: bool) -> Any:
        if isinstance(node, dict):
            return {name: hide(value, name in MESSAGES) for name, value in node.items()}
        if isinstance(node, list | tuple):
            return [hide(value, is_message) for value in node]
        return hide_keys(node, keys) if is_message and isinstance(node, str) else node

    return Run.model_validate(hide(run.model_dump(), False)) if keys else run
