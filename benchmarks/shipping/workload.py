"""An ordinary PyTorch program that calls SGLang's and Liger's launchers, unmodified, on random data."""

import argparse
import sys
from pathlib import Path

import torch

from hyperloom.runtime import load

# Run as a script, this file would not see its own package.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from shipping.case import PACKAGES
from shipping.cases import CASES

CALLS, SMALL_CALLS = 20, 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny ragged sizes, for Triton's interpreter")
    parser.add_argument("sources", type=Path, metavar="SOURCES", help=f"holds {' and '.join(PACKAGES)}")
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    options = parser.parse_args()
    for case in (CASES[name] for name in options.cases):
        launcher = load(options.sources / case.file, case.launcher)
        arguments = case.arguments(options.small)
        restore = case.restorer(arguments)
        for _ in range(SMALL_CALLS if options.small else CALLS):
            restore()
            launcher(**arguments)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
