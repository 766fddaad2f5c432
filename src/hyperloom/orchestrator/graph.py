"""The graph of a run."""

import contextlib
import sqlite3
from typing import Any

import langsmith
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from hyperloom.orchestrator.branch import Branches
from hyperloom.orchestrator.stages import Stages
from hyperloom.orchestrator.state import CHECKPOINTED, BranchState, Finished, RunState
from hyperloom.records.run import Run

CONCURRENCY = 256
"""Above any fan-out. With fewer threads than branches, LangGraph does not checkpoint the finished ones."""


def branch_graph(branches: Branches) -> Any:
    def next_step(state: BranchState) -> str:
        return "finish" if state["branch"].verdict else "confirm" if state["branch"].finalist else "generate"

    graph = StateGraph(BranchState, output_schema=Finished)
    graph.add_node("baseline", lambda state: {"branch": branches.baseline(state["branch"])})
    graph.add_node("generate", lambda state: {"branch": branches.generate(state["branch"])})
    graph.add_node("confirm", lambda state: {"branch": branches.confirm(state["branch"])})
    graph.add_node("finish", lambda state: {"finished": [branches.finish(state["branch"])]})
    graph.add_edge(START, "baseline")
    graph.add_conditional_edges("baseline", next_step, ["generate", "confirm", "finish"])
    graph.add_conditional_edges("generate", next_step, ["confirm", "finish"])
    graph.add_edge("confirm", "finish")
    return graph.compile()


def run_graph(stages: Stages, branches: Branches) -> Any:
    def fan_out(state: RunState) -> list[Send] | str:
        started = stages.branches(state["selection"], state["capture"])
        return [Send("kernel", {"branch": branch}) for branch in started] or "validate"

    graph = StateGraph(RunState)
    graph.add_sequence(
        [
            ("profile", lambda state: {"profile": stages.profile()}),
            ("resolve", lambda state: {"triage": stages.resolve(state["profile"])}),
            ("select", lambda state: {"selection": stages.select(state["triage"])}),
            ("capture", lambda state: {"capture": stages.capture(state["triage"], state["selection"])}),
        ]
    )
    graph.add_node("kernel", branch_graph(branches))
    graph.add_node("validate", lambda state: {"validated": stages.validate(state)})
    graph.add_node("report", lambda state: {"run": stages.report(state)})
    graph.add_edge(START, "profile")
    graph.add_conditional_edges("capture", fan_out, ["kernel", "validate"])
    graph.add_edge("kernel", "validate")
    graph.add_edge("validate", "report")
    graph.add_edge("report", END)
    return graph


def checkpointer(connection: sqlite3.Connection) -> SqliteSaver:
    allowed = [(kind.__module__, kind.__name__) for kind in CHECKPOINTED]
    return SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=allowed))


def execute(stages: Stages, branches: Branches) -> Run:
    connection = sqlite3.connect(stages.folder.path / "checkpoints.sqlite", check_same_thread=False)
    # A LANGSMITH_TRACING left in the environment would upload the user's source.
    with contextlib.closing(connection), langsmith.tracing_context(enabled=False):
        connection.execute("PRAGMA user_version = 1")
        graph = run_graph(stages, branches).compile(checkpointer=checkpointer(connection))
        config = {"configurable": {"thread_id": stages.folder.id}, "max_concurrency": CONCURRENCY}
        run: Run = graph.invoke({"finished": []}, config, durability="sync")["run"]
        return run
