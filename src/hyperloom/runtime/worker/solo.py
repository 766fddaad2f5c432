"""Run as a program: calls one variant on one case, for another program's profiler to watch."""

import sys
from pathlib import Path

import torch

from hyperloom.runtime import json_records
from hyperloom.runtime.requests import Compile, Setup
from hyperloom.runtime.worker.server import Server

CALLS = 3


def main(order: Path) -> None:
    setup, call = order.read_text().splitlines()
    worker = Server(json_records.loads(Setup, setup))
    for _ in range(CALLS):
        worker.answer(json_records.loads(Compile, call))
    torch.cuda.synchronize()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
