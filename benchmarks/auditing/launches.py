"""Notes Triton's launches, which show whether a call took the patched path."""

import contextlib
import inspect
from unittest.mock import patch

import torch
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

DEFAULT_OPTIONS = {"num_warps": 4, "num_ctas": 1, "waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}


@contextlib.contextmanager
def noting_launches():
    """Gives a list that grows by each launch's kernel name, grid, scalars and options."""
    launches, bench = [], Autotuner._bench

    def noting(run):
        def noted(kernel, *args, grid, warmup, **kwargs):
            launches.append(_describe(kernel.fn, args, grid, kwargs))
            return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)

        return noted

    def unnoted_bench(*args, **kwargs):
        """Only the first side to meet a shape tunes. The other reads its choice from the disk."""
        count = len(launches)
        times = bench(*args, **kwargs)
        del launches[count:]
        return times

    with (
        patch.object(JITFunction, "run", noting(JITFunction.run)),
        patch.object(InterpretedFunction, "run", noting(InterpretedFunction.run)),
        patch.object(Autotuner, "_bench", unnoted_bench),
    ):
        yield launches


def _describe(function, args, grid, kwargs):
    parameters = inspect.signature(function).parameters
    given = dict(zip(parameters, args, strict=False)) | kwargs
    defaults = {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.default is not parameter.empty
    }
    if callable(grid):
        grid = grid(defaults | given)
    # To spell out a default changes nothing, and an option that is None has its default.
    given = {name: value for name, value in given.items() if value is not None or name in parameters}
    defaults |= DEFAULT_OPTIONS | {"num_stages": 2 if torch.version.hip else 3}
    settings = {
        name: _plain(value)
        for name, value in given.items()
        if name not in defaults or _plain(value) != _plain(defaults[name])
    }
    return function.__name__, (*grid, 1, 1)[:3], settings


def _plain(value):
    """The same for both sides, although each has its own tensors and functions."""
    if type(value).__name__ == "constexpr":
        value = value.value
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, int | float | str) or type(value).__name__ == "dtype":
        return str(value)
    return type(value).__name__
