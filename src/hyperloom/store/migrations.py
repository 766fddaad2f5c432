"""Brings what an earlier release stored up to the present format."""

import dataclasses
from typing import Any

from hyperloom.runtime import json_records, wire


def with_callees(stored: Any) -> Any:
    """From format 1 of the checkpoints and of `cases.json`, where a case had a `level` and no callee."""
    if isinstance(stored, list | tuple):
        return type(stored)(map(with_callees, stored))
    if not isinstance(stored, dict):
        return stored
    if not stored.keys() >= {"level", "site", "launch", "storages"}:
        return {key: with_callees(value) for key, value in stored.items()}
    site, launch = (
        json_records.build(wire.Site, stored["site"]),
        json_records.build(wire.Launch, stored["launch"]),
    )
    kinds: dict[str, wire.CalleeKind] = {
        "launcher": "triton" if launch.grid else "python",
        "launch": "launch",
        "entry": "native",
    }
    callee = wire.Callee.of(kinds[stored["level"]], site, launch)
    return {key: value for key, value in stored.items() if key != "level"} | {
        "callee": dataclasses.asdict(callee)
    }
