"""What the model is asked to return."""

from hyperloom.records.base import Record


class Direction(Record):
    title: str
    plan: str = ""


class RoundPlan(Record):
    limit: str = ""
    directions: list[Direction]


class Replacement(Record):
    file: str = ""
    old: str
    new: str


class FreeValue(Record):
    name: str
    values: list[int]


class PlannedChange(Record):
    summary: str = ""
    edits: list[Replacement]
    knobs: list[FreeValue] = []
