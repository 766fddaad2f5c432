"""The steps by which one config leads to another."""

import itertools
from collections.abc import Iterator, Sequence

from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob

Move = tuple[int, int]
"""A knob's position, and its new value."""
Notch = tuple[int, int, int]
"""A knob's position, and its values before and after."""


def moves(config: Config, knobs: Sequence[Knob]) -> Iterator[Move]:
    """One knob by one notch, or one option on or off."""
    for position, (knob, (_, value)) in enumerate(zip(knobs, config, strict=True)):
        if knob.first and not value:
            yield position, knob.first
            continue
        notch = min(range(len(knob.values)), key=lambda at: abs(knob.values[at] - value))
        nearby = [knob.values[at] for at in (notch + 1, notch - 1) if 0 <= at < len(knob.values)]
        if knob.first:
            nearby.append(0)
        yield from ((position, neighbour) for neighbour in dict.fromkeys(nearby))


def moved(config: Config, move: Move, knobs: Sequence[Knob]) -> Config:
    knob, values = knobs[move[0]], dict(config)
    values[knob.name] = move[1]
    if move[1]:
        values.update(knob.requires)
    for other in knobs:
        is_rival = move[1] and other is not knob and other.family and other.family == knob.family
        if is_rival or (other.requires and any(values[name] != needed for name, needed in other.requires)):
            values[other.name] = 0
    return tuple(values.items())


def neighbours(config: Config, knobs: Sequence[Knob]) -> list[Config]:
    return [moved(config, move, knobs) for move in moves(config, knobs)]


def surroundings(config: Config, knobs: Sequence[Knob]) -> list[Config]:
    """One or two moves away, or three that partly make up for each other."""
    near = neighbours(config, knobs)
    pairs = (end for middle in near for end in neighbours(middle, knobs))
    return list(dict.fromkeys([*near, *pairs, *balanced(config, knobs, 3)]))


def balanced(config: Config, knobs: Sequence[Knob], count: int) -> Iterator[Config]:
    """That many moves among tiles, warps and stages, which together leave the load about as it is."""
    notches = ((position, config[position][1], value) for position, value in moves(config, knobs))
    weighty = [step for step in notches if knobs[step[0]].load and step[1] and step[2]]
    for steps in itertools.combinations(weighty, count):
        if len({position for position, _, _ in steps}) == count and abs(added_load(steps, knobs)) <= 1:
            end = config
            for position, _, value in steps:
                end = moved(end, (position, value), knobs)
            yield end


def added_load(steps: Sequence[Notch], knobs: Sequence[Knob]) -> int:
    return sum(knobs[position].load * (1 if new > old else -1) for position, old, new in steps)


def steps_between(one: Config, other: Config) -> list[Notch]:
    pairs = enumerate(zip(one, other, strict=True))
    return [(position, old, new) for position, ((_, old), (_, new)) in pairs if old != new]
