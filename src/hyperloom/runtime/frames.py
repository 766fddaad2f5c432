"""The Python stack, and whose code is on it."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch

TORCH_FOLDER = str(Path(torch.__file__).parent) + os.sep
RUNTIME_FOLDER = str(Path(__file__).parent) + os.sep
real_path = functools.cache(os.path.realpath)
"""For the file of a frame, which a hook may ask for on every launch."""


def upwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
