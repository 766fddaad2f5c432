"""The agent's graph: plan, write each direction in parallel, tune the best, and go on from there."""

import contextvars
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict, TypeVar

import langsmith
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from hyperloom.agents.kernel.backends.agent.answers import Direction, FreeValue, PlannedChange, RoundPlan
from hyperloom.agents.kernel.backends.agent.edits import edited
from hyperloom.agents.kernel.backends.agent.literals import tune_literals
from hyperloom.agents.kernel.backends.agent.transcript import Live, Replayed, SpentError, Transcript
from hyperloom.agents.kernel.backends.backend import Proposal
from hyperloom.agents.kernel.backends.task.brief import brief, outcome, render
from hyperloom.agents.kernel.backends.task.bundle import Bundle, Draft, Generate
from hyperloom.agents.kernel.backends.task.sources import Texts
from hyperloom.errors import InputError
from hyperloom.llm import Llm, LlmError, Message, UnusableAnswer
from hyperloom.patches.diff import PatchError
from hyperloom.settings import Settings

DIRECTIONS, TRIES = 3, 3
LONGEST_ECHO = 60_000
AnswerModel = TypeVar("AnswerModel", bound=BaseModel)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Round:
    number: int
    start: Texts
    brief: str
    directions: tuple[Direction, ...] = ()


@dataclass(frozen=True)
class Written:
    round: int
    draft: Draft
    knobs: tuple[FreeValue, ...]


class LoopState(TypedDict):
    round: Round | None
    written: Annotated[list[Written], operator.add]


class RefusedError(Exception):
    pass


def prepare(settings: Settings) -> Generate:
    """Asks the model one word, so that a wrong key or name costs no GPU time."""
    rounds, replayed = settings.agent_rounds, settings.agent_replay
    if replayed:
        if not any(replayed.glob("*/agent/exchanges/*.json")):
            raise InputError(f"the run {replayed.name} holds no reply of the agent's to replay")
        return lambda bundle: Agent(bundle, Replayed(bundle, replayed), rounds).run()
    try:
        greeting = Message(role="user", content="Answer with the one word OK.")
        Llm(settings.llm_model, settings.llm_timeout_s).complete([greeting], None)
    except LlmError as error:
        advice = {401: "OPENAI_API_KEY", 403: "OPENAI_API_KEY", 400: "--llm-model", 404: "--llm-model"}
        hint = f"; check {advice[error.status]} and OPENAI_BASE_URL" if error.status in advice else ""
        raise InputError(f"the agent has no model: {error}{hint}") from None
    llm = Llm(settings.llm_model, settings.reply_timeout_s)
    return lambda bundle: Agent(bundle, Live(bundle, llm, settings.agent_tokens), rounds).run()


@dataclass
class Agent:
    bundle: Bundle
    transcript: Transcript
    rounds: int
    _notes: list[str] = field(default_factory=list)
    _fault: str | None = None

    def run(self) -> Proposal:
        def invoke() -> None:
            with langsmith.tracing_context(enabled=False):
                self._graph().compile().invoke(
                    {"round": None, "written": []}, {"recursion_limit": 3 * self.rounds + 3}
                )

        # Apart from the run's graph and its checkpoints: the exchanges are the agent's record.
        contextvars.Context().run(invoke)
        notes = (self.transcript.note(), *dict.fromkeys(self._notes))
        return self.bundle.proposal(*notes, tokens=self.transcript.tokens, fault=self._fault)

    def _graph(self) -> Any:
        def fan_out(state: LoopState) -> list[Send] | str:
            current = state["round"]
            count = len(current.directions) if current else 0
            return [Send("write", (current, number)) for number in range(count)] or END

        def go_on(state: LoopState) -> str:
            # Without timings, a further round would have nothing to learn from.
            last = self.rounds if self.bundle.workers.measured else 1
            return "plan" if state["round"] and state["round"].number < last and not self._fault else END

        graph: Any = StateGraph(LoopState)
        graph.add_node("plan", lambda state: {"round": self._plan(state["round"])})
        graph.add_node("write", lambda order: {"written": self._write(*order)})
        graph.add_node("tune", self._tune)
        graph.add_edge(START, "plan")
        graph.add_conditional_edges("plan", fan_out, ["write", END])
        graph.add_edge("write", "tune")
        graph.add_conditional_edges("tune", go_on, ["plan", END])
        return graph

    def _plan(self, previous: Round | None) -> Round | None:
        def some(plan: RoundPlan) -> tuple[Direction, ...]:
            if not plan.directions:
                raise RefusedError("it names no direction")
            return tuple(dict.fromkeys(plan.directions))[:DIRECTIONS]

        bundle, number, best = self.bundle, previous.number + 1 if previous else 1, self.bundle.best
        is_ahead = best and (best.attempt.speedup or 0) > bundle.start_speedup
        try:
            start = self.transcript.start_of(
                f"{number}-plan-1", best.texts if best and is_ahead else bundle.sources.start
            )
        except SpentError:
            return None
        except (LlmError, PatchError) as error:
            self._fault = f"the run cannot be replayed: {error}"
            return None
        current = Round(number, start, brief(bundle, start))
        directions = self._converse(current, "plan", "plan.md", RoundPlan, some, count=DIRECTIONS)
        return Round(number, start, current.brief, directions or ())

    def _write(self, current: Round, number: int) -> list[Written]:
        direction = current.directions[number]

        def judged(change: PlannedChange) -> list[Written]:
            texts = edited(self.bundle.sources, current.start, change.edits)
            draft = self.bundle.vet(texts, change.summary or direction.title)
            if not draft.has_passed:
                raise RefusedError(outcome(draft.attempt))
            return [Written(current.number, draft, tuple(change.knobs))]

        return (
            self._converse(
                current, f"edit{number + 1}", "edit.md", PlannedChange, judged, direction=direction
            )
            or []
        )

    def _tune(self, state: LoopState) -> None:
        fresh = [each for each in state["written"] if state["round"] and each.round == state["round"].number]
        if best := max(fresh, key=lambda each: each.draft.attempt.rank or 0, default=None):
            tune_literals(self.bundle, best.draft, best.knobs)

    def _converse(
        self,
        current: Round,
        name: str,
        template: str,
        shape: type[AnswerModel],
        use: Callable[[AnswerModel], Result],
        **values: Any,
    ) -> Result | None:
        """Asks until an answer is of use, and tells the model what was wrong with the last."""
        excerpts = self.bundle.sources.excerpts(current.start)
        opening = [
            Message(role="system", content=render("system.md")),
            Message(role="user", content=render(template, brief=current.brief, excerpts=excerpts, **values)),
        ]
        messages, fault = opening, ""
        for turn in range(1, TRIES + 1):
            said = ""
            try:
                reply = self.transcript.ask(f"{current.number}-{name}-{turn}", current.start, messages, shape)
                said = "" if reply.is_cut_off else reply.text[-LONGEST_ECHO:]
                return use(reply.read(shape))
            except (UnusableAnswer, PatchError, RefusedError) as error:
                fault = str(error)
            except SpentError as error:
                self._notes.append(str(error))
                return None
            except LlmError as error:
                self._fault = str(error)
                return None
            messages = [
                *opening,
                Message(role="assistant", content=said or "(no usable answer)"),
                Message(role="user", content=render("repair.md", fault=fault)),
            ]
        subject = values["direction"].title[:80] if "direction" in values else "planning"
        self._notes.append(f"Gave up on {subject} after {TRIES} tries: {fault[:300]}")
        return None
