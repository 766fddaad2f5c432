"""What the model is asked to return."""

from hyperloom.records.base import Record


class Direction(Record):
    title: str
    plan: str = ""


class Plan(Record):
    limit: str = ""
    directions: list[Direction]


class Edit(Record):
    file: str = ""
    old: str
    new: str


class FreeValue(Record):
    name: str
    values: list[int]


class Change(Record):
    summary: str = ""
    edits: list[Edit]
    knobs: list[FreeValue] = []
