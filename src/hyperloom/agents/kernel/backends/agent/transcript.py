"""Every exchange with the model: counted, stored, and able to stand in for it later."""

import abc
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from hyperloom.agents.kernel.backends.agent.rounds import Round
from hyperloom.agents.kernel.backends.task.bundle import Bundle
from hyperloom.llm import Llm, LlmError, Message, Reply, estimated_tokens
from hyperloom.records.base import Record

Stored = TypeVar("Stored", bound=Record)


class Exchange(Record):
    schema_version: Literal[1] = 1
    start: str
    """The diff that the code shown had against the shipped code."""
    messages: Sequence[Message]
    reply: Reply


class SpentError(Exception):
    """The agent has had what it was allowed."""


class WaitingError(SpentError):
    """The reply will come in a later run."""


class Transcript(abc.ABC):
    tries = 3
    """For each question."""
    tokens = 0

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def finished(self) -> list[Round]:
        """Rounds that an earlier run has judged."""
        return []

    @abc.abstractmethod
    def begin(self, best: Round) -> Round:
        """With other code than the best, if the round's replies were written for that."""

    def end(self, done: Round) -> None:
        self.bundle.save(f"{done.number}-round.json", done.as_json())

    def needs_question(self, number: int) -> bool:
        """Its diagnosis takes time on the GPU."""
        return True

    @abc.abstractmethod
    def ask(
        self, step: str, current: Round, messages: Sequence[Message], shape: type[BaseModel]
    ) -> Reply: ...

    @abc.abstractmethod
    def note(self) -> str: ...

    def store(self, step: str, exchange: Exchange) -> None:
        self.bundle.save(f"exchanges/{step}.json", exchange.model_dump_json(indent=1, ensure_ascii=True))

    def _as_in(self, exchange: Exchange, best: Round) -> Round:
        sources = self.bundle.sources
        shown = sources.excerpts(sources.texts_of(exchange.start))
        return best.model_copy(update={"start": exchange.start, "shown": shown})


class Live(Transcript):
    def __init__(self, bundle: Bundle, llm: Llm, most_tokens: int) -> None:
        super().__init__(bundle)
        self._llm, self._most_tokens = llm, most_tokens
        self._lock, self._is_counted, self._replies, self._underway = threading.Lock(), True, 0, 0

    def begin(self, best: Round) -> Round:
        paid = self._paid_for(f"{best.number}-plan-1")
        return self._as_in(paid, best) if paid else best

    def ask(self, step: str, current: Round, messages: Sequence[Message], shape: type[BaseModel]) -> Reply:
        paid = self._paid_for(step)
        reply = paid.reply if paid else self._answer(messages, shape)
        with self._lock:
            self.tokens, self._replies = self.tokens + reply.tokens, self._replies + 1
            self._is_counted &= reply.is_counted
        self.store(step, paid or Exchange(start=current.start, messages=messages, reply=reply))
        return reply

    def _paid_for(self, step: str) -> Exchange | None:
        """Before the run was interrupted."""
        file = self.bundle.run.path / self.bundle.folder / f"exchanges/{step}.json"
        return read_record(file, Exchange) if file.exists() else None

    def _answer(self, messages: Sequence[Message], shape: type[BaseModel]) -> Reply:
        expected = estimated_tokens(*(each.content for each in messages))
        with self._lock:
            if self.bundle.time_left() <= 0:
                raise SpentError("Its share of --budget ran out.")
            if self.tokens + self._underway + expected > self._most_tokens:
                raise SpentError(f"Another question would have passed --agent-tokens, {self._most_tokens:,}.")
            self._underway += expected
        try:
            return self._llm.complete(messages, shape, self.bundle.time_left)
        finally:
            with self._lock:
                self._underway -= expected

    def note(self) -> str:
        estimate = "" if self._is_counted else " (estimated, as the endpoint gave no count)"
        return f"Replies: {self._replies}. Tokens: {self.tokens:,}{estimate}."


class Replayed(Transcript):
    """By step, since the questions hold timings and so never come out the same."""

    def __init__(self, bundle: Bundle, run: Path) -> None:
        super().__init__(bundle)
        self._run, self._steps = run, set[str]()
        kernel, _, own = bundle.folder.partition("-")[2].partition("/")
        # A kernel's rank, which its folder's name starts with, can differ from run to run.
        self._files = {
            file.stem: file
            for file in run.glob(f"*-{kernel}/{own}/exchanges/*.json")
            if file.parents[2].name.partition("-")[2] == kernel
        }

    def begin(self, best: Round) -> Round:
        return self._as_in(self._exchange(f"{best.number}-plan-1"), best)

    def needs_question(self, number: int) -> bool:
        return False

    def ask(self, step: str, current: Round, messages: Sequence[Message], shape: type[BaseModel]) -> Reply:
        exchange = self._exchange(step)
        self._steps.add(step)
        self.store(step, exchange)
        return exchange.reply

    def note(self) -> str:
        return f"Replayed {len(self._steps)} of the {len(self._files)} replies in {self._run.name}."

    def _exchange(self, step: str) -> Exchange:
        if step not in self._files:
            raise SpentError("The stored replies went no further.")
        return read_record(self._files[step], Exchange)


def read_record(file: Path, kind: type[Stored]) -> Stored:
    try:
        return kind.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        raise LlmError(f"{file} is damaged, or from a newer Hyperloom") from None
