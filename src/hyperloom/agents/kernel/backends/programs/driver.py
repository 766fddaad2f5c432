"""Hands this tree's sources to Hyperloom's judge and prints the answer. Changing it changes no verdict."""

import argparse
import json
import os
import socket
import sys
from pathlib import Path

SETUP = "{}"
# GEAK takes a script as its harness only if its text has argparse and these flags.
MODES = {
    "--correctness": "check the sources, as is done with any flag or none",
    "--benchmark": "also time each case",
    "--full-benchmark": "the same",
    "--profile": "launch the kernel in this process, for a profiler",
}


def work_tree(home: Path, files: list[str]) -> Path:
    """A program may work in a copy of the tree, and run either the copy's driver or the first."""
    beside = Path(__file__).resolve().parent
    places = [Path.cwd(), *Path.cwd().parents]
    if beside != home:
        places.insert(0, beside)
    marks = [*files, Path(__file__).name]
    return next((place for place in places if all((place / name).is_file() for name in marks)), home)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for flag, meaning in MODES.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    parser.parse_known_args()  # The programs add flags of their own.
    setup = json.loads(SETUP)
    tree = work_tree(Path(setup["home"]), setup["files"])
    try:
        texts = {name: (tree / name).read_bytes().decode() for name in setup["files"]}
        server = socket.socket(socket.AF_UNIX)
        server.connect(setup["socket"])
        server.sendall(json.dumps({"flags": sys.argv[1:], "texts": texts}).encode() + b"\n")
        answer = json.loads(server.makefile("rb").readline())
    except (OSError, ValueError) as error:
        sys.exit(f"the sources could not be handed to the judge: {error}")
    print(answer["output"], end="", flush=True)
    if answer["command"]:
        # In this process, which a profiler is watching. The GPU is ours until the socket closes.
        server.set_inheritable(True)
        variables = {name: value for name, value in os.environ.items() if name not in answer["hidden"]}
        os.execve(answer["command"][0], answer["command"], {**variables, **answer["variables"]})
    sys.exit(answer["status"])


if __name__ == "__main__":
    main()
