"""The `if` with which a patch chooses a config."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.emit.guard import Guard, architecture_guard
from hyperloom.patches.editor import WIDTH
from hyperloom.runtime.wire import Scalar, Target


@dataclass(frozen=True)
class Choice:
    guard: Guard
    values: Mapping[str, Scalar]
    further: tuple[str, ...] = ()
    """Other lines to run."""


def comment(target: Target) -> str:
    return f"# Tuned for {target.name}. Other GPUs and shapes launch as before."


def choosing(choices: Sequence[Choice], target: Target, verb: str, step: str, margin: int) -> list[str]:
    """An `if` on all that the guards have in common, around an `if` for each."""

    def condition(keyword: str, terms: Sequence[str], depth: int) -> list[str]:
        line = f"{keyword} {' and '.join(terms)}:"
        if margin + 4 * depth + len(line) <= WIDTH:
            return [step * depth + line]
        lines = [f"{keyword} (", step + terms[0], *(f"{step}and {term}" for term in terms[1:]), "):"]
        return [step * depth + each for each in lines]

    def action(choice: Choice, depth: int) -> list[str]:
        items = [f"{json.dumps(name)}: {value!r}" for name, value in choice.values.items()]
        lines = [f"{verb} {{{', '.join(items)}}}"]
        if margin + 4 * depth + len(lines[0]) > WIDTH:
            lines = [f"{verb} {{", *(f"{step}{each}," for each in items), "}"]
        return [step * depth + each for each in (*lines, *choice.further)]

    common = [term for term in choices[0].guard if all(term in each.guard for each in choices)]
    lines = condition("if", [*architecture_guard(target), *common], 0)
    if len(choices) == 1:
        return lines + action(choices[0], 1)
    for number, choice in enumerate(choices):
        own = [term for term in choice.guard if term not in common]
        lines += condition("elif" if number else "if", own, 1) + action(choice, 2)
    return lines
