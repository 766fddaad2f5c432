"""Questions and replies as files, for a model that the GPU's machine cannot reach.

A run takes each kernel one round further. The files hold no path of the machine, and a round that was judged
is not judged again, so the next run may start elsewhere and costs only its own round.
"""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from hyperloom.agents.kernel.backends.agent.rounds import Round
from hyperloom.agents.kernel.backends.agent.transcript import (
    Exchange,
    SpentError,
    Transcript,
    WaitingError,
    read_record,
)
from hyperloom.agents.kernel.backends.task.brief import render
from hyperloom.agents.kernel.backends.task.bundle import Bundle
from hyperloom.llm import LlmError, Message, Reply, estimated_tokens
from hyperloom.records.base import Record
from hyperloom.records.judging import Variant, Verdict
from hyperloom.runtime.files import write_whole
from hyperloom.text import read_saved

ORIGIN = "origin.json"
LARGEST_REPLY = 1 << 20


class Origin(Record):
    """The patch that the first question started from. Another run's tuner would end on another."""

    schema_version: Literal[1] = 1
    diff: str = ""
    summary: str = ""
    verdict: Verdict | None = None


class Relay(Transcript):
    tries = 1
    """A repair would cost a run of its own, so a refusal goes into the next round's question."""

    def __init__(self, bundle: Bundle, replies: Path) -> None:
        self.folder = replies / _name(bundle)
        # A fused kernel's edit stands on this run's own guard.
        is_chain = bundle.task.baseline.cases[0].case.callee.chain
        super().__init__(bundle if is_chain else self._from_its_origin(bundle))

    def finished(self) -> list[Round]:
        rounds = list[Round]()
        while (found := self._round(len(rounds) + 1)) and found.tried is not None:
            rounds.append(found)
        return rounds

    def begin(self, best: Round) -> Round:
        if (first := self._round(1)) and first.gpu not in ("", best.gpu):
            raise LlmError(f"the times in {self.folder} are from {first.gpu}, and this GPU is {best.gpu}")
        if asked := self._round(best.number):
            return asked
        self.end(best)
        return best

    def end(self, done: Round) -> None:
        self._write(f"{done.number}-round.json", done.as_json())

    def needs_question(self, number: int) -> bool:
        return not self._question(number).exists()

    def ask(self, step: str, current: Round, messages: Sequence[Message], shape: type[BaseModel]) -> Reply:
        number, question = current.number, self._question(current.number)
        if not question.exists():
            asked = [each.content for each in messages]
            self._write(question.name, render("relay.md", asked=asked, number=number, excerpts=current.shown))
        file = self.folder / f"{step.rpartition('-')[0]}.json"
        if not (self.folder / f"{number}-plan.json").exists() or not any(self.folder.glob(f"{number}-edit*")):
            raise WaitingError(f"It waits for the replies to {question}.")
        if not file.exists():
            raise SpentError(f"{file} is missing, so that direction was left out.")
        try:
            sent, text = read_saved(question, LARGEST_REPLY), read_saved(file, LARGEST_REPLY)
        except ValueError as error:
            raise LlmError(f"cannot read {file} or its question: {error}") from None
        reply = Reply(text=text, tokens=estimated_tokens(sent, text), is_counted=False)
        self.store(
            step, Exchange(start=current.start, messages=[Message(role="user", content=sent)], reply=reply)
        )
        return reply

    def note(self) -> str:
        return f"Its replies came from files, in {self.folder}."

    def _from_its_origin(self, bundle: Bundle) -> Bundle:
        if not (self.folder / ORIGIN).exists():
            origin = Origin()
            if bundle.start:
                variant, verdict = bundle.start
                figures = Verdict(
                    decision=verdict.decision, detail="", speedup=verdict.speedup, cases=verdict.cases
                )
                origin = Origin(diff=variant.diff, summary=variant.summary, verdict=figures)
            self._write(ORIGIN, origin.as_json())
        origin = read_record(self.folder / ORIGIN, Origin)
        variant = Variant(backend="", summary=origin.summary, diff=origin.diff, root=bundle.sources.root)
        return dataclasses.replace(bundle, start=(variant, origin.verdict) if origin.verdict else None)

    def _question(self, number: int) -> Path:
        return self.folder / f"{number}-question.md"

    def _round(self, number: int) -> Round | None:
        file = self.folder / f"{number}-round.json"
        return read_record(file, Round) if file.exists() else None

    def _write(self, name: str, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_whole(self.folder / name, text.encode(errors="replace"))


def _name(bundle: Bundle) -> str:
    """Of the launcher, since timings decide which of its kernels comes first."""
    callee, kernel = bundle.task.baseline.cases[0].case.callee, bundle.folder.partition("-")[2]
    own = (callee.owner, callee.name) if callee.is_function else (kernel.partition("/")[0],)
    return re.sub(r"[^\w-]", "_", "-".join(filter(None, [Path(callee.path).stem, *own])))
