"""The graph of a run."""

import contextlib
import sqlite3
from typing import Any

import langsmith
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from hyperloom.errors import InputError
from hyperloom.orchestrator.branch import begin
from hyperloom.orchestrator.checkpoints import checkpointer
from hyperloom.orchestrator.contest import Contests
from hyperloom.orchestrator.division import Division
from hyperloom.orchestrator.stages import Stages
from hyperloom.orchestrator.state import Branches, ContestState, RunState
from hyperloom.records.run import Run
from hyperloom.store.run_folder import CHECKPOINTS

CONCURRENCY = 256
"""Above any fan-out. With fewer threads than branches, LangGraph does not checkpoint the finished ones."""


def contest_graph(contests: Contests) -> Any:
    graph = StateGraph(ContestState, output_schema=Branches)
    graph.add_node("generate", lambda state: {"contest": contests.generate(state["contest"])})
    graph.add_node("confirm", lambda state: {"branches": contests.decide(state["contest"])})
    graph.add_edge(START, "generate")
    graph.add_edge("generate", "confirm")
    return graph.compile()


def run_graph(stages: Stages, contests: Contests) -> Any:
    def to_kernels(state: RunState) -> list[Send] | str:
        return [Send("baseline", branch) for branch in Division(state).branches] or "validate"

    def to_backend(state: RunState) -> list[Send] | str:
        turn, kernels = state["turn"], Division(state).pooled
        if turn == len(contests.backends):
            return "validate"
        due = contests.of_turn(turn, state["branches"], kernels)
        return [Send("contest", {"contest": contest}) for contest in due] or "next_backend"

    graph: Any = StateGraph(RunState)
    graph.add_sequence(
        [
            ("profile", lambda state: {"profile": stages.profile()}),
            ("resolve", lambda state: {"triage": stages.resolve(state["profile"])}),
            ("select", lambda state: {"selection": stages.select(state["triage"])}),
            ("capture", stages.capture),
        ]
    )
    graph.add_node("baseline", lambda branch: {"branches": [begin(contests.context, branch)]})
    graph.add_node("next_backend", lambda state: {"turn": state.get("turn", -1) + 1})
    graph.add_node("contest", contest_graph(contests))
    graph.add_node("validate", lambda state: {"validated": stages.validate(state, contests.context)})
    graph.add_node("report", lambda state: {"run": stages.report(state)})
    graph.add_edge(START, "profile")
    graph.add_conditional_edges("capture", to_kernels, ["baseline", "validate"])
    graph.add_edge("baseline", "next_backend")
    graph.add_conditional_edges("next_backend", to_backend, ["contest", "next_backend", "validate"])
    graph.add_edge("contest", "next_backend")
    graph.add_edge("validate", "report")
    graph.add_edge("report", END)
    return graph


def execute(stages: Stages, contests: Contests) -> Run:
    connection = sqlite3.connect(stages.folder.path / CHECKPOINTS, check_same_thread=False)
    # A LANGSMITH_TRACING left in the environment would upload the user's source.
    with contextlib.closing(connection), langsmith.tracing_context(enabled=False):
        graph = run_graph(stages, contests).compile(checkpointer=checkpointer(connection))
        config = {"configurable": {"thread_id": stages.folder.id}, "max_concurrency": CONCURRENCY}
        saved = _saved_state(graph, config)
        if changed := saved.get("capture") and saved["capture"].changed_source():
            raise InputError(
                f"{changed} has changed since the run recorded its calls; restore it, or start anew"
            )
        run: Run = graph.invoke(None if saved else {"branches": []}, config, durability="sync")["run"]
        return run


def _saved_state(graph: Any, config: object) -> dict[str, Any]:
    """Empty until the first step has ended."""
    try:
        saved = dict(graph.get_state(config).values)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"the run's checkpoints cannot be read ({type(error).__name__}); start anew"
        ) from None
    return saved if saved.get("profile") else {}
