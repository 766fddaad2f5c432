"""Every exchange with the model: counted, stored, and able to stand in for it later."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from pydantic import BaseModel, ValidationError

from hyperloom.agents.kernel.backends.task.bundle import Bundle
from hyperloom.agents.kernel.backends.task.sources import Texts
from hyperloom.llm import Llm, LlmError, Message, Reply, estimated_tokens
from hyperloom.records.base import Record


class Exchange(Record):
    schema_version: Literal[1] = 1
    start: str
    """The diff that the code shown had against the shipped code."""
    messages: tuple[Message, ...]
    reply: Reply


class SpentError(Exception):
    """The agent has had what it was allowed."""


class Transcript(Protocol):
    tokens: int

    def start_of(self, step: str, best: Texts) -> Texts:
        """The code that the round which begins with `step` goes on from."""

    def ask(self, step: str, start: Texts, messages: Sequence[Message], shape: type[BaseModel]) -> Reply: ...

    def note(self) -> str: ...


class Live:
    def __init__(self, bundle: Bundle, llm: Llm, most_tokens: int) -> None:
        self._bundle, self._llm, self._most_tokens = bundle, llm, most_tokens
        self._lock, self._is_counted, self._replies, self._underway = threading.Lock(), True, 0, 0
        self.tokens = 0

    def start_of(self, step: str, best: Texts) -> Texts:
        return self._bundle.sources.texts_of(paid.start) if (paid := self._paid_for(step)) else best

    def ask(self, step: str, start: Texts, messages: Sequence[Message], shape: type[BaseModel]) -> Reply:
        paid = self._paid_for(step)
        reply = paid.reply if paid else self._answer(messages, shape)
        with self._lock:
            self.tokens, self._replies = self.tokens + reply.tokens, self._replies + 1
            self._is_counted &= reply.is_counted
        _store(
            self._bundle,
            step,
            paid or Exchange(start=self._bundle.sources.diff(start), messages=messages, reply=reply),
        )
        return reply

    def _paid_for(self, step: str) -> Exchange | None:
        """Before the run was interrupted."""
        file = self._bundle.run.path / self._bundle.folder / f"exchanges/{step}.json"
        return _read(file) if file.exists() else None

    def _answer(self, messages: Sequence[Message], shape: type[BaseModel]) -> Reply:
        expected = estimated_tokens(*(each.content for each in messages))
        with self._lock:
            if self._bundle.time_left() <= 0:
                raise SpentError("Its share of --budget ran out.")
            if self.tokens + self._underway + expected > self._most_tokens:
                raise SpentError(f"Another question would have passed --agent-tokens, {self._most_tokens:,}.")
            self._underway += expected
        try:
            return self._llm.complete(messages, shape, self._bundle.time_left)
        finally:
            with self._lock:
                self._underway -= expected

    def note(self) -> str:
        estimate = "" if self._is_counted else " (estimated, as the endpoint gave no count)"
        return f"Replies: {self._replies}. Tokens: {self.tokens:,}{estimate}."


class Replayed:
    """By step, since the questions hold timings and so never come out the same."""

    tokens = 0

    def __init__(self, bundle: Bundle, run: Path) -> None:
        self._bundle, self._run, self._steps = bundle, run, set[str]()
        kernel, _, own = bundle.folder.partition("-")[2].partition("/")
        # A kernel's rank, which its folder's name starts with, can differ from run to run.
        self._files = {
            file.stem: file
            for file in run.glob(f"*-{kernel}/{own}/exchanges/*.json")
            if file.parents[2].name.partition("-")[2] == kernel
        }

    def start_of(self, step: str, best: Texts) -> Texts:
        return self._bundle.sources.texts_of(self._exchange(step).start)

    def ask(self, step: str, start: Texts, messages: Sequence[Message], shape: type[BaseModel]) -> Reply:
        exchange = self._exchange(step)
        self._steps.add(step)
        _store(self._bundle, step, exchange)
        return exchange.reply

    def note(self) -> str:
        return f"Replayed {len(self._steps)} of the {len(self._files)} replies in {self._run.name}."

    def _exchange(self, step: str) -> Exchange:
        if step not in self._files:
            raise SpentError("The stored replies went no further.")
        return _read(self._files[step])


def _read(file: Path) -> Exchange:
    try:
        return Exchange.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        raise LlmError(f"{file} is damaged, or from a newer Hyperloom") from None


def _store(bundle: Bundle, step: str, exchange: Exchange) -> None:
    bundle.save(f"exchanges/{step}.json", exchange.model_dump_json(indent=1, ensure_ascii=True))
