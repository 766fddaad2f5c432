"""A kernel's attempts on disk, each as it happens, so that a resumed run repeats none."""

import contextlib
import hashlib
import json
import re
import threading
from typing import Literal

from pydantic import ValidationError

from hyperloom.records.base import Record
from hyperloom.records.judging import Attempt, Variant
from hyperloom.store.run_folder import RunFolder

FROM_OUTSIDE = re.compile(
    r"^the worker did not start|^its process was (stopped|killed by SIG(TERM|KILL|HUP|INT))"
)


class JournalEntry(Record):
    schema_version: Literal[1] = 1
    question: str
    """A digest of the patch, and of how closely it was looked at."""
    is_vetted: bool
    attempt: Attempt
    times_us: tuple[float, ...]

    @property
    def is_final(self) -> bool:
        """A signal to the whole job reaches the workers first, and their failure is not the variant's."""
        return not (self.attempt.outcome == "failed" and FROM_OUTSIDE.search(self.attempt.detail))

    @property
    def whole(self) -> Attempt:
        return self.attempt.model_copy(update={"times_us": self.times_us})


class Journal:
    def __init__(self, run: RunFolder, folder: str) -> None:
        self.run, self._folder, self._lock = run, f"{folder}/attempts", threading.Lock()
        self.entries: list[JournalEntry] = []
        home = run.path / self._folder
        for file in sorted(home.glob("[0-9]*.json")):
            with contextlib.suppress(ValidationError):  # It is then judged again.
                self.entries.append(JournalEntry.model_validate_json(file.read_bytes()))
        self._count = max((int(file.stem) for file in home.glob("[0-9]*.patch")), default=0)
        self._earlier = {each.question: each.whole for each in self.entries if each.is_final}

    @staticmethod
    def question(variant: Variant, manner: object) -> str:
        return hashlib.sha256(json.dumps([variant.backend, variant.diff, manner]).encode()).hexdigest()[:32]

    def recall(self, question: str) -> Attempt | None:
        """Only from before an interruption. Within a search, a second look is meant to be one."""
        return self._earlier.get(question)

    def begin(self, variant: Variant) -> str:
        """Returns the path of its patch in the run."""
        with self._lock:
            self._count += 1
            return self.run.write(f"{self._folder}/{self._count:04}.patch", variant.diff)

    def finish(self, question: str, attempt: Attempt, is_vetted: bool) -> None:
        entry = JournalEntry(
            question=question, is_vetted=is_vetted, attempt=attempt, times_us=attempt.times_us
        )
        self.run.write(
            attempt.patch.removesuffix(".patch") + ".json", entry.model_dump_json(ensure_ascii=True)
        )
        with self._lock:
            self.entries.append(entry)
