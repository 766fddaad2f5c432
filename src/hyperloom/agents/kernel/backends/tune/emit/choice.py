"""Where in a launcher a tuned config is chosen, and what has to hold there."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.emit.globals_read import ReadSettings, settings_read_by
from hyperloom.agents.kernel.backends.tune.emit.pins import Pin, identity_test, pins_at
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import parse
from hyperloom.patches.editor import Editor
from hyperloom.runtime.wire import Case, Scalar


@dataclass(frozen=True)
class Choice:
    tiles: list[Knob]
    position: int
    """The step before which it is made, which is the first that uses one of the tiles."""
    pins: list[Pin]
    settings: dict[str, Scalar]


def widest_choice(
    site: LaunchSite, text: str, cases: Sequence[Case], tiles: list[Knob], read: ReadSettings
) -> Choice | None:
    settings = functools.cache(lambda: settings_read_by(site, parse(text), cases[0], read))
    starts = sorted({len(site.steps), *(step for knob in tiles for step, _ in knob.uses)})
    subsets = [
        [knob for knob in some if all(step >= start for step, _ in knob.uses)]
        for some in (tiles, [knob for knob in tiles if not knob.is_shared])
        for start in starts
    ]
    may_be_another = identity_test(site, cases[0].launch)
    for knobs in [*sorted(subsets, key=len, reverse=True), []]:
        steps = [step for knob in knobs for step, _ in knob.uses]
        position = min(steps, default=len(site.steps) - 1)
        starting = [site.function.body[0], *(site.steps[step].statement for step in [*steps, -1])]
        if not all(map(Editor(text).starts_its_line, starting)):
            continue
        if may_be_another and not site.is_settled(site.kernel, position):
            continue
        is_contained = position >= site.point_of_no_return and not any(knob.is_shared for knob in knobs)
        if is_contained and (pins := pins_at(site, parse(text), cases, knobs, position)) is not None:
            return Choice(knobs, position, pins, {})
        if (values := settings()) is not None:
            return Choice(knobs, position, [], values)
    return None
