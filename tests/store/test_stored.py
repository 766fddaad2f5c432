"""What a release stored opens whole. These files never change: a new format adds its own."""

import json
import sqlite3

import pytest
from places import STORED

from hyperloom.agents.kernel.backends.agent.transcript import Exchange
from hyperloom.errors import InputError
from hyperloom.judge.journal import JournalEntry
from hyperloom.orchestrator.checkpoints import checkpointer, packed, unpacked
from hyperloom.orchestrator.request import Begun
from hyperloom.patches.installation import ApplyJournal
from hyperloom.records.run import Run
from hyperloom.runtime.wire import Callee


def leaves(node, path=()):
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(child, (*path, key))
    else:
        yield path, node


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("run", Run),
        ("request", Begun),
        ("attempt", JournalEntry),
        ("exchange", Exchange),
        ("journal", ApplyJournal),
    ],
)
def test_a_file_of_format_1_loses_nothing(name, kind):
    text = (STORED / f"{name}-1.json").read_text()
    opened = kind.model_validate_json(text).model_dump(mode="json")
    assert set(leaves(json.loads(text))) <= set(leaves(opened))


def test_a_checkpoint_of_format_1_loses_nothing():
    stored = json.loads((STORED / "checkpoint-1.json").read_text())
    state = unpacked(stored)
    assert state["contest"].members[0].baseline.cases[0].case.launch.grid[0] == 4
    assert state["contest"].members[0].recording.cases[0].callee == Callee(
        "triton", "/project/kernels.py", "scale"
    )
    lost = set(leaves(stored)) - set(leaves(json.loads(json.dumps(packed(state), default=str))))
    assert {(path[-1], value) for path, value in lost} == {("level", "launcher")}


def test_a_checkpoint_names_no_module_of_ours():
    state = unpacked(json.loads((STORED / "checkpoint-1.json").read_text()))
    serializer = checkpointer(sqlite3.connect(":memory:")).serde
    kind, data = serializer.dumps_typed(state)
    assert b"hyperloom." not in data
    assert serializer.loads_typed((kind, data)) == state


def test_checkpoints_of_a_later_format_are_refused():
    connection = sqlite3.connect(":memory:")
    connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer Hyperloom"):
        checkpointer(connection)
