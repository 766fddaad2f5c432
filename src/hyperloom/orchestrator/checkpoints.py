"""How a run's state is stored between steps. No module's name is, so a record is free to move."""

import sqlite3
from collections.abc import Callable
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Send

from hyperloom.agents.kernel.selection import Selection
from hyperloom.errors import InputError
from hyperloom.judge.validation import Validated
from hyperloom.orchestrator.state import Branch, Contest
from hyperloom.records.base import Record
from hyperloom.records.run import Run
from hyperloom.records.triage import Profile, Triage
from hyperloom.store.migrations import with_callees
from hyperloom.workload.capture import Capture

FORMAT = 2
"""It covers the graph's node names, the keys of KINDS, and those records' fields."""
KINDS: dict[str, type[Record]] = {
    "branch": Branch,
    "capture": Capture,
    "contest": Contest,
    "profile": Profile,
    "run": Run,
    "selection": Selection,
    "triage": Triage,
    "validated": Validated,
}
_NAMES = {kind: name for name, kind in KINDS.items()}
_KIND = "hyperloom_record"


def checkpointer(connection: sqlite3.Connection) -> SqliteSaver:
    try:
        [(version,)] = connection.execute("PRAGMA user_version")
    except sqlite3.DatabaseError as error:
        raise InputError(f"the run's checkpoints cannot be read ({error}); start anew") from None
    if version > FORMAT:
        raise InputError("the run was begun by a newer Hyperloom; upgrade to resume it")
    connection.execute(f"PRAGMA user_version = {FORMAT}")
    # No class is allowed beyond LangGraph's own safe ones: a run may come from someone else.
    return SqliteSaver(connection, serde=_Serializer(allowed_msgpack_modules=None))


def packed(state: Any) -> Any:
    if isinstance(state, Record):
        return {_KIND: _NAMES[type(state)], "fields": state.model_dump()}
    return _with_each(packed, state)


def unpacked(stored: Any) -> Any:
    if isinstance(stored, dict) and _KIND in stored:
        return KINDS[stored[_KIND]].model_validate(with_callees(stored["fields"]))
    return _with_each(unpacked, stored)


def _with_each(change: Callable[[Any], Any], holder: Any) -> Any:
    if isinstance(holder, Send):
        return Send(holder.node, change(holder.arg))
    if isinstance(holder, dict):
        return {key: change(value) for key, value in holder.items()}
    return list(map(change, holder)) if isinstance(holder, list) else holder


class _Serializer(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return super().dumps_typed(packed(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return unpacked(super().loads_typed(data))
