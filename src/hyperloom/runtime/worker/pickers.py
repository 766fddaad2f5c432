"""A chooser's picker in a worker: which config it gives to each token count, and what a call asks of it."""

import functools
import inspect
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from hyperloom.runtime.loading.loader import Loader
from hyperloom.runtime.requests import MOST_TOKENS, Picked, PickRows
from hyperloom.runtime.values import rebuild
from hyperloom.runtime.wire import Pick, Picker, ProcessSetting

EVERY_COUNT_BELOW, STEPS_PER_DOUBLING = 512, 32
asked = deque[dict[str, Any]](maxlen=16)
"""The arguments of the pickers' latest calls."""


def prepared(loader: Loader, picker: Picker) -> Callable[..., Any]:
    """Call it before the loader's chooser is defined, so that the chooser gets the picker that is watched."""
    for path, getter in dict.fromkeys((each.path, each.getter) for each in picker.settings):
        own = _namespace(each for each in picker.settings if (each.path, each.getter) == (path, getter))
        module = loader.module(Path(path))
        setattr(module, getter, functools.partial(_real_or_recorded, getattr(module, getter, None), own))
    module = loader.module(Path(picker.path))
    function = getattr(module, picker.function)
    signature = inspect.signature(function)

    def watched(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        asked.append(bound.arguments)
        return function(*args, **kwargs)

    setattr(module, picker.function, watched)
    return watched


def counts_asked(pick: Pick | None) -> tuple[int, ...]:
    """For the recorded layer alone. A call that was resized wrongly may have read another file."""
    if not pick:
        return ()
    others, parameter = rebuild(pick.arguments, None, "cpu"), pick.picker.parameter
    return tuple(each[parameter] for each in asked if all(each[name] == others[name] for name in others))


def rows_of(request: PickRows, scratch: Path) -> list[Picked]:
    """Small counts are all tried. Above them, each change between two samples is found by bisection."""
    pick = request.case.site.pick
    assert pick
    function = prepared(Loader(request.overlay, scratch, private=pick.picker.files), pick.picker)
    others = rebuild(pick.arguments, None, "cpu")

    @functools.cache
    def configs(tokens: int) -> tuple[str, ...]:
        result = function(**others, **{pick.picker.parameter: tokens})
        return tuple(dict.fromkeys(json.dumps(each) for each in _dicts_in(result)))

    counts = {*range(1, EVERY_COUNT_BELOW), *(each for each in request.keys if 0 < each < MOST_TOKENS)}
    count = EVERY_COUNT_BELOW
    while count <= MOST_TOKENS:
        counts.add(count)
        count += (1 << count.bit_length() - 1) // STEPS_PER_DOUBLING
    starts, low = [1], 1
    for sample in sorted(counts):
        while configs(low) != configs(sample):
            high = sample
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if configs(middle) == configs(low) else (low, middle)
            starts.append(low := high)
        low = sample
    spans = zip(starts, [*starts[1:], MOST_TOKENS + 1], strict=True)
    return [Picked(low, end - 1, tuple(map(json.loads, configs(low)))) for low, end in spans]


class WithoutDeviceOperators(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Leaves out a library's operators that only fill their arguments, as a chooser's sorting does.

    They need the device, and no kernel is compiled for what they write.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        overload = getattr(func, "default", func) if isinstance(func, torch._ops.OpOverloadPacket) else func
        is_foreign = isinstance(overload, torch._ops.OpOverload) and overload.namespace != "aten"
        return None if is_foreign and not overload._schema.returns else func(*args, **(kwargs or {}))


def _dicts_in(result: Any) -> Iterator[dict[str, Any]]:
    if isinstance(result, dict):
        yield dict(sorted(result.items()))
    elif isinstance(result, tuple | list):
        for part in result:
            yield from _dicts_in(part)


def _namespace(settings: Iterable[ProcessSetting]) -> Any:
    root = SimpleNamespace()
    for setting in settings:
        *outer, last = setting.attributes.split(".")
        owner = root
        for name in outer:
            owner = vars(owner).setdefault(name, SimpleNamespace())
        setattr(owner, last, setting.value)
    return root


def _real_or_recorded(getter: Any, recorded: Any) -> Any:
    try:
        return getter()
    except Exception:
        return recorded
