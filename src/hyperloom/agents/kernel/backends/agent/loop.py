"""The agent's graph: plan, write and tune each direction in parallel, and go on from the best."""

import contextvars
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict, TypeVar

import langsmith
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from hyperloom.agents.kernel.backends.agent.answers import Direction, PlannedChange, RoundPlan
from hyperloom.agents.kernel.backends.agent.edits import edited
from hyperloom.agents.kernel.backends.agent.floor import nothing_to_gain
from hyperloom.agents.kernel.backends.agent.literals import fitted, tuned
from hyperloom.agents.kernel.backends.agent.rounds import Round, Tried
from hyperloom.agents.kernel.backends.agent.transcript import SpentError, Transcript, WaitingError
from hyperloom.agents.kernel.backends.backend import Proposal
from hyperloom.agents.kernel.backends.task.brief import brief, outcome, render
from hyperloom.agents.kernel.backends.task.bundle import Draft
from hyperloom.llm import LlmError, Message, UnusableAnswer
from hyperloom.patches.diff import PatchError, make_diff
from hyperloom.records.judging import Attempt

DIRECTIONS = 3
LONGEST_ECHO = 60_000
AnswerModel = TypeVar("AnswerModel", bound=BaseModel)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Planned:
    round: Round
    task: str
    """What each of the round's questions starts with."""
    directions: tuple[Direction, ...] = ()


class LoopState(TypedDict):
    planned: Planned | None
    tried: Annotated[list[tuple[int, Tried]], operator.add]
    """Each with its round's number."""


class RefusedError(Exception):
    pass


class Agent:
    def __init__(self, transcript: Transcript, rounds: int) -> None:
        self._transcript, self._bundle = transcript, transcript.bundle
        # Without timings, a further round would have nothing to learn from.
        self._last = rounds if self._bundle.workers.measured else 1
        self._done, self._notes = transcript.finished(), list[str]()
        self._fault: str | None = None
        self._awaited: str | None = None

    def run(self) -> Proposal:
        def invoke() -> None:
            with langsmith.tracing_context(enabled=False):
                limit = {"recursion_limit": 3 * self._last + 3}
                self._graph().compile().invoke({"planned": None, "tried": []}, limit)

        for tried in (each for done in self._done for each in done.tried or () if each.diff):
            attempt = tried.attempt.model_copy(update={"times_us": tried.times_us})
            self._bundle.keep(Draft(self._bundle.sources.texts_of(tried.diff), attempt))
        # Apart from the run's graph and its checkpoints: the exchanges are the agent's record.
        contextvars.Context().run(invoke)
        if self._awaited:
            return Proposal(finalist=None, awaited=self._awaited)
        notes = (self._transcript.note(), *dict.fromkeys(self._notes))
        return self._bundle.proposal(*notes, tokens=self._transcript.tokens, fault=self._fault)

    def _graph(self) -> Any:
        def fan_out(state: LoopState) -> list[Send] | str:
            planned = state["planned"]
            count = len(planned.directions) if planned else 0
            return [Send("write", (planned, number)) for number in range(count)] or END

        graph: Any = StateGraph(LoopState)
        graph.add_node("plan", lambda state: {"planned": self._plan()})
        graph.add_node("write", lambda order: {"tried": self._write(*order)})
        graph.add_node("close", self._close)
        graph.add_edge(START, "plan")
        graph.add_conditional_edges("plan", fan_out, ["write", END])
        graph.add_edge("write", "close")
        graph.add_edge("close", "plan")
        return graph

    def _plan(self) -> Planned | None:
        def some(plan: RoundPlan) -> tuple[Direction, ...]:
            if not plan.directions:
                raise RefusedError("it names no direction")
            return tuple(dict.fromkeys(plan.directions))[:DIRECTIONS]

        if len(self._done) >= self._last or self._fault:
            return None
        bundle, sources, best = self._bundle, self._bundle.sources, self._bundle.best
        start, speedup = sources.start, bundle.start_speedup
        if best and (best.attempt.speedup or 0) > speedup:
            start, speedup = best.texts, best.attempt.speedup or speedup
        number, shown = len(self._done) + 1, sources.excerpts(start)
        is_asked = self._transcript.needs_question(number)
        if is_asked and (reason := nothing_to_gain(bundle, speedup)):
            self._notes.append(reason)
            return None
        try:
            diff, gpu = sources.diff(start), bundle.task.target.name
            current = self._transcript.begin(
                Round(number=number, start=diff, speedup=speedup, gpu=gpu, shown=shown)
            )
            planned = Planned(current, self._task(current) if is_asked else "")
        except SpentError:
            return None
        except (LlmError, PatchError) as error:
            self._fault = f"the run cannot be replayed: {error}"
            return None
        directions, _ = self._converse(planned, "plan", "plan.md", RoundPlan, some, count=DIRECTIONS)
        return Planned(current, planned.task, directions or ())

    def _task(self, current: Round) -> str:
        """With the edits of the round before, since no question knows of another."""
        sources = self._bundle.sources

        def changes(before: str, after: str) -> str:
            old, new = sources.texts_of(before), sources.texts_of(after)
            return "".join(make_diff(sources.root, sources.root / name, old[name], new[name]) for name in old)

        earlier = [
            (each, changes(done.start, each.diff) if each.diff not in ("", current.start) else "")
            for done in self._done[-1:]
            for each in done.tried or ()
        ]
        start = sources.texts_of(current.start)
        return render(
            "code.md",
            brief=brief(self._bundle, start, [each.attempt for each, _ in earlier]),
            round=current,
            texts=start,
            last=self._last,
            earlier=earlier,
            is_edited=start != sources.start,
            added=[name for own in sources.additions(start).values() for each in own for name in each.binds],
        )

    def _write(self, planned: Planned, number: int) -> list[tuple[int, Tried]]:
        bundle, current, direction = self._bundle, planned.round, planned.directions[number]
        drafts = list[Draft]()

        def judged(change: PlannedChange) -> Draft:
            texts = edited(bundle.sources.texts_of(current.start), current.shown, change.edits)
            draft = bundle.vet(bundle.sources.without_leftovers(texts), change.summary or direction.title)
            free = {each.name: each.values for each in change.knobs}
            drafts.append(draft := fitted(bundle, draft, free))
            if not draft.has_passed:
                raise RefusedError(outcome(draft.attempt))
            return tuned(bundle, draft, free)

        name = f"edit{number + 1}"
        best, fault = self._converse(planned, name, "edit.md", PlannedChange, judged, direction=direction)
        if drafts:
            best, untuned = best or drafts[-1], drafts[-1].attempt.speedup
            diff, times_us = bundle.sources.diff(best.texts), best.attempt.times_us
            return [
                (current.number, Tried(diff=diff, attempt=best.attempt, times_us=times_us, untuned=untuned))
            ]
        unmade = Attempt(
            backend=bundle.backend, summary=direction.title, patch="", outcome="failed", detail=fault
        )
        return [(current.number, Tried(diff="", attempt=unmade))] if fault else []

    def _close(self, state: LoopState) -> None:
        assert state["planned"]
        current = state["planned"].round
        tried = tuple(each for number, each in state["tried"] if number == current.number)
        self._done.append(current.model_copy(update={"tried": tried}))
        if not self._fault:
            self._transcript.end(self._done[-1])

    def _converse(
        self,
        planned: Planned,
        name: str,
        template: str,
        shape: type[AnswerModel],
        use: Callable[[AnswerModel], Result],
        **values: Any,
    ) -> tuple[Result | None, str]:
        """Asks until an answer is of use, each time with the fault of the last, which it also returns."""
        current, tries = planned.round, self._transcript.tries
        question = render(template, task=planned.task, excerpts=current.shown, **values)
        opening = [
            Message(role="system", content=render("system.md")),
            Message(role="user", content=question),
        ]
        messages, fault = opening, ""
        for turn in range(1, tries + 1):
            said = ""
            try:
                reply = self._transcript.ask(f"{current.number}-{name}-{turn}", current, messages, shape)
                said = "" if reply.is_cut_off else reply.text[-LONGEST_ECHO:]
                return use(reply.read(shape)), ""
            except (UnusableAnswer, PatchError, RefusedError) as error:
                fault = str(error)
            except WaitingError as error:
                self._awaited = str(error)
                return None, fault
            except SpentError as error:
                self._notes.append(str(error))
                return None, fault
            except LlmError as error:
                self._fault = str(error)
                return None, fault
            messages = [
                *opening,
                Message(role="assistant", content=said or "(no usable answer)"),
                Message(role="user", content=render("repair.md", fault=fault)),
            ]
        subject = values["direction"].title[:80] if "direction" in values else "planning"
        self._notes.append(f"Gave up on {subject}: {fault[:300]}")
        return None, fault
