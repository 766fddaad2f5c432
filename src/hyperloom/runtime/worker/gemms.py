"""A recorded matrix product: as torch runs it, under a row of TunableOp's table, or by a kernel of ours.

A process can never replace or forget a row. So it meets one solution for each key, and the original
differs from the variant in that TunableOp is off.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from hyperloom.runtime.loading.loader import Loader
from hyperloom.runtime.requests import Overlay, Setup, Solutions
from hyperloom.runtime.wire import Case

LEAST_ROTATED_MB, MOST_ROTATED_MB = 256, 1024
"""torch holds this size in an `int` of bytes."""
_checked_keys: dict[str, set[str]] = {}
"""By case, the keys that torch sought in vain under its row."""


class RowError(Exception):
    pass


def load_gemm(case: Case, overlay: Overlay, setup: Setup) -> Callable[..., Any]:
    if not overlay:
        return functools.partial(_product, case)
    [(name, text)] = overlay.items()
    if name.endswith(".py"):
        return functools.partial(_by_our_kernel, _linear(name, text, setup.scratch))
    return functools.partial(_under_a_row, case, name, text, setup.scratch)


def search(call: Callable[[], Any], setup: Setup) -> Solutions:
    """torch's own tuner, on more copies of the weights than the cache holds."""
    tunable = _tunable(setup.scratch)
    tunable.set_rotating_buffer_size(min(MOST_ROTATED_MB, max(LEAST_ROTATED_MB, setup.target.cache >> 19)))
    with _switched_on(tunable.enable), _switched_on(tunable.tuning_enable):
        call()
    rows = {f"{operator},{sizes}": solution for operator, sizes, solution, _ in tunable.get_results()}
    return Solutions(dict(tunable.get_validators()), rows)


def _product(case: Case, *args: Any, **kwargs: Any) -> Any:
    """A solution that does not suit a call writes nothing, and says nothing. In a result that torch
    allocates, the judge's poison would be missing, and the original's answer might still be there."""
    result = case.launch.tensors["out"]
    out = torch.empty(result.shape, dtype=getattr(torch, result.dtype), device=args[1].device)
    return getattr(torch.ops.aten, case.callee.name).out(*args, **kwargs, out=out)


@functools.lru_cache(maxsize=32)
def _linear(name: str, text: str, scratch: str) -> Any:
    return Loader({name: text}, Path(scratch)).module(Path(name)).linear


def _by_our_kernel(linear: Any, *args: Any) -> Any:
    *bias, x, w = args
    if (result := linear(x, w.t(), bias[0] if bias else None)) is None:
        raise RowError("its guard does not admit this call")
    return result


def _under_a_row(case: Case, name: str, text: str, scratch: str, *args: Any, **kwargs: Any) -> Any:
    tunable, solution = _tunable(scratch), _read_row(name, text, scratch)
    try:
        with _switched_on(tunable.enable):
            if case.name not in _checked_keys:
                before = _missed_keys(scratch)
                with _switched_on(tunable.record_untuned_enable):
                    _product(case, *args, **kwargs)
                _checked_keys[case.name] = _missed_keys(scratch) - before
            if missed := _checked_keys[case.name]:
                raise RowError(f"torch looks this call up under another key, {min(missed)}")
            return _product(case, *args, **kwargs)
    except RuntimeError as error:
        if "ops_.end()" not in str(error):
            raise
        raise RowError(f"this build of torch has no solution {solution}, and raises at the call") from None


@functools.cache
def _read_row(name: str, text: str, scratch: str) -> str:
    """Returns its solution."""
    tunable = _tunable(scratch)
    *validators, row = (line.split(",") for line in text.splitlines())
    if not tunable.read_file(str(Loader({name: text}, Path(scratch)).source(Path(name))[1])):
        given, own = {key: value for _, key, value, *_ in validators}, dict(tunable.get_validators())
        differences = (
            f"its {key} is {given.get(key, 'missing')}, and this machine's is {own.get(key, 'missing')}"
            for key in sorted(given | own)
            if given.get(key) != own.get(key)
        )
        raise RowError(f"torch ignores the whole table: {'; '.join(differences)}")
    if row[:3] not in [list(each[:3]) for each in tunable.get_results()]:
        raise RowError("torch did not take the row")
    return row[2]


@functools.cache
def _tunable(scratch: str) -> Any:
    """Left to itself, it reads and writes files in the workload's folder."""
    for name in [name for name in os.environ if name.startswith("PYTORCH_TUNABLEOP_")]:
        del os.environ[name]  # They would prevail over the calls below.
    os.environ["PYTORCH_TUNABLEOP_UNTUNED_FILENAME"] = f"{scratch}/untuned-{os.getpid()}-.csv"
    tunable = torch.cuda.tunable
    tunable.set_filename(f"{scratch}/tuned-{os.getpid()}.csv")
    tunable.tuning_enable(False)
    return tunable


def _missed_keys(scratch: str) -> set[str]:
    """torch puts the GPU's number into the file's name."""
    files = Path(scratch).glob(f"untuned-{os.getpid()}-*.csv")
    return {line for file in files for line in file.read_text().splitlines()}


@contextlib.contextmanager
def _switched_on(switch: Callable[[bool], None]) -> Iterator[None]:
    switch(True)
    try:
        yield
    finally:
        switch(False)
