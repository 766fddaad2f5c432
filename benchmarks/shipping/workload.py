"""An ordinary PyTorch program that calls the libraries' launchers, unmodified, on random data."""

import argparse
import importlib
import sys
from functools import partial
from pathlib import Path

import torch

from hyperloom.runtime import load

# Run as a script, this file would not see its own package.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from shipping.cases import CASES
from shipping.sources import PACKAGES

CALLS, SMALL_CALLS = 20, 2


def definition(sources, file, name):
    folder, *module = file.with_suffix("").parts
    if not PACKAGES[folder].imports:
        return load(sources / file, name)
    if (root := str((sources / folder).resolve())) not in sys.path:
        sys.path.insert(0, root)
    return getattr(importlib.import_module(".".join(module)), name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny ragged sizes, for Triton's interpreter")
    parser.add_argument("sources", type=Path, metavar="SOURCES", help="as for tuning.py")
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    options = parser.parse_args()
    for case in (CASES[name] for name in options.cases):
        arguments = case.arguments(options.small)
        call = case.call(partial(definition, options.sources), arguments)
        restore = case.restorer(arguments)
        for _ in range(SMALL_CALLS if options.small else CALLS):
            restore()
            call()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
