"""How far a case has come with its relayed replies, as their folder tells it."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from shipping.product import Tuned
from shipping.table import Row, lines_of

from hyperloom.agents.kernel.backends.agent.answers import PlannedChange, RoundPlan
from hyperloom.agents.kernel.backends.agent.edits import edited
from hyperloom.agents.kernel.backends.agent.rounds import Round, Tried
from hyperloom.llm import Reply, UnusableAnswer
from hyperloom.patches.diff import PatchError

FATES = ("faster", "slower", "wrong", "failed")
LEGEND = (
    "gain: the judge's, of the model's kept patch over the tuner's, side by side; 1.00x where none is kept.\n"
    "slower: correct, and once tuned not 2% ahead of the code that it started from.\n"
    "failed: it did not apply, compile, fit or run, had a line that no call runs, or burdened the host."
)


@dataclass(frozen=True)
class Question:
    folder: Path
    round: Round

    @property
    def number(self) -> int:
        return self.round.number

    @property
    def file(self) -> Path:
        return self.folder / f"{self.number}-question.md"

    @property
    def plan(self) -> Path:
        return self.folder / f"{self.number}-plan.json"

    @property
    def edits(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.number}-edit*.json"))

    @property
    def is_answered(self) -> bool:
        return self.plan.exists() and bool(self.edits)


@dataclass(frozen=True)
class Progress:
    folder: Path
    most_rounds: int

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def rounds(self) -> list[Question]:
        files = sorted(self.folder.glob("*/*-round.json"))
        return [Question(each.parent, Round.model_validate_json(each.read_bytes())) for each in files]

    @property
    def waiting(self) -> list[Question]:
        asked = (each for each in self.rounds if each.file.exists() and each.number <= self.most_rounds)
        return [each for each in asked if each.round.tried is None]

    @property
    def result(self) -> Tuned | None:
        return Tuned(**json.loads(self._result.read_text())) if self._result.exists() else None

    def finish(self, result: Tuned) -> None:
        self._result.write_text(json.dumps(dataclasses.asdict(result), indent=1))

    @property
    def _result(self) -> Path:
        return self.folder / f"result-{self.most_rounds}.json"


def faults_in(question: Question) -> Iterator[str]:
    """What a live model would be told at once, and which is not worth a turn on a GPU."""

    def read(file: Path, shape):
        return Reply(text=file.read_text(errors="replace"), tokens=0).read(shape)

    shown = question.round.shown
    for file in [question.plan, *question.edits] if question.is_answered else ():
        try:
            if file == question.plan:
                count = len(set(read(file, RoundPlan).directions))
                if [each.stem[-1] for each in question.edits] != list("123"[:count]):
                    yield f"{file}: it has {count} directions, and each needs one file with its edit"
                continue
            texts = {name: "".join(runs) for name, runs in shown.items()}
            for name, text in edited(texts, shown, read(file, PlannedChange).edits).items():
                if name.endswith(".py"):
                    compile(text, name, "exec", dont_inherit=True)
        except SyntaxError as error:
            yield f"{file}: SyntaxError: {error.msg}, in `{(error.text or '').strip()}`"
        except (UnusableAnswer, PatchError) as error:
            yield f"{file}: {error}"


def render(cases: Sequence[Progress]) -> str:
    gains = [gain_of(case.result) for case in cases if case.result]
    mean = f"Geometric mean of {len(gains)} of {len(cases)} gains: {geometric_mean(gains or [1]):.3f}x"
    asked = [
        f"{'Answered' if each.is_answered else 'To answer'}: {each.file}"
        for case in cases
        for each in case.waiting
    ]
    notes = [
        f"{case.name}: {remark}"
        for case in cases
        for remark in (case.result.remarks if case.result else ())
        if any(words in remark for words in ("at its floor", "does not replace"))
    ]
    return "\n".join([*lines_of(map(_cells, cases)), "", LEGEND, *([mean] if gains else []), *notes, *asked])


def gain_of(result: Tuned) -> float:
    """Where the tuner kept nothing, the tuned kernel is the shipped one."""
    if result.backend != "agent" or result.decision != "keep":
        return 1.0
    return result.lead["estimate"] if result.lead else result.speedup


def _fate(tried: Tried, start: float) -> str:
    if tried.attempt.outcome in ("timed", "checked"):
        return "faster" if (tried.attempt.speedup or 0) > 1.02 * start else "slower"
    return "wrong" if tried.attempt.outcome == "wrong" else "failed"


def _cells(case: Progress) -> Row:
    rounds, result = [each.round for each in case.rounds], case.result
    tried = [(each, own.speedup) for own in rounds for each in own.tried or ()]
    fates = Counter(_fate(*each) for each in tried)
    return {
        "case": (case.name, "{}"),
        "rounds": (max((each.number for each in rounds if each.tried is not None), default=0), "{}"),
        "tuned": (max((each.speedup for each in rounds if each.number == 1), default=None), "{:.2f}x"),
        "best edit, unconfirmed": (
            max((each.attempt.speedup or 0 for each, _ in tried), default=0) or None,
            "{:.2f}x",
        ),
        "kept": (result.speedup if result and result.decision == "keep" else None, "{:.2f}x"),
        "gain": (result and gain_of(result), "{:.2f}x"),
        "its interval": (result and result.lead, "{0[low]:.2f} to {0[high]:.2f}"),
        **{fate: (fates[fate], "{}") for fate in FATES},
    }
