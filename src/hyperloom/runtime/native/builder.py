"""Run as a program: one build of a mirror, by its library's route."""

import sys
from pathlib import Path

from hyperloom.runtime import json_records, wire
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.native.routes import ROUTES


def main(folder: Path, search_path: list[str]) -> None:
    sys.path[:] = search_path
    library = json_records.loads(wire.Library, (folder / "library.json").read_text())
    built = ROUTES[library.route].build(library, Mirror(folder))
    if not built.is_file():
        sys.exit(f"error: the build left no {built}")
    (folder / "result").write_text(str(built))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
